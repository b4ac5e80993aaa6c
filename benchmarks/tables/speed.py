"""The docs' tables of speed."""

from functools import partial
from statistics import median

from benchmarks.harness.results import figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table

INTERFACES = {
    "one_observation": "a policy, on one observation",
    "batch": "a policy, on a batch",
    "loading": "loading a policy",
    "evaluation": "loading and evaluating",
    "first_checkpoint": "a checkpoint with a whole new buffer",
    "later_checkpoint": "a checkpoint with a tenth of it new",
    "resume": "a resume, up to its first step",
    "start_up": "a command that trains for 8 steps",
    "sweep": "a sweep of 4,000-step runs",
    "report": "report",
    "export": "export",
}


def spread(values: list[float]) -> str:
    return f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def ratio(speeds: list[float], others: list[float]) -> str:
    """Taken within each round, where a drift in the machine's speed matters least."""
    return f"{median(speed / other for speed, other in zip(speeds, others, strict=True)):.2f}"


def gpu_ratio(part: str) -> str:
    ours, theirs = (figures("speed-cuda")[part][name]["steps_per_second"] for name in ("dqn-vec", "SB3"))
    return f"{float(ratio(ours, theirs)):.1f}"


def race(device: str, part: str, peers: tuple[str, ...]) -> str:
    results = figures(f"speed-{device}")[part]
    speeds = {name: result["steps_per_second"] for name, result in results.items()}
    rows = []
    for name, result in results.items():
        warm_ups = result.get("first_warm_up"), result.get("later_warm_up")
        ratios = [ratio(speeds[name], speeds[peer]) for peer in peers]
        warm_up = "{:.0f} s, then {:.1f} s".format(*warm_ups) if None not in warm_ups else "-"
        rows.append([name, spread(speeds[name]), *ratios, warm_up])
    header = ["DQN", "Steps/s, median (range)", *(f"Ratio to {peer}" for peer in peers), "Warm-up"]
    return markdown_table(header, rows)


def by_envs(part: str, peer: str) -> str:
    rows = []
    for count, results in figures("speed-cpu")[part].items():
        theirs, ours = (results[name]["steps_per_second"] for name in (peer, "dqn-vec"))
        rows.append([f"{int(count):,}", spread(theirs), spread(ours), ratio(ours, theirs)])
    return markdown_table(["Envs", f"{peer}, steps/s (range)", "dqn-vec, steps/s (range)", "Ratio"], rows)


def whole_command() -> str:
    seconds = figures("speed-cpu")["whole_command"]
    rows = [
        [name, ", ".join(f"{time:.1f}" for time in times), ratio(seconds["SBX"], times)]
        for name, times in seconds.items()
    ]
    return markdown_table(["DQN", "Seconds, by round", "Speed, as a ratio to SBX"], rows)


def duration(times: list[float]) -> str:
    seconds = median(times)
    if seconds < 1e-3:
        return f"{1e6 * seconds:.0f} µs"
    return f"{1e3 * seconds:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def interfaces() -> str:
    found = figures("interfaces")
    rows = []
    for name in found["small"]:
        row = [INTERFACES.get(name, f"100 updates of {name}")]
        for times in (found[size][name] for size in ("small", "large")):
            row += [duration(times["dqn-vec"]), duration(times["SB3"]) if "SB3" in times else "-"]
        rows.append(row)
    return markdown_table(["Call", "Small: dqn-vec", "Small: SB3", "Large: dqn-vec", "Large: SB3"], rows)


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
    "cartpole_speed": Table(partial(race, "cpu", "cartpole", ("SB3", "SBX")), "speed cartpole"),
    "pong_speed": Table(partial(race, "cpu", "pong", ("SB3",)), "speed pong"),
    "gpu_cartpole_speed": Table(partial(race, "cuda", "cartpole", ("SB3",)), "gpu cartpole"),
    "gpu_pong_speed": Table(partial(race, "cuda", "pong", ("SB3",)), "gpu pong"),
    "whole_command": Table(whole_command, "speed whole_command"),
    "few_updates": Table(partial(by_envs, "few_updates", "SB3"), "speed few_updates"),
    "native_speed": Table(partial(by_envs, "native", "rejax"), "speed native"),
    "interfaces": Table(interfaces, "speed interfaces"),
    "num_envs": Table(num_envs, "speed num_envs"),
    "time_split": Table(time_split, "speed time_split"),
    "flat": Table(flat, "speed long_runs"),
    "checkpoints": Table(checkpoints, "speed long_runs"),
    "check_costs": Table(check_costs, "speed check_costs"),
}
FIGURES = {"gpu_cartpole_ratio": partial(gpu_ratio, "cartpole"), "gpu_pong_ratio": partial(gpu_ratio, "pong")}
