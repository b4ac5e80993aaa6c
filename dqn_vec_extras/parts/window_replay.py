"""The replay of --recurrent: windows of consecutive steps, with the agent's state before each."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn_vec import Envs, allocate, send
from dqn_vec_extras.sequence_replay import SequenceReplay


class Windows(NamedTuple):
    """A row for each window. The first two fields also span the burn-in before it, and the n steps after it."""

    obs: Tensor
    last_actions: Tensor
    state: Tensor  # that the agent had before the burn-in
    actions: Tensor
    returns: Tensor  # the discounted sum of up to n rewards
    next_steps: Tensor  # where the observation after the last of them is, counted from the window's start
    discounts: Tensor  # the weight of its value
    is_real: Tensor  # false for the padding after a window that was cut short
    next_mask: Tensor | None
    mask: Tensor | None
    weights: Tensor | None = None  # importance weights, with --prioritized


class WindowReplay(SequenceReplay):
    """It knows where every episode ends, also those that a resume had to close, so it moves the agent's state on."""

    args: Any

    def __init__(self, agent: Any, envs: Envs) -> None:
        args = agent.args
        # A window that would begin sooner in its episode begins at the very start, and needs no burn-in.
        # Few windows would otherwise hold the first steps, which often show what has to be remembered.
        self.earliest = max(args.burn_in, args.window // 2)
        super().__init__(
            envs.obs_shape[1:] if args.atari else envs.obs_shape,
            history=self.earliest + 2,  # with the window's first step, and the one whose action the burn-in sees first
            horizon=args.window + args.n_step - 1,
            device=agent.device,
            mask_size=envs.mask_size,
            dtype=np.uint8 if args.atari else envs.obs_dtype,
            buffer_size=args.buffer_size,
            num_envs=args.num_envs,
            seed=args.seed,
        )
        self.args = args
        self.agent = agent
        states = np.zeros((self.slots, agent.state.shape[1]), np.float32)
        self.states = self.ring["states"] = allocate([states], self.frames.device)[0]

    def add(self, step: Any) -> None:
        self.states[self.row(self.added)].copy_(self.agent.state)
        super().add(step)
        self.agent.remember(step.obs, step.actions)
        self.agent.forget(step.done)

    def truncate(self, envs: np.ndarray) -> None:
        super().truncate(envs)
        self.agent.forget(envs)

    def learned_steps(self, ids: np.ndarray) -> np.ndarray:
        """The ids of the steps in the window of each of these transitions."""
        ages = self.ages[ids % self.slots].astype(np.int64)
        firsts = np.where(ages < self.earliest, ids - ages * self.num_envs, ids)
        return self.steps_of(firsts)[0][:, : self.args.window]

    def gather(self, ids: np.ndarray) -> Any:
        length = self.args.window
        lead = self.args.burn_in + 1
        steps = self.learned_steps(ids)
        ids = steps[:, 0].copy()
        windows = self.windows(ids)
        returns, discounts, last = (flat.reshape(steps.shape) for flat in self.look_ahead(steps.ravel()))
        next_steps = (last - ids[:, None]) % self.slots // self.num_envs + 1
        return Windows(
            obs=torch.cat([windows.history[:, -lead:], windows.frames], dim=1).float(),
            last_actions=torch.cat([windows.past_actions[:, -lead:], windows.actions], dim=1),
            state=self.take(self.states, self.history(ids)[:, -lead] % self.slots),
            actions=windows.actions[:, :length].contiguous(),
            returns=send(returns, self.device),
            next_steps=send(next_steps, self.device),
            discounts=send(discounts, self.device),
            is_real=windows.mask[:, :length].contiguous(),
            next_mask=self.take(self.next_masks, last) if self.masks.numel() else None,
            mask=self.take(self.masks, steps % self.slots) if self.masks.numel() else None,
        )
