"""Timing one cell: its envs under random actions, and a short training run."""

import importlib.util
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import psutil

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._running import cluster
from dqn_vec_extras._running.user_code import code_files, shipped_settings
from dqn_vec_extras.profile_env.cells import Cell, Skipped
from dqn_vec_runtime.public.envs import WrongBackEnd
from dqn_vec_runtime.public.settings import settings_of

Stepper = tuple[Callable[[np.ndarray], Any], int, Callable[[], float]]  # step, number of actions, bytes in use
ELSEWHERE = {"native": "it has no native vector env", "envpool": "EnvPool has no env of this id"}


def bytes_in_use() -> float:
    """Of this process and its workers, with shared pages counted once."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(getattr(info := process.memory_full_info(), "pss", info.uss) for process in family)


@contextmanager
def ray_stepper(cell: Cell, address: str | None) -> Iterator[Stepper]:
    if not address:
        raise Skipped("needs --ray-address (`local` starts a cluster here)")
    if cell.num_envs % cell.ray_workers:
        raise Skipped(f"{cell.num_envs} envs do not divide among {cell.ray_workers} workers")
    with cluster.connected(address) as ray:
        if (cpus := ray.cluster_resources().get("CPU", 0)) < cell.ray_workers:
            raise Skipped(f"the cluster has {cpus:g} CPUs")
        settings = settings_of(replace(cell, num_envs=cell.num_envs // cell.ray_workers).args())
        code = cluster.pack(code_files(cell.script, settings))
        settings |= shipped_settings(settings)
        actor = ray.remote(num_cpus=1)(cluster.EnvWorker)
        workers = [actor.remote(code, cell.script, settings) for _ in range(cell.ray_workers)]

        def step(actions: np.ndarray) -> np.ndarray:
            shares = zip(workers, np.split(actions, len(workers)), strict=True)
            return np.concatenate(ray.get([worker.step.remote(share) for worker, share in shares]))

        num_actions = ray.get([worker.start.remote() for worker in workers])[0]
        yield step, num_actions, lambda: sum(ray.get([worker.bytes_in_use.remote() for worker in workers]))


@contextmanager
def local_stepper(cell: Cell) -> Iterator[Stepper]:
    script = load_script(cell.script)
    args = cell.args()
    if cell.backend == "envpool":
        if not importlib.util.find_spec("envpool"):
            raise Skipped("pip install envpool")
        importlib.import_module("envpool")  # which is no part of the envs' memory
    before = bytes_in_use()
    try:
        envs = script.Envs(args)
    except WrongBackEnd as error:
        raise Skipped(ELSEWHERE.get(cell.backend, "it is a whole batch already")) from error
    with closing(envs):
        envs.reset()
        yield envs.step, envs.num_actions, lambda: bytes_in_use() - before


def time_random_steps(cell: Cell, seconds: float, repeats: int, ray_address: str | None) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    rates = []
    with ray_stepper(cell, ray_address) if cell.backend == "ray" else local_stepper(cell) as (step, actions, memory):
        for _ in range(1 + repeats):  # the first is the warm-up
            steps = 0
            began = time.perf_counter()
            while steps < 3 or time.perf_counter() - began < seconds:
                step(rng.integers(actions, size=cell.num_envs))
                steps += 1
            rates.append(steps * cell.num_envs / (time.perf_counter() - began))
        return {"steps_per_second": [round(rate, 1) for rate in rates[1:]], "memory_bytes": max(0, memory())}


def time_training(cell: Cell, steps: int, device: str) -> dict[str, Any]:
    """The steady state of a default run: learning from the first step, and acting mostly greedily."""

    def steps_per_second(steps: int) -> float:
        steps = max(steps, 4 * cell.num_envs)
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            args = replace(cell.args(), total_timesteps=steps, buffer_size=max(steps, 1000), learning_starts=0,
                           exploration_fraction=0.0, eval_episodes=1, eval_max_steps=1, run_dir=folder,
                           device=device)  # fmt: skip
            return load_script(cell.script).train(args)["sps"]

    if device != "cpu":  # a GPU loads each kernel at its first use, which would outweigh so short a run
        steps_per_second(200)
    return {"rate": round(steps_per_second(steps or (600 if cell.script == "dqn_vec_atari" else 5000)), 1)}
