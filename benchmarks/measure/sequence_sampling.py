"""For benchmark.sh: a full sequence replay's memory, and how its sampling time grows with its size."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn_vec_atari import Step
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.options import at_least, require
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.labels import Label
from dqn_vec_extras.sequence_replay import SequenceReplay
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

ENVS = 8
SIDE = 44
MEAN_EPISODE = 30
BATCH = 32
LABELS = {"collision": Label((), bool), "offroad": Label((), bool), "speed": Label(),
          "segmentation": Label((SIDE, SIDE), np.uint8)}  # fmt: skip


@dataclass
class Options:
    """Measure the sequence replay, into sequences.json."""

    sizes: tuple[int, ...] = (100_000, 1_000_000)
    """transitions in each replay"""
    rounds: int = 2000
    """batches timed at each size"""
    results: Path = Path("runs/figures")
    """folder of sequences.json"""


def add_random_steps(replay: SequenceReplay, transitions: int, rng: np.random.Generator) -> None:
    frames = rng.integers(256, size=(ENVS, SIDE, SIDE), dtype=np.uint8)
    labels = {name: np.ones((ENVS, *label.shape), label.dtype) for name, label in LABELS.items()}
    for _ in range(transitions // ENVS):
        done = rng.random(ENVS) < 1 / MEAN_EPISODE
        rewards = rng.random(ENVS)
        replay.add(Step(frames, np.zeros(ENVS, int), rewards, frames, done, done, {}, labels | {"final_info": labels}))


def measure(sizes: tuple[int, ...], rounds: int) -> dict[str, Any]:
    process = require("psutil", "bench").Process()
    rng = np.random.default_rng(0)
    add_random_steps(SequenceReplay((SIDE, SIDE), LABELS, buffer_size=800, num_envs=ENVS), 1600, rng)  # loads the code
    replays = {}
    figures: dict[int, dict[str, Any]] = {}
    for size in sizes:
        before = process.memory_info().rss
        replays[size] = replay = SequenceReplay((SIDE, SIDE), LABELS, buffer_size=size, num_envs=ENVS)
        add_random_steps(replay, size * 11 // 10, rng)
        # Each transition has a frame and its labels, and each episode has one more frame than it has transitions.
        label_bytes = sum(replay.ring[f"labels/{name}"][0].nbytes for name in LABELS)
        raw = size * (SIDE**2 + label_bytes) + len(replay.final_frames) * SIDE**2
        figures[size] = {"raw_bytes": raw, "bytes": process.memory_info().rss - before}
    samplers: dict[str, Callable] = {"uniform": SequenceReplay.sample_windows, "elite": SequenceReplay.sample_elite}
    for name, sampler in samplers.items():
        times: dict[int, list[float]] = {size: [] for size in sizes}
        for size in sizes * rounds:
            add_random_steps(replays[size], ENVS, rng)  # as in training, the buffer changes between samples
            began = time.perf_counter()
            sampler(replays[size], BATCH)
            times[size].append(time.perf_counter() - began)
        for size in sizes:
            figures[size][f"{name}_microseconds"] = round(statistics.median(times[size]) * 1e6)
    return {"sizes": figures}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1000, options, "sizes")
        at_least(1, options, "rounds")
        torch.set_num_threads(1)
        figures = measure(options.sizes, options.rounds)
        update_results(options.results / "sequences.json", {"hardware": describe_hardware()} | figures)


if __name__ == "__main__":
    main()
