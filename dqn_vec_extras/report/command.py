"""The command: its options, and putting the report together."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.text import printable, shortened
from dqn_vec_extras.common.writing import markdown_table, write_text
from dqn_vec_extras.report import figures, spreadsheets, tables
from dqn_vec_extras.report.groups import Groups, check_seeds, find_rows, group, relabel, rows_of
from dqn_vec_extras.report.records import EVALUATION, TRAINING, Record, read_records, save_results
from dqn_vec_extras.report.saving import check_save_path
from dqn_vec_runtime.errors import UserError, flag, plain_errors, tell
from dqn_vec_runtime.settings.flags import parse_flags

SHORT_TAGS = {"train": TRAINING, "eval": EVALUATION}
MAX_NAME, MAX_WORD = 200, 2000  # characters of a row's new name, and of any other word
STATES = {
    "failed": "it failed, so its row has no mean",
    "unfinished": "it has not finished, so its row has no mean",
    "incomplete": "its logs or its summary are damaged, so it is marked incomplete",
}


@dataclass
class Options:
    """Write report.md, with figures and CSV files, for dqn-vec, CleanRL and Stable-Baselines3 runs."""

    run_dirs: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, folders of them, or files from --save"""
    output: Path = Path("report")
    """folder to write to"""
    statistic: Literal["mean", "iqm"] = "mean"
    """the curves' line; the other one is drawn dashed"""
    targets: tuple[str, ...] = ()
    """RETURN or ENV=RETURN: report how many seeds reached it, and after how many steps and seconds"""
    save: Path | None = None
    """also keep the data in one small JSON file"""
    plot: tuple[str, ...] = ()
    """train, eval or any logged tag; unset, the returns and --log-info's keys"""
    labels: tuple[str, ...] = ()
    """pairs of ROW NAME, where ROW is a row's label, some words of it, or its folder: num_envs=8 'Eight envs'"""
    baseline: str | None = None
    """a row, named as in --labels, from which to give the others' differences"""
    wall_time: bool = True
    """plot against training time as well as against steps"""
    each_seed: bool = False
    """draw every seed's own curve"""
    formats: tuple[Literal["png", "pdf", "svg"], ...] = ("png", "pdf", "svg")
    """the figures' file types"""


def check_lengths(options: Options) -> None:
    for name in ("targets", "plot", "labels", "baseline"):
        words = [options.baseline or ""] if name == "baseline" else getattr(options, name)
        for place, word in enumerate(words):
            if len(word) > (most := MAX_NAME if name == "labels" and place % 2 else MAX_WORD):
                raise UserError(f"{flag(name)} {shortened(word, 30)!r} has {len(word):,} characters; use up to {most}")


def parse_targets(words: tuple[str, ...]) -> dict[str, float]:
    """By env; a target for every env is under the empty name."""
    try:
        targets = {word.rpartition("=")[0]: float(word.rpartition("=")[2]) for word in words}
        if all(map(math.isfinite, targets.values())):
            return targets
    except ValueError:
        pass
    raise UserError(f"--targets {' '.join(words)}: expected RETURN or ENV=RETURN, such as CartPole-v1=495")


def parse_labels(words: tuple[str, ...]) -> dict[str, str]:
    if len(words) % 2:
        raise UserError(f"--labels {' '.join(words)}: expected pairs of a row and its name, such as num_envs=8 Eight")
    return dict(zip(words[::2], words[1::2], strict=True))


def choose_tags(wanted: tuple[str, ...], records: list[Record]) -> list[str]:
    logged = [TRAINING, EVALUATION, *sorted({tag for record in records for tag in record.tags})]
    points = {tag: max(len(record.curve(tag)) for record in records) for tag in logged}
    if not wanted:  # a single, final evaluation is no curve
        keys = sorted({key for record in records for key in record.settings.get("log_info", ())})
        usual = [EVALUATION, *(f"{kind}/{key}" for key in keys for kind in ("info", "eval"))]
        return [TRAINING, *(tag for tag in usual if points.get(tag, 0) > 1)]
    tags = list(dict.fromkeys(SHORT_TAGS.get(word, word) for word in wanted))
    if missing := [tag for tag in tags if not points.get(tag)]:
        raise UserError(f"--plot {missing[0]}: no run has it; they have {', '.join(filter(points.get, logged))}")
    return tags


