"""The docs' tables of batched envs."""

from statistics import median

from benchmarks.harness.results import figures
from benchmarks.harness.tables import Table
from benchmarks.tables.speed import spread
from dqn_vec_extras._common.writing import markdown_table


def races() -> str:
    rows = []
    for frequency, contenders in figures("batched")["races"].items():
        medians = {name: median(result["steps_per_second"]) for name, result in contenders.items()}
        for name, result in contenders.items():
            ratios = [f"{medians[name] / medians[other]:.1f}" for other in ("SB3", "sync")]
            rows.append([frequency, name, spread(result["steps_per_second"]), *ratios])
    return markdown_table(["Steps per update", "DQN", "Steps/s, median (range)", "Times SB3", "Times sync"], rows)


def more_envs() -> str:
    rows = [
        [f"{int(count):,}", spread(found["steps_per_second"]), f"{median(found['peak_bytes']) / 1e6:,.0f}"]
        for count, found in figures("batched")["more_envs"].items()
    ]
    return markdown_table(["Envs", "Steps/s, median (range)", "Peak memory, MB"], rows)


def solving() -> str:
    rows = []
    for row in figures("batched")["solving"]:
        runs = row["runs"]
        keys = ("wall_seconds", "train_seconds", "eval_return")
        wall, training, scores = ([run[key] for run in runs] for key in keys)
        solved = f"{sum(run['stopped_step'] is not None for run in runs)} of {len(runs)}"
        flags = row["added"] or "none"
        rows.append([row["env_id"], flags, solved, spread(wall), f"{median(training):.1f}", spread(scores)])
    header = ["Env", "Added flags", "Solved", "Seconds, median (range)", "Of those, training", "On other episodes"]
    return markdown_table(header, rows)


TABLES = {
    "batched_races": Table(races, "batched races"),
    "batched_more_envs": Table(more_envs, "batched more_envs"),
    "batched_solving": Table(solving, "batched solving"),
}
