"""The finished episodes of a replay, in order of merit."""

import math
from typing import Any

import numpy as np
import torch


class EpisodeRanking:
    ARRAYS = ("scores", "first_ids", "lengths", "running_returns", "running_lengths")

    def __init__(self, num_envs: int, by: str) -> None:
        if by not in ("return", "length"):
            raise ValueError(f"episodes are ranked by 'return' or 'length', not {by!r}")
        self.num_envs, self.by = num_envs, by
        # Worst first. Of two equal scores, the later episode's counts as better.
        self.scores = np.zeros(0)
        self.first_ids = np.zeros(0, np.int64)
        self.lengths = np.zeros(0, np.int64)
        self.running_returns = np.zeros(num_envs)
        self.running_lengths = np.zeros(num_envs, np.int64)
        self.earliest = math.inf  # of `first_ids`

    def add(self, row_id: int, rewards: np.ndarray, done: np.ndarray, oldest_id: int) -> None:
        """Count the vector step that starts at `row_id`, and forget the episodes that start before `oldest_id`."""
        self.running_returns += rewards
        self.running_lengths += 1
        if len(envs := done.nonzero()[0]):
            scores = (self.running_returns if self.by == "return" else self.running_lengths)[envs]
            order = scores.argsort(kind="stable")
            envs, scores = envs[order], scores[order]
            first_ids = row_id + envs - (self.running_lengths[envs] - 1) * self.num_envs
            places = self.scores.searchsorted(scores, side="right")
            self.scores = np.insert(self.scores, places, scores)
            self.first_ids = np.insert(self.first_ids, places, first_ids)
            self.lengths = np.insert(self.lengths, places, self.running_lengths[envs])
            self.earliest = min(self.earliest, first_ids.min())
            self.restart(done)
        if self.earliest < oldest_id:
            kept = self.first_ids >= oldest_id
            self.scores, self.first_ids, self.lengths = self.scores[kept], self.first_ids[kept], self.lengths[kept]
            self.earliest = self.first_ids.min() if kept.any() else math.inf

    def restart(self, envs: np.ndarray) -> None:
        self.running_returns[envs] = self.running_lengths[envs] = 0

    def elite(self, fraction: float, bar: float | None) -> slice:
        """The top `fraction`, rounded up, without those that do not exceed `bar`. The default bar is the worst."""
        if not 0 < fraction <= 1:
            raise ValueError(f"the elite fraction {fraction} is out of range; use more than 0, up to 1")
        total = len(self.scores)
        if bar is None:
            bar = self.scores[0] if total else 0
        top = math.ceil(round(fraction * total, 9))  # 0.07 * 100 is a little over 7
        return slice(max(total - top, int(self.scores.searchsorted(bar, side="right"))), total)

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(getattr(self, name)) for name in self.ARRAYS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name].numpy().copy() for name in self.ARRAYS})
        self.earliest = self.first_ids.min() if len(self.first_ids) else math.inf
