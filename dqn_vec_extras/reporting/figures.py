"""Learning curves, drawn with Matplotlib."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec import write_atomically
from dqn_vec_extras.common.options import require
from dqn_vec_extras.reporting.groups import Groups
from dqn_vec_extras.reporting.intervals import interval, iqm
from dqn_vec_extras.reporting.records import Record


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
