"""A table and learning curves, with bootstrap intervals over seeds, from run folders."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

from dqn_vec import UserError, parse_flags, plain_errors, tell, write_atomically
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.options import require
from dqn_vec_extras.common.writing import markdown_table, write_text
from dqn_vec_extras.reporting.records import Record, read_records, save_results

ENOUGH_SEEDS = 5
# Runs that differ only in these learn the same thing, so they are seeds of one experiment.
INCIDENTAL = {
    "log_frequency", "eval_frequency", "checkpoint_frequency", "keep_checkpoints", "save_model", "capture_video",
    "track", "wandb_project_name", "wandb_entity", "upload_model", "hf_entity", "stop_at",
}  # fmt: skip
Groups = dict[str, dict[str, list[Record]]]  # by env, then by label


@dataclass
class Options:
    """Write report.md and curves.png for dqn-vec, CleanRL and Stable-Baselines3 runs."""

    run_dirs: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, folders of them, or files from --save"""
    output: Path = Path("report")
    """folder to write to"""
    statistic: Literal["mean", "iqm"] = "mean"
    """the curves' line; the other one is drawn dashed"""
    targets: tuple[str, ...] = ()
    """ENV=RETURN: also report the training time until an evaluation first reached it"""
    save: Path | None = None
    """also keep the data in one small JSON file"""


