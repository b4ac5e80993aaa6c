"""The table and the figure of learning at 1, 8 and 64 envs, from results/invariance.json."""

from pathlib import Path

import numpy as np

from benchmarks.harness.results import runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.figures import draw_curve, new_figure, save_figure
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe
from dqn_vec_extras.report.records import EVALUATION, Record
from dqn_vec_extras.report.tables import span

ENVS = ("CartPole-v1", "Acrobot-v1")
METHODS = {"dqn_vec": "dqn-vec", "sb3": "SB3, same flags", "sb3-matched": "SB3, updates matched",
           "held": "dqn-vec, held actions"}  # fmt: skip


def by_env_count(env_id: str, method: str) -> dict[int, list[Record]]:
    """With one env there is nothing to match, so both of SB3's rows share those runs."""
    groups: dict[int, list[Record]] = {}
    for run in runs_of("invariance", env_id):
        count = run.settings["num_envs"]
        if run.method == (method.removesuffix("-matched") if count == 1 else method):
            groups.setdefault(count, []).append(run)
    return dict(sorted(groups.items()))


def mean_of_curve(run: Record) -> float:
    return float(np.mean(run.curve(EVALUATION)[:, 2]))


def invariance() -> str:
    rows = [
        [env_id, label, count, len(runs), span(column(runs, "updates")), describe(column(runs, "eval_return")),
         describe([mean_of_curve(run) for run in runs])]
        for env_id in ENVS
        for method, label in METHODS.items()
        for count, runs in by_env_count(env_id, method).items()
        if (method, count) != ("sb3-matched", 1)
    ]  # fmt: skip
    return markdown_table(["Env", "DQN", "Envs", "Seeds", "Updates", "Final return", "Mean of the curve"], rows)


def preset_seeds_in_time() -> str:
    runs = by_env_count("Acrobot-v1", "preset")[64]
    return f"{sum(run.curve(EVALUATION)[:3, 2].max() >= -120 for run in runs)} of the {len(runs)}"


def draw(path: Path) -> None:
    envs = [env_id for env_id in ENVS if runs_of("invariance", env_id)]
    figure, grid = new_figure(len(envs), len(METHODS), sharey="row")
    figure.set_size_inches(13, 3.7 * len(envs))
    for row, env_id in zip(grid, envs, strict=True):
        for axes, (method, label) in zip(row, METHODS.items(), strict=True):
            if not by_env_count(env_id, method):
                axes.remove()
                continue
            for count, runs in by_env_count(env_id, method).items():
                name = f"{count} env{'s' * (count > 1)}: {span(column(runs, 'updates'))} updates"
                draw_curve(axes, name, runs, EVALUATION)
            axes.set(title=label, xlim=(0, None), ylabel=f"{env_id}, greedy return" if axes is row[0] else "")
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), fontsize=9, frameon=False)  # off the curves
    save_figure(figure, path)


TABLES = {"invariance": Table(invariance, "invariance")}
FIGURES = {"preset_seeds_in_time": preset_seeds_in_time}
PLOTS = {"invariance.png": draw}
