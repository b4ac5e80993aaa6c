"""A comparison's figures: the aggregates, the performance profiles, and the IQM over training."""

from typing import Any

import numpy as np

from dqn_vec_extras.report.figures import (
    AXIS_NAMES,
    COLOURS,
    HEIGHT,
    TEXT_LINE,
    WIDTH,
    Picture,
    blank_figure,
    draw_lines,
    fitted,
)
from dqn_vec_extras.report.lines import Line
from dqn_vec_extras.report.several_envs.aggregates import Estimate
from dqn_vec_extras.report.several_envs.comparison import Comparison
from dqn_vec_extras.report.several_envs.tables import TITLES
from dqn_vec_extras.report.several_envs.training_curves import Curves

DASHES = ("-", "--", ":", "-.")  # once the colours are used up


def aggregates_figure(found: Comparison, lines: list[Line]) -> Any:
    names = [fitted(method, 30) for method in found.aggregates]
    tallest = max(2, *(len(name.splitlines()) for name in names))
    figure = blank_figure(2 * WIDTH, 1.0 + TEXT_LINE * tallest * len(names))
    panels = figure.subplots(1, len(TITLES), sharey=True)
    for axes, (statistic, title) in zip(panels, TITLES.items(), strict=True):
        for place, estimates in enumerate(found.aggregates.values()):
            centre, low, high = estimates[statistic]
            axes.barh(place, high - low, 0.6, low, color=f"C{place % COLOURS}", alpha=0.6)
            axes.plot([centre, centre], [place - 0.3, place + 0.3], color="black")
        draw_lines(axes, [line for line in lines if statistic in line.tags], upright=True)
        axes.use_sticky_edges = False
        axes.set_title(title)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(alpha=0.25, axis="x")
    panels[0].set_yticks(range(len(names)), names, fontsize=8)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    figure.supxlabel(f"normalised score, {found.scale.name}", fontsize="medium")
    return figure


def bands_figure(bands: dict[str, tuple[np.ndarray, Estimate]], across: str, up: str) -> Any:
    names = [" " + fitted(method, 64) for method in bands]  # a leading _ would hide it
    figure = blank_figure(WIDTH, HEIGHT + TEXT_LINE * sum(len(name.splitlines()) for name in names))
    axes = figure.subplots()
    for number, (places, band) in enumerate(bands.values()):
        colour = f"C{number % COLOURS}"
        dashes = DASHES[number // COLOURS % len(DASHES)]
        marker = "o" if len(places) == 1 else ""
        axes.plot(places, band.centre, color=colour, linestyle=dashes, marker=marker, label=names[number])
        axes.fill_between(places, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", fontsize=8, frameon=False)
    return figure


def profiles_figure(found: Comparison) -> Any:
    bands = {method: (found.thresholds, band) for method, band in found.profiles.items()}
    return bands_figure(bands, f"normalised score, {found.scale.name}", "share of runs above it")


def iqm_figure(curves: Curves, lines: list[Line]) -> Any:
    across = AXIS_NAMES["steps"] if curves.in_steps else "share of each env's longest run"
    figure = bands_figure(curves.by_method, across, f"IQM of the normalised\n{AXIS_NAMES[curves.tag]}")
    draw_lines(figure.axes[0], [line for line in lines if "iqm" in line.tags])
    return figure


def pictures_of(found: Comparison, lines: list[Line]) -> dict[str, Picture]:
    """By the names of their files."""
    pictures = {}
    if found.aggregates:
        pictures["aggregates"] = Picture(aggregates_figure(found, lines), "Aggregates", "Each bar is an interval.")
        caption = "A method whose performance profile lies above another's is better at every level of score."
        pictures["profiles"] = Picture(profiles_figure(found), "Performance profiles", caption)
    if found.curves:
        caption = "The IQM over all envs and runs, as far as all of a method's runs got."
        pictures["iqm_curves"] = Picture(iqm_figure(found.curves, lines), "IQM over training", caption)
    return pictures
