"""--log-info: the figures of each episode, on their way from the envs to the logs and the summary."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Figures:
    """Those of the episodes that a vector of envs has ended, by env."""

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.by_env: dict[int, list[dict[str, float]]] = defaultdict(list)

    def add(self, env: int, figures: dict[str, float]) -> None:
        self.by_env[env].append(figures)

    def clear(self) -> None:
        self.by_env.clear()

    def of_episode(self, number: int) -> dict[str, float]:
        """Env i plays the episodes i, i + num_envs, and so on."""
        turn, env = divmod(number, self.num_envs)
        return self.by_env[env][turn] if turn < len(self.by_env[env]) else {}


COLLECTED: ContextVar[list[Figures] | None] = ContextVar("collected", default=None)


def figures_for(num_envs: int) -> Figures:
    figures = Figures(num_envs)
    if (collected := COLLECTED.get()) is not None:
        collected.append(figures)
    return figures


@contextmanager
def collected_figures() -> Iterator[list[Figures]]:
    """Those of each vector env that is built meanwhile, such as by a script's `evaluate`."""
    collected: list[Figures] = []
    token = COLLECTED.set(collected)
    try:
        yield collected
    finally:
        COLLECTED.reset(token)
