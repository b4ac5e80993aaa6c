"""One measurement of the profiler, made in a process of its own so that a crash or a memory hog costs only that."""

import io
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from dqn_vec import settings_of
from dqn_vec_extras.running import cluster
from dqn_vec_extras.running.jobs import LIBRARIES, load_script, process_context, user_files

Stepper = tuple[Callable[[np.ndarray], Any], int, Callable[[], float]]  # step, number of actions, bytes in use


class Skipped(Exception):
    """This cell cannot be measured here, for the reason given."""


@dataclass(frozen=True)
class Cell:
    script: str
    env_id: str
    env_kwargs: dict[str, Any]
    backend: str
    num_envs: int
    ray_workers: int = 0

    @property
    def vector_env(self) -> str | None:
        """The --vector-env that trains on this back end, if there is one."""
        native = "ale" if self.script == "dqn_vec_atari" else None
        return {"sync": "sync", "async": "async", "native": native}.get(self.backend)

    def args(self) -> Any:
        return load_script(self.script).Args(
            env_id=self.env_id, env_kwargs=self.env_kwargs, num_envs=self.num_envs, vector_env=self.vector_env or "sync"
        )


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
        code = cluster.pack(cluster.code_files(user_files(cell.script, settings)))
        settings["env_id"] = cluster.shipped_env_id(cell.env_id)
        actor = ray.remote(num_cpus=1)(cluster.EnvWorker)
        workers = [actor.remote(code, cell.script, settings) for _ in range(cell.ray_workers)]

        def step(actions: np.ndarray) -> np.ndarray:
            shares = zip(workers, np.split(actions, len(workers)), strict=True)
            return np.concatenate(ray.get([worker.step.remote(share) for worker, share in shares]))

        num_actions = ray.get([worker.start.remote() for worker in workers])[0]
        yield step, num_actions, lambda: sum(ray.get([worker.bytes_in_use.remote() for worker in workers]))


@contextmanager
def local_stepper(cell: Cell) -> Iterator[Stepper]:
    script, args = load_script(cell.script), cell.args()
    before = bytes_in_use()
    if cell.backend == "native" and cell.script == "dqn_vec_atari":
        if not script.ale_settings(cell.env_id):
            raise Skipped("it has no native vector env")
    elif cell.backend == "native":
        name = script.find_env(cell.env_id)
        if not (isinstance(name, str) and gym.spec(name).vector_entry_point):
            raise Skipped("it has no native vector env")
        with closing(gym.make_vec(name, cell.num_envs, "vector_entry_point", **cell.env_kwargs)) as native:
            native.reset(seed=0)
            yield native.step, int(native.single_action_space.n), lambda: bytes_in_use() - before  # type: ignore[attr-defined]
        return
    with closing(script.Envs(args)) as envs:
        envs.reset()
        yield envs.step, envs.num_actions, lambda: bytes_in_use() - before


def time_random_steps(cell: Cell, seconds: float, repeats: int, ray_address: str | None) -> dict[str, Any]:
    rng, rates = np.random.default_rng(0), []
    with ray_stepper(cell, ray_address) if cell.backend == "ray" else local_stepper(cell) as (step, actions, memory):
        for _ in range(1 + repeats):  # the first is the warm-up
            steps, began = 0, time.perf_counter()
            while steps < 3 or time.perf_counter() - began < seconds:
                step(rng.integers(actions, size=cell.num_envs))
                steps += 1
            rates.append(steps * cell.num_envs / (time.perf_counter() - began))
        return {"steps_per_second": [round(rate, 1) for rate in rates[1:]], "memory_bytes": max(0, memory())}


def time_training(cell: Cell, steps: int) -> dict[str, Any]:
    """The steady state of a default run: learning from the first step, and acting mostly greedily."""
    steps = max(steps or (600 if cell.script == "dqn_vec_atari" else 5000), 4 * cell.num_envs)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        args = replace(cell.args(), total_timesteps=steps, buffer_size=max(steps, 1000), learning_starts=0,
                       exploration_fraction=0.0, eval_episodes=1, eval_max_steps=1, run_dir=folder)  # fmt: skip
        return {"train_steps_per_second": round(load_script(cell.script).train(args)["sps"], 1)}


def answer(connection: Any, function: Callable, arguments: tuple, environment: dict[str, str]) -> None:
    os.environ.update(environment)  # the server that this forked from may be older than some of it
    multiprocessing.set_start_method(None, force=True)  # async workers start as they do under the scripts
    try:
        connection.send(function(*arguments))
    except Skipped as reason:
        connection.send({"skipped": str(reason)})
    except Exception as error:
        cause = str(error) if type(error).__name__ == "UserError" else f"{type(error).__name__}: {error}"
        connection.send({"failed": " ".join(cause.split())})


def in_own_process(function: Callable, arguments: tuple, timeout: float) -> dict[str, Any]:
    """The function's result, or why there is none."""
    context = process_context([*LIBRARIES, __name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=answer, args=(sender, function, arguments, dict(os.environ)))
    process.start()
    sender.close()
    deadline = time.monotonic() + timeout
    try:
        while not receiver.poll(0.5):
            if psutil.virtual_memory().percent > 97:
                return {"skipped": "it was about to exhaust the memory"}
            if not process.is_alive() and not receiver.poll():
                raise EOFError
            if time.monotonic() > deadline:
                return {"failed": f"no result within --timeout {timeout:g} s"}
        return receiver.recv()
    except EOFError:
        process.join()
        return {"failed": f"its process died with exit code {process.exitcode}"}
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.join()


def spare_processes() -> float:
    """How many async workers this system still allows. Each takes a process and three open files."""
    limits = [float("inf")]
    with suppress(ImportError):
        import resource

        files, processes = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
        limits += [(files - 64) // 3] * (files > 0) + [processes - len(psutil.pids())] * (processes > 0 < os.getuid())
    with suppress(OSError, ValueError):
        most, current = (int(Path("/sys/fs/cgroup", name).read_text()) for name in ("pids.max", "pids.current"))
        limits.append(most - current - 16)
    return min(limits)
