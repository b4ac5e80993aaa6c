"""Lets a tool look at a run that it has started by a script's own `train`, whatever that script's loop is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

Watcher = Callable[[Any], None]  # takes the script's `Run`
WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class SeenEnough(Exception):
    """A watcher raises it to stop the run, which saves a checkpoint as it does on a signal."""


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """`watcher` is called when a run has begun or resumed, and after each of its steps."""
    token = WATCHER.set(watcher)
    try:
        with suppress(SeenEnough):
            yield
    finally:
        WATCHER.reset(token)


def show(run: Any) -> None:
    if watcher := WATCHER.get():
        watcher(run)
