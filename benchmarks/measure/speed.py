"""The speed figures: ratios to the peers in alternating runs, and where the time goes."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import torch
import tyro

from benchmarks.measure.time_split import time_split
from dqn_vec_extras._common.machine import describe_hardware, usable_cpus
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras._running.jobs import plan_job, run_locally
from dqn_vec_extras.report.records import read_events
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.settings import parse_flags

GPU = torch.cuda.is_available()
CARTPOLE = "--total-timesteps 20000 --learning-starts 1000 --hidden-sizes 100 100 --eval-episodes 1".split()
# The frame limit shortens the final evaluation. No game in the timed part gets that far.
PONG = ("--env-id PongNoFrameskip-v4 --buffer-size 20000 --batch-size 32 --train-frequency 4 --learning-rate 1e-4 "
        "--target-network-frequency 1000 --exploration-fraction 0.1 --end-e 0.01 --torch-threads 0 --log-frequency 40 "
        "--eval-episodes 1").split()  # fmt: skip


@dataclass
class Options:
    """Measure one part of the speed figures. Run nothing else meanwhile."""

    part: tyro.conf.Positional[Literal["cartpole", "num_envs", "pong"]]
    """what to measure"""
    rounds: int = 5
    """runs of each contender, taken in turn"""
    results: Path = Path("runs/figures")
    """folder of speed-DEVICE.json"""


def steady_speed(run_dir: Path, warm_at: int) -> float:
    """Steps a second from `warm_at` on, which leaves out every contender's start-up and compiling."""
    steps, speeds, _ = read_events(run_dir)[0]["charts/SPS"]
    seconds = steps / speeds
    first = int((steps >= warm_at).argmax())
    return float((steps[-1] - steps[first]) / (seconds[-1] - seconds[first]))


def warm_up(script: str, flags: list[str]) -> float:
    """The seconds that --compile adds to a run started from the command line."""
    with tempfile.TemporaryDirectory() as folder:
        brief = ["--total-timesteps", "8", "--eval-max-steps", "1", "--run-dir", folder]
        subprocess.run([sys.executable, "-m", script, *flags, *brief], check=True, capture_output=True)
        return round(json.loads(Path(folder, "summary.json").read_text())["compile_seconds"], 1)


def race(contenders: dict[str, tuple[str, list[str]]], rounds: int, warm_at: int) -> dict[str, Any]:
    results: dict[str, Any] = {name: {"steps_per_second": []} for name in contenders}
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=f"{folder}/cache"):
        if compiled := results.get("dqn-vec --compile"):
            for name in ("first_warm_up", "later_warm_up"):
                compiled[name] = warm_up(*contenders["dqn-vec --compile"])
        names = list(contenders) * rounds
        jobs = [
            plan_job(script, [*flags, "--seed", str(seed)], Path(folder))
            for seed in range(1, rounds + 1)
            for script, flags in contenders.values()
        ]
        for name, (job, failure) in zip(names, run_locally(jobs, 1, usable_cpus()), strict=True):
            if failure:
                raise UserError(f"{name} failed: {failure}")
            summary = json.loads((job.folder / "summary.json").read_text())
            if job.settings["compile"] and not summary["compiled"]:
                raise UserError(f"{name} did not compile, so its speed would mislead")
            results[name]["updates"] = summary["updates"]
            results[name]["steps_per_second"].append(round(steady_speed(job.folder, warm_at), 1))
            print(f"{name}: {results[name]['steps_per_second'][-1]:,.0f} steps/s", flush=True)
    if len({result["updates"] for result in results.values()}) > 1:
        raise UserError(f"the contenders made different numbers of updates: {results}")
    return results


def keep_to_one_core() -> None:
    if hasattr(os, "sched_setaffinity") and not GPU:  # JAX has no other dependable way to keep to one thread
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def cartpole(rounds: int) -> dict[str, Any]:
    keep_to_one_core()
    contenders = {
        "SB3": ("peers", CARTPOLE),
        "dqn-vec": ("dqn_vec", CARTPOLE),
        **({} if GPU else {"SBX": ("peers", [*CARTPOLE, "--peer", "sbx"])}),
        "dqn-vec --compile": ("dqn_vec", [*CARTPOLE, "--compile"]),
    }
    return {"cartpole": race(contenders, rounds, warm_at=3000)}


def num_envs(rounds: int) -> dict[str, Any]:
    flags = [*CARTPOLE, "--total-timesteps", "10240", "--log-frequency", "1024"]
    contenders = {
        " ".join([str(count), *option]): ("dqn_vec", [*flags, "--num-envs", str(count), *option])
        for count in (1, 8, 64, 512)
        for option in ([], ["--compile"])
    }
    return {"num_envs": race(contenders, rounds, warm_at=2048)}


def pong(rounds: int) -> dict[str, Any]:
    steps = 8000 if GPU else 480
    flags = [*PONG, "--total-timesteps", str(steps), "--learning-starts", "80",
             "--env-kwargs", json.dumps({"max_num_frames_per_episode": steps // 2 + 200})]  # fmt: skip
    contenders = {
        "SB3": ("peers", [*flags, "--atari"]),
        "dqn-vec": ("dqn_vec_atari", flags),
        "dqn-vec --compile": ("dqn_vec_atari", [*flags, "--compile"]),
    }
    if GPU or torch.backends.cpu.get_cpu_capability() == "AVX512":
        contenders["dqn-vec --precision bf16"] = ("dqn_vec_atari", [*flags, "--precision", "bf16"])
    return {"pong": race(contenders, rounds, warm_at=steps // 4), "pong_time_split": time_split(flags)}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "rounds")
        figures = {part.__name__: part for part in (cartpole, num_envs, pong)}[options.part](options.rounds)
        path = options.results / f"speed-{'cuda' if GPU else 'cpu'}.json"
        update_results(path, figures | {"hardware": describe_hardware()})


if __name__ == "__main__":
    main()
