"""Learning curves and each seed's score, drawn with Matplotlib."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras.common.options import require
from dqn_vec_extras.report.curves import aligned
from dqn_vec_extras.report.groups import Groups, column, rows_of
from dqn_vec_extras.report.intervals import interval, iqm
from dqn_vec_extras.report.records import EVALUATION, TRAINING, Record
from dqn_vec_runtime.files import write_atomically

STYLE = {
    "text.parse_math": False,  # a $ in a name stays text
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.fonttype": "none",
}
AXIS_NAMES = {TRAINING: "training return", EVALUATION: "evaluation return", "steps": "transitions",
              "seconds": "training seconds"}  # fmt: skip


def new_figure(rows: int, columns: int, **options: Any) -> tuple[Any, Any]:
    require("matplotlib", "bench").rcParams.update(STYLE)
    figure = require("matplotlib.figure", "bench").Figure((5.2 * columns, 3.3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save_figure(figure: Any, path: Path) -> None:
    write_atomically(path, partial(figure.savefig, format=path.suffix[1:], dpi=90))


def colours_of(groups: Groups) -> dict[str, Any]:
    """A label keeps its colour in every panel."""
    labels = list(dict.fromkeys(label for _, label, _ in rows_of(groups)))
    maps = require("matplotlib", "bench").colormaps
    colours = maps["tab10"].colors if len(labels) <= 10 else maps["turbo"](np.linspace(0, 1, len(labels)))
    return dict(zip(labels, colours, strict=False))


def title_of(env_id: str) -> str:
    return Path(env_id).name if ".py:" in env_id else env_id


def draw_curve(
    axes: Any, label: str, runs: list[Record], tag: str, against: str = "steps", line: Callable = np.mean,
    other: Callable | None = None, colour: Any = None, each_seed: bool = False,
) -> None:  # fmt: skip
    """One group's `line` with its band. Beside it goes `other`, dashed, or with `each_seed` every seed's own curve."""
    axes.set(xlabel=AXIS_NAMES[against], ylabel=AXIS_NAMES.get(tag, tag))
    grid, curves = aligned(runs, tag, against)
    if not len(curves):
        return
    centre, low, high = interval(curves, line)
    name = " " + textwrap.fill(f"{label} (n={len(curves)})", 60)  # a leading _ would hide it
    colour = axes.plot(grid, centre, label=name, color=colour, marker="o" if len(grid) == 1 else "")[0].get_color()
    axes.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    if each_seed:
        axes.plot(grid, curves.T, color=colour, alpha=0.45, linewidth=0.5)
    elif other:
        axes.plot(grid, other(curves, axis=0), color=colour, linestyle="--", linewidth=0.8)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(alpha=0.25, visible=True)
    axes.legend(fontsize=8)


def curves_figure(
    groups: Groups, tags: Sequence[str] = (TRAINING,), statistic: str = "mean", wall_time: bool = True,
    each_seed: bool = False,
) -> Any:  # fmt: skip
    """A row of panels for each env and each tag that it has."""
    panels = [
        (env_id, tag)
        for env_id, labelled in groups.items()
        for tag in tags
        if any(len(run.curve(tag)) for runs in labelled.values() for run in runs)
    ]
    figure, grid = new_figure(len(panels), 1 + wall_time, sharey="row")
    line, other = (np.mean, iqm) if statistic == "mean" else (iqm, np.mean)
    colours = colours_of(groups)
    for row, (env_id, tag) in zip(grid, panels, strict=True):
        for axes, against in zip(row, ("steps", "seconds"), strict=False):
            axes.set_title(title_of(env_id))
            for label, runs in groups[env_id].items():
                draw_curve(axes, label, runs, tag, against, line, other, colours[label], each_seed)
    return figure


def seeds_figure(groups: Groups, targets: dict[str, float]) -> Any:
    """Each seed's final evaluation as a dot, over the mean's interval."""
    heights = [1.0 + 0.45 * len(labelled) for labelled in groups.values()]
    figure, grid = new_figure(len(groups), 1, height_ratios=heights)
    figure.set_size_inches(6.5, sum(heights))
    colours = colours_of(groups)
    for (axes,), (env_id, labelled) in zip(grid, groups.items(), strict=True):
        for place, (label, runs) in enumerate(labelled.items()):
            if None not in (scores := column(runs, "eval_return")):
                spread = np.linspace(-0.3, 0.3, len(scores) + 2)[1:-1]  # so that equal scores do not hide each other
                axes.plot(scores, place + spread, "o", color=colours[label], alpha=0.7, markersize=4)
                centre, low, high = interval(scores)
                axes.barh(place, high - low, 0.7, low, color=colours[label], alpha=0.18)
                axes.plot([centre, centre], [place - 0.35, place + 0.35], color=colours[label])
        if env_id in targets:
            axes.axvline(targets[env_id], color="grey", linestyle=":")
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(labelled)), [textwrap.fill(label, 36) for label in labelled], fontsize=8)
        axes.set(title=title_of(env_id), xlabel="final evaluation return", ylim=(len(labelled) - 0.5, -0.5))
        axes.grid(alpha=0.25, axis="x")
    return figure


def plot(groups: Groups, path: Path) -> None:
    """The training returns, against steps and time."""
    save_figure(curves_figure(groups), path)
