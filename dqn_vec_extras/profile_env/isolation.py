"""Making a measurement in a process of its own, so that a crash or a memory hog costs only that."""

import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from dqn_vec_extras.profile_env.cells import Skipped
from dqn_vec_extras.running.jobs import LIBRARIES, process_context
from dqn_vec_runtime.errors import UserError


def answer(connection: Any, function: Callable, arguments: tuple, environment: dict[str, str]) -> None:
    os.environ.update(environment)  # the server that this forked from may be older than some of it
    multiprocessing.set_start_method(None, force=True)  # async workers start as they do under the scripts
    try:
        connection.send(function(*arguments))
    except Skipped as reason:
        connection.send({"skipped": str(reason)})
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        connection.send({"failed": " ".join(cause.split())})


def in_own_process(function: Callable, arguments: tuple, timeout: float) -> dict[str, Any]:
    """The function's result, or why there is none."""
    context = process_context([*LIBRARIES, function.__module__])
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
