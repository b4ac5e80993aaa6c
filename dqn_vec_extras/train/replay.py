"""What goes round any of the replays, to add priorities, hindsight, and schedules for n and gamma."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn_vec import learning_due, send
from dqn_vec_extras.parts.hindsight import Hindsight
from dqn_vec_extras.parts.prioritized import Priorities
from dqn_vec_extras.parts.schedules import gamma_at, n_step_at
from dqn_vec_extras.train.regimen_flags import has_schedules


class Sample(NamedTuple):
    """A script's `Batch`, and one more column."""

    obs: Tensor
    actions: Tensor
    returns: Tensor
    next_obs: Tensor
    discounts: Tensor
    next_mask: Tensor | None = None
    mask: Tensor | None = None
    weights: Tensor | None = None  # importance weights, with --prioritized; the loss raises them to the power beta


class Replay:
    """The transition with the id i has its priority in row i % capacity."""

    def __init__(self, args: Any, plain: Any, hindsight: Hindsight | None = None) -> None:
        self.args = args
        self.plain = plain
        self.hindsight = hindsight
        self.num_envs = plain.num_envs
        self.capacity = plain.capacity
        self.slots = plain.slots
        self.priorities = Priorities(self.capacity if args.prioritized else 0, args.priority_alpha)
        # An earlier release kept the masks of the ids before `masks_until` by row, and not in the ring's saved pieces.
        self.released_masks = torch.zeros(0)
        self.masks_until = 0

    @property
    def added(self) -> int:
        return self.plain.added

    @property
    def oldest(self) -> int:
        return self.plain.oldest

    @oldest.setter
    def oldest(self, first_kept_id: int) -> None:
        """The transitions before it were in a damaged file."""
        if self.args.prioritized:
            self.priorities.values[np.arange(self.oldest, first_kept_id) % self.capacity] = 0
            self.priorities.replace(self.priorities.values)
        self.plain.oldest = first_kept_id

    def add(self, step: Any) -> None:
        if self.args.prioritized:
            rows = self.added % self.capacity + np.arange(self.num_envs)
            self.priorities.add(rows)
            if np.any(step.void):
                self.priorities.set(rows[step.void], 0)
        self.plain.add(step)
        if self.hindsight:
            self.hindsight.add(step)

    def truncate(self, envs: np.ndarray) -> None:
        self.plain.truncate(envs)
        if self.hindsight:
            self.hindsight.close(envs)

    def sample(self, batches: int) -> Iterator[Any]:
        for number in range(batches):  # one at a time, so that each is drawn with the priorities that the last one left
            if has_schedules(self.args):
                self.follow_schedules(later_batches=batches - 1 - number)
            ids = self.draw(self.args.batch_size)
            batch = self.gather(ids)
            if self.hindsight:
                steps = self.plain.learned_steps(ids) if self.args.recurrent else ids[:, None]
                batch = self.hindsight.relabelled(batch, steps)
            yield batch

    def follow_schedules(self, later_batches: int) -> None:
        """For the step at which this batch's update is owed, which is the same at any number of envs."""
        updates, _ = learning_due(self.args, 0, self.added)
        step = updates[-1 - later_batches // self.args.gradient_steps]
        self.plain.args.n_step = n_step_at(self.args, step)
        self.plain.args.gamma = gamma_at(self.args, step)

    def draw(self, count: int) -> np.ndarray:
        if not self.args.prioritized:
            return self.plain.draw(count)
        self.drawn = self.priorities.draw(count, self.plain.rng)
        return self.oldest + (self.drawn - self.oldest) % self.capacity

    def learned(self, batch: Any, td_errors: Tensor | None) -> None:
        if self.args.prioritized and td_errors is not None:
            self.priorities.update(self.drawn, td_errors.cpu().numpy())
        self.plain.learned(batch, td_errors)

    def gather(self, ids: np.ndarray) -> Any:
        batch = self.plain.gather(ids)
        if not self.args.prioritized:
            return batch
        rows = ids % self.capacity
        is_example = not self.priorities.values[rows[0]]  # which --compile may take from an empty or void slot
        weights = np.ones(len(ids), np.float32) if is_example else self.priorities.weights(rows, beta=1)
        kind: Any = type(batch) if self.args.recurrent else Sample
        return kind(**batch._asdict() | {"weights": send(weights, self.plain.device)})

    def state_dict(self) -> dict[str, Any]:
        state = self.plain.state_dict() | {
            "priorities": torch.from_numpy(self.priorities.values[: self.added]),
            "highest_priority": self.priorities.highest,
        }
        if self.hindsight:
            state["hindsight"] = self.hindsight.state_dict()
        if self.masks_until > max(0, self.added - self.capacity):
            state |= {"masks": self.released_masks, "masks_until": self.masks_until}
        return state

    def load_released_masks(self, state: dict[str, Any]) -> None:
        self.released_masks = state["masks"].clone()
        self.masks_until = state.get("masks_until", self.added)
        ids = torch.arange(max(0, self.added - self.capacity), self.masks_until)
        masks = self.plain.ring["masks"]
        masks[ids % self.slots] = self.released_masks[ids % self.capacity].to(masks.device)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plain.load_state_dict(state)
        if self.hindsight:
            self.hindsight.load_state_dict(state["hindsight"])
        if "masks" in state and state["masks"].numel():
            self.load_released_masks(state)
        self.priorities.replace(state["priorities"].numpy())
        self.priorities.highest = state["highest_priority"]
