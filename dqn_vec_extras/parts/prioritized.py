"""Proportional prioritized replay (Schaul et al., 2016)."""

import numpy as np

BRANCHES = 32  # a level costs a few numpy calls whatever its width, so a wide, low tree is quicker than a binary one


class Priorities:
    """A sum tree. `levels[0]` holds each slot's priority, and each later level the sums of the rows of the one before.

    Sums are always taken afresh, so rounding errors do not build up, and the priorities alone rebuild the tree.
    """

    def __init__(self, slots: int, alpha: float) -> None:
        self.alpha = alpha
        self.highest = 1.0
        self.levels: list[np.ndarray] = []
        while not self.levels or slots > 1:
            slots = -(-slots // BRANCHES)
            self.levels.append(np.zeros((slots, BRANCHES)))
        self.values = self.levels[0].ravel()

    def set(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        self.values[slots] = values
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            slots = slots // BRANCHES
            parents.ravel()[slots] = children[slots].sum(1)

    def replace(self, values: np.ndarray) -> None:
        """Start again with these priorities in the first slots, and none in the others."""
        self.values[: len(values)] = values
        self.values[len(values) :] = 0
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            parents.ravel()[: len(children)] = children.sum(1)

    def add(self, slots: np.ndarray) -> None:
        """A new transition gets the highest priority so far, so that it is soon replayed."""
        self.set(slots, self.highest)

    def update(self, slots: np.ndarray, td_errors: np.ndarray) -> None:
        sizes = np.fmin(np.abs(td_errors, dtype=float), 1e30)  # a diverged network's NaN must not break the sums
        values = (sizes + 1e-6) ** self.alpha
        self.highest = max(self.highest, float(values.max()))
        self.set(slots, values)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Slots, each as often as its share of all priority: from the root down, pick a child by its share."""
        nodes = np.zeros(count, np.int64)
        for level, picks in zip(self.levels[::-1], rng.random((len(self.levels), count, 1)), strict=True):
            running = level[nodes].cumsum(1)
            nodes = nodes * BRANCHES + (running > picks * running[:, -1:]).argmax(1)
        return nodes

    def weights(self, slots: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights, of which a batch's largest is 1. With beta = 1 they undo the sampling's bias."""
        values = self.values[slots]
        return ((values.min() / values) ** beta).astype(np.float32)
