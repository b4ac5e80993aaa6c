"""For benchmark.sh: the memory, speed and start-up time of real training runs that stream scenarios."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.harness.scratch import scratch_on_disk
from dqn_vec_extras import highway
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.options import at_least, require
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.scenarios import ScenarioStream
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.settings import parse_flags

SCRIPT = Path(__file__).parents[2] / "dqn_vec.py"
FILE_BYTES = 10_000_000
EPISODE_STEPS = 50


class Playback(gym.Env):
    """Steps through a recording, and costs next to nothing itself, so that the cost of loading shows in full."""

    observation_space = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.recording = options["scenario"].reshape(EPISODE_STEPS, -1)
        self.time = 0
        return self.recording[0, :4], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.time += 1
        obs = self.recording[self.time % EPISODE_STEPS, :4]
        return obs, float(obs[action]), self.time == EPISODE_STEPS, False, {}


@cache
def load_all(folder: str) -> dict[str, np.ndarray]:
    return {path.name: np.load(path) for path in Path(folder).iterdir()}


def make(folder: str, preload: bool = False) -> gym.Env:
    return ScenarioStream(Playback(), folder, (lambda path: load_all(folder)[path.name]) if preload else np.load)


gym.register("Playback-v0", f"{__name__}:make")


def write_recordings(folder: Path, files: int, size: int) -> Path:
    folder.mkdir()
    recording = np.random.default_rng(0).random(size // 4, np.float32)
    for number in range(files):
        recording[0] = number / files
        np.save(folder / f"{number}.npy", recording)
    return folder


def drop_from_page_cache(folder: Path) -> None:
    """So that the first pass reads from the disk, as it would with a set larger than memory."""
    os.sync()
    for path in folder.iterdir():
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def watch(scratch: Path, steps: int, env_id: str, env_kwargs: dict[str, Any], *flags: str) -> dict[str, float]:
    """Train in a new process. Memory is its peak resident size or, with workers, their highest summed share."""
    psutil = require("psutil", "bench")
    run_dir = scratch / "run"
    env = ["--env-id", env_id, "--env-kwargs", json.dumps(env_kwargs)]
    run = ["--total-timesteps", str(steps), "--learning-starts", "0", "--device", "cpu", "--run-dir", str(run_dir)]
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, str(SCRIPT), *env, *run, *flags], stdout=subprocess.PIPE, text=True)
    shares = [0]

    def sample() -> None:
        while process.returncode is None and "async" in flags:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children()]
                shares.append(sum(member.memory_full_info().pss for member in family))
            time.sleep(0.25)

    threading.Thread(target=sample, daemon=True).start()
    assert process.stdout
    process.stdout.readline()  # printed once every env has its first scenario
    start_seconds = time.perf_counter() - began
    process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise UserError(f"the run on {env_kwargs} failed")
    rate = json.loads((run_dir / "summary.json").read_bytes())["sps"]
    shutil.rmtree(run_dir)
    return {"peak_bytes": max(shares) or usage.ru_maxrss * 1024, "steps_per_second": round(rate),
            "start_seconds": round(start_seconds, 1)}  # fmt: skip


@dataclass
class Options:
    """Write scenarios.json. It needs Linux, and as much free disk and memory as the large set has bytes."""

    gigabytes: float = 10.0
    """of the large set; the small one is a tenth of it"""
    many_files: int = 100_000
    rounds: int = 2
    """of each comparison of speed"""
    results: Path = Path("runs/figures")
    """folder of scenarios.json"""


def measure(scratch: Path, options: Options) -> dict[str, list[dict[str, float]]]:
    files = round(options.gigabytes * 1e9 / FILE_BYTES)
    steps = files * EPISODE_STEPS  # enough to read every training file
    runs: dict[str, list[dict[str, float]]] = {}
    small, large = (write_recordings(scratch / str(count), count, FILE_BYTES) for count in (files // 10, files))

    def play(name: str, folder: Path, steps: int, backend: str = "sync", preload: bool = False) -> None:
        drop_from_page_cache(folder)
        settings = {"folder": str(folder), "preload": preload}
        figures = watch(scratch, steps, f"{__spec__.name}:Playback-v0", settings, "--vector-env", backend)
        runs.setdefault(name, []).append(figures)
        print(name, figures, flush=True)

    size = options.gigabytes
    play(f"{size / 10:g} GB, streamed", small, steps)
    for _ in range(options.rounds):
        play(f"{size:g} GB, streamed", large, steps)
        play(f"{size:g} GB, loaded first", large, steps, preload=True)
    play(f"{size / 10:g} GB, streamed, async", small, steps, "async")
    play(f"{size:g} GB, streamed, async", large, steps, "async")
    for count in (100, options.many_files):
        play(f"{count:,} tiny files", write_recordings(scratch / f"tiny-{count}", count, 16 * EPISODE_STEPS), 2000)

    highway.main([str(scratch / "xml"), "--count", "18"])
    for name, cache_bytes in [("no cache", 0), ("cached", 2**28)] * options.rounds:
        settings = {"scenarios": str(scratch / "xml"), "cache_bytes": cache_bytes}
        figures = watch(scratch, 1600, "dqn_vec_extras.commonroad:CommonRoad-v0", settings, "--eval-episodes", "1")
        runs.setdefault(f"driving, 18 XML files, {name}", []).append(figures)
    return runs


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "rounds")
        at_least(0.1, options, "gigabytes")
        at_least(101, options, "many_files")
        with scratch_on_disk() as scratch:
            runs = measure(Path(scratch), options)
        update_results(options.results / "scenarios.json", {"hardware": describe_hardware(), "runs": runs})


if __name__ == "__main__":
    main()
