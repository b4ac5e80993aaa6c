"""A comparison's tables, and the rows of its CSV files."""

from typing import Any

import numpy as np

from dqn_vec_extras.report.intervals import digits_for
from dqn_vec_extras.report.several_envs.aggregates import Estimate, Scores, has_a_lone_run
from dqn_vec_extras.report.several_envs.comparison import Comparison
from dqn_vec_extras.report.spreadsheets import with_bounds
from dqn_vec_extras.report.tables import Table, span

Rows = list[dict[str, Any]]
TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
SCORES = {"eval_return": "final evaluation", "train_return": "return over its last 100 training episodes"}
COVERAGE = {
    "runs": "An interval over runs covers other seeds on these same envs, and says nothing of other envs.",
    "envs": (
        "Where an env has only one run, the spread between its seeds is unknown, so the envs are redrawn as well.\n"
        "An interval over envs covers another pick of envs like these. It does not tell how far other seeds would\n"
        "move the figure on these envs: that takes several runs on each."
    ),
    "nothing": "One run on one env gives no interval.",
}


def interval_over(*methods: Scores) -> str:
    if not any(map(has_a_lone_run, methods)):
        return "runs"
    return "envs" if len(methods[0]) > 1 else "nothing"


def explain_intervals(rows: list[list[Any]]) -> str:
    """For a table whose last column says what they are over."""
    kinds = dict.fromkeys(row[-1] for row in rows)
    return "\n".join(["Brackets are 95% stratified bootstrap intervals.", *(COVERAGE[kind] for kind in kinds)])


def describe(estimate: Estimate, over: str, digits: int) -> str:
    centre, low, high = (f"{number:z.{digits}f}" for number in estimate)
    return centre if over == "nothing" else f"{centre} ({low} to {high})"


def aggregates_table(found: Comparison) -> Table:
    rows = []
    for method, estimates in found.aggregates.items():
        scores = found.normalised[method]
        over = interval_over(scores)
        cells = [describe(estimates[name], over, 3) for name in TITLES]
        rows.append([method, len(scores), span(list(map(len, scores))), *cells, found.scale.name, over])
    note = (
        f"Each run's {SCORES[found.score]} is normalised, and every env counts the same.\n"
        "The median is that of the envs' means. The optimality gap is the mean shortfall from 1, so less is better.\n"
    )
    header = ["Method", "Envs", "Runs an env", *TITLES.values(), "Scale, 0 to 1", "Interval over"]
    return Table(header, rows, note + explain_intervals(rows))


def improvements_table(found: Comparison) -> Table:
    rows = []
    for (ours, theirs), estimate in found.improvements.items():
        over = interval_over(found.returns[ours], found.returns[theirs])
        rows.append([ours, theirs, describe(estimate, over, 2), over])
    note = "The chance that a run of one beats a run of the other, on one of the envs picked at random. A tie is half."
    explained = {interval_over(scores) for scores in found.normalised.values()}
    if not explained >= {row[-1] for row in rows}:
        note += "\n" + explain_intervals(rows)
    return Table(["Method", "Beats", "Probability", "Interval over"], rows, note)


def scale_table(found: Comparison) -> Table:
    rows = []
    for env, (env_id, ends) in enumerate(found.scale.ends.items()):
        digits = digits_for([ends.low, ends.high])
        means = [f"{scores[env].mean():z.3f}" for scores in found.normalised.values()]
        rows.append([env_id, f"{ends.low:.{digits}f}", f"{ends.high:.{digits}f}", *means, ends.source])
    note = f"The scale is {found.scale.name}. Under each method is its mean normalised score."
    return Table(["Env", "Counts as 0", "Counts as 1", *found.normalised, "Source"], rows, note)


def unranked_table(found: Comparison) -> Table:
    note = (
        "Only a method with a score from every run on every env is ranked. `--envs` compares on fewer envs,\n"
        "`--labels` makes one method of rows with other names, and `--score train` is for runs with no evaluation."
    )
    return Table(["Not ranked", "Why"], [list(row) for row in found.unranked.items()], note)


def tables_of(found: Comparison) -> dict[str, Table]:
    tables = {
        "aggregates": aggregates_table(found),
        "improvements": improvements_table(found),
        "unranked": unranked_table(found),
        "scale": scale_table(found),
    }
    return {name: table for name, table in tables.items() if table.rows}


def cells(name: str, estimate: Estimate, over: str) -> dict[str, Any]:
    return {name: estimate.centre} if over == "nothing" else with_bounds(name, estimate)


def aggregate_rows(found: Comparison) -> Rows:
    rows = []
    for method, estimates in found.aggregates.items():
        scores = found.normalised[method]
        over = interval_over(scores)
        row = {"method": method, "envs": len(scores), "runs": sum(map(len, scores))}
        for name, estimate in estimates.items():
            row |= cells(name, estimate, over)
        rows.append(row | {"scale": found.scale.name, "interval_over": over})
    return rows


def improvement_rows(found: Comparison) -> Rows:
    rows = []
    for (ours, theirs), estimate in found.improvements.items():
        over = interval_over(found.returns[ours], found.returns[theirs])
        rows.append({"method": ours, "beats": theirs} | cells("probability", estimate, over) | {"interval_over": over})
    return rows


def scale_rows(found: Comparison) -> Rows:
    """The file is fit for --reference-scores, which keeps a scale still while runs are added."""
    return [{"env": env_id} | ends._asdict() for env_id, ends in found.scale.ends.items()]


def band_rows(method: str, across: str, places: np.ndarray, name: str, band: Estimate) -> Rows:
    points = zip(places, np.column_stack(band), strict=True)
    return [{"method": method, across: place} | with_bounds(name, list(point)) for place, point in points]


def sheets_of(found: Comparison) -> dict[str, Rows]:
    sheets = {"aggregates": aggregate_rows(found), "improvements": improvement_rows(found), "scale": scale_rows(found),
              "profiles": [], "iqm_curves": []}  # fmt: skip
    for method, band in found.profiles.items():
        sheets["profiles"] += band_rows(method, "threshold", found.thresholds, "share_above", band)
    if curves := found.curves:
        across = "step" if curves.in_steps else "share_of_training"
        for method, (places, band) in curves.by_method.items():
            points = band_rows(method, across, places, "iqm", band)
            sheets["iqm_curves"] += [point | {"tag": curves.tag} for point in points]
    return {name: rows for name, rows in sheets.items() if rows}
