"""The command: its options, and putting the report together."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.text import printable, shortened
from dqn_vec_extras._common.writing import markdown_table, write_text
from dqn_vec_extras.report import figures, spreadsheets, tables
from dqn_vec_extras.report.figures import Picture
from dqn_vec_extras.report.grid import USUAL_WIDTH, grid_figure, suits_a_grid
from dqn_vec_extras.report.groups import Groups, check_seeds, find_rows, group, relabel, rows_of
from dqn_vec_extras.report.latex import latex_table
from dqn_vec_extras.report.lines import SHORT_TAGS, Line, lines_off_the_curves, parse_lines
from dqn_vec_extras.report.records import EVALUATION, Record, read_records, save_results
from dqn_vec_extras.report.saving import check_save_path
from dqn_vec_extras.report.several_envs.aggregates import STATISTICS
from dqn_vec_extras.report.several_envs.comparison import Comparison, compare, spans_envs
from dqn_vec_extras.report.several_envs.figures import pictures_of
from dqn_vec_extras.report.several_envs.methods import choose_envs, with_shared_labels
from dqn_vec_extras.report.several_envs.tables import sheets_of, tables_of
from dqn_vec_extras.report.states import REWARD, TRAINING
from dqn_vec_runtime import UserError, flag, plain_errors, tell
from dqn_vec_runtime.public.settings import parse_flags

HELD_OUT = "held_out/td_error"  # of a run that learns from a log, and so has no training returns
MAX_NAME, MAX_WORD = 200, 2000  # characters of a row's new name, and of any other word
STATES = {
    "failed": "it failed, so its row has no mean",
    "unfinished": "it has not finished, so its row has no mean",
    "incomplete": "its logs or its summary are damaged, so it is marked incomplete",
}


@dataclass
class Options:
    """Write report.md, with figures, CSV files and LaTeX tables, for dqn-vec, CleanRL and Stable-Baselines3 runs."""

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
    """train, eval, reward_per_step or any logged tag; unset, the returns and --log-info's keys"""
    lines: tuple[str, ...] = ()
    """reference lines, as pairs of NAME [ENV=][TAG=]VALUE: 'Rule of thumb' 420 Published CartPole-v1=487"""
    labels: tuple[str, ...] = ()
    """pairs of ROW NAME, where ROW is a row's label, some words of it, or its folder: num_envs=8 'Eight envs'"""
    baseline: str | None = None
    """a row, named as in --labels, from which to give the others' differences"""
    wall_time: bool = True
    """plot against training time as well as against steps"""
    width: float | None = None
    """of the learning curves' figure, in inches, such as 5.5 for a page's text"""
    each_seed: bool = False
    """draw every seed's own curve"""
    formats: tuple[Literal["png", "pdf", "svg"], ...] = ("png", "pdf", "svg")
    """the figures' file types"""
    envs: tuple[str, ...] = ()
    """report on these envs only, and compare the methods over them"""
    env_keys: tuple[str, ...] = ()
    """keys of --env-kwargs whose values are envs of their own, such as MinAtar's game"""
    reference_scores: Path | None = None
    """a CSV file of env,low,high: the scores that count as 0 and 1 when methods are compared over several envs"""
    score: Literal["eval", "train"] = "eval"
    """what methods are compared by over several envs: the final evaluation, or the last training returns"""


def check_lengths(options: Options) -> None:
    for name in ("targets", "plot", "lines", "labels", "baseline", "envs", "env_keys"):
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


def read_runs(paths: tuple[Path, ...], env_keys: tuple[str, ...]) -> tuple[list[Record], list[str]]:
    """With a warning for each that could not be read."""
    records, problems = read_records(paths, env_keys)
    warnings = [f"could not read {problem}" for problem in problems]
    for warning in warnings:
        tell(f"warning: {printable(warning)}")
    if not records:
        raise UserError("there is no run to report on; name run folders, or a folder of them")
    return records, warnings


def choose_tags(wanted: tuple[str, ...], records: list[Record]) -> list[str]:
    logged = [TRAINING, EVALUATION, *sorted({tag for record in records for tag in record.tags})]
    points = {tag: max(len(record.curve(tag)) for record in records) for tag in logged}
    if not wanted:  # a single, final evaluation is no curve
        keys = sorted({key for record in records for key in record.settings.get("log_info", ())})
        usual = [EVALUATION, *(f"{kind}/{key}" for key in keys for kind in ("info", "eval"))]
        tags = [TRAINING] if points[TRAINING] else []
        if points.get(REWARD) and any(record.never_ended for record in records):
            tags.append(REWARD)
        tags += [tag for tag in usual if points.get(tag, 0) > 1]
        return tags or [next(filter(points.get, (HELD_OUT, EVALUATION)), TRAINING)]
    tags = list(dict.fromkeys(SHORT_TAGS.get(word, word) for word in wanted))
    if missing := [tag for tag in tags if not points.get(tag)]:
        raise UserError(f"--plot {missing[0]}: no run has it; they have {', '.join(filter(points.get, logged))}")
    return tags


def odd_runs(records: list[Record]) -> list[str]:
    return [f"{run.folder or run.name}: {STATES[run.state]}" for run in records if run.state != "finished"]


def lacks_curve(run: Record, tag: str, tags: list[str]) -> bool:
    if tag == TRAINING and REWARD in tags and run.never_ended:  # that curve stands in
        return False
    return run.state == "finished" and not len(run.curve(tag))


