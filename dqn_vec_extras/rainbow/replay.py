"""What the recipe adds to either script's replay: priorities, and the legal actions that Munchausen's policy needs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn_vec import send_together
from dqn_vec_extras.rainbow.priorities import Priorities

if TYPE_CHECKING:
    from dqn_vec import ReplayBuffer
else:
    ReplayBuffer = object  # `rainbow.build` puts the script's own beneath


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


class Replay(ReplayBuffer):
    """The transition with the id i has its priority and its mask in row i % capacity."""

    args: Any

    def __init__(self, args: Any, obs_shape: tuple[int, ...], device: torch.device, mask_size: int, *more: Any) -> None:
        super().__init__(args, obs_shape, device, mask_size, *more)
        self.priorities = Priorities(self.capacity * args.prioritized, args.priority_alpha)
        self.masks = np.ones((self.capacity, mask_size * args.munchausen), bool)
        self.acting_mask: np.ndarray | None = None  # set by the agent, for the step that is added next
        self.nbytes += self.masks.nbytes + sum(level.nbytes for level in self.priorities.levels)

    def add(self, step: Any) -> None:
        rows = self.added % self.capacity + np.arange(self.num_envs)
        if self.args.prioritized:
            self.priorities.add(rows)
        if self.masks.size:
            self.masks[rows] = self.acting_mask
        super().add(step)

    def sample(self, batches: int) -> Iterator[Any]:
        if not self.args.prioritized:
            yield from super().sample(batches)
            return
        oldest = max(0, self.added - self.capacity)
        if self.lost_until > oldest and self.priorities.values[(self.lost_until - 1) % self.capacity]:
            self.priorities.values[np.arange(oldest, self.lost_until) % self.capacity] = 0  # their file was damaged
            self.priorities.replace(self.priorities.values)
        for _ in range(batches):  # one at a time, so that each is drawn with the priorities that the last one left
            self.drawn = self.priorities.draw(self.args.batch_size, self.rng)
            yield self.gather(oldest + (self.drawn - oldest) % self.capacity)

    def learned(self, batch: Any, td_errors: Tensor | None) -> None:
        if self.args.prioritized and td_errors is not None:
            self.priorities.update(self.drawn, td_errors.cpu().numpy())

    def gather(self, ids: np.ndarray) -> Any:
        rows, more = ids % self.capacity, {}
        if self.args.prioritized:  # --compile takes an example before anything is stored
            more["weights"] = self.priorities.weights(rows, beta=1) if self.added else np.ones(len(ids), np.float32)
        if self.masks.size:
            more["mask"] = self.masks[rows]
        tensors = send_together(list(more.values()), self.device) if more else []
        return Sample(*super().gather(ids), **dict(zip(more, tensors, strict=True)))  # type: ignore[misc]

    def state_dict(self) -> dict[str, Any]:
        arrays = {"priorities": self.priorities.values, "masks": self.masks}
        own = {name: torch.from_numpy(array[: self.added]) for name, array in arrays.items()}
        return super().state_dict() | own | {"highest_priority": self.priorities.highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.masks[: len(state["masks"])] = state["masks"].numpy()
        self.priorities.replace(state["priorities"].numpy())
        self.priorities.highest = state["highest_priority"]
