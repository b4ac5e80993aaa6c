"""The docs' tables for large data sets, imitation and sequence replay."""

import statistics

import numpy as np

from benchmarks.harness.results import each_seed, figures, runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras import prediction_checks
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.figures import plot
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe
from dqn_vec_extras.report.records import Record

SPARSE_ENV = "dqn_vec_extras.key_door:KeyDoor-v0"
SPARSE_GOAL = 0.9
SPARSE_METHODS = {
    "dqn": "plain DQN",
    "imitation": "with imitation",
    "prediction": "with prediction",
    "both": "with both",
    "dqn-3-step": "plain DQN, --n-step 3",
}


def streaming() -> str:
    rows = [
        [name, f"{max(run['peak_bytes'] for run in runs) / 1e6:,.0f}",
         " and ".join(f"{run['steps_per_second']:,}" for run in runs),
         f"{statistics.median(run['start_seconds'] for run in runs):.1f}"]
        for name, runs in figures("scenarios")["runs"].items()
    ]  # fmt: skip
    return markdown_table(["Scenarios", "Peak memory, MB", "Steps/s of each run", "Seconds to the first step"], rows)


def driving() -> str:
    found = figures("driving")
    agents = found["agents"].values()
    best = max(found["constant_actions"], key=lambda shares: shares["is_success"])
    rows = [
        [name, *(describe([100 * shares[key] for shares in policies]) for key in best),
         ", ".join(f"{100 * shares['is_success']:.0f}" for shares in policies) if len(policies) > 1 else "-"]
        for name, policies in [(f"trained, {len(agents)} seeds", agents), ("the best constant action", [best])]
    ]  # fmt: skip
    return markdown_table(["Policy", "Goal, % (95% interval)", "Collision, %", "Off-road, %", "Goal by seed"], rows)


def imitation() -> str:
    rows = []
    demonstrated = figures("demonstrations")["returns"]
    for env_id, name in [("CartPole-v1", "cartpole"), ("Acrobot-v1", "acrobot")]:
        for method, label, demos in [("gail", "GAIL", name), ("cloning", "behaviour cloning", name),
                                     ("control", "GAIL, bad demonstrations", f"{name}-constant")]:  # fmt: skip
            runs = [run for run in runs_of("imitation", env_id) if run.method == method]
            rows.append([env_id, label, f"{demonstrated[demos]:.1f}", describe(column(runs, "eval_return")),
                         each_seed(runs, "eval_return")])  # fmt: skip
    return markdown_table(["Env", "Learner", "Demonstrations' return", "Return (95% interval)", "By seed"], rows)


def styles() -> str:
    shares = [100 * share for share in figures("demonstrations")["style_selected"].values()]
    row = [describe(shares), ", ".join(f"{share:.0f}" for share in shares)]
    return markdown_table(["Episodes in their code's style, % (95% interval)", "By seed"], [row])


def sequences() -> str:
    sizes = figures("sequences")["sizes"]
    rows = [
        [f"{int(size):,}", f"{found['raw_bytes'] / 1e6:,.0f}",
         f"{found['bytes'] / 1e6:,.0f} ({found['bytes'] / found['raw_bytes'] - 1:+.1%})",
         *(f"{found[key]} ({found[key] / next(iter(sizes.values()))[key]:.2f}x)"
           for key in ("uniform_microseconds", "elite_microseconds"))]
        for size, found in sizes.items()
    ]  # fmt: skip
    return markdown_table(["Transitions", "Raw, MB", "Memory, MB", "Uniform batch, µs", "Elite batch, µs"], rows)


def prediction() -> str:
    return prediction_checks.table(figures("prediction")["labels"])


def steps_to_goal(run: Record) -> float:
    return next((step for step, _, score in run.evaluations if score >= SPARSE_GOAL), np.inf)


def sparse_runs() -> dict[str, list[Record]]:
    runs = runs_of("sparse", SPARSE_ENV)
    return {label: [run for run in runs if run.method == method] for method, label in SPARSE_METHODS.items()}


def sparse() -> str:
    rows = []
    plain = None
    groups = sparse_runs()
    longest = max(run.summary["global_step"] for runs in groups.values() for run in runs) / 1000
    for label, runs in groups.items():
        steps = np.array([steps_to_goal(run) for run in runs]) / 1000
        plain = plain or np.median(steps)
        rows.append([label, ", ".join(f"{step:.0f}" if np.isfinite(step) else "never" for step in steps),
                     f"{np.median(steps):.0f} ({np.median(steps) / plain:.2f})",
                     describe(np.minimum(steps, longest).tolist()),
                     describe(column(runs, "eval_return"), digits=2)])  # fmt: skip
    header = ["Learner", "Thousand steps to the goal, by seed", "Median (times plain DQN's)", "Mean (95% interval)"]
    return markdown_table([*header, "Final success"], rows)


TABLES = {
    "streaming": Table(streaming, "scenarios"),
    "driving": Table(driving, "driving"),
    "imitation": Table(imitation, "imitation cartpole acrobot scores"),
    "styles": Table(styles, "imitation styles scores"),
    "sequences": Table(sequences, "sequences"),
    "prediction": Table(prediction, "prediction"),
    "sparse": Table(sparse, "sparse"),
}
PLOTS = {"sparse.png": lambda path: plot({"KeyDoor-v0": sparse_runs()}, path)}
