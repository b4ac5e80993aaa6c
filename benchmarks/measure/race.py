"""Contenders that take turns at the same work, each timed after its start-up."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from dqn_vec_extras._common.machine import usable_cpus
from dqn_vec_extras._running.jobs import plan_job, run_locally
from dqn_vec_extras.report.records import read_events
from dqn_vec_runtime import UserError

GPU = torch.cuda.is_available()
PEERS = Path(__file__).parents[1] / "peers"
PEER_PACKAGES = {
    "tianshou": ["torch==2.13.0", "tianshou==2.1.0"],
    "torchrl": ["torch==2.13.0", "torchrl==0.15.0", "gymnasium==1.4.0"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
}


class Lap(NamedTuple):
    steps_per_second: float
    updates_per_step: float  # once learning has begun


class Program(NamedTuple):
    """One that writes a run folder: a script, a recipe or `peers`."""

    script: str
    flags: list[str]

    def lap(self, seed: int, warm_at: int, folder: Path) -> Lap:
        job = plan_job(self.script, [*self.flags, "--seed", str(seed)], folder)
        for _, failure in run_locally([job], 1, usable_cpus()):
            if failure:
                raise UserError(f"{self} failed: {failure}")
        summary = json.loads((job.folder / "summary.json").read_text())
        if job.settings["compile"] and not summary["compiled"]:
            raise UserError(f"{self} did not compile, so its speed would mislead")
        learning_steps = job.settings["total_timesteps"] - job.settings["learning_starts"]
        return Lap(steady_speed(job.folder, warm_at), summary["updates"] / learning_steps)

    def warm_up(self) -> float:
        """The seconds that --compile adds to a run started from the command line."""
        with tempfile.TemporaryDirectory() as folder:
            brief = ["--total-timesteps", "8", "--eval-max-steps", "1", "--run-dir", folder]
            subprocess.run([sys.executable, "-m", self.script, *self.flags, *brief], check=True, capture_output=True)
            return round(json.loads(Path(folder, "summary.json").read_text())["compile_seconds"], 2)


class Library(NamedTuple):
    """A peer whose requirements clash with ours. Its program in benchmarks/peers/ runs in an environment of its own."""

    name: str
    num_envs: int
    steps: int

    def python(self) -> Path:
        home = Path(os.environ.get("PEER_ENVS", "runs/peer-envs"), self.name)
        python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
        if not (home / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *PEER_PACKAGES[self.name]], check=True)
            (home / "ready").touch()
        return python

    def lap(self, seed: int, warm_at: int, folder: Path) -> Lap:
        numbers = map(str, (seed, self.num_envs, self.steps, warm_at))
        command = [str(self.python()), str(PEERS / f"{self.name}_dqn.py"), *numbers]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return Lap(*json.loads(output.splitlines()[-1]))


def steady_speed(run_dir: Path, warm_at: int) -> float:
    """Steps a second from `warm_at` on, which leaves out every contender's start-up and compiling."""
    steps, speeds, _ = read_events(run_dir)[0]["charts/SPS"]
    seconds = steps / speeds
    first = int((steps >= warm_at).argmax())
    return float((steps[-1] - steps[first]) / (seconds[-1] - seconds[first]))


def keep_to_one_core() -> None:
    if hasattr(os, "sched_setaffinity") and not GPU:  # JAX has no other dependable way to keep to one thread
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        torch.set_num_threads(1)  # it counted the cores when it was imported


def race(contenders: dict[str, Program | Library], rounds: int, warm_at: int) -> dict[str, Any]:
    results: dict[str, Any] = {name: {"steps_per_second": []} for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"), f"{folder}/cache")
        with patch.dict(os.environ, caches):
            if isinstance(compiled := contenders.get("dqn-vec --compile"), Program):
                results["dqn-vec --compile"]["first_warm_up"] = compiled.warm_up()
                results["dqn-vec --compile"]["later_warm_up"] = compiled.warm_up()
            for seed in range(1, rounds + 1):
                for number, (name, contender) in enumerate(contenders.items()):
                    lap = contender.lap(seed, warm_at, Path(folder, str(number)))
                    results[name]["updates_per_step"] = round(lap.updates_per_step, 5)
                    results[name]["steps_per_second"].append(round(lap.steps_per_second, 1))
                    print(f"{name}: {lap.steps_per_second:,.0f} steps/s", flush=True)
    rates = [result["updates_per_step"] for result in results.values()]
    if max(rates) > 1.02 * min(rates):
        raise UserError(f"the contenders made different numbers of updates: {results}")
    return results