def missing_curves(groups: Groups, tags: list[str]) -> list[str]:
    return [
        f"{env_id}, {label}: {lacking} of {len(runs)} runs have no {tag} to plot"
        for env_id, label, runs in rows_of(groups)
        for tag in tags
        if (lacking := sum(lacks_curve(run, tag, tags) for run in runs))
    ]


def draw(
    options: Options, groups: Groups, tags: list[str], targets: dict[str, float], lines: list[Line]
) -> dict[str, Picture]:
    solid, dashed = ("mean", "IQM") if options.statistic == "mean" else ("IQM", "mean")
    others = "thin ones each seed" if options.each_seed else f"dashed ones the {dashed}"
    if any(run.state != "finished" for _, _, runs in rows_of(groups) for run in runs):
        others += ". Where a seed's curve ends early, at a cross, the solid one ends too, and each seed is drawn thin"
    style: dict[str, Any] = {"statistic": options.statistic, "each_seed": options.each_seed, "lines": lines}
    if suits_a_grid(groups):
        style["width"] = options.width or USUAL_WIDTH
        curves = {"curves": grid_figure(groups, tags, "steps", **style)}
        if options.wall_time:
            curves["curves_by_time"] = grid_figure(groups, tags, "seconds", **style)
    else:
        curves = {
            "curves": figures.curves_figure(groups, tags, wall_time=options.wall_time, width=options.width, **style)
        }
    caption = f"Solid curves show the {solid}, {others}."
    pictures = {name: Picture(figure, "Learning curves", caption) for name, figure in curves.items()}
    caption = "Each dot is a seed. The line and band are the mean and its interval."
    return pictures | {"seeds": Picture(figures.seeds_figure(groups, targets, lines), "Each seed", caption)}


def compare_if_due(options: Options, groups: Groups, baselines: dict[str, str]) -> Comparison:
    """An empty one where no method ran on two envs, unless an option asks for a comparison."""
    score = f"{options.score}_return"
    if not (spans_envs(groups) or options.envs or options.reference_scores or options.score != "eval"):
        return Comparison(score, {}, {})
    return compare(groups, score, options.reference_scores, next(iter(baselines.values()), None))


def write_files(
    options: Options, shown: dict[str, tables.Table], pictures: dict[str, Picture], sheets: dict[str, Any]
) -> list[str]:
    """All but report.md. Returns the Markdown that shows the pictures."""
    for name, table in shown.items():
        write_text(options.output / f"{name}.tex", latex_table(table))
    for name, rows in sheets.items():
        spreadsheets.write_csv(options.output / f"{name}.csv", rows)
    for name, picture in pictures.items():
        for kind in options.formats:
            figures.save_figure(picture.figure, options.output / f"{name}.{kind}")
    kind = "svg" if "svg" in options.formats and "png" not in options.formats else options.formats[0]
    return [f"{picture.caption}\n\n![{picture.title}]({name}.{kind})\n" for name, picture in pictures.items()]


def report(options: Options) -> str:
    """Write the report and return its Markdown."""
    check_lengths(options)
    if options.save:
        check_save_path(options.save, options.output)
    targets = parse_targets(options.targets)
    names = parse_labels(options.labels)
    if options.width is not None and not 2 <= options.width <= 50:
        raise UserError(f"--width {options.width:g} is out of range; give inches, from 2 to 50")
    if not options.formats:
        raise UserError("--formats is empty; give png, pdf or svg")
    records, warnings = read_runs(options.run_dirs, options.env_keys)
    chosen = choose_envs(records, options.env_keys, options.envs)
    groups = relabel(with_shared_labels(group(chosen)), names)
    tags = choose_tags(options.plot, chosen)
    baseline = options.baseline and names.get(options.baseline, options.baseline)
    baselines = find_rows(groups, baseline, "--baseline") if baseline else {}
    if "" in targets:
        targets = dict.fromkeys(groups, targets.pop("")) | targets
    doubts = check_seeds(groups)
    comparison = compare_if_due(options, groups, baselines)
    panels = [*tags, *STATISTICS] if comparison.aggregates else tags
    lines = parse_lines(options.lines, groups, panels)
    doubts += odd_runs([run for _, _, runs in rows_of(groups) for run in runs]) + missing_curves(groups, tags)
    doubts += [f"no run is of {env_id} in --targets" for env_id in targets if env_id not in groups]
    doubts += lines_off_the_curves(lines, panels) + comparison.doubts
    for doubt in doubts:
        tell(f"warning: {shortened(printable(doubt), MAX_WORD)}")

    if options.save:
        save_results(options.save, records, describe_hardware(), tags)
    more = tables.more_scores(groups, tags)
    shown = {"main": tables.main_table(groups, tables.main_score(groups, f"{options.score}_return"))}
    shown |= tables.tables_by_env(groups, targets, baselines, more) | tables_of(comparison)
    pictures = pictures_of(comparison, lines) | draw(options, groups, tags, targets, lines)
    sheets = {
        "table": spreadsheets.table_rows(groups, targets, baselines, more),
        "seeds": spreadsheets.seed_rows(groups, targets, more),
        "curves": spreadsheets.curve_rows(groups, tags),
    }
    printed = "\n".join(table.markdown() for table in shown.values())
    parts = [printed, *write_files(options, shown, pictures, sheets | sheets_of(comparison))]
    parts.append(tables.folders_table(groups).markdown())
    if warnings or doubts:
        parts.append(markdown_table(["Warnings"], [[warning] for warning in warnings + doubts]))
    write_text(options.output / "report.md", text := "\n".join(parts))
    print(f"{printed}\nwrote {options.output / 'report.md'}, with figures, CSV files and LaTeX tables beside it")
    return text


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        report(parse_flags(Options, argv))
