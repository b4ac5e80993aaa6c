"""Several envs' learning curves, as a grid with one legend."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_extras.report.figures import (
    COLOURS,
    TEXT_LINE,
    blank_figure,
    colours_of,
    draw_curve,
    draw_lines,
    fitted,
    title_of,
)
from dqn_vec_extras.report.groups import Groups, rows_of
from dqn_vec_extras.report.intervals import iqm
from dqn_vec_extras.report.lines import Line
from dqn_vec_extras.report.tables import span

USUAL_WIDTH = 10.0  # inches
NARROWEST_PANEL = 1.6
FONT_SIZE = 8
CHARACTERS_PER_INCH = 16


def suits_a_grid(groups: Groups) -> bool:
    """With more methods than colours, each env needs a legend of its own."""
    return len(groups) > 1 and len({label for _, label, _ in rows_of(groups)}) <= COLOURS


def columns_for(envs: int, width: float) -> int:
    """As few rows as the width allows, filled evenly."""
    rows = -(-envs // max(1, int(width / NARROWEST_PANEL)))
    return -(-envs // rows)


def legend_entries(groups: Groups, width: float) -> dict[str, str]:
    seeds: dict[str, list[int]] = {}
    for _, label, runs in rows_of(groups):
        seeds.setdefault(label, []).append(len(runs))
    letters = int((width - 0.6) * CHARACTERS_PER_INCH)
    return {label: " " + fitted(f"{label} (n={span(counts)})", letters) for label, counts in seeds.items()}


def grid_figure(
    groups: Groups,
    tags: Sequence[str],
    against: str = "steps",
    width: float = USUAL_WIDTH,
    statistic: str = "mean",
    each_seed: bool = False,
    lines: Sequence[Line] = (),
) -> Any:
    """Each tag has its own rows of panels. `width` is in inches."""
    columns = columns_for(len(groups), width)
    rows_of_a_tag = -(-len(groups) // columns)
    panel_width = width / columns
    entries = legend_entries(groups, width)
    longest = max(len(line) for entry in entries.values() for line in entry.splitlines())
    legend_columns = max(1, min(len(entries), int(width / (0.6 + longest / CHARACTERS_PER_INCH))))
    legend_lines = -(-len(entries) // legend_columns) * max(len(entry.splitlines()) for entry in entries.values())
    panel_height = min(3.0, 0.35 + 0.7 * panel_width)
    figure = blank_figure(width, panel_height * rows_of_a_tag * len(tags) + TEXT_LINE * (1 + legend_lines))
    grid = figure.subplots(rows_of_a_tag * len(tags), columns, squeeze=False).reshape(len(tags), -1)
    solid, dashed = (np.mean, iqm) if statistic == "mean" else (iqm, np.mean)
    for panels, tag in zip(grid, tags, strict=True):
        for place, (env_id, labelled) in enumerate(groups.items()):
            axes = panels[place]
            colours = colours_of(groups, env_id)
            for label, runs in labelled.items():
                draw_curve(axes, label, runs, tag, against, solid, dashed, colours[label], each_seed)
            draw_lines(axes, [line for line in lines if line.belongs_on(env_id, tag)])
            axes.set_title(title_of(env_id, int(panel_width * 12)), fontsize=FONT_SIZE)
            tidy(axes, is_leftmost=place % columns == 0, is_lowest=place + columns >= len(groups))
        for unused in panels[len(groups) :]:
            unused.remove()
    line = require("matplotlib.lines", "bench").Line2D
    handles = [line([], [], color=colours[label]) for label in entries]
    options = {"loc": "outside lower center", "ncols": legend_columns, "fontsize": FONT_SIZE, "frameon": False}
    figure.legend(handles, list(entries.values()), **options)
    return figure


def tidy(axes: Any, is_leftmost: bool, is_lowest: bool) -> None:
    axes.set_ylabel(axes.get_ylabel() if is_leftmost else "", fontsize=FONT_SIZE)
    axes.set_xlabel(axes.get_xlabel() if is_lowest else "", fontsize=FONT_SIZE)
    axes.tick_params(labelsize=FONT_SIZE - 1)
    axes.locator_params(axis="x", nbins=3)
    axes.xaxis.set_major_formatter(lambda value, _: short_number(value))


def short_number(value: float) -> str:
    if abs(value) >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if abs(value) >= 1e3 else f"{value:g}"
