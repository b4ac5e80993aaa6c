"""Where the rehearsal runs: if it can, in a process that takes with it whatever the env's module and class remember."""

import multiprocessing
import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch
from gymnasium.vector.utils import CloudpickleWrapper

from dqn_vec_runtime.envs.rehearsal import Factory, Findings, rehearse
from dqn_vec_runtime.envs.workers import prepare_worker
from dqn_vec_runtime.errors import UserError

HANG_AFTER_A_FORK = ("jax", "tensorflow")  # their threads do not come along
PATIENCE = 60  # seconds, after which a forked rehearsal is taken to hang


def rehearse_and_send(factories: list[Factory], run_seed: int, pipe: Connection) -> None:
    prepare_worker()
    torch.set_num_threads(1)  # nor do torch's
    with open(os.devnull, "w") as nowhere:  # the run's own envs will say it all again
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
        sys.stdout = sys.stderr = nowhere
        pipe.send(rehearse(factories, run_seed))


def rehearse_apart(context: Any, factories: list[Factory], run_seed: int, patience: float | None) -> Findings:
    ours, theirs = context.Pipe(duplex=False)
    portable = list(map(CloudpickleWrapper, factories))
    process = context.Process(target=rehearse_and_send, args=(portable, run_seed, theirs))
    with ours, suppress(EOFError):  # the env ended the process, as it will end the run
        with theirs:
            process.start()
        try:
            return ours.recv() if ours.poll(patience) else Findings(is_whole=False)
        finally:
            process.kill()
            process.join()
    return Findings()


def can_fork() -> bool:
    is_safe = sys.platform == "linux" and not any(name in sys.modules for name in HANG_AFTER_A_FORK)
    # An env may wait for such a thread, as for a pool's. Libraries' own, such as tqdm's, have classes of their own.
    plain = [thread for thread in threading.enumerate() if type(thread) is threading.Thread]
    is_safe = is_safe and all(thread.name.startswith("dqn_vec") for thread in plain)
    return is_safe and not multiprocessing.current_process().daemon


def rehearse_for(factories: list[Factory], run_seed: int, env_id: str, is_async: bool, together: bool) -> Findings:
    """`together` says whether two copies will be open at once."""
    if is_async:
        return rehearse_apart(multiprocessing, factories[:1], run_seed, None)
    factories = [factories[0], factories[-1]] if together else factories[:1]
    findings = Findings(is_whole=False)
    if can_fork():
        findings = rehearse_apart(multiprocessing.get_context("fork"), factories, run_seed, PATIENCE)
    if not findings.is_whole:  # such as an env on a GPU, which a forked process cannot use
        findings = rehearse(factories, run_seed)
    if findings.is_shared:
        way = "give each its own objects, or its own process with --vector-env async"
        raise UserError(f"copies of --env-id {env_id} share their state, so one's steps change another's; {way}")
    return findings


def refuse_statistics(env_id: str) -> NoReturn:
    cause = "normalizes its observations by statistics that would start empty in each evaluation"
    raise UserError(f"--env-id {env_id} {cause}; drop that wrapper, and use --normalize-obs")
