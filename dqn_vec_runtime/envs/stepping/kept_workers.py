"""The async workers of a run's evaluations. One that is not forked takes seconds to start, so it serves them all."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import CloudpickleWrapper


class Renewable(gym.Wrapper):
    """In a worker. Each evaluation gets a new env, and none is open between them."""

    def __init__(self, starter: Callable[[], gym.Env], index: int) -> None:
        super().__init__(starter())
        self.index = index
        self.is_open = True

    def renew(self, starters: list[Callable[[], gym.Env]]) -> None:
        self.env = starters[self.index]()
        self.is_open = True

    def release(self) -> None:
        if self.is_open:
            self.env.close()
        self.is_open = False

    def close(self) -> None:
        self.release()


class KeptWorkers:
    def __init__(self) -> None:
        self.vectors: dict[int, Any] = {}  # by the number of envs

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = KEPT.set(self if multiprocessing.get_context().get_start_method() != "fork" else None)
        try:
            yield
        finally:
            KEPT.reset(token)

    def vector_for(self, build: Callable, starters: list[Any]) -> Any:
        vector = self.vectors.get(len(starters))
        if vector is None or vector.closed:
            vector = build([partial(Renewable, starter, index) for index, starter in enumerate(starters)])
            self.vectors[len(starters)] = vector
        else:
            vector.call("renew", list(map(CloudpickleWrapper, starters)))
        return vector

    def close(self) -> None:
        for vector in self.vectors.values():
            for worker in vector.processes:  # their envs are closed already
                worker.kill()
                worker.join()
            vector.closed = True


KEPT: ContextVar[KeptWorkers | None] = ContextVar("kept", default=None)
