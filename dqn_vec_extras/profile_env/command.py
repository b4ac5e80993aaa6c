"""The command: its options, the cells to measure, and profile.json."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from dqn_vec_extras._common.machine import describe_hardware, usable_devices
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import markdown_table, write_text
from dqn_vec_extras._running.fingerprints import fingerprint
from dqn_vec_extras.profile_env.cells import Cell, Row
from dqn_vec_extras.profile_env.env_timing import time_random_steps, time_training
from dqn_vec_extras.profile_env.findings import plot, recommend, table
from dqn_vec_extras.profile_env.isolation import in_own_process
from dqn_vec_extras.profile_env.limits import reason_to_skip
from dqn_vec_runtime import Json, UserError, plain_errors
from dqn_vec_runtime.public.envs import ale_settings
from dqn_vec_runtime.public.settings import masked, parse_flags

PROFILE_VERSION = 1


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
    backends: tuple[Literal["sync", "async", "native", "envpool", "ray"], ...] = ()
    """unset: sync, async, native, envpool, and ray if there is a --ray-address"""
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
    """also time short real training, on the CPU and on a GPU if there is one, and recommend flags"""
    train_steps: int = 0
    """length of that training; 0 is 5,000 steps, or 600 on Atari"""
    output: Path = Path("profile")
    """folder to write to"""
    overwrite: bool = False
    """measure finished cells again"""


def plan(options: Options) -> list[Cell]:
    usual = ["sync", "async", "native", "envpool"]
    if options.ray_address:
        usual.append("ray")
    cells = []
    for env_id in dict.fromkeys(options.env_ids):
        automatic = "dqn_vec_atari" if ale_settings(env_id) or ale_settings(f"ALE/{env_id}") else "dqn_vec"
        script = automatic if options.script == "auto" else options.script
        for backend in dict.fromkeys(options.backends or usual):
            for workers in options.ray_workers if backend == "ray" else [0]:
                counts = sorted(set(options.num_envs))
                cells += [Cell(script, env_id, options.env_kwargs, backend, count, workers) for count in counts]
    return cells


def read_rows(path: Path) -> list[Row]:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] != PROFILE_VERSION:
            raise ValueError(f"its format_version is {saved['format_version']!r}")
        rows = [masked(dict(row)) for row in saved["cells"]]
        for row in rows:
            training = [row.get("train_steps_per_second", 0), *dict(row.get("train_by_device", {})).values()]
            for figure in [*row.get("steps_per_second", []), row.get("memory_bytes", 0), row["num_envs"], *training]:
                if type(figure) not in (int, float):
                    raise ValueError(f"{figure!r} is not a number")
        return rows
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read the profile {path} ({error}); move it away, or use another --output") from None


def is_of(row: Row, cell: Cell) -> bool:
    return all(row.get(name) == value for name, value in cell.row().items())


def measure(cell: Cell, smaller: Row | None, options: Options) -> Row:
    def timed(cell: Cell) -> Row:
        work = (cell, options.seconds, options.repeats, options.ray_address)
        return cell.row() | in_own_process(time_random_steps, work, options.timeout)

    if not smaller and cell.num_envs > 16 and cell.backend != "ray":  # learn what an env weighs first
        smaller = timed(replace(cell, num_envs=4))
    reason = reason_to_skip(cell, smaller)
    return cell.row() | {"skipped": reason} if reason else timed(cell)


def is_trained(row: Row, options: Options) -> bool:
    unnamed = ["cpu"] if "train_steps_per_second" in row else []  # older files name no device
    timed = row.get("train_by_device", unnamed)
    return set(timed) == set(usable_devices()) and row.get("train_steps") == options.train_steps


def with_training(row: Row, cell: Cell, options: Options) -> Row:
    """The row with each device's training speed, and the quickest of them as `train_steps_per_second`."""
    rates = {}
    problems = []
    for device in usable_devices():
        result = in_own_process(time_training, (cell, options.train_steps, device), options.timeout)
        if "rate" in result:
            rates[device] = result["rate"]
        else:
            problems += [(kind, f"training on {device}: {reason}") for kind, reason in result.items()]
    row = {name: value for name, value in row.items() if name not in ("failed", "skipped", "train_steps_per_second")}
    row |= dict(problems) | {"train_steps": options.train_steps, "train_by_device": rates}
    return row | ({"train_steps_per_second": max(rates.values())} if rates else {})


def profile(options: Options) -> list[Row]:
    """Measure what is not finished, saving after each cell. Returns a row for each cell asked for."""
    at_least(1, options, "num_envs", "ray_workers", "repeats")
    at_least(0, options, "seconds", "timeout", "train_steps")
    path = options.output / "profile.json"
    rows: list[Row] = []
    saved = read_rows(path)
    method = {"seconds": options.seconds, "repeats": options.repeats, "hardware": describe_hardware()}
    for cell in tqdm(plan(options), unit="cell", disable=None):
        row = next((row for row in saved if is_of(row, cell)), {})
        code = fingerprint(cell.script, {"env_id": cell.env_id, "env_kwargs": cell.env_kwargs})
        is_current = method.items() <= row.items() and row.get("user_code", "") == code and not cell.has_hidden_text
        if options.overwrite or "steps_per_second" not in row or not is_current:
            kin = (row for row in reversed(rows) if is_of(row | {"num_envs": cell.num_envs}, cell))
            row = measure(cell, next((row for row in kin if "memory_bytes" in row), None), options) | method
            row |= {"user_code": code} if code else {}
        if options.train and cell.vector_env and "steps_per_second" in row and not is_trained(row, options):
            row = with_training(row, cell, options)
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
