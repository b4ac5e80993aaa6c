"""What the recipe adds to either script's replay: priorities, and the legal actions that Munchausen's policy needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import dqn_vec
import dqn_vec_atari
from dqn_vec import send
from dqn_vec_extras.rainbow.priorities import Priorities
from dqn_vec_extras.rainbow.settings import AnyArgs


class Sample(NamedTuple):
    """A script's `Batch`, and two more columns."""

    obs: Tensor
    actions: Tensor
    returns: Tensor
    next_obs: Tensor
    discounts: Tensor
    next_mask: Tensor | None = None
    weights: Tensor | None = None  # importance weights, with --prioritized; the loss raises them to the power beta
    mask: Tensor | None = None  # the legal actions at `obs`, with --munchausen and --action-masks


class Replay:
    """Goes round a script's replay. The transition with the id i has its priority and its mask in row i % capacity."""

    def __init__(self, args: AnyArgs, plain: dqn_vec.ReplayBuffer | dqn_vec_atari.ReplayBuffer, mask_size: int) -> None:
        self.args, self.plain = args, plain
        self.num_envs, self.capacity, self.slots = plain.num_envs, plain.capacity, plain.slots
        self.priorities = Priorities(self.capacity if args.prioritized else 0, args.priority_alpha)
        self.masks = np.ones((self.capacity, mask_size if args.munchausen else 0), bool)
        self.acting_mask: np.ndarray | None = None  # set by the agent, for the step that is added next

    @property
    def added(self) -> int:
        return self.plain.added

    @property
    def lost_until(self) -> int:
        return self.plain.lost_until

    @lost_until.setter
    def lost_until(self, first_kept_id: int) -> None:
        self.plain.lost_until = first_kept_id

    def add(self, step: Any) -> None:
        rows = self.added % self.capacity + np.arange(self.num_envs)
        if self.args.prioritized:
            self.priorities.add(rows)
        if self.masks.size:
            self.masks[rows] = self.acting_mask
        self.plain.add(step)

    def truncate(self, envs: np.ndarray) -> None:
        self.plain.truncate(envs)

    def sample(self, batches: int) -> Iterator[Sample]:
        for _ in range(batches):  # one at a time, so that each is drawn with the priorities that the last one left
            yield self.gather(self.draw(self.args.batch_size))

    def draw(self, count: int) -> np.ndarray:
        if not self.args.prioritized:
            return self.plain.draw(count)
        oldest = max(0, self.added - self.capacity)
        if self.lost_until > oldest and self.priorities.values[(self.lost_until - 1) % self.capacity]:
            self.priorities.values[np.arange(oldest, self.lost_until) % self.capacity] = 0  # their file was damaged
            self.priorities.replace(self.priorities.values)
        self.drawn = self.priorities.draw(count, self.plain.rng)
        return oldest + (self.drawn - oldest) % self.capacity

    def learned(self, batch: Sample, td_errors: Tensor | None) -> None:
        if self.args.prioritized and td_errors is not None:
            self.priorities.update(self.drawn, td_errors.cpu().numpy())
        self.plain.learned(batch, td_errors)

    def gather(self, ids: np.ndarray) -> Sample:
        rows = ids % self.capacity
        columns = self.plain.gather(ids)._asdict()
        if self.args.prioritized:  # --compile takes an example before anything is stored
            weights = self.priorities.weights(rows, beta=1) if self.added else np.ones(len(ids), np.float32)
            columns["weights"] = send(weights, self.plain.device)
        if self.masks.size:
            columns["mask"] = send(self.masks[rows], self.plain.device)
        return Sample(**columns)

    def state_dict(self) -> dict[str, Any]:
        return self.plain.state_dict() | {
            "priorities": torch.from_numpy(self.priorities.values[: self.added]),
            "masks": torch.from_numpy(self.masks[: self.added]),
            "highest_priority": self.priorities.highest,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plain.load_state_dict(state)
        self.masks[: len(state["masks"])] = state["masks"].numpy()
        self.priorities.replace(state["priorities"].numpy())
        self.priorities.highest = state["highest_priority"]
