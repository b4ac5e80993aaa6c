"""The table of docs/guides/recurrent.md."""

from statistics import median

from benchmarks.harness.results import ROOT, figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.records import read_results

TASKS = {  # and the digits of their returns
    "cartpole": ("CartPole without velocities", 0),
    "cue": ("A cue 20 steps back", 2),
    "first": ("POPGym, RepeatFirstEasy", 2),
    "previous": ("POPGym, RepeatPreviousEasy", 2),
}
AGENTS = {"lstm": "the recipe", "stack": "4-frame stack", "plain": "plain DQN"}


def memory() -> str:
    records = sorted(read_results(ROOT / "results" / "memory.json"), key=lambda run: run.seed or 0)
    rows = []
    for task, (title, digits) in TASKS.items():
        for agent, label in AGENTS.items():
            runs = [run for run in records if run.method == f"{task}-{agent}"]
            returns = ", ".join(f"{value:.{digits}f}" for value in column(runs, "eval_return"))
            steps = median(column(runs, "global_step"))
            seconds = steps / figures("memory-speed")["sps"][f"{task}-{agent}"]
            rows.append([title, label, returns, f"{steps:,.0f}", f"{seconds:.0f}"])
    return markdown_table(["Task", "Agent", "Greedy return, by seed", "Steps", "Seconds"], rows)


TABLES = {"memory": Table(memory, "memory")}
