"""Learning curves and each seed's score, drawn with Matplotlib."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_extras._common.text import printable, shortened
from dqn_vec_extras.report.curves import AXES, aligned
from dqn_vec_extras.report.groups import Groups, column, count_seeds, rows_of
from dqn_vec_extras.report.intervals import interval, iqm
from dqn_vec_extras.report.lines import Line
from dqn_vec_extras.report.records import EVALUATION, Record
from dqn_vec_extras.report.states import REWARD, TRAINING
from dqn_vec_runtime.public.system import write_atomically

STYLE = {
    "text.parse_math": False,  # a $ in a name stays text
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.fonttype": "none",
}
AXIS_NAMES = {TRAINING: "training return", EVALUATION: "evaluation return", REWARD: "training reward per step",
              "steps": "transitions", "seconds": "training seconds"}  # fmt: skip
WIDTH, HEIGHT, TEXT_LINE = 5.2, 3.3, 0.17  # inches of a panel, and of a line in a legend
COLOURS = 10  # as many as the eye tells apart, and so the most rows in a panel
LONGEST_LABEL = 160


class Block(NamedTuple):
    """Panels of one env that share a legend."""

    env_id: str
    rows: dict[str, list[Record]]
    tags: list[str]


class Picture(NamedTuple):
    figure: Any
    title: str
    caption: str


def blank_figure(width: float, height: float) -> Any:
    require("matplotlib", "bench").rcParams.update(STYLE)
    return require("matplotlib.figure", "bench").Figure((width, height), layout="constrained")


def new_figure(rows: int, columns: int, **options: Any) -> tuple[Any, Any]:
    figure = blank_figure(WIDTH * columns, HEIGHT * rows)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save_figure(figure: Any, path: Path) -> None:
    write_atomically(path, partial(figure.savefig, format=path.suffix[1:], dpi=90))


def colours_of(groups: Groups, env_id: str) -> dict[str, str]:
    """A label keeps its colour in every panel, if there are colours enough."""
    labels = list(dict.fromkeys(label for _, label, _ in rows_of(groups)))
    if len(labels) > COLOURS:
        labels = list(groups[env_id])
    return {label: f"C{place % COLOURS}" for place, label in enumerate(labels)}


def fitted(text: str, width: int, most: int = LONGEST_LABEL) -> str:
    return textwrap.fill(shortened(printable(text), most), width)


def title_of(env_id: str, width: int = 48) -> str:
    return fitted(Path(env_id).name if ".py:" in env_id else env_id, width, 48)


def legend_entry(label: str, runs: list[Record]) -> str:
    return " " + fitted(f"{label} (n={count_seeds(runs)})", 64)  # a leading _ would hide it


def draw_each_seed(axes: Any, runs: list[Record], tag: str, against: str, colour: Any) -> None:
    for run in runs:
        if len(curve := run.curve(tag)):
            marker = "" if run.state == "finished" else "x"
            places, values = curve[:, AXES[against]], curve[:, 2]
            axes.plot(places, values, color=colour, alpha=0.6, linewidth=0.5, marker=marker, markevery=[-1])


def draw_curve(
    axes: Any, label: str, runs: list[Record], tag: str, against: str = "steps", line: Callable = np.mean,
    other: Callable | None = None, colour: Any = None, each_seed: bool = False,
) -> None:  # fmt: skip
    """One group's `line` with its band. Beside it goes `other`, dashed, or every seed's own curve."""
    axes.set(xlabel=AXIS_NAMES[against], ylabel=fitted(AXIS_NAMES.get(tag, tag), 36, 36))
    grid, curves = aligned(runs, tag, against)
    centre, low, high = interval(curves, line) if len(curves) else (grid, grid, grid)
    marker = "o" if len(grid) == 1 else ""
    colour = axes.plot(grid, centre, label=legend_entry(label, runs), color=colour, marker=marker)[0].get_color()
    axes.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    if each_seed or any(run.state != "finished" for run in runs):
        draw_each_seed(axes, runs, tag, against, colour)
    elif other and len(curves):
        axes.plot(grid, other(curves, axis=0), color=colour, linestyle="--", linewidth=0.8)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(alpha=0.25, visible=True)


def draw_lines(axes: Any, lines: Sequence[Line], upright: bool = False) -> None:
    """Each name starts further along its line, so that the names of close lines stay apart."""
    style = {"fontsize": 8, "color": "0.25", "textcoords": "offset points"}
    for number, line in enumerate(lines):
        along = number / len(lines)
        name = f"{shortened(printable(line.name), 40)}: {line.value:g}"
        if upright:
            axes.axvline(line.value, color="0.25", linestyle="-.", linewidth=0.8)
            place = {"xy": (line.value, along), "xycoords": axes.get_xaxis_transform(), "xytext": (2, 2)}
        else:
            axes.axhline(line.value, color="0.25", linestyle="-.", linewidth=0.8)
            place = {"xy": (along, line.value), "xycoords": axes.get_yaxis_transform(), "xytext": (3, 2)}
        axes.annotate(name, **place, **style)
    if lines:  # room for the name of an outermost line
        axes.margins(**{"x" if upright else "y": 0.1})


def blocks_of(groups: Groups, tags: Sequence[str]) -> list[Block]:
    blocks = []
    for env_id, labelled in groups.items():
        logged = [tag for tag in tags if any(len(run.curve(tag)) for runs in labelled.values() for run in runs)]
        rows = list(labelled.items())
        for first in range(0, len(rows), COLOURS):
            blocks.append(Block(env_id, dict(rows[first : first + COLOURS]), logged or [tags[0]]))
    return blocks


def height_of(block: Block, columns: int) -> float:
    lines = [len(legend_entry(label, runs).splitlines()) for label, runs in block.rows.items()]
    in_a_column = -(-len(lines) // columns)
    return HEIGHT * len(block.tags) + TEXT_LINE * (1 + sum(sorted(lines)[-in_a_column:]))


def curves_figure(
    groups: Groups, tags: Sequence[str] = (TRAINING,), statistic: str = "mean", wall_time: bool = True,
    each_seed: bool = False, lines: Sequence[Line] = (), width: float | None = None,
) -> Any:  # fmt: skip
    """A row of panels for each env and each tag that it has, with the legend beneath."""
    blocks = blocks_of(groups, tags)
    across = ["steps", "seconds"] if wall_time else ["steps"]
    heights = [height_of(block, len(across)) for block in blocks]
    figure = blank_figure(width or WIDTH * len(across), sum(heights))
    parts = figure.subfigures(len(blocks), squeeze=False, height_ratios=heights, hspace=0)
    solid, dashed = (np.mean, iqm) if statistic == "mean" else (iqm, np.mean)
    scales: dict[tuple[str, str], Any] = {}  # the first panel of each env and tag, whose scale the others take
    for (part,), block in zip(parts, blocks, strict=True):
        colours = colours_of(groups, block.env_id)
        for row, tag in zip(part.subplots(len(block.tags), len(across), squeeze=False), block.tags, strict=True):
            for axes, against in zip(row, across, strict=True):
                if (first := scales.setdefault((block.env_id, tag), axes)) is not axes:
                    axes.sharey(first)
                axes.set_title(title_of(block.env_id))
                for label, runs in block.rows.items():
                    draw_curve(axes, label, runs, tag, against, solid, dashed, colours[label], each_seed)
                draw_lines(axes, [line for line in lines if line.belongs_on(block.env_id, tag)])
        entries = part.axes[0].get_legend_handles_labels()
        part.legend(*entries, loc="outside lower center", ncols=len(across), fontsize=8, frameon=False)
    return figure


def draw_scores(axes: Any, place: int, runs: list[Record], colour: str) -> None:
    """A run with no score is a cross at the left edge, and leaves its row with no mean."""
    scores = np.array(column(runs, "eval_return"), float)
    heights = place + np.linspace(-0.3, 0.3, len(runs) + 2)[1:-1]  # so that equal scores do not hide each other
    axes.plot(scores, heights, "o", color=colour, alpha=0.7, markersize=4)
    if len(lost := heights[np.isnan(scores) & [run.state != "finished" for run in runs]]):
        axes.plot(np.zeros(len(lost)), lost, "x", color=colour, transform=axes.get_yaxis_transform(), clip_on=False)
    if not np.isnan(scores).any():
        centre, low, high = interval(scores)
        axes.barh(place, high - low, 0.7, low, color=colour, alpha=0.18)
        axes.plot([centre, centre], [place - 0.35, place + 0.35], color=colour)


def seeds_figure(groups: Groups, targets: dict[str, float], lines: Sequence[Line] = ()) -> Any:
    """Each seed's final evaluation as a dot, over the mean's interval."""
    names = {
        env_id: [fitted(f"{label} (n={count_seeds(runs)})", 36) for label, runs in labelled.items()]
        for env_id, labelled in groups.items()
    }
    tallest = max(3, *(len(name.splitlines()) for ticks in names.values() for name in ticks))
    heights = [1.0 + 0.15 * tallest * len(labelled) for labelled in groups.values()]
    figure, grid = new_figure(len(groups), 1, height_ratios=heights)
    figure.set_size_inches(6.5, sum(heights))
    for (axes,), (env_id, labelled) in zip(grid, groups.items(), strict=True):
        colours = colours_of(groups, env_id)
        for place, (label, runs) in enumerate(labelled.items()):
            draw_scores(axes, place, runs, colours[label])
        if env_id in targets:
            axes.axvline(targets[env_id], color="grey", linestyle=":")
        draw_lines(axes, [line for line in lines if line.belongs_on(env_id, EVALUATION)], upright=True)
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(labelled)), names[env_id], fontsize=8)
        axes.set(title=title_of(env_id), xlabel="final evaluation return", ylim=(len(labelled) - 0.5, -0.5))
        axes.grid(alpha=0.25, axis="x")
    return figure


def plot(groups: Groups, path: Path) -> None:
    """The training returns, against steps and time."""
    save_figure(curves_figure(groups), path)
