"""How fast an env steps, and in how much memory, at each env count and back end."""

import json
import statistics
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from dqn_vec import CPU, Count, Json, UserError, free_bytes, parse_flags, plain_errors
from dqn_vec_atari import ale_settings
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.options import at_least
from dqn_vec_extras.common.writing import markdown_table, write_text
from dqn_vec_extras.profiling.env_timing import Cell, in_own_process, spare_processes, time_random_steps, time_training
from dqn_vec_extras.reporting.figures import new_figure, save_figure

PROFILE_VERSION = 1
Row = dict[str, Any]  # a Cell's fields, how it was timed, and the outcome


@dataclass
class Options:
    """Time random steps of each env, env count and back end. Writes profile.json, profile.md and profile.png."""

    env_ids: tuple[str, ...] = ("CartPole-v1",)
    """envs, named as for --env-id"""
    env_kwargs: Json = field(default_factory=dict)
    """their constructor arguments, as a JSON object"""
    script: Literal["auto", "dqn_vec", "dqn_vec_atari"] = "auto"
    """whose wrappers to use; auto takes dqn_vec_atari for ALE's games"""
    num_envs: tuple[int, ...] = (1, 10, 50, 100, 200, 400, 600)
    """env counts"""
    backends: tuple[Literal["sync", "async", "native", "ray"], ...] = ()
    """unset: sync, async, native, and ray if there is a --ray-address"""
    ray_address: str | None = None
    """the cluster for the ray back end: HOST:PORT, auto or local"""
    ray_workers: tuple[int, ...] = (1, 2)
    """numbers of Ray workers among which the envs are divided"""
    seconds: float = 1.0
    """length of the warm-up and of each repeat"""
    repeats: int = 3
    """timings of each cell"""
    timeout: float = 900
    """seconds after which a cell is given up"""
    train: bool = False
    """also time short real training, and recommend --num-envs and --vector-env"""
    train_steps: Count = 0
    """length of that training; 0 is 5,000 steps, or 600 on Atari"""
    output: Path = Path("profile")
    """folder to write to"""
    overwrite: bool = False
    """measure finished cells again"""


def plan(options: Options) -> list[Cell]:
    backends: tuple[str, ...] = options.backends or ("sync", "async", "native", *["ray"] * bool(options.ray_address))
    cells = []
    for env_id in dict.fromkeys(options.env_ids):
        automatic = "dqn_vec_atari" if ale_settings(env_id) else "dqn_vec"
        script = automatic if options.script == "auto" else options.script
        for backend in dict.fromkeys(backends):
            for workers in options.ray_workers if backend == "ray" else [0]:
                counts = sorted(set(options.num_envs))
                cells += [Cell(script, env_id, options.env_kwargs, backend, count, workers) for count in counts]
    return cells


def read_rows(path: Path) -> list[Row]:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] != PROFILE_VERSION:
            raise ValueError(f"its format_version is {saved['format_version']!r}")
        rows = [dict(row) for row in saved["cells"]]
        for row in rows:
            for figure in [*row.get("steps_per_second", []), row.get("memory_bytes", 0), row["num_envs"]]:
                if type(figure) not in (int, float):
                    raise ValueError(f"{figure!r} is not a number")
        return rows
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read the profile {path} ({error}); move it away, or use another --output") from None


def is_of(row: Row, cell: Cell) -> bool:
    return all(row.get(name) == value for name, value in asdict(cell).items())


def reason_to_skip(cell: Cell, smaller: Row | None) -> str | None:
    if cell.backend == "async" and cell.num_envs > (spare := spare_processes()):
        return f"the limits on processes and open files leave room for {spare} workers"
    if smaller and "memory_bytes" in smaller and cell.backend != "ray":
        needed, free = smaller["memory_bytes"] * cell.num_envs / smaller["num_envs"], free_bytes(CPU)
        if needed > 0.85 * free:
            return f"it would need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are available"
    return None


def measure(cell: Cell, smaller: Row | None, options: Options) -> Row:
    def timed(cell: Cell) -> Row:
        work = (cell, options.seconds, options.repeats, options.ray_address)
        return asdict(cell) | in_own_process(time_random_steps, work, options.timeout)

    if not smaller and cell.num_envs > 16 and cell.backend != "ray":  # learn what an env weighs first
        smaller = timed(replace(cell, num_envs=4))
    reason = reason_to_skip(cell, smaller)
    return asdict(cell) | {"skipped": reason} if reason else timed(cell)


def recommend(rows: list[Row]) -> dict[str, str]:
    """For each env, the simplest set-up that trains within 5% of the quickest."""
    advice = {}
    for env_id in dict.fromkeys(row["env_id"] for row in rows):
        if timed := [row for row in rows if row["env_id"] == env_id and "train_steps_per_second" in row]:
            bar = 0.95 * max(row["train_steps_per_second"] for row in timed)
            best = min((row for row in timed if row["train_steps_per_second"] >= bar),
                       key=lambda row: (row["num_envs"], row["backend"] != "sync"))  # fmt: skip
            advice[env_id] = f"--num-envs {best['num_envs']} --vector-env {best['backend'].replace('native', 'ale')}"
    return advice


