"""The docs' tables of speed."""

from functools import partial
from statistics import median

from benchmarks.harness.results import ROOT, figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table


def spread(values: list[float]) -> str:
    return f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def race(part: str, peers: tuple[str, ...]) -> str:
    rows = []
    for path in sorted(ROOT.glob("results/speed-*.json")):
        results = figures(path.stem).get(part, {})
        medians = {name: median(result["steps_per_second"]) for name, result in results.items()}
        for name, result in results.items():
            warm_ups = result.get("first_warm_up"), result.get("later_warm_up")
            ratios = [f"{medians[name] / medians[peer]:.2f}" if peer in medians else "-" for peer in peers]
            warm_up = "{:.0f} s, then {:.0f} s".format(*warm_ups) if all(warm_ups) else "-"
            rows.append([path.stem[6:], name, spread(result["steps_per_second"]), *ratios, warm_up])
    header = ["Device", "DQN", "Steps/s, median (range)", *(f"Times {peer}" for peer in peers), "Warm-up"]
    return markdown_table(header, rows)


def num_envs() -> str:
    rates = {name: spread(result["steps_per_second"]) for name, result in figures("speed-cpu")["num_envs"].items()}
    rows = [[count, rates[count], rates[f"{count} --compile"]] for count in rates if count.isdigit()]
    return markdown_table(["Envs", "Steps/s, median (range)", "With --compile"], rows)


def time_split() -> str:
    shares = figures("speed-cpu")["pong_time_split"]
    return markdown_table([name.capitalize() for name in shares], [[f"{share:.1%}" for share in shares.values()]])


def flat() -> str:
    marks = figures("speed-cpu")["flat"]
    rows = [[f"{mark['step']:,}", mark["microseconds_per_step"], f"{mark['bytes'] / 1e6:.0f}"] for mark in marks]
    return markdown_table(["At step", "µs a step", "Memory, MB"], rows)


def checkpoints() -> str:
    sizes = figures("speed-cpu")["checkpoints"]
    smallest = median(next(iter(sizes.values()))["microseconds_per_step"])
    rows = [
        [f"{int(size):,}", spread(found["microseconds_per_step"]),
         f"{median(found['microseconds_per_step']) / smallest:.2f}",
         *(f"{found[key] / 1e6:,.0f}" for key in ("buffer_bytes", "disk_bytes"))]
        for size, found in sizes.items()
    ]  # fmt: skip
    return markdown_table(["Transitions", "µs a step, median (range)", "Ratio", "Buffer, MB", "On disk, MB"], rows)


def check_costs() -> str:
    found = figures("speed-cpu")["checks"]
    run = found["run_seconds"]
    parts = [f"{found[name]:.2f} s ({found[name] / run:.1%})" for name in ("check_seconds", "record_seconds")]
    row = [f"{run:.1f} s", *parts, f"{found['start_seconds']:.2f} s"]
    return markdown_table(["Training", "Of that, checks", "Recording episodes", "Before the first step"], [row])


def identity_cost() -> str:
    rows = [[data, *(f"{time:.2f} s" for time in times)] for data, times in figures("identity-cost")["seconds"].items()]
    return markdown_table(["Data", "The first time", "Once it has been seen"], rows)


TABLES = {
    "identity_cost": Table(identity_cost, "speed identity_cost"),
    "cartpole_speed": Table(partial(race, "cartpole", ("SB3", "SBX")), "speed cartpole", "gpu cartpole"),
    "pong_speed": Table(partial(race, "pong", ("SB3",)), "speed pong", "gpu pong"),
    "num_envs": Table(num_envs, "speed num_envs"),
    "time_split": Table(time_split, "speed pong"),
    "flat": Table(flat, "speed long_runs"),
    "checkpoints": Table(checkpoints, "speed long_runs"),
    "check_costs": Table(check_costs, "speed check_costs"),
}
