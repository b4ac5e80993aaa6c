"""The table and the figure of learning at 1, 8 and 64 envs, from results/invariance.json."""

from pathlib import Path

from benchmarks.results import runs_of
from dqn_vec_extras.common.writing import markdown_table
from dqn_vec_extras.reporting.figures import draw_curve, new_figure, save_figure
from dqn_vec_extras.reporting.groups import column
from dqn_vec_extras.reporting.intervals import describe
from dqn_vec_extras.reporting.records import TRAINING, Record
from dqn_vec_extras.reporting.tables import span


def invariance_groups(env_id: str, method: str) -> dict[int, list[Record]]:
    runs = [run for run in runs_of("invariance", env_id) if run.method == method]
    counts = sorted({run.settings["num_envs"] for run in runs})
    return {count: [run for run in runs if run.settings["num_envs"] == count] for count in counts}


def invariance() -> str:
    rows = [
        [env_id, label, count, len(runs), span(column(runs, "updates")), describe(column(runs, "eval_return"))]
        for env_id in ("CartPole-v1", "Acrobot-v1")
        for method, label in [("dqn_vec", "dqn-vec"), ("sb3", "SB3")]
        for count, runs in invariance_groups(env_id, method).items()
    ]
    return markdown_table(["Env", "DQN", "Envs", "Seeds", "Updates", "Greedy return (95% interval)"], rows)


def draw(path: Path) -> None:
    figure, grid = new_figure(2, 2, sharey="row")
    for row, env_id in zip(grid, ("CartPole-v1", "Acrobot-v1"), strict=True):
        for axes, (method, label) in zip(row, [("dqn_vec", "dqn-vec"), ("sb3", "Stable-Baselines3")], strict=True):
            axes.set_title(f"{label} on {env_id}")
            for count, runs in invariance_groups(env_id, method).items():
                name = f"{count} env{'s' * (count > 1)}: {span(column(runs, 'updates'))} updates"
                draw_curve(axes, name, runs, TRAINING)
    save_figure(figure, path)


TABLES = {"invariance": invariance}
