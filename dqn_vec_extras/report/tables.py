"""A report's tables, with their cells as text."""

from typing import Any, NamedTuple

import numpy as np

from dqn_vec_extras._common.writing import Bold, markdown_table
from dqn_vec_extras.report.groups import Groups, column, count_seeds, rows_of
from dqn_vec_extras.report.intervals import describe, describe_difference, describe_share, digits_for, iqm
from dqn_vec_extras.report.left_to_the_env import were_capped
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.states import REWARD

COLUMN_NAMES = {"reward_per_step": "Reward per step"}
MAIN_SCORES = {
    "eval_return": "Return in the final evaluation",
    "train_return": "Return over the last 100 training episodes",
    "reward_per_step": "Reward per step at the end of training",
}
OF_A_LOG = ("log_return", "held_out_td_error", "held_out_agreement")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]
    note: str = ""  # ours alone, with nothing of the user's in it

    def markdown(self) -> str:
        return markdown_table(self.header, self.rows) + (f"\n{self.note}\n" if self.note else "")


def span(values: list[Any]) -> str:
    """A count that every seed should share."""
    if None in values:
        return "-"
    return f"{min(values):,}" if min(values) == max(values) else f"{min(values):,} to {max(values):,}"


def list_values(values: list[Any]) -> str:
    return ", ".join("-" if value is None else f"{value:.{digits_for(values)}f}" for value in values)


def list_scores(runs: list[Record]) -> str:
    """Each run's final evaluation, or why it has none."""
    scores = column(runs, "eval_return")
    absent = ["-" if run.state == "finished" else run.state for run in runs]
    digits = digits_for(scores)
    cells = zip(runs, scores, absent, strict=True)
    return ", ".join(why if score is None else f"{score:.{digits}f}{mark_of([run])}" for run, score, why in cells)


def mark_of(runs: list[Record]) -> str:
    return " (cut off)" if were_capped(runs) else ""


def describe_reproducible(runs: list[Record]) -> str:
    said = column(runs, "reproducible")
    if False in said:
        return f"no ({said.count(False)} of {len(runs)})"
    return "unknown" if None in said else "yes"


def more_scores(groups: Groups, tags: list[str]) -> list[str]:
    """The summaries' names for what only some runs have, or need."""
    runs = [run for _, _, runs in rows_of(groups) for run in runs]
    reward = ["reward_per_step"] if REWARD in tags or any(run.never_ended for run in runs) else []
    recorded = {name for run in runs for name, value in run.summary.items() if value is not None}
    others = [name for name in ("best_eval_return", *OF_A_LOG) if name in recorded]
    return reward + others + sorted({f"eval_{key}" for run in runs for key in run.settings.get("log_info", ())})


def median_to_reach(runs: list[Record], target: float) -> tuple[float, float]:
    """Steps and seconds. The median counts a seed that never got there as the slowest. NaN if logs are lost."""
    steps, seconds = np.median([run.first_to_reach(target) for run in runs], axis=0)
    return float(steps), float(seconds)


def count_reached(runs: list[Record], target: float) -> int:
    return sum(run.has_reached(target) for run in runs)


def count_solved(runs: list[Record], target: float) -> int:
    return sum(score is not None and score >= target for score in column(runs, "eval_return"))


def describe_time_to_reach(runs: list[Record], target: float) -> str:
    seconds = median_to_reach(runs, target)[1]
    median = f"{seconds:.0f} s" if np.isfinite(seconds) else "not reached"
    return f"{median} ({count_reached(runs, target)} of {len(runs)} seeds)"


def titles(names: list[str]) -> list[str]:
    return [COLUMN_NAMES.get(name, name) for name in names]


def main_table(groups: Groups, score: str) -> Table:
    """A row for each env, and a column for each method."""
    methods = list(dict.fromkeys(label for _, label, _ in rows_of(groups)))
    rows = []
    for env_id, labelled in groups.items():
        scores = {method: column(runs, score) for method, runs in labelled.items()}
        digits = digits_for([value for values in scores.values() for value in values])
        means = {
            method: round(float(np.mean(values)), digits) for method, values in scores.items() if None not in values
        }
        cells = dict.fromkeys(methods, "")
        for method, runs in labelled.items():
            text = describe(scores[method], digits=digits) + (mark_of(runs) if score == "eval_return" else "")
            is_best = len(means) > 1 and means.get(method) == max(means.values())
            cells[method] = Bold(text) if is_best else text
        rows.append([env_id, *cells.values()])
    seeds = span([len(runs) for _, _, runs in rows_of(groups)])
    note = f"{MAIN_SCORES[score]}: the mean, with its 95% bootstrap interval. Seeds in a cell: {seeds}."
    if len(methods) > 1:
        note += "\nEach env's highest mean is in bold. A dash means that a run has no score."
    return Table(["Env", *methods], rows, note)


