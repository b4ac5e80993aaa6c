"""Child processes: the workers of --vector-env async, and calls that must not touch this process."""

import atexit
import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.signals import STOP_SIGNALS

T = TypeVar("T")
SECONDS_BETWEEN_LOOKS = 0.5
LIFELINE = "dqn_vec worker's lifeline"
CUDA_AFTER_A_FORK = "Cannot re-initialize CUDA in forked subprocess"  # torch's words


class ChildDied(Exception):
    def __init__(self, exit_code: int | None) -> None:
        super().__init__(f"its process died with exit code {exit_code}")


def in_worker() -> bool:
    return multiprocessing.current_process().name.startswith("Worker<")


def exit_with(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)


def spare_the_collector() -> None:
    """For a process that is one command. The collector then leaves the libraries' objects alone until the exit."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or some libraries would report their objects as leaked


def prepare_worker() -> None:
    """A signal may reach the whole process group, but a worker ends when the main process says so, or dies."""
    if any(thread.name == LIFELINE for thread in threading.enumerate()):  # a kept worker gets another env
        return
    gc.freeze()  # a fork inherits the parent's garbage, whose destructors may wait for threads that it lacks
    multiprocessing.current_process().daemon = False  # or the env could not start a process of its own
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], name=LIFELINE, daemon=True).start()


@contextmanager
def worker_errors(steps: int) -> Iterator[None]:
    """Gymnasium passes a worker's traceback on as warnings, which a UserError does without."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield
        except UserError:
            caught.clear()
            raise
        except (EOFError, ConnectionError):
            raise UserError(f"an env's worker process died after step {steps}") from None
        except RuntimeError as error:
            if CUDA_AFTER_A_FORK not in str(error):
                raise
            caught.clear()
            way = 'use --vector-env sync, or train from a program that calls multiprocessing.set_start_method("spawn")'
            raise UserError(f"the env uses CUDA, which a forked worker cannot; {way}") from None
        finally:
            for warning in caught:
                tell(str(warning.message))


def start_plainly(context: Any, target: Callable, *arguments: Any) -> Any:
    process = context.Process(target=target, args=arguments)
    process.start()
    return process


def send_result(task: Callable[[], Any], pipe: Connection, is_silent: bool) -> None:
    multiprocessing.set_start_method(None, force=True)  # async envs start their workers as they usually do
    if is_silent:
        nowhere = open(os.devnull, "w")
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
        sys.stdout = nowhere
        sys.stderr = nowhere
    pipe.send(task())


def call_in_child(
    task: Callable[[], T],
    context: Any,
    *,
    is_silent: bool = False,
    seconds: float = math.inf,
    start: Callable[..., Any] = start_plainly,
    while_waiting: Callable[[], None] = lambda: None,
    end: Callable[[Any], None] = lambda process: process.kill(),
) -> T:
    """What `task` returns in a new process of this multiprocessing context, which is ended afterwards.

    Raises ChildDied if no result comes, TimeoutError after `seconds`, or whatever `while_waiting` raises.
    """
    ours, its = context.Pipe(duplex=False)
    with its:
        process = start(context, send_result, task, its, is_silent)
    deadline = time.monotonic() + seconds
    try:
        while not ours.poll(SECONDS_BETWEEN_LOOKS):
            while_waiting()
            if not process.is_alive() and not ours.poll():  # a child of its own still holds the pipe open
                raise EOFError
            if time.monotonic() > deadline:
                raise TimeoutError
        return ours.recv()
    except EOFError:
        process.join()
        raise ChildDied(process.exitcode) from None
    finally:
        end(process)
        process.join()
        ours.close()
