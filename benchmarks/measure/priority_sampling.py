"""What a prioritized batch costs, in a full replay of 100,000 transitions and in one of 1,000,000."""

import statistics
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn_vec import Envs, Step
from dqn_vec_extras import rainbow
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.train.building import build
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

ENVS = 100
BATCH = 32


@dataclass
class Options:
    """Time prioritized batches, into priorities.json."""

    sizes: tuple[int, ...] = (100_000, 1_000_000)
    """transitions in each replay"""
    rounds: int = 2000
    """batches timed at each size"""
    results: Path = Path("runs/figures")
    """folder of priorities.json"""


def full_replay(size: int, rng: np.random.Generator) -> Any:
    args = rainbow.Args(prioritized=True, device="cpu", buffer_size=size, num_envs=ENVS, batch_size=BATCH)
    with closing(Envs(args)) as envs:
        replay = build(args, envs, ExitStack())[1]
    obs = rng.random((ENVS, 4), np.float32)
    never = np.zeros(ENVS, bool)
    for _ in range(size // ENVS):
        replay.add(Step(obs, np.zeros(ENVS, int), np.ones(ENVS), obs, never, never, {}, {}))
    for slots in np.array_split(np.arange(replay.added), size // 1000):
        replay.priorities.update(slots, rng.normal(size=len(slots)))
    return replay


def measure(sizes: tuple[int, ...], rounds: int) -> dict[int, Any]:
    rng = np.random.default_rng(0)
    replays = {size: full_replay(size, rng) for size in sizes}
    times: dict[int, dict[str, list[float]]] = {size: {"sample": [], "refresh": []} for size in sizes}
    for size in sizes * rounds:
        errors = torch.from_numpy(rng.normal(size=BATCH))
        began = time.perf_counter()
        batch = next(replays[size].sample(1))
        sampled = time.perf_counter()
        replays[size].learned(batch, errors)
        times[size]["refresh"].append(time.perf_counter() - sampled)
        times[size]["sample"].append(sampled - began)
    return {size: {key: round(statistics.median(own[key]) * 1e6) for key in own} for size, own in times.items()}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1000, options, "sizes")
        at_least(1, options, "rounds")
        torch.set_num_threads(1)
        figures = {"sizes": measure(options.sizes, options.rounds)}
        update_results(options.results / "priorities.json", {"hardware": describe_hardware()} | figures)


if __name__ == "__main__":
    main()