def main_score(groups: Groups, wanted: str) -> str:
    """Other tools' runs often have no evaluation."""
    runs = [run for _, _, runs in rows_of(groups) for run in runs]
    return next(
        (name for name in (wanted, *MAIN_SCORES) if any(run.summary.get(name) is not None for run in runs)), wanted
    )


def scores_table(groups: Groups, more: list[str]) -> Table:
    header = ["Env", "Run", "Seeds", "Steps", "Updates", "Evaluation, mean", "Evaluation, IQM", "Training, mean",
              "Training, IQM", "Seconds", *titles(more), "Evaluation by seed"]  # fmt: skip
    cells = [(name, statistic) for name in ("eval_return", "train_return") for statistic in (np.mean, iqm)]
    in_doubt = any(False in column(runs, "reproducible") for _, _, runs in rows_of(groups))
    if in_doubt:
        header.append("Reproducible")
    rows = []
    for env_id, label, runs in rows_of(groups):
        row = [env_id, label, count_seeds(runs), span(column(runs, "global_step")), span(column(runs, "updates"))]
        for name, statistic in cells:
            figure = describe(column(runs, name), statistic, digits_for(column(runs, name)))
            row.append(figure + mark_of(runs) if name == "eval_return" else figure)
        row.append(f"{np.median(column(runs, 'train_seconds')):.0f}")
        row += [describe(column(runs, name), digits=digits_for(column(runs, name))) for name in more]
        row.append(list_scores(runs))
        rows.append([*row, describe_reproducible(runs)] if in_doubt else row)
    note = (
        "Brackets and bands are 95% bootstrap intervals over seeds. IQM is the mean of the middle half of the seeds.\n"
        "Evaluation is the final one; training is the return over the last 100 episodes."
    )
    if any(mark_of(runs) for _, _, runs in rows_of(groups)):
        note += "\nA score that is cut off has episodes that had not ended at the evaluation's limit of steps."
    if "reward_per_step" in more:
        note += "\nThe reward per step is that of the end of training, with its exploration."
    return Table(header, rows, note)


def targets_table(groups: Groups, targets: dict[str, float]) -> Table:
    header = ["Env", "Run", "Target", "Reached it", "Ended at or above it", "Median steps to it", "Median time to it"]
    rows = []
    for env_id, label, runs in rows_of(groups):
        if (target := targets.get(env_id)) is not None:
            shares = [describe_share(count(runs, target), len(runs)) for count in (count_reached, count_solved)]
            lost = [run for run in runs if run.state == "incomplete"]
            if not all(run.has_reached(target) for run in lost):
                shares[0] = f"at least {count_reached(runs, target)} of {len(runs)}"
            if None in column(lost, "eval_return"):
                shares[1] = f"at least {count_solved(runs, target)} of {len(runs)}"
            steps, seconds = median_to_reach(runs, target)
            medians = [f"{steps:,.0f}", f"{seconds:.0f} s"]
            if not np.isfinite(steps):
                medians = ["unknown" if np.isnan(steps) else "not reached"] * 2
            rows.append([env_id, label, f"{target:g}", *shares, *medians])
    return Table(header, rows, "Shares of seeds have exact 95% binomial intervals.")


def differences_table(groups: Groups, baselines: dict[str, str], more: list[str]) -> Table:
    names = ["eval_return", "train_return", *more]
    rows = []
    for env_id, label, runs in rows_of(groups):
        if (baseline := baselines.get(env_id, label)) != label:
            others = groups[env_id][baseline]
            differences = [describe_difference(column(runs, name), column(others, name)) for name in names]
            differences[0] += mark_of(runs + others)
            rows.append([env_id, label, baseline, *differences])
    header = ["Env", "Run", "Minus", "Evaluation", "Training", *titles(more)]
    return Table(header, rows, "Differences of means have Welch's 95% intervals.")


def tables_by_env(
    groups: Groups, targets: dict[str, float], baselines: dict[str, str], more: list[str]
) -> dict[str, Table]:
    """By the names of their files."""
    tables = {"scores": scores_table(groups, more)}
    if targets:
        tables["targets"] = targets_table(groups, targets)
    if baselines:
        tables["differences"] = differences_table(groups, baselines, more)
    return tables


def folders_table(groups: Groups) -> Table:
    rows = [
        [env_id, label, "-" if run.seed is None else run.seed, list_scores([run]), run.state, run.folder or run.name]
        for env_id, label, runs in rows_of(groups)
        for run in runs
    ]
    return Table(["Env", "Run", "Seed", "Evaluation", "State", "Folder"], rows)