def iqm(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The interquartile mean: the mean of the middle half."""
    return require("scipy.stats", "bench").trim_mean(values, 0.25, axis=axis)


def interval(values: Any, statistic: Callable = np.mean) -> tuple[Any, Any, Any]:
    """A statistic over the first axis, with its 95% percentile bootstrap interval."""
    values = np.asarray(values, float)
    centre = statistic(values, axis=0)
    if len(values) < 2:
        return centre, centre, centre
    bootstrap = require("scipy.stats", "bench").bootstrap
    result = bootstrap((values,), statistic, n_resamples=2000, method="percentile", rng=np.random.default_rng(0))
    return centre, *result.confidence_interval


def describe(values: list[Any], statistic: Callable = np.mean, digits: int = 1) -> str:
    if not values or None in values:
        return "-"
    centre, low, high = (f"{number:.{digits}f}" for number in interval(values, statistic))
    return f"{centre} ({low} to {high})" if len(values) > 1 else centre


def group(records: list[Record]) -> Groups:
    """Seeds of the same settings together. A label names the settings that set a group apart from its namesakes."""
    families: dict[tuple[str, str], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        settings = {name: value for name, value in record.settings.items() if name not in INCIDENTAL}
        families[record.env_id, record.method][json.dumps(settings, sort_keys=True)].append(record)
    groups: Groups = defaultdict(dict)
    for (env_id, method), family in sorted(families.items()):
        members = [(json.loads(key), runs) for key, runs in family.items()]
        names = sorted({name for settings, _ in members for name in settings})
        varied = [name for name in names if len({str(settings.get(name)) for settings, _ in members}) > 1]
        members.sort(key=lambda member: [(len(text := str(member[0].get(name))), text) for name in varied])
        for settings, runs in members:
            groups[env_id][" ".join([method, *(f"{name}={settings.get(name)}" for name in varied)])] = runs
    return groups


def check_seeds(groups: Groups) -> list[str]:
    """Count each seed once, since a repeat would narrow the interval. Returns the warnings."""
    warnings = []
    for env_id, labelled in groups.items():
        for label, runs in labelled.items():
            distinct = {index if run.seed is None else f"seed {run.seed}": run for index, run in enumerate(runs)}
            for run in runs:
                if not any(run is kept for kept in distinct.values()):
                    warnings.append(f"{run.name} repeats seed {run.seed} of {label} and is left out")
            runs[:] = distinct.values()
            if len(runs) < ENOUGH_SEEDS:
                warnings.append(f"{env_id}, {label}: {len(runs)} seeds are too few for a trustworthy interval; "
                                f"use at least {ENOUGH_SEEDS}")  # fmt: skip
    return warnings


def column(runs: list[Record], name: str) -> list[Any]:
    return [run.summary.get(name) for run in runs]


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


def draw_curve(axes: Any, label: str, runs: list[Record], against: str, line: Callable, other: Callable | None) -> None:
    """One group's training return against "steps" or "seconds", as far as all of its seeds got."""
    end = min(getattr(run, against)[-1] for run in runs)
    grid = np.linspace(min(end, max(getattr(run, against)[0] for run in runs)), end, len(runs[0].steps))
    curves = np.array([np.interp(grid, getattr(run, against), run.returns) for run in runs])
    centre, low, high = interval(curves, line)
    colour = axes.plot(grid, centre, label=f" {label} (n={len(runs)})")[0].get_color()  # a leading _ would hide it
    axes.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    if other:
        axes.plot(grid, other(curves, axis=0), color=colour, linestyle="--", linewidth=0.8)
    axes.set(xlabel="transitions" if against == "steps" else "training seconds", ylabel="training return")
    axes.locator_params(axis="x", nbins=5)
    axes.grid(alpha=0.25, visible=True)
    axes.legend(fontsize=8)


def new_figure(rows: int, columns: int, **options: Any) -> tuple[Any, Any]:
    require("matplotlib", "bench").rcParams["text.parse_math"] = False  # a $ in a name stays text
    figure = require("matplotlib.figure", "bench").Figure((5.2 * columns, 3.3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save_figure(figure: Any, path: Path) -> None:
    write_atomically(path, partial(figure.savefig, format="png", dpi=90))


def plot(groups: Groups, path: Path, statistic: str = "mean") -> None:
    figure, grid = new_figure(len(groups), 2, sharey="row")
    line, other = (np.mean, iqm) if statistic == "mean" else (iqm, np.mean)
    for row, (env_id, labelled) in zip(grid, groups.items(), strict=True):
        for axes, against in zip(row, ("steps", "seconds"), strict=True):
            axes.set_title(env_id)
            for label, runs in labelled.items():
                draw_curve(axes, label, runs, against, line, other)
    save_figure(figure, path)


def parse_targets(words: tuple[str, ...]) -> dict[str, float]:
    try:
        return {env_id: float(value) for env_id, value in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise UserError(f"--targets {' '.join(words)}: expected ENV=RETURN, such as CartPole-v1=495") from None


def report(options: Options) -> str:
    """Write the report and return its Markdown."""
    targets = parse_targets(options.targets)
    records, problems = read_records(options.run_dirs)
    warnings = [f"could not read {problem}" for problem in problems]
    groups = group(records)
    warnings += check_seeds(groups) + [f"no run is of {env_id} in --targets" for env_id in targets.keys() - groups]
    for warning in warnings:
        tell(f"warning: {warning}")
    if not records:
        raise UserError("there is no run to report on; name run folders, or a folder of them")
    if options.save:
        save_results(options.save, records, describe_hardware())
    plot(groups, options.output / "curves.png", options.statistic)
    solid, dashed = ("mean", "IQM") if options.statistic == "mean" else ("IQM", "mean")
    text = (
        f"{table(groups, targets)}\nBrackets and bands are 95% bootstrap intervals over seeds. IQM is the mean of the "
        "middle half of the seeds.\nEvaluation is the final one; training is the return over the last 100 episodes.\n"
        f"Solid curves show the {solid}, dashed ones the {dashed}.\n\n![Learning curves](curves.png)\n"
    )
    if warnings:
        text += "\n" + markdown_table(["Warnings"], [[warning] for warning in warnings])
    write_text(options.output / "report.md", text)
    print(f"{table(groups, targets)}\nwrote {options.output / 'report.md'} and {options.output / 'curves.png'}")
    return text


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        report(parse_flags(Options, argv))


if __name__ == "__main__":
    main()
