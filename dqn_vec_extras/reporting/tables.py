"""A report's tables."""

from typing import Any

import numpy as np

from dqn_vec_extras.common.writing import markdown_table
from dqn_vec_extras.reporting.groups import Groups, column
from dqn_vec_extras.reporting.intervals import describe, iqm
from dqn_vec_extras.reporting.records import Record


def span(values: list[Any]) -> str:
    """A count that every seed should share."""
    if None in values:
        return "-"
    return f"{min(values):,}" if min(values) == max(values) else f"{min(values):,} to {max(values):,}"


def seconds_to_reach(run: Record, target: float) -> float:
    return next((seconds for _, seconds, score in run.evaluations if score >= target), float("inf"))


def describe_time_to_reach(runs: list[Record], target: float) -> str:
    """The median counts a seed that never got there as the slowest."""
    seconds = np.array([seconds_to_reach(run, target) for run in runs])
    median = f"{np.median(seconds):.0f} s" if np.isfinite(np.median(seconds)) else "not reached"
    return f"{median} ({np.isfinite(seconds).sum()} of {len(runs)} seeds)"


def table(groups: Groups, targets: dict[str, float]) -> str:
    header = ["Env", "Run", "Seeds", "Steps", "Updates", "Evaluation, mean", "Evaluation, IQM", "Training, mean",
              "Training, IQM", "Seconds", *["Median time to target"] * bool(targets)]  # fmt: skip
    rows = []
    for env_id, labelled in groups.items():
        for label, runs in labelled.items():
            row = [env_id, label, len(runs), span(column(runs, "global_step")), span(column(runs, "updates"))]
            row += [describe(column(runs, name), statistic)
                    for name in ("eval_return", "train_return") for statistic in (np.mean, iqm)]  # fmt: skip
            row.append(f"{np.median(column(runs, 'train_seconds')):.0f}")
            if targets:
                row.append(describe_time_to_reach(runs, targets[env_id]) if env_id in targets else "-")
            rows.append(row)
    return markdown_table(header, rows)
