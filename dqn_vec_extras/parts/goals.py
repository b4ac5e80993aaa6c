"""What --hindsight knows of an env with goals: where they lie in a flat observation, and what reaching one does."""

from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.envs import where_raised

KEYS = ("achieved_goal", "desired_goal")


def goal_columns(space: Any, env_id: str) -> tuple[slice, slice]:
    """Of the achieved goal and of the desired one."""
    if not (isinstance(space, gym.spaces.Dict) and set(KEYS) <= set(space)):
        raise UserError(f"--hindsight needs a Dict observation with {' and '.join(KEYS)}, and {env_id} has {space}")
    sizes = {key: gym.spaces.flatdim(part) for key, part in space.items()}
    ends = dict(zip(sizes, np.cumsum(list(sizes.values())).tolist(), strict=True))
    achieved, desired = (slice(ends[key] - sizes[key], ends[key]) for key in KEYS)
    if sizes[KEYS[0]] != sizes[KEYS[1]] or space[KEYS[0]].shape is None:
        raise UserError(f"--hindsight needs {' and '.join(KEYS)} as arrays of one size, and {env_id} has {space}")
    return achieved, desired


class Goals:
    """Its methods take goals as rows of flat floats, and hand them to the env in its own form."""

    def __init__(self, space: Any, env: Any, env_id: str) -> None:
        self.achieved, self.desired = goal_columns(space, env_id)
        self.space = space["desired_goal"]
        self.env_id = env_id
        self.compute_reward = method_of(env, "compute_reward")
        self.compute_terminated = method_of(env, "compute_terminated")
        if self.compute_reward is None:
            raise UserError(f"--hindsight needs compute_reward(achieved, desired, info), which {env_id} lacks")

    def own(self, rows: np.ndarray) -> np.ndarray:
        space = self.space
        if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
            parts = np.split(rows, sizes.cumsum()[:-1], 1)
            rows = np.column_stack([part.argmax(1) for part in parts]) + np.ravel(space.start)
        return rows.reshape(len(rows), *space.shape or (1,)).astype(space.dtype)

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            rewards = np.asarray(self.compute_reward(self.own(achieved), self.own(desired), [{}] * len(achieved)))
        except (LookupError, TypeError, ValueError) as error:
            given = "a batch of goals and a list of empty infos"
            raise UserError(f"--hindsight: compute_reward fails on {given}: {where_raised(error)}") from error
        if rewards.size != len(achieved):
            cause = f"{self.env_id}'s compute_reward gave the shape {rewards.shape} for {len(achieved)} goals"
            raise UserError(f"--hindsight: {cause}; it must take a batch, and give a reward for each row")
        return rewards.astype(np.float32).ravel()

    def are_reached(self, rewards: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """A goal is reached where it pays what it would pay for itself."""
        return rewards >= self.rewards(desired, desired) - 1e-6

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """By the env's own method, which may take only one goal at a time."""
        achieved = self.own(achieved)
        desired = self.own(desired)
        ends = np.asarray(self.compute_terminated(achieved, desired, [{}] * len(achieved)), bool)
        if ends.size == len(achieved):
            return ends.ravel()
        return np.array([self.compute_terminated(*pair, {}) for pair in zip(achieved, desired, strict=True)], bool)


def method_of(env: Any, name: str) -> Any:
    """Of the outermost layer that has it."""
    while env is not None and not hasattr(env, name):
        env = getattr(env, "env", None)
    return getattr(env, name, None)
