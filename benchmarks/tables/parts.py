"""The tables of the pages on the parts of `dqn-vec train`."""

from statistics import mean, median

from benchmarks.harness.results import ROOT, each_seed, figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.records import Record, read_results


def runs_in(part: str) -> list[Record]:
    return [run for run in read_results(ROOT / "results/parts-runs.json") if run.summary["origin"]["part"] == part]


def seconds_of(runs: list[Record]) -> str:
    return f"{median(column(runs, 'train_seconds')):.0f}"


def storage() -> str:
    single = mean(column(runs_in("storage/1"), "eval_return"))
    rows = []
    for count in (1, 6, 20):
        runs = runs_in(f"storage/{count}")
        share = mean(column(runs, "eval_return")) / (count * single)
        rows.append(
            [count, f"{5**count:,}", 5 * count, each_seed(runs, "eval_return"), f"{share:.0%}", seconds_of(runs)]
        )
    header = ["Batteries", "Combinations", "Outputs", "Return, by seed", "Share of as many single ones", "Seconds"]
    return markdown_table(header, rows)


def together() -> str:
    names = {"--branching": "branching", "an output for each combination": "joint"}
    rows = [[label, each_seed(runs_in(f"together/{name}"), "eval_return")] for label, name in names.items()]
    return markdown_table(["Agent", "Return, by seed"], rows)


def deadlines() -> str:
    rows = []
    for label, name in [("the attention network", "attention"), ("dense layers", "dense")]:
        runs = runs_in(f"deadlines/{name}")
        rows.append([label, each_seed(runs, "eval_return"), seconds_of(runs)])
    rule = ", ".join(f"{score:.0f}" for score in figures("parts")["rule"])
    return markdown_table(["Player", "Return, by seed", "Seconds"], [*rows, ["the usual rule", rule, "-"]])


def bit_flipping() -> str:
    rows = []
    for name, label in {"hindsight": "--hindsight", "sb3": "SB3's HerReplayBuffer", "plain": "plain DQN"}.items():
        runs = figures("parts")["bit_flipping"][name]
        good = [run for run in runs if run["steps"]]
        steps, seconds = (median(run[key] for run in good) if good else None for key in ("steps", "seconds"))
        times = [f"{steps:,.0f}", f"{seconds:.1f}"] if good else ["-", "-"]
        rows.append([label, f"{len(good)} of {len(runs)}", *times, ", ".join(f"{run['success']:.2f}" for run in runs)])
    return markdown_table(["Agent", "Seeds that reach 95%", "Steps", "Seconds", "Final success, by seed"], rows)


def costs() -> str:
    found = figures("parts")["costs"]
    plain = median(found["none"]["microseconds"])
    rows = []
    for name, cost in found.items():
        time = median(cost["microseconds"])
        sizes = [f"{cost[key] / 1e6:.2f}" for key in ("agent_bytes", "replay_bytes")]
        rows.append([name, f"{time:.0f}", f"{time / plain:.2f}", *sizes])
    return markdown_table(["Part", "µs a step", "Ratio to none", "Networks and optimizer, MB", "Replay, MB"], rows)


TABLES = {
    "storage": Table(storage, "parts storage"),
    "together": Table(together, "parts together"),
    "deadlines": Table(deadlines, "parts deadlines"),
    "bit_flipping": Table(bit_flipping, "parts bit_flipping"),
    "part_costs": Table(costs, "parts costs"),
}
