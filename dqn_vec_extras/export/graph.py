"""A policy as one torch module, from the env's own observation to the env's own action."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from dqn_vec_runtime import Policy, UserError
from dqn_vec_runtime.public.envs import Branches, parts_of

MASK, STATE = "action_mask", "state"


class Part(NamedTuple):
    """One array of an observation, and one input of the file."""

    keys: tuple[Any, ...]  # the way to it through the observation's Dicts and Tuples
    space: Any

    @property
    def name(self) -> str:
        return ".".join(["obs", *map(str, self.keys)])

    @property
    def is_one_hot(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    def pick(self, obs: Any) -> Any:
        for key in self.keys:
            obs = obs[key]
        return obs


def inputs_for(space: Any) -> list[Part]:
    """In the order in which Gymnasium flattens them."""
    parts = [Part(keys, inner) for keys, inner in parts_of(space)]
    for part in parts:
        if not isinstance(part.space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise UserError(f"cannot export a policy that observes {part.space}; wrap the env so that it gives arrays")
    return parts


def flatten(space: Any, values: Tensor) -> Tensor:
    """`gymnasium.spaces.flatten` for a batch."""
    values = values.reshape(-1, math.prod(space.shape))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return values
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    starts = np.ravel(space.start).tolist()
    ranges = [torch.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return torch.cat([(values[:, index, None] == options).float() for index, options in enumerate(ranges)], 1)


class WholePolicy(nn.Module):
    """Takes the observation's parts and then, for a masked policy, a mask of `mask_size` values."""

    VERSION = 1  # of the names and meanings of the file's inputs and outputs
    BRANCHING_VERSION = 3  # whose Q-values are of the parts' choices, and not of whole actions
    OUTPUTS: tuple[str, ...] = ("action", "q_values")

    actions: Tensor
    forbids: Tensor | None

    def __init__(self, policy: Policy, mask_size: int) -> None:
        super().__init__()
        reader = policy.reader
        actions = policy.actions
        self.q_network: Any = policy.agent.q_network
        self.mask_size = mask_size
        self.has_branches = isinstance(actions, Branches)
        self.sizes = actions.sizes
        self.action_shape = actions.space.shape
        self.is_stacked = policy.stack_frames is not None
        self.axes = getattr(reader.env, "axes", ())  # of a grid, to put its channels first
        self.parts = inputs_for(reader.observation_space)
        if reader.boundary.observation_space is not reader.boundary.env.observation_space:  # which hides the mask
            self.parts = [part for part in self.parts if part.keys[:1] != (MASK,)]
        self.register_buffer("actions", torch.as_tensor(np.array(actions.table, np.int64)))
        forbids = None
        if mask_size not in (0, len(actions)):  # a mask for each part of the action: what each value rules out
            forbids = torch.as_tensor(np.array([~actions.legal(row) for row in ~np.eye(mask_size, dtype=bool)]))
        self.register_buffer("forbids", None if forbids is None else forbids.float())

    def feed(self, observations: list[Any], masks: list[Any]) -> dict[str, np.ndarray]:
        """The file's inputs for a batch."""
        inputs = {}
        for part in self.parts:
            kind = np.uint8 if self.is_stacked else np.int64 if part.is_one_hot else np.float32
            inputs[part.name] = np.array([part.pick(obs) for obs in observations], kind).reshape(-1, *part.space.shape)
        return inputs | ({MASK: np.array(masks, bool)} if self.mask_size else {})

    def encode(self, inputs: list[Tensor]) -> Tensor:
        if self.is_stacked:
            return inputs[0]
        if self.axes:
            return inputs[0].permute(0, *(axis + 1 for axis in self.axes))
        return torch.cat([flatten(part.space, values) for part, values in zip(self.parts, inputs, strict=False)], 1)

    def choose(self, q_values: Tensor, inputs: list[Tensor]) -> Tensor:
        """The column of the best legal action, or with branches one column for each part."""
        if self.mask_size:
            mask = inputs[len(self.parts)]
            legal = mask if self.forbids is None else (~mask).float() @ self.forbids == 0
            q_values = q_values.where(legal, -math.inf)
        if not self.has_branches:
            return q_values.argmax(1)
        firsts = itertools.accumulate(self.sizes, initial=0)
        parts = zip(q_values.split(self.sizes, 1), firsts, strict=False)
        return torch.stack([part.argmax(1) + first for part, first in parts], 1)

    def action_of(self, choice: Tensor) -> Tensor:
        return self.actions.index_select(0, choice.flatten()).reshape(-1, *self.action_shape)

    @property
    def version(self) -> int:
        return self.BRANCHING_VERSION if self.has_branches else self.VERSION

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        q_values = self.q_network(self.encode(inputs))
        return self.action_of(self.choose(q_values, inputs)), q_values


class RememberingPolicy(WholePolicy):
    """Also takes a state, and gives the next: the network's memory, and then 1 + the column of the last action.

    So zeros begin an episode, and a program need only hand each state back.
    """

    VERSION = 2  # a program that was written for version 1 would not feed the state
    OUTPUTS = (*WholePolicy.OUTPUTS, "next_state")

    first_memory: Tensor

    def __init__(self, policy: Policy, mask_size: int) -> None:
        super().__init__(policy, mask_size)
        self.register_buffer("first_memory", self.q_network.initial_state(1).detach())
        self.action_columns = len(self.sizes) if self.has_branches else 1

    def feed(self, observations: list[Any], masks: list[Any]) -> dict[str, np.ndarray]:
        """As if each observation began an episode."""
        state = np.zeros((len(observations), self.first_memory.shape[1] + self.action_columns), np.float32)
        return super().feed(observations, masks) | {STATE: state}

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        memory, columns = inputs[-1].split([self.first_memory.shape[1], self.action_columns], 1)
        memory = memory.where(columns[:, :1] > 0, self.first_memory)
        last_action = (columns if self.has_branches else columns[:, 0]).long() - 1
        q_values, memory = self.q_network.step(self.encode(inputs), last_action, memory)
        choice = self.choose(q_values, inputs)
        next_state = torch.cat([memory, choice.reshape(-1, self.action_columns).float() + 1], 1)
        return self.action_of(choice), q_values, next_state
