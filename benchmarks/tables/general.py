"""The tables of docs/results/general.md."""

from collections.abc import Iterable

import numpy as np

from benchmarks.general.methods import VARIATIONS
from benchmarks.general.tasks import KEPT_OUT, TASKS, TUNED_ON
from benchmarks.harness.results import figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.several_envs.aggregates import aggregates
from dqn_vec_extras.report.several_envs.tables import describe, interval_over

METHODS = {
    "preset": "--config general",
    "defaults": "our defaults",
    "dqn": "SB3's DQN",
    "ppo": "SB3's PPO",
    "zoo": "SB3's DQN with the Zoo's settings",
}
SOURCES = "general random good preset defaults dqn ppo zoo"


def mean_return(method: str, task: str) -> float:
    return float(np.mean(figures("general")[method][task]["scores"]))


def normalised(method: str, task: str, seeds: int | None = None) -> np.ndarray:
    low = mean_return("random", task)
    high = mean_return("good", task)
    return (np.array(figures("general")[method][task]["scores"][:seeds]) - low) / (high - low)


def figures_over(method: str, tasks: Iterable[str], seeds: int | None = None) -> list[str]:
    """The IQM, the mean, the worst task, and the seconds that one run of each task takes together."""
    scores = {task: normalised(method, task, seeds) for task in tasks}
    found = aggregates(list(scores.values()))
    iqm = describe(found["iqm"], interval_over(list(scores.values())), 2)
    worst = min(scores, key=lambda task: scores[task].mean())
    seconds = sum(np.mean(figures("general")[method][task]["seconds"]) for task in scores)
    return [iqm, f"{found['mean'].centre:z.2f}", f"{scores[worst].mean():z.2f}, {worst}", f"{seconds:.0f}"]


def summary() -> str:
    with_zoo = list(figures("general")["zoo"])
    groups = {f"all {len(TASKS)}": list(TASKS), f"the {len(KEPT_OUT)} kept out": list(KEPT_OUT)}
    rows = [
        [label, METHODS[method], *figures_over(method, tasks)]
        for label, tasks in groups.items()
        for method in METHODS
        if method != "zoo"
    ]
    for method in ("preset", "zoo"):
        rows.append([f"the Zoo's {len(with_zoo)}", METHODS[method], *figures_over(method, with_zoo)])
    return markdown_table(["Tasks", "Method", "IQM (95% interval)", "Mean", "Worst task", "Seconds"], rows)


def by_task() -> str:
    rows = []
    for name, task in TASKS.items():
        has_run = [name in figures("general")[method] for method in METHODS]
        means = [
            f"{normalised(method, name).mean():z.2f}" if ran else ""
            for method, ran in zip(METHODS, has_run, strict=True)
        ]
        returns = [f"{float(f'{mean_return(method, name):.3g}'):,.10g}" for method in ("random", "good", "preset")]
        label = f"{name} (kept out)" if name in KEPT_OUT else name
        rows.append([label, f"{task.steps:,}", returns[0], f"{returns[1]}: {task.source}", returns[2], *means])
    header = ["Task", "Steps", "Random", "Good", "Preset's return", "Preset", "Defaults", "SB3's DQN", "PPO", "Zoo"]
    return markdown_table(header, rows)


def variations() -> str:
    seeds = len(figures("general")[next(iter(VARIATIONS))]["CartPole"]["scores"])
    rows = [["none", *figures_over("preset", TUNED_ON, seeds)]]
    rows += [[flags, *figures_over(name, TUNED_ON)] for name, (flags, _) in VARIATIONS.items()]
    return markdown_table(["Change to the preset", "IQM (95% interval)", "Mean", "Worst task", "Seconds"], rows)


def iqm_of(method: str) -> str:
    return f"{aggregates([normalised(method, task) for task in TASKS])['iqm'].centre:z.2f}"


TABLES = {
    "general_summary": Table(summary, SOURCES),
    "general_by_task": Table(by_task, SOURCES),
    "general_variations": Table(variations, "general variations"),
}
FIGURES = {"general_iqm": lambda: iqm_of("preset"), "general_sb3_iqm": lambda: iqm_of("dqn")}
