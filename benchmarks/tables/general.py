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
}
POOR = 0.6
SOURCES = "general random good preset defaults dqn ppo"


def mean_return(method: str, task: str) -> float:
    return float(np.mean(figures("general")[method][task]["scores"]))


def normalised(method: str, task: str) -> np.ndarray:
    low = mean_return("random", task)
    high = mean_return("good", task)
    return (np.array(figures("general")[method][task]["scores"]) - low) / (high - low)


def figures_over(method: str, tasks: Iterable[str]) -> list[str]:
    """The IQM, the mean, the worst task, and the seconds that one run of each task takes together."""
    scores = {task: normalised(method, task) for task in tasks}
    found = aggregates(list(scores.values()))
    iqm = describe(found["iqm"], interval_over(list(scores.values())), 2)
    worst = min(scores, key=lambda task: scores[task].mean())
    seconds = sum(np.mean(figures("general")[method][task]["seconds"]) for task in scores)
    return [iqm, f"{found['mean'].centre:z.2f}", f"{scores[worst].mean():z.2f}, {worst}", f"{seconds:.0f}"]


def summary() -> str:
    groups = {f"all {len(TASKS)}": list(TASKS), f"the {len(KEPT_OUT)} kept out": list(KEPT_OUT)}
    rows = [
        [label, name, len(normalised(method, tasks[0])), *figures_over(method, tasks)]
        for label, tasks in groups.items()
        for method, name in METHODS.items()
    ]
    return markdown_table(["Tasks", "Method", "Seeds", "IQM (95% interval)", "Mean", "Worst task", "Seconds"], rows)


def by_task() -> str:
    rows = []
    for name, task in TASKS.items():
        means = [f"{normalised(method, name).mean():z.2f}" for method in METHODS]
        random, good, ours = (three_digits(mean_return(method, name)) for method in ("random", "good", "preset"))
        label = f"{name} (kept out)" if name in KEPT_OUT else name
        rows.append([label, f"{task.steps:,}", random, f"{good}: {task.source}", ours, *means])
    returns = ["Random return", "Good return", "Preset's return"]
    return markdown_table(["Task", "Steps", *returns, "Preset", "Defaults", "SB3's DQN", "SB3's PPO"], rows)


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.10g}"


def variations() -> str:
    """With so few seeds, an interval would say nothing of others."""
    changes = {"preset": "none"} | {name: flags for name, (flags, _) in VARIATIONS.items()}
    rows = []
    for method, change in changes.items():
        scores = {task: normalised(method, task) for task in TUNED_ON}
        poor = [f"{task} ({seeds.min():z.2f})" for task, seeds in scores.items() if seeds.min() < POOR]
        table = np.array(list(scores.values()))
        rows.append([change, table.shape[1], f"{table.mean():.2f}", ", ".join(poor) or "none"])
    return markdown_table(["Change to the preset", "Seeds", "Mean", f"Tasks with a run below {POOR}"], rows)


def beside_the_zoo() -> str:
    tasks = list(figures("general")["zoo"])
    rows = [
        [name, *(f"{normalised(method, task).mean():z.2f}" for task in tasks), *figures_over(method, tasks)[::3]]
        for method, name in {"preset": METHODS["preset"], "zoo": "SB3's DQN, the Zoo's settings"}.items()
    ]
    return markdown_table(["Method", *tasks, "IQM (95% interval)", "Seconds"], rows)


def time_ratio() -> str:
    preset, defaults = (float(figures_over(method, TASKS)[-1]) for method in ("preset", "defaults"))
    return f"{preset / defaults:.1f}"


def iqm_of(method: str) -> str:
    return f"{aggregates([normalised(method, task) for task in TASKS])['iqm'].centre:z.2f}"


TABLES = {
    "general_summary": Table(summary, SOURCES),
    "general_by_task": Table(by_task, SOURCES),
    "general_zoo": Table(beside_the_zoo, "general preset zoo"),
    "general_variations": Table(variations, "general variations"),
}
FIGURES = {
    "general_iqm": lambda: iqm_of("preset"),
    "general_sb3_iqm": lambda: iqm_of("dqn"),
    "general_time_ratio": time_ratio,
}
