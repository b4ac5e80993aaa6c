"""What a prioritized batch costs, in a full replay of 100,000 transitions and in one of 1,000,000."""

import statistics
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn_vec import CPU, Envs, Step
from dqn_vec_extras import rainbow
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.writing import update_results
from dqn_vec_extras.rainbow.training import build

SIZES, ENVS, BATCH = (100_000, 1_000_000), 100, 32


def full_replay(size: int, rng: np.random.Generator) -> Any:
    args = rainbow.Args(prioritized=True, buffer_size=size, num_envs=ENVS, batch_size=BATCH)
    with closing(Envs(args)) as envs:
        replay = build(args, envs, CPU)[1]
    obs, never = rng.random((ENVS, 4), np.float32), np.zeros(ENVS, bool)
    for _ in range(size // ENVS):
        replay.add(Step(obs, np.zeros(ENVS, int), np.ones(ENVS), obs, never, never, {}, {}))
    for slots in np.arange(size).reshape(-1, 1000):
        replay.priorities.update(slots, rng.normal(size=len(slots)))
    return replay


def measure(rounds: int) -> dict[int, Any]:
    rng = np.random.default_rng(0)
    replays = {size: full_replay(size, rng) for size in SIZES}
    times: dict[int, dict[str, list[float]]] = {size: {"sample": [], "refresh": []} for size in SIZES}
    for size in SIZES * rounds:
        errors, began = torch.from_numpy(rng.normal(size=BATCH)), time.perf_counter()
        batch, sampled = next(replays[size].sample(1)), time.perf_counter()
        replays[size].learned(batch, errors)
        times[size]["refresh"].append(time.perf_counter() - sampled)
        times[size]["sample"].append(sampled - began)
    return {size: {key: round(statistics.median(own[key]) * 1e6) for key in own} for size, own in times.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    update_results(Path("results/priorities.json"), {"hardware": describe_hardware(), "sizes": measure(rounds=2000)})
