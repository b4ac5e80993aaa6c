"""What the envs have paid since the last log, and the episodes that a batched env has ended meanwhile."""

from collections import deque
from typing import NamedTuple

import numpy as np

from dqn_vec_runtime.base.interface import Json

RECENT_LOGS = 10


class Uncounted(NamedTuple):
    """The episodes of a batched env's latest step, of which the script's `Run` knows nothing."""

    envs: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray


NONE = Uncounted(np.zeros(0, int), np.zeros(0), np.zeros(0, int))


class Tally:
    def __init__(self) -> None:
        self.earnings, self.steps = 0.0, 0
        self.recent: deque[list[float]] = deque(maxlen=RECENT_LOGS)  # those two, at each of the last logs
        self.sums: dict[str, list[float]] = {}  # by tag: the sum of some episodes' values, and their number
        self.longest_episode = 0  # of those that have ended
        self.uncounted = NONE

    def add_rewards(self, earnings: float, steps: int) -> None:
        self.earnings += earnings
        self.steps += steps

    def add_episodes(
        self, envs: np.ndarray, returns: np.ndarray, lengths: np.ndarray, figures: dict[str, np.ndarray]
    ) -> None:
        """A figure is NaN for an episode that did not give it."""
        self.uncounted = Uncounted(envs, returns, lengths)
        self.longest_episode = max(self.longest_episode, int(lengths.max()))
        columns = {"charts/episodic_return": returns, "charts/episodic_length": lengths}
        columns |= {f"info/{key}": values[np.isfinite(values)] for key, values in figures.items()}
        for tag, values in columns.items():
            total, count = self.sums.get(tag, (0.0, 0))
            self.sums[tag] = [total + float(values.sum()), count + len(values)]

    def take_returns(self) -> np.ndarray:
        returns = self.uncounted.returns
        self.uncounted = NONE
        return returns

    def take_episode_means(self) -> dict[str, float]:
        sums, self.sums = self.sums, {}
        return {tag: total / count for tag, (total, count) in sums.items() if count}

    def take_reward_per_step(self) -> dict[str, float]:
        earnings, steps = self.earnings, self.steps
        self.recent.append([earnings, steps])
        self.earnings, self.steps = 0.0, 0
        return {"charts/reward_per_step": earnings / steps} if steps else {}

    def recent_reward_per_step(self) -> float | None:
        earnings, steps = np.sum([*self.recent, [self.earnings, self.steps]], 0).tolist()
        return earnings / steps if steps else None

    def state_dict(self) -> Json:
        return {
            "open": [self.earnings, self.steps],
            "recent": list(self.recent),
            "sums": self.sums,
            "longest_episode": self.longest_episode,
        }

    def load_state_dict(self, state: Json) -> None:
        self.earnings, self.steps = state["open"]
        self.recent.extend(state["recent"])
        self.sums = state["sums"]
        self.longest_episode = state["longest_episode"]
