"""The script's replay, filled once with a log."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

import dqn_vec
from dqn_vec_extras.offline.log import Log
from dqn_vec_extras.offline.settings import Args


def choose_held_out(done: np.ndarray, share: float) -> np.ndarray:
    """A mask of whole episodes, the same for every --seed. With too few for that, it is the end of the log."""
    episodes = np.count_nonzero(done)
    if not (count := int(episodes * share)):
        return np.arange(len(done)) >= len(done) - int(len(done) * share)
    is_held = np.random.RandomState(0).permutation(episodes) < count  # whose numbers numpy will never change
    return is_held[np.cumsum(done) - done]


def as_grids(flat: np.ndarray, own_shape: tuple[int, ...]) -> np.ndarray:
    """With their channels first, as `SeededEnv` shows them."""
    axes = [1 + axis for axis in dqn_vec.grid_axes(own_shape)]
    return np.ascontiguousarray(flat.reshape(-1, *own_shape).transpose(0, *axes))


class LogReplay(dqn_vec.ReplayBuffer):
    """It has one env, whose episodes follow each other, so the script's n-step returns stop where they should."""

    def __init__(self, args: Args, log: Log, device: torch.device) -> None:
        steps = log.transitions
        super().__init__(replace(args, num_envs=1, buffer_size=len(steps.done)), (0,), device)  # with no observations
        self.log = log
        observations = [steps.obs, steps.next_obs]
        if log.one_hot:  # they stay on the host, where each batch is widened
            self.obs, self.next_obs = map(torch.from_numpy, observations)
        elif args.conv_channels:
            grids = [as_grids(obs, log.observation_space.shape or ()) for obs in observations]
            self.obs, self.next_obs = dqn_vec.allocate(grids, device)
        else:
            self.obs, self.next_obs = dqn_vec.allocate(observations, device)
        self.actions = steps.actions
        self.terminated = steps.terminated
        if log.uses_masks:  # as in an env: where no action is left, nothing is valued
            self.terminated = steps.terminated | ~log.next_masks.any(1)
            self.masks, self.next_masks = dqn_vec.allocate(
                [log.masks, log.next_masks | self.terminated[:, None]], device
            )
        self.rewards = steps.rewards * np.float32(args.reward_scale)
        self.added = self.slots

        is_held = choose_held_out(steps.done, args.held_out)
        self.training_ids = np.flatnonzero(~is_held)
        self.held_out_ids = np.flatnonzero(is_held)
        self.done = steps.done | (is_held != np.roll(is_held, -1))  # no return may reach into the held-out rows

    def take(self, array: torch.Tensor, slots: np.ndarray) -> torch.Tensor:
        if self.log.one_hot and (array is self.obs or array is self.next_obs):
            return dqn_vec.send(self.log.one_hot.widen(array.numpy()[slots]), self.device)
        return super().take(array, slots)

    def gather(self, ids: np.ndarray) -> dqn_vec.Batch:
        batch = super().gather(ids)
        if self.log.uses_masks:
            return batch
        return batch._replace(mask=None, next_mask=None)

    def draw(self, count: int) -> np.ndarray:
        return self.training_ids[self.rng.integers(len(self.training_ids), size=count)]

    def truncate(self, envs: np.ndarray) -> None:
        """The env's running episode is none of the log's."""

    def state_dict(self) -> dict[str, Any]:
        """A resume reads the log again."""
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