def backend_label(row: Row) -> str:
    return f"ray, {row['ray_workers']} workers" if row["ray_workers"] else row["backend"]


def table(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        rates, training = row.get("steps_per_second"), row.get("train_steps_per_second")
        count, workers = row["num_envs"], row["ray_workers"]
        lines.append([
            row["env_id"], backend_label(row), f"{workers} x {count // workers}" if workers and rates else count,
            f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})" if rates else "-",
            f"{row['memory_bytes'] / 1e6:,.0f}" if rates else "-", f"{training:,.0f}" if training else "-",
            "; ".join(f"{kind}: {row[kind]}" for kind in ("skipped", "failed") if kind in row),
        ])  # fmt: skip
    header = ["Env", "Back end", "Envs", "Steps/s, median (range)", "Memory, MB", "Training steps/s", "Note"]
    return markdown_table(header, lines)


def plot(rows: list[Row], path: Path) -> None:
    measured = [row for row in rows if "steps_per_second" in row]
    env_ids = list(dict.fromkeys(row["env_id"] for row in measured))
    figure, grid = new_figure(max(1, len(env_ids)), 2)
    for (speed, memory), env_id in zip(grid, env_ids, strict=False):
        for label in dict.fromkeys(backend_label(row) for row in measured if row["env_id"] == env_id):
            series = [row for row in measured if (row["env_id"], backend_label(row)) == (env_id, label)]
            counts, rates = [row["num_envs"] for row in series], [row["steps_per_second"] for row in series]
            [line] = speed.plot(counts, list(map(statistics.median, rates)), "o-", label=label)
            speed.fill_between(counts, list(map(min, rates)), list(map(max, rates)), color=line.get_color(), alpha=0.2)
            memory.plot(counts, [row["memory_bytes"] / 1e6 for row in series], "o-", label=label)
        speed.set(yscale="log")
        for axes, label in [(speed, "random steps a second"), (memory, "memory, MB")]:
            axes.set(title=env_id, xlabel="envs", ylabel=label, xscale="log")
            axes.legend()
        for axis in (speed.xaxis, speed.yaxis, memory.xaxis):
            axis.set_major_formatter("{x:,.0f}")
            axis.set_minor_formatter("{x:,.0f}" if axis is speed.yaxis and len(axis.get_minorticklocs()) < 9 else "")
    save_figure(figure, path)


def profile(options: Options) -> list[Row]:
    """Measure what is not finished, saving after each cell. Returns a row for each cell asked for."""
    at_least(1, options, "num_envs", "ray_workers", "repeats")
    at_least(0, options, "seconds", "timeout", "train_steps")
    path, rows = options.output / "profile.json", list[Row]()
    saved = read_rows(path)
    method = {"seconds": options.seconds, "repeats": options.repeats, "hardware": describe_hardware()}
    for cell in tqdm(plan(options), unit="cell", disable=None):
        row = next((row for row in saved if is_of(row, cell)), {})
        if options.overwrite or "steps_per_second" not in row or not method.items() <= row.items():
            kin = (row for row in reversed(rows) if is_of(row | {"num_envs": cell.num_envs}, cell))
            row = measure(cell, next((row for row in kin if "memory_bytes" in row), None), options) | method
        trained = "train_steps_per_second" in row and row["train_steps"] == options.train_steps
        if options.train and cell.vector_env and "steps_per_second" in row and not trained:
            row.pop("failed", None)
            row |= in_own_process(time_training, (cell, options.train_steps), options.timeout)
            row["train_steps"] = options.train_steps
        rows.append(row)
        saved = [other for other in saved if not is_of(other, cell)] + [row]  # other commands' cells stay
        write_text(path, json.dumps({"format_version": PROFILE_VERSION, "cells": saved}, indent=1) + "\n")
    text = f"{table(rows)}\nMeasured on {method['hardware']}.\n"
    if options.train and (advice := recommend(rows)):
        text += "\n" + markdown_table(["Env", "Recommended on this machine"], [list(pair) for pair in advice.items()])
    write_text(options.output / "profile.md", text + "\n![Speed and memory](profile.png)\n")
    plot(rows, options.output / "profile.png")
    print(f"{text}\nwrote profile.json, profile.md and profile.png in {options.output}")
    return rows


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        rows = profile(parse_flags(Options, argv))
    if failed := [row for row in rows if "failed" in row]:
        raise SystemExit(f"{len(failed)} of {len(rows)} cells failed; the table gives the reasons")


if __name__ == "__main__":
    main()
