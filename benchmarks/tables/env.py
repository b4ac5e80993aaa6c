"""The docs' table of other people's envs."""

from benchmarks.harness.results import ROOT, figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe
from dqn_vec_extras.report.records import read_results
from dqn_vec_extras.report.tables import span

TASKS = {  # by --exp-name
    "taxi": "Taxi",
    "taxi-unmasked": "Taxi, --no-action-masks",
    "doorkey": "MiniGrid-DoorKey-5x5",
    "tic-tac-toe": "Tic-tac-toe",
    "pendulum": "Pendulum",
    "minatar": "MinAtar Breakout",
    "atari-ram": "Breakout from RAM",
    "highway": "highway-fast",
    "highway-grey": "highway-fast, grey view",
}


def other_envs() -> str:
    records = read_results(ROOT / "results" / "envs.json")
    baselines = figures("env-baselines")
    rows = []
    for name, label in TASKS.items():
        runs = sorted((run for run in records if run.method == name), key=lambda run: run.seed or 0)
        returns = column(runs, "eval_return")
        agents = baselines[name]["agents"].values()
        illegal, moves = (sum(agent[key] for agent in agents) for key in ("illegal_moves", "masked_moves"))
        rows.append([
            label, span(column(runs, "global_step")), len(runs), describe(returns, digits=2),
            f"{min(returns):.2f}" if len(runs) > 1 else "-", f"{baselines[name]['random']['return']:z.2f}",
            f"{illegal:,} of {moves:,}" if moves else "-",
        ])  # fmt: skip
    header = ["Env", "Steps", "Seeds", "Greedy return (95% interval)", "Worst seed", "Random player", "Illegal moves"]
    return markdown_table(header, rows)


TABLES = {"other_envs": Table(other_envs, "envs")}
