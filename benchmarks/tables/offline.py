"""The tables of docs/guides/offline.md and docs/guides/from-a-log.md."""

from benchmarks.harness.results import each_seed, figures, runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe

ENVS = ("CartPole-v1", "LunarLander-v3")
METHODS = {"cql": "CQL", "dqn": "plain DQN", "cloning": "behaviour cloning"}


def learning() -> str:
    rows = []
    for env_id in ENVS:
        player = figures("offline-players")[env_id]
        logged = f"the log: {player['rows']:,} rows of {player['episodes']} episodes"
        rows.append([env_id, logged, f"{player['return']:.1f}", ""])
        rows.append([env_id, "its player, without the noise", f"{player['return_without_noise']:.1f}", ""])
        for method, label in METHODS.items():
            runs = [run for run in runs_of("offline", env_id) if run.method == method]
            rows.append([env_id, label, describe(column(runs, "eval_return")), each_seed(runs, "eval_return")])
    return markdown_table(["Env", "Player", "Return (95% interval)", "By seed"], rows)


def loading() -> str:
    rows = [
        [load["layout"], f"{load['rows']:,}",
         f"{load['seconds']:.2f}", f"{load['seconds'] / load['pandas_seconds']:.1f}",
         f"{load['seconds'] / load['pandas_one_core_seconds']:.1f}",
         f"{load['peak_bytes'] / 1e6:.0f}", f"{load['peak_bytes'] / load['array_bytes']:.1f}"]
        for load in figures("log-loading")["loads"]
    ]  # fmt: skip
    times = ["Seconds", "Times pandas", "Times pandas on one core"]
    return markdown_table(["Episodes", "Rows", *times, "Peak memory, MB", "Times the arrays"], rows)


def shop() -> str:
    by_seed = list(figures("from-a-log")["profits"].values())
    profits = {player: [seed[player] for seed in by_seed] for player in by_seed[0]}
    rows = [[player, describe(own), f"{min(own):.1f}"] for player, own in profits.items()]
    return markdown_table(["Player", "Profit in four weeks (95% interval)", "Worst seed"], rows)


TABLES = {
    "offline_learning": Table(learning, "offline logs cartpole lunarlander"),
    "offline_loading": Table(loading, "offline loading"),
    "offline_shop": Table(shop, "offline shop"),
}
