"""An env's own actions and masks, and the network's outputs, which count from 0."""

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError, briefly

MAX_JOINT_ACTIONS = 10_000
PENALTY = 1e4  # a mask of 0 and -inf, or of 0 and 1e9, is one to add or subtract, and 0 is legal there
WITHOUT = "mend it, or train without masks by --no-action-masks"


def flat_mask(offered: Any) -> np.ndarray:
    """A new array of bools, with the masks of an action's parts end to end."""
    values = np.array(np.hstack(offered) if isinstance(offered, list | tuple) else offered).ravel()
    if values.dtype == bool:
        return values
    if values.dtype.kind not in "iuf" or not ((values >= 0) & (values < PENALTY)).all():
        raise UserError(f"a mask must be 1 or true where legal and 0 elsewhere, not {briefly(offered)}; {WITHOUT}")
    return values > 0


class Actions:
    """A choice among several is one output for each combination, with the last choice counting fastest."""

    def __init__(self, space: Any, env_id: str) -> None:
        self.space, self.env_id = space, env_id
        self.is_single = isinstance(space, gym.spaces.Discrete)
        if self.is_single:
            self.sizes = [int(space.n)]
            self.table: Any = range(space.start, space.start + space.n)
            return
        problem = f"--env-id {env_id} has actions {space}"
        if not isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
            way = "'DiscretizeAction(bins=5)'" if isinstance(space, gym.spaces.Box) else "file.py:YourActionWrapper"
            needed = "Discrete, MultiDiscrete or MultiBinary"
            raise UserError(f"{problem}; DQN needs {needed} ones, so add --wrappers {way}")
        self.sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().tolist()
        if (count := math.prod(self.sizes)) > MAX_JOINT_ACTIONS:
            limit = f"{count:,} combinations are over the limit of {MAX_JOINT_ACTIONS:,}"
            raise UserError(f"{problem}, whose {limit}; offer fewer with --wrappers file.py:YourActionWrapper")
        choices = np.array(list(itertools.product(*map(range, self.sizes)))).reshape(-1, *space.shape)
        self.table = (choices + getattr(space, "start", 0)).astype(space.dtype)

    def __len__(self) -> int:
        return len(self.table)

    def own(self, index: Any) -> Any:
        """The env's action for an output."""
        return self.table[index] if self.is_single else self.table[index].copy()

    def own_batch(self, indices: np.ndarray) -> np.ndarray:
        return indices + self.table.start if self.is_single else self.table[indices]

    def index_of(self, action: Any) -> int:
        matches = np.reshape(self.table, (len(self), -1)) == np.ravel(action)
        return int(np.flatnonzero(matches.all(1))[0])

    def legal(self, offered: Any) -> np.ndarray:
        """One bool for each output, from a mask as the env gives it."""
        mask = flat_mask(offered)
        if len(self.sizes) > 1 and len(mask) == sum(self.sizes):
            parts = np.split(mask, np.cumsum(self.sizes)[:-1])
            return np.all(np.meshgrid(*parts, indexing="ij"), 0).ravel()
        if len(mask) != len(self):
            raise UserError(f"{self.env_id} gave a mask of {len(mask)} values for its actions {self.space}; {WITHOUT}")
        return mask
