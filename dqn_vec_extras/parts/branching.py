"""A head for each part of an action (Tavakoli et al., "Action branching architectures").

The network has the outputs of one part after another, and an action is an array with one output of each part. Its
value is the mean of theirs (Seyde et al., "Solving continuous control via Q-learning"), so a part's head need not
average over what the others happened to do, and each part's best choice makes the best action.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

import dqn_vec
from dqn_vec import Mask


class OneChoice:
    """An action that is chosen whole. `Branches` turns each part into such a choice, in a row of its own."""

    sizes: Sequence[int] = ()

    def split(self, values: Tensor) -> Tensor:
        return values

    def split_mask(self, mask: Tensor | None, rows: int) -> Tensor | None:
        return mask

    def split_actions(self, actions: Tensor) -> Tensor:
        return actions

    def join(self, values: Tensor) -> Tensor:
        return values


class Branches(OneChoice):
    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        self.sizes = sizes
        self.is_even = len(set(sizes)) == 1
        self.firsts = np.cumsum(sizes) - sizes
        self.is_real = np.arange(max(sizes)) < np.array(sizes)[:, None]  # a smaller part is padded
        self.columns = self.firsts[:, None] + np.arange(max(sizes)) * self.is_real
        self.tensors = [torch.as_tensor(array, device=device) for array in (self.firsts, self.is_real, self.columns)]

    # ---- Learning

    def split(self, values: Tensor) -> Tensor:
        """From [row, output, ...] to [row and part, choice, ...]."""
        _, _, columns = self.tensors
        padded = values if self.is_even else values.index_select(1, columns.flatten())
        return padded.reshape(-1, columns.shape[1], *values.shape[2:])

    def split_mask(self, mask: Tensor | None, rows: int) -> Tensor | None:
        if self.is_even:
            return None if mask is None else self.split(mask)
        _, is_real, _ = self.tensors
        return is_real.repeat(rows, 1) if mask is None else self.split(mask) & is_real.repeat(rows, 1)

    def split_actions(self, actions: Tensor) -> Tensor:
        firsts, _, _ = self.tensors
        return (actions - firsts).flatten()

    def join(self, values: Tensor) -> Tensor:
        """From [row and part, ...] to [row, ...]."""
        return values.unflatten(0, (-1, len(self.sizes))).mean(1)

    # ---- Acting

    def legal_choices(self, mask: Mask, rows: int) -> np.ndarray:
        legal = np.ones((rows, sum(self.sizes)), bool) if mask is None else mask
        return (legal[:, self.columns] & self.is_real).reshape(-1, self.columns.shape[1])

    def best(self, q_values: Tensor, mask: Mask) -> np.ndarray:
        values = q_values.cpu().numpy()
        values = values if mask is None else np.where(mask, values, -np.inf)
        return values[:, self.columns].argmax(2) + self.firsts  # padding repeats the first choice, which wins a tie

    def as_rows(self, policy: Callable, obs: np.ndarray, mask: Mask) -> Callable:
        return lambda *_: (policy(obs, mask) - self.firsts).ravel()

    def epsilon_greedy(self, agent: Any, obs: np.ndarray, epsilon: float, rng: Generator, mask: Mask) -> np.ndarray:
        """Each part tosses a coin of its own."""
        legal = self.legal_choices(mask, len(obs))
        choices = dqn_vec.epsilon_greedy(agent, legal, epsilon, rng, legal, self.as_rows(agent.greedy, obs, mask))
        return choices.reshape(len(obs), -1) + self.firsts

    def act(self, agent: Any, obs: np.ndarray, epsilon: float, rng: Generator, mask: Mask) -> np.ndarray:
        """The script's exploration, as if each part were an env. So each also holds its own random choice."""
        legal = self.legal_choices(mask, len(obs))
        parts: Any = SimpleNamespace(
            args=agent.args,
            exploit=self.as_rows(agent.exploit, obs, mask),
            last_actions=agent.last_actions.ravel(),
            steps_to_hold=agent.steps_to_hold.ravel(),
        )
        choices = dqn_vec.Agent.act(parts, legal, epsilon, rng, legal)
        agent.last_actions = parts.last_actions.reshape(len(obs), -1)
        agent.steps_to_hold = parts.steps_to_hold.reshape(len(obs), -1)
        return choices.reshape(len(obs), -1) + self.firsts
