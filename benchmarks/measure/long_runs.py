"""Whether a step's cost stays flat: over a long run, and as the buffer that is checkpointed grows."""

import itertools
import statistics
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

import dqn_vec
from benchmarks.harness.scratch import scratch_on_disk
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags


class Wide(gym.Env):
    """500 numbers a step, at next to no cost of its own."""

    observation_space = gym.spaces.Box(0, 1, (500,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.obs = np.random.default_rng(seed).random(500, np.float32)
        self.time = 0
        return self.obs, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self.obs, 0.0, self.time == 200, False, {}


gym.register("Wide-v0", f"{__name__}:Wide")


@dataclass
class Options:
    """Measure a step's cost in a long run and with large buffers, into speed-cpu.json."""

    steps: int = 150_000
    """length of the long run"""
    buffer_sizes: tuple[int, ...] = (40_000, 400_000)
    """of the runs that keep checkpoints"""
    rounds: int = 3
    """runs with each of those sizes"""
    results: Path = Path("runs/figures")
    """folder of speed-cpu.json"""


class Mark(NamedTuple):
    seconds: float
    memory_bytes: int


class MarkedRun(dqn_vec.Run):
    """Notes its time and memory after each 1,000 steps."""

    def __init__(self, args: dqn_vec.Args) -> None:
        super().__init__(args)
        self.marks: list[Mark] = []

    def commit(self) -> None:
        super().commit()
        if self.global_step % 1000 == 0:
            self.marks.append(Mark(self.seconds, psutil.Process().memory_info().rss))


def watch(**settings: Any) -> tuple[list[Mark], int]:
    """A run's marks, and the bytes of its checkpoints at the end."""
    with scratch_on_disk() as folder:
        args = dqn_vec.checked(dqn_vec.Args(run_dir=folder, device="cpu", **settings))
        with MarkedRun(args) as run, closing(dqn_vec.Envs(args)) as envs:
            agent = dqn_vec.make_agent(args, envs)
            replay = dqn_vec.ReplayBuffer(args, envs.obs_shape, run.device, envs.mask_size, envs.obs_dtype)
            run.start(envs, agent, replay)
            dqn_vec.learn(args, run, envs, agent, replay)
            run.finish()
        return run.marks, sum(path.stat().st_size for path in Path(folder, "checkpoints").iterdir())


def flat(steps: int) -> list[dict[str, float]]:
    """One CartPole run, looked at after a tenth of it and at its end. Epsilon is constant and the buffer soon full."""
    marks, _ = watch(total_timesteps=steps, learning_starts=0, end_e=0.5, start_e=0.5)

    def after(thousands: int) -> dict[str, float]:
        recent = marks[:thousands][-11:]
        pace = statistics.median(later.seconds - earlier.seconds for earlier, later in itertools.pairwise(recent))
        return {"step": 1000 * thousands, "microseconds_per_step": round(1000 * pace), "bytes": recent[-1].memory_bytes}

    return [after(len(marks) // 10), after(len(marks))]


def checkpoints(buffer_sizes: tuple[int, ...], rounds: int) -> dict[int, dict[str, Any]]:
    """With no updates and a checkpoint every 10,000 steps: the 100,000 steps after the buffer has filled."""
    sizes: dict[int, dict[str, Any]] = {size: {"microseconds_per_step": []} for size in buffer_sizes}
    for size in list(sizes) * rounds:
        total = size + 101_000
        marks, on_disk = watch(env_id=Wide, buffer_size=size, total_timesteps=total, learning_starts=total, end_e=1.0,
                               checkpoint_frequency=10_000, eval_episodes=1)  # fmt: skip
        sizes[size]["microseconds_per_step"].append(round(10 * (marks[-1].seconds - marks[-101].seconds), 1))
        sizes[size] |= {"disk_bytes": on_disk, "buffer_bytes": size * (2 * 500 * 4 + 14)}
    return sizes


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(20_000, options, "steps")
        at_least(1, options, "rounds")
        figures = {"flat": flat(options.steps), "checkpoints": checkpoints(options.buffer_sizes, options.rounds)}
        update_results(options.results / "speed-cpu.json", figures | {"hardware": describe_hardware()})


if __name__ == "__main__":
    main()
