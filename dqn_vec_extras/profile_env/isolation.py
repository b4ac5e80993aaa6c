"""Making a measurement in a process of its own, so that a crash or a memory hog costs only that."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from dqn_vec_extras._running.forking import process_context
from dqn_vec_extras.profile_env.cells import Skipped
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.system import ChildDied, call_in_child

FULL_MEMORY = 97  # percent


def result_or_reason(function: Callable, arguments: tuple, environment: dict[str, str]) -> dict[str, Any]:
    os.environ.update(environment)  # the server that this forked from may be older than some of it
    try:
        return function(*arguments)
    except Skipped as reason:
        return {"skipped": str(reason)}
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return {"failed": " ".join(cause.split())}


def check_memory() -> None:
    if psutil.virtual_memory().percent > FULL_MEMORY:
        raise Skipped("it was about to exhaust the memory")


def kill_with_children(process: Any) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def in_own_process(function: Callable, arguments: tuple, timeout: float) -> dict[str, Any]:
    """The function's result, or why there is none."""
    context = process_context()
    task = partial(result_or_reason, function, arguments, dict(os.environ))
    try:
        return call_in_child(task, context, seconds=timeout, while_waiting=check_memory, end=kill_with_children)
    except Skipped as reason:
        return {"skipped": str(reason)}
    except TimeoutError:
        return {"failed": f"no result within --timeout {timeout:g} s"}
    except ChildDied as death:
        return {"failed": str(death)}
