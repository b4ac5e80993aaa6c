"""A report's numbers as CSV files, unrounded and one to a cell."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras._common.text import printable
from dqn_vec_extras._common.writing import write_text
from dqn_vec_extras.report.curves import aligned
from dqn_vec_extras.report.groups import Groups, column, rows_of
from dqn_vec_extras.report.intervals import difference_interval, interval, iqm, share_interval
from dqn_vec_extras.report.tables import count_reached, count_solved, median_to_reach


def cell(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet would run these as formulas
        value = printable(value)
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return value if value is None or np.isfinite(value) else None


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """Text stays text, and a missing number is an empty cell."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    csv.writer(text).writerows(map(cell, line) for line in [names, *(map(row.get, names) for row in rows)])
    write_text(path, text.getvalue())


def with_bounds(name: str, numbers: Sequence[float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), numbers, strict=True))


def over_seeds(name: str, values: Any) -> dict[str, Any]:
    """The mean and the IQM over the first axis. One seed gives no interval."""
    found: dict[str, Any] = {}
    for kind, numbers in [("mean", interval(values)), ("iqm", interval(values, iqm))]:
        found |= with_bounds(name + kind, numbers) if len(values) > 1 else {name + kind: numbers[0]}
    return found


def table_rows(
    groups: Groups, targets: dict[str, float], baselines: dict[str, str], more: list[str]
) -> list[dict[str, Any]]:
    rows = []
    for env_id, label, runs in rows_of(groups):
        row: dict[str, Any] = {"env": env_id, "run": label, "seeds": len(runs)}
        row |= {state: sum(run.state == state for run in runs) for state in ("failed", "unfinished", "incomplete")}
        row["not_reproducible"] = column(runs, "reproducible").count(False)
        for name in ("eval_return", "train_return", *more):
            if None in (values := column(runs, name)):
                continue
            row |= over_seeds(f"{name}_", values)
            baseline = baselines.get(env_id, label)
            if baseline != label and None not in (others := column(groups[env_id][baseline], name)):
                row |= {"baseline": baseline} | with_bounds(f"{name}_difference", difference_interval(values, others))
        if (target := targets.get(env_id)) is not None:
            row["target"] = target
            row["median_steps_to_target"], row["median_seconds_to_target"] = median_to_reach(runs, target)
            row |= with_bounds("reached_share", share_interval(count_reached(runs, target), len(runs)))
            row |= with_bounds("solved_share", share_interval(count_solved(runs, target), len(runs)))
        rows.append(row)
    return rows


def seed_rows(groups: Groups, targets: dict[str, float], more: list[str]) -> list[dict[str, Any]]:
    names = ["global_step", "updates", "train_seconds", "eval_return", "train_return", *more]
    rows = []
    for env_id, label, runs in rows_of(groups):
        for run in runs:
            row = {"env": env_id, "run": label, "seed": run.seed} | {name: run.summary.get(name) for name in names}
            if env_id in targets:
                row["steps_to_target"], row["seconds_to_target"] = run.first_to_reach(targets[env_id])
            row |= {"state": run.state, "reproducible": run.summary.get("reproducible")}
            rows.append(row | {"folder": run.folder or run.name})
    return rows


def curve_rows(groups: Groups, tags: Sequence[str]) -> list[dict[str, Any]]:
    rows = []
    for env_id, label, runs in rows_of(groups):
        for tag in tags:
            steps, values = aligned(runs, tag, "steps")
            columns = over_seeds("", values) if len(values) else {}
            for index, step in enumerate(steps):
                row = {"env": env_id, "run": label, "tag": tag, "step": step, "seeds": len(values)}
                rows.append(row | {name: numbers[index] for name, numbers in columns.items()})
    return rows
