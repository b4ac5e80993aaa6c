"""One page of plots, under the verdict."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras.diagnose.evidence import EVALUATIONS, LOSS, RETURNS, REWARD_PER_STEP, VALUES, Evidence, Logs
from dqn_vec_extras.report.figures import blank_figure, save_figure

WIDTH, ROW, TEXT_LINE = 14, 3.7, 0.2  # inches of the page, of a row of panels, and of a line above them
COLUMNS, LINE_LENGTH = 3, 170
MOST_POINTS, MOST_INPUTS = 3_000, 100
LARGEST = 1e30  # that an axis is asked to hold


def draw_curve(axes: Any, evidence: Logs, tag: str, *style: str, **options: Any) -> None:
    steps, values = evidence.curve(tag)
    rows = np.flatnonzero(np.abs(values) < LARGEST)
    rows = rows[:: 1 + len(rows) // MOST_POINTS]
    if len(rows):
        axes.plot(steps[rows], values[rows], *style, **options)
    axes.set_xlabel("step")


def draw_returns(axes: Any, evidence: Evidence) -> None:
    if RETURNS not in evidence.scalars and REWARD_PER_STEP in evidence.scalars:  # a task that never ends
        draw_curve(axes, evidence, REWARD_PER_STEP, ".-", label="training")
        axes.set_title("Reward per step")
        return
    draw_curve(axes, evidence, RETURNS, ".", color="C0", alpha=0.2, markersize=3, label="training episodes")
    if stretches := evidence.stretches():
        axes.plot([part.steps.mean() for part in stretches], [part.values.mean() for part in stretches], color="C0")
    draw_curve(axes, evidence, EVALUATIONS, "o-", color="C1", markersize=4, label="evaluations")
    axes.axhline(evidence.random_return, color="grey", linestyle="--", label="random player")
    axes.set_title("Return")


def draw_predictions(axes: Any, evidence: Evidence) -> None:
    axes.set(title="Predicted against earned", xlabel="discounted return earned from a step on", ylabel="its value")
    if not evidence.agent:
        return
    gamma, trajectories = evidence.args.gamma, evidence.agent.trajectories
    earned, predicted = evidence.agent.earned(gamma), evidence.agent.predicted
    unseen = np.concatenate([trajectory.unseen_share(gamma) for trajectory in trajectories])
    shown = (np.abs(predicted) < LARGEST) & (np.arange(len(earned)) % (1 + len(earned) // MOST_POINTS) == 0)
    for rows, label in [(unseen <= 0.05, "earned"), (unseen > 0.05, "with the mean reward going on past a time limit")]:
        if (rows & shown).any():
            axes.plot(earned[rows & shown], predicted[rows & shown], ".", alpha=0.4, markersize=4, label=label)
    if evidence.subject.learns_from_rewards:
        axes.axline((earned.mean(), earned.mean()), slope=1, color="grey", linestyle="--", label="a true prediction")
    else:
        axes.set_ylabel("its output, which is not learned from these rewards")


def draw_values(axes: Any, evidence: Logs) -> None:
    draw_curve(axes, evidence, VALUES, ".-", markersize=3)
    axes.set_title("Mean value in a batch")


def draw_loss(axes: Any, evidence: Logs) -> None:
    draw_curve(axes, evidence, LOSS, ".-", markersize=3)
    axes.set_title("TD loss")
    if any(line.get_ydata().max() > 30 * line.get_ydata().min() > 0 for line in axes.lines):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default writes mathematics, which is off for the sake of names
        axes.yaxis.set_minor_formatter("")


def draw_actions(axes: Any, evidence: Evidence) -> None:
    axes.set(title="Actions chosen", xlabel="action", ylabel="share of steps")
    if evidence.agent and evidence.agent.choices:
        counts = np.bincount(evidence.agent.choices)
        axes.bar(counts.nonzero()[0], counts[counts > 0] / counts.sum())
        axes.set_xlim(-0.6, evidence.agent.num_actions - 0.4)
        axes.locator_params("x", integer=True)


def draw_inputs(axes: Any, evidence: Evidence) -> None:
    lowest, highest = evidence.input_bounds()
    inputs = np.arange(len(lowest))[:: 1 + len(lowest) // MOST_INPUTS]
    axes.plot([inputs, inputs], [lowest[inputs], highest[inputs]], "_-", color="C0")
    axes.set(title="Range of each input, before any scaling", xlabel="input")
    axes.locator_params("x", integer=True)


def draw_agreement(axes: Any, evidence: Logs) -> None:
    draw_curve(axes, evidence, "held_out/agreement", ".-", markersize=3)
    axes.set_title("Agreement with the log's held-out actions")


def draw_page(evidence: Logs, verdict: list[str], path: Path) -> None:
    lines = [part for line in verdict for part in textwrap.wrap(line, LINE_LENGTH)]
    panels: list[Any] = [draw_agreement, draw_values, draw_loss]
    if isinstance(evidence, Evidence):
        panels = [draw_returns, draw_predictions, draw_actions, draw_values, draw_loss, draw_inputs]
    rows = len(panels) // COLUMNS
    figure = blank_figure(WIDTH, ROW * rows + TEXT_LINE * len(lines))
    figure.suptitle("\n".join(lines), x=0.01, horizontalalignment="left", fontsize=10)
    for draw, axes in zip(panels, figure.subplots(rows, COLUMNS).ravel(), strict=True):
        draw(axes, evidence)
        if not axes.has_data():
            axes.text(0.5, 0.5, "the run has none", horizontalalignment="center", transform=axes.transAxes)
        elif axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=8)
    save_figure(figure, path)
