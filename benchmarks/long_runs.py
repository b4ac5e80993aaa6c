"""Whether a step's cost stays flat: over a long run, and as the buffer that is checkpointed grows."""

import statistics
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import psutil

import dqn_vec
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.writing import update_results


class Wide(gym.Env):
    """500 numbers a step, at next to no cost of its own."""

    observation_space, action_space = gym.spaces.Box(0, 1, (500,)), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.obs, self.time = np.random.default_rng(seed).random(500, np.float32), 0
        return self.obs, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self.obs, 0.0, self.time == 200, False, {}


def watch(**settings: Any) -> tuple[list[tuple[float, int]], int]:
    """A run's (seconds, memory) after each 1,000 steps, and the bytes of its checkpoints at the end."""
    marks, report = [], dqn_vec.Run.report

    def report_and_mark(run: dqn_vec.Run) -> None:
        report(run)
        if run.global_step % 1000 == 0:
            marks.append((run.seconds, psutil.Process().memory_info().rss))

    # The system's temporary folder may itself live in memory.
    with patch.object(dqn_vec.Run, "report", report_and_mark), tempfile.TemporaryDirectory(dir=".") as folder:
        dqn_vec.train(dqn_vec.Args(run_dir=folder, device="cpu", **settings))
        return marks, sum(path.stat().st_size for path in Path(folder, "checkpoints").iterdir())


def flat() -> list[dict[str, float]]:
    """One CartPole run, looked at after a tenth of it and at its end. Epsilon is constant and the buffer soon full."""
    marks, _ = watch(total_timesteps=150_000, learning_starts=0, end_e=0.5, start_e=0.5)

    def around(thousands: int) -> dict[str, float]:
        pace = statistics.median(marks[index][0] - marks[index - 1][0] for index in range(thousands - 10, thousands))
        return {"step": 1000 * thousands, "microseconds_per_step": round(1000 * pace), "bytes": marks[thousands - 1][1]}

    return [around(15), around(150)]


def checkpoints(rounds: int = 3) -> dict[int, dict[str, Any]]:
    """With no updates and a checkpoint every 10,000 steps: the 100,000 steps after the buffer has filled."""
    sizes: dict[int, dict[str, Any]] = {size: {"microseconds_per_step": []} for size in (40_000, 400_000)}
    for size in list(sizes) * rounds:
        total = size + 101_000
        marks, on_disk = watch(env_id=Wide, buffer_size=size, total_timesteps=total, learning_starts=total, end_e=1.0,
                               checkpoint_frequency=10_000, eval_episodes=1)  # fmt: skip
        sizes[size]["microseconds_per_step"].append(round(10 * (marks[-1][0] - marks[-101][0]), 1))
        sizes[size] |= {"disk_bytes": on_disk, "buffer_bytes": size * (2 * 500 * 4 + 14)}
    return sizes


if __name__ == "__main__":
    figures = {"flat": flat(), "checkpoints": checkpoints(), "hardware": describe_hardware()}
    update_results(Path("results/speed-cpu.json"), figures)
