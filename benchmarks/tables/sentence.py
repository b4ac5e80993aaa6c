"""The figures that stand in the docs' sentences."""

from collections.abc import Callable, Sequence
from statistics import mean

from benchmarks.harness.results import figures, runs_of
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.records import Record


def share(runs: list[Record], has_return: Callable[[float], bool]) -> str:
    return f"{sum(map(has_return, column(runs, 'eval_return')))} of the {len(runs)}"


def extremes(values: Sequence[float], digits: int = 0) -> str:
    return f"{min(values):.{digits}f} to {max(values):.{digits}f}"


def cartpole_runs_short() -> str:
    ours = [run for run in runs_of("invariance", "CartPole-v1") if run.method == "dqn_vec"]
    return share(ours, lambda score: score < 495)


def speed_by_round(contender: str) -> str:
    race = figures("speed-cpu")["cartpole"]
    rounds = zip(race[contender]["steps_per_second"], race["SBX"]["steps_per_second"], strict=True)
    return extremes([ours / theirs for ours, theirs in rounds], digits=1)


def of_the_large_set(way: str, figure: str) -> float:
    return mean(run[figure] for run in figures("scenarios")["runs"][f"10 GB, {way}"])


def streaming_speed() -> str:
    streamed = of_the_large_set("streamed", "steps_per_second")
    return f"{streamed / of_the_large_set('loaded first', 'steps_per_second'):.1f}"


def preloading_memory() -> str:
    return f"{of_the_large_set('loaded first', 'peak_bytes') / of_the_large_set('streamed', 'peak_bytes'):.0f}"


FIGURES = {
    "cartpole_runs_short": cartpole_runs_short,
    "cartpole_perfect_seeds": lambda: share(runs_of("presets", "CartPole-v1"), lambda score: score == 500),
    "gpu_perfect_runs": lambda: share(runs_of("gpu", "CartPole-v1"), lambda score: score == 500),
    "cartpole_training_returns": lambda: extremes(column(runs_of("presets", "CartPole-v1"), "train_return")),
    "stopped_acrobot": lambda: extremes(column(runs_of("to-target", "Acrobot-v1"), "eval_return"), digits=1),
    "stopped_lunarlander": lambda: extremes(column(runs_of("to-target", "LunarLander-v3"), "eval_return")),
    "speed_by_round": lambda: speed_by_round("dqn-vec"),
    "compiled_speed_by_round": lambda: speed_by_round("dqn-vec --compile"),
    "streaming_speed": streaming_speed,
    "preloading_memory": preloading_memory,
}
