"""The processes of --vector-env async."""

import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

from dqn_vec_runtime.errors import UserError, tell
from dqn_vec_runtime.runs.signals import STOP_SIGNALS


def in_worker() -> bool:
    return multiprocessing.current_process().name.startswith("Worker<")


def exit_with(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)


def prepare_worker() -> None:
    """A signal may reach the whole process group, but a worker ends when the main process says so, or dies."""
    gc.freeze()  # a fork inherits the parent's garbage, whose destructors may wait for threads that it lacks
    multiprocessing.current_process().daemon = False  # or the env could not start a process of its own
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()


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
        finally:
            for warning in caught:
                tell(str(warning.message))