def odd_runs(records: list[Record]) -> list[str]:
    return [f"{run.folder or run.name}: {STATES[run.state]}" for run in records if run.state != "finished"]


def missing_curves(groups: Groups, tags: list[str]) -> list[str]:
    return [
        f"{env_id}, {label}: {lacking} of {len(runs)} runs have no {tag} to plot"
        for env_id, label, runs in rows_of(groups)
        for tag in tags
        if (lacking := sum(run.state == "finished" and not len(run.curve(tag)) for run in runs))
    ]


def explain_figures(options: Options, groups: Groups) -> str:
    solid, dashed = ("mean", "IQM") if options.statistic == "mean" else ("IQM", "mean")
    others = "thin ones each seed" if options.each_seed else f"dashed ones the {dashed}"
    if any(run.state != "finished" for _, _, runs in rows_of(groups) for run in runs):
        others += ". Where a seed's curve ends early, at a cross, the solid one ends too, and each seed is drawn thin"
    kind = "svg" if "svg" in options.formats and "png" not in options.formats else options.formats[0]
    return (
        f"Solid curves show the {solid}, {others}.\n\n![Learning curves](curves.{kind})\n\n"
        f"Each dot is a seed. The line and band are the mean and its interval.\n\n![Each seed](seeds.{kind})\n"
    )


def report(options: Options) -> str:
    """Write the report and return its Markdown."""
    check_lengths(options)
    if options.save:
        check_save_path(options.save, options.output)
    targets = parse_targets(options.targets)
    names = parse_labels(options.labels)
    if not options.formats:
        raise UserError("--formats is empty; give png, pdf or svg")
    records, problems = read_records(options.run_dirs)
    warnings = [f"could not read {problem}" for problem in problems]
    for warning in warnings:
        tell(f"warning: {printable(warning)}")
    if not records:
        raise UserError("there is no run to report on; name run folders, or a folder of them")
    groups = relabel(group(records), names)
    tags = choose_tags(options.plot, records)
    baseline = options.baseline and names.get(options.baseline, options.baseline)
    baselines = find_rows(groups, baseline, "--baseline") if baseline else {}
    if "" in targets:
        targets = dict.fromkeys(groups, targets.pop("")) | targets
    doubts = check_seeds(groups)
    doubts += odd_runs([run for _, _, runs in rows_of(groups) for run in runs]) + missing_curves(groups, tags)
    doubts += [f"no run is of {env_id} in --targets" for env_id in targets if env_id not in groups]
    for doubt in doubts:
        tell(f"warning: {shortened(printable(doubt), MAX_WORD)}")

    if options.save:
        save_results(options.save, records, describe_hardware(), tags)
    curves = figures.curves_figure(groups, tags, options.statistic, options.wall_time, options.each_seed)
    for name, figure in [("curves", curves), ("seeds", figures.seeds_figure(groups, targets))]:
        for kind in options.formats:
            figures.save_figure(figure, options.output / f"{name}.{kind}")
    spreadsheets.write_csv(options.output / "table.csv", spreadsheets.table_rows(groups, targets, baselines))
    spreadsheets.write_csv(options.output / "seeds.csv", spreadsheets.seed_rows(groups, targets))
    spreadsheets.write_csv(options.output / "curves.csv", spreadsheets.curve_rows(groups, tags))

    parts = [
        tables.scores_table(groups),
        "Brackets and bands are 95% bootstrap intervals over seeds. IQM is the mean of the middle half of the seeds.\n"
        "Evaluation is the final one; training is the return over the last 100 episodes.\n",
    ]
    if targets:
        parts += [tables.targets_table(groups, targets), "Shares of seeds have exact 95% binomial intervals.\n"]
    if baselines:
        parts += [tables.differences_table(groups, baselines), "Differences of means have Welch's 95% intervals.\n"]
    shown = "\n".join(parts)
    parts += [explain_figures(options, groups), tables.folders_table(groups)]
    if warnings or doubts:
        parts.append(markdown_table(["Warnings"], [[warning] for warning in warnings + doubts]))
    write_text(options.output / "report.md", text := "\n".join(parts))
    print(f"{shown}\nwrote {options.output / 'report.md'}, with figures and CSV files beside it")
    return text


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        report(parse_flags(Options, argv))
