"""Turning signals into an orderly stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from dqn_vec_runtime.base.errors import Stopped

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]


class StopSignals:
    """A signal stops a run at once while it only waits, and otherwise at the next `check`."""

    def __init__(self) -> None:
        self.received = 0
        self.is_waiting: Callable[[], bool] = lambda: True  # at the start, nothing can be lost

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []:
                is_ignored = signal.getsignal(number) == signal.SIG_IGN  # as SIGHUP is under nohup
                if number in (signal.SIGINT, signal.SIGTERM) or not is_ignored:
                    previous = signal.signal(number, self.handle)
                    stack.callback(signal.signal, number, previous)
            try:
                yield
            except Exception:
                self.check()  # the signal reached the envs' workers first
                raise

    def handle(self, number: int, _frame: object) -> None:
        earlier, self.received = self.received, number
        is_second_ctrl_c = earlier == number == signal.SIGINT  # which waits for nothing
        if is_second_ctrl_c or (self.is_waiting() and not earlier):
            raise Stopped(number)

    def check(self) -> None:
        if self.received:
            raise Stopped(self.received) from None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For work that may be dropped at any moment, such as an evaluation."""
        before, self.is_waiting = self.is_waiting, lambda: True
        try:
            self.check()
            yield
        finally:
            self.is_waiting = before
