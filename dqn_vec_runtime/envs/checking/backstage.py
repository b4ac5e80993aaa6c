"""Where the rehearsal runs: if it can, in a process that takes with it whatever the env's module and class remember."""

import math
import multiprocessing
import sys
import threading
from functools import partial
from typing import Any, NoReturn

import torch
from gymnasium.vector.utils import CloudpickleWrapper

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.processes import ChildDied, call_in_child, prepare_worker
from dqn_vec_runtime.envs.checking.rehearsal import Factory, Findings, rehearse

HANG_AFTER_A_FORK = ("jax", "tensorflow")  # their threads do not come along
PATIENCE = 60  # seconds, after which a forked rehearsal is taken to hang


def rehearse_in_child(factories: list[Factory], run_seed: int) -> Findings:
    prepare_worker()
    torch.set_num_threads(1)  # torch's threads do not survive a fork
    return rehearse(factories, run_seed)


def rehearse_apart(context: Any, factories: list[Factory], run_seed: int, patience: float) -> Findings:
    """In silence, since the run's own envs will say it all again."""
    task = partial(rehearse_in_child, list(map(CloudpickleWrapper, factories)), run_seed)
    try:
        return call_in_child(task, context, is_silent=True, seconds=patience)
    except TimeoutError:
        return Findings(is_whole=False)
    except ChildDied:  # the env ended the process, as it will end the run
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
        return rehearse_apart(multiprocessing, factories[:1], run_seed, math.inf)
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
