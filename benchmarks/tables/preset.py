"""The docs' tables of the classic presets and of Pong."""

from statistics import mean, median

from benchmarks.harness.results import runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.figures import plot
from dqn_vec_extras.report.groups import Groups, column, group
from dqn_vec_extras.report.intervals import describe
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.tables import count_solved, describe_time_to_reach, median_to_reach, span

GOOD_RETURNS = {"CartPole-v1": 495, "Acrobot-v1": -80, "MountainCar-v0": -105, "LunarLander-v3": 230}
ZOO_PUBLISHED = {"CartPole-v1": 500, "Acrobot-v1": -76.6, "MountainCar-v0": -100.8, "LunarLander-v3": "154 (v2)"}


def preset_runs(env_id: str, compiled: bool) -> list[Record]:
    return [run for run in runs_of("presets", env_id) if run.summary["compiled"] == compiled]


def presets() -> str:
    rows = []
    for env_id, good in GOOD_RETURNS.items():
        for compiled in (True, False):
            runs = preset_runs(env_id, compiled)
            returns = column(runs, "eval_return")
            rows.append([env_id, span(column(runs, "global_step")), "yes" if compiled else "no", describe(returns),
                         f"{min(returns):.1f}", f"{count_solved(runs, good)} of {len(runs)} at {good}",
                         f"{median(column(runs, 'train_seconds')):.0f}", ZOO_PUBLISHED[env_id]])  # fmt: skip
    header = ["Env", "Steps", "Compiled", "Mean (95% interval)", "Worst seed", "Seeds", "Seconds", "Zoo's agent"]
    return markdown_table(header, rows)


def time_to_target() -> str:
    rows = []
    for env_id, good in GOOD_RETURNS.items():
        ours, zoo = runs_of("to-target", env_id), runs_of("zoo", env_id)
        seconds = median_to_reach(ours, good)[1]
        theirs = median_to_reach(zoo, good)[1]
        warm_up = median(column(ours, "compile_seconds"))
        rows.append([env_id, good, describe_time_to_reach(zoo, good), describe_time_to_reach(ours, good),
                     f"{seconds / theirs:.2f}", f"{warm_up:.0f} s", f"{(seconds + warm_up) / theirs:.2f}"])  # fmt: skip
    header = ["Env", "Return", "SB3, Zoo's settings", "dqn-vec preset", "Ratio", "Warm-up", "Ratio with warm-up"]
    return markdown_table(header, rows)


def pong() -> str:
    rows = [[run.seed, f"{run.summary['global_step']:,}", f"{run.summary['eval_return']:.1f}",
             f"{mean(run.returns[-4:]):.1f}", f"{run.summary['train_seconds'] / 60:.0f}"]
            for run in runs_of("pong", "PongNoFrameskip-v4")]  # fmt: skip
    return markdown_table(["Seed", "Steps", "Evaluation, 30 games", "Training, last tenth", "Minutes"], rows)


def curves() -> Groups:
    return {env_id: {"dqn-vec": preset_runs(env_id, compiled=True)} for env_id in GOOD_RETURNS}


TABLES = {
    "presets": Table(presets, "classic presets"),
    "time_to_target": Table(time_to_target, "classic to-target zoo"),
    "pong": Table(pong, "atari pong"),
}
PLOTS = {
    "presets.png": lambda path: plot(curves(), path),
    "pong.png": lambda path: plot(group(runs_of("pong", "PongNoFrameskip-v4")), path),
}
