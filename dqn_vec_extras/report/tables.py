"""A report's Markdown tables."""

from typing import Any

import numpy as np

from dqn_vec_extras.common.writing import markdown_table
from dqn_vec_extras.report.groups import Groups, column, count_seeds, rows_of
from dqn_vec_extras.report.intervals import describe, describe_difference, describe_share, digits_for, iqm
from dqn_vec_extras.report.records import Record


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
    return ", ".join(why if score is None else f"{score:.{digits}f}" for score, why in zip(scores, absent, strict=True))


def describe_reproducible(runs: list[Record]) -> str:
    said = column(runs, "reproducible")
    if False in said:
        return f"no ({said.count(False)} of {len(runs)})"
    return "unknown" if None in said else "yes"


def more_scores(groups: Groups) -> list[str]:
    """The summaries' names for what --save-best and --log-info recorded."""
    runs = [run for _, _, runs in rows_of(groups) for run in runs]
    best = ["best_eval_return"] if any("best_eval_return" in run.summary for run in runs) else []
    return best + sorted({f"eval_{key}" for run in runs for key in run.settings.get("log_info", ())})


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


def scores_table(groups: Groups) -> str:
    header = ["Env", "Run", "Seeds", "Steps", "Updates", "Evaluation, mean", "Evaluation, IQM", "Training, mean",
              "Training, IQM", "Seconds", *more_scores(groups), "Evaluation by seed"]  # fmt: skip
    cells = [(name, statistic) for name in ("eval_return", "train_return") for statistic in (np.mean, iqm)]
    in_doubt = any(False in column(runs, "reproducible") for _, _, runs in rows_of(groups))
    if in_doubt:
        header.append("Reproducible")
    rows = []
    for env_id, label, runs in rows_of(groups):
        row = [env_id, label, count_seeds(runs), span(column(runs, "global_step")), span(column(runs, "updates"))]
        row += [describe(column(runs, name), statistic, digits_for(column(runs, name))) for name, statistic in cells]
        row.append(f"{np.median(column(runs, 'train_seconds')):.0f}")
        row += [describe(column(runs, name), digits=digits_for(column(runs, name))) for name in more_scores(groups)]
        row.append(list_scores(runs))
        rows.append([*row, describe_reproducible(runs)] if in_doubt else row)
    return markdown_table(header, rows)


def targets_table(groups: Groups, targets: dict[str, float]) -> str:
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
    return markdown_table(header, rows)


def differences_table(groups: Groups, baselines: dict[str, str]) -> str:
    names = ["eval_return", "train_return", *more_scores(groups)]
    rows = []
    for env_id, label, runs in rows_of(groups):
        if (baseline := baselines.get(env_id, label)) != label:
            others = groups[env_id][baseline]
            differences = [describe_difference(column(runs, name), column(others, name)) for name in names]
            rows.append([env_id, label, baseline, *differences])
    return markdown_table(["Env", "Run", "Minus", "Evaluation", "Training", *names[2:]], rows)


def folders_table(groups: Groups) -> str:
    rows = [
        [env_id, label, "-" if run.seed is None else run.seed, list_scores([run]), run.state, run.folder or run.name]
        for env_id, label, runs in rows_of(groups)
        for run in runs
    ]
    return markdown_table(["Env", "Run", "Seed", "Evaluation", "State", "Folder"], rows)
