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


def sizes_of(space: Any, env_id: str) -> list[int]:
    """The number of choices in each part of an action."""
    if isinstance(space, gym.spaces.Discrete):
        return [int(space.n)]
    if not isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
        way = "'DiscretizeAction(bins=5)'" if isinstance(space, gym.spaces.Box) else "file.py:YourActionWrapper"
        needed = "Discrete, MultiDiscrete or MultiBinary"
        raise UserError(f"--env-id {env_id} has actions {space}; DQN needs {needed} ones, so add --wrappers {way}")
    return np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().tolist()


class Actions:
    """A choice among several is one output for each combination, with the last choice counting fastest."""

    table: Any  # the env's action for each output

    def __init__(self, space: Any, env_id: str) -> None:
        self.space = space
        self.env_id = env_id
        self.is_single = isinstance(space, gym.spaces.Discrete)
        self.sizes = sizes_of(space, env_id)
        self.table = self.make_table()

    def make_table(self) -> Any:
        space = self.space
        if self.is_single:
            return range(space.start, space.start + space.n)
        if (count := math.prod(self.sizes)) > MAX_JOINT_ACTIONS:
            limit = f"{count:,} combinations are over the limit of {MAX_JOINT_ACTIONS:,}"
            way = "use dqn-vec train --branching, or offer fewer with --wrappers file.py:YourActionWrapper"
            raise UserError(f"--env-id {self.env_id} has actions {space}, whose {limit}; {way}")
        choices = np.array(list(itertools.product(*map(range, self.sizes)))).reshape(-1, *space.shape)
        return (choices + getattr(space, "start", 0)).astype(space.dtype)

    def __len__(self) -> int:
        return len(self.table)

    def outputs(self) -> gym.Space:
        """What the agent chooses from."""
        return gym.spaces.Discrete(len(self))

    def own(self, index: Any) -> Any:
        """The env's action for an output."""
        return self.table[index] if self.is_single else self.table[index].copy()

    def own_batch(self, indices: np.ndarray) -> np.ndarray:
        return indices + self.table.start if self.is_single else self.table[indices]

    def index_of(self, action: Any) -> Any:
        matches = np.reshape(self.table, (len(self), -1)) == np.ravel(action)
        return int(np.flatnonzero(matches.all(1))[0])

    def best(self, scores: np.ndarray, legal: np.ndarray | None = None) -> Any:
        """The choice with the highest legal score, for each row if there are rows."""
        return (scores if legal is None else np.where(legal, scores, -np.inf)).argmax(-1)

    def random(self, rng: np.random.Generator, legal: np.ndarray | None = None) -> Any:
        return int(rng.choice(len(self) if legal is None else np.flatnonzero(legal)))

    def legal(self, offered: Any) -> np.ndarray:
        """One bool for each output, from a mask as the env gives it."""
        mask = flat_mask(offered)
        if (legal := self.legal_rows(mask[None])) is None:
            raise UserError(f"{self.env_id} gave a mask of {len(mask)} values for its actions {self.space}; {WITHOUT}")
        return legal[0]

    def legal_rows(self, masks: np.ndarray) -> np.ndarray | None:
        """The same for rows of bools. None if they have a width that means nothing."""
        if len(self.sizes) > 1 and masks.shape[1] == sum(self.sizes):  # one mask for each part
            choices = np.indices(self.sizes).reshape(len(self.sizes), -1).T
            return np.asarray(masks[:, choices + np.cumsum(self.sizes) - self.sizes].all(2))
        return masks if masks.shape[1] == len(self) else None


class Branches(Actions):
    """The outputs of each part follow those of the part before. A choice is an array, with an output of each part."""

    def make_table(self) -> Any:
        """Each output's value in its own part."""
        if self.is_single:
            needed = "--branching needs MultiDiscrete or MultiBinary actions"
            raise UserError(f"{needed}, and --env-id {self.env_id} has {self.space}; drop it")
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.shifts = np.ravel(getattr(self.space, "start", 0)) - self.firsts
        return (np.arange(sum(self.sizes)) + self.shifts.repeat(self.sizes)).astype(self.space.dtype)

    def outputs(self) -> gym.Space:
        return gym.spaces.MultiDiscrete(self.sizes, start=self.firsts)

    def own(self, index: Any) -> Any:
        return self.table[index].reshape(self.space.shape)

    def own_batch(self, indices: np.ndarray) -> np.ndarray:
        return self.table[indices].reshape(-1, *self.space.shape)

    def index_of(self, action: Any) -> Any:
        return np.ravel(action).astype(np.int64) - self.shifts

    def best(self, scores: np.ndarray, legal: np.ndarray | None = None) -> Any:
        parts = np.split(scores if legal is None else np.where(legal, scores, -np.inf), self.firsts[1:], -1)
        return np.stack([part.argmax(-1) for part in parts], -1) + self.firsts

    def random(self, rng: np.random.Generator, legal: np.ndarray | None = None) -> Any:
        return self.best(rng.random(len(self)), legal)

    def legal_rows(self, masks: np.ndarray) -> np.ndarray | None:
        """Where one part has no legal choice, nothing is legal."""
        if masks.shape[1] != len(self):
            return None
        return masks & np.logical_or.reduceat(masks, self.firsts, 1).all(1, keepdims=True)
