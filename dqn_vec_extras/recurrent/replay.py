"""The sequence replay, with the agent's state before each step."""

from typing import Any

import numpy as np
import torch

from dqn_vec import Envs, allocate, send
from dqn_vec_extras.recurrent.learner import Batch, Learner
from dqn_vec_extras.sequence_replay import SequenceReplay


class Replay(SequenceReplay):
    """It knows where every episode ends, also those that a resume had to close, so it moves the agent's state on."""

    args: Any

    def __init__(self, agent: Learner, envs: Envs) -> None:
        args = agent.args
        # A window that would begin sooner in its episode begins at the very start, and needs no burn-in.
        # Few windows would otherwise hold the first steps, which often show what has to be remembered.
        self.earliest = max(args.burn_in, args.window // 2)
        super().__init__(
            envs.obs_shape,
            history=self.earliest + 2,  # with the window's first step, and the one whose action the burn-in sees first
            horizon=args.window + args.n_step - 1,
            device=agent.device,
            mask_size=envs.mask_size,
            dtype=envs.obs_dtype,
            buffer_size=args.buffer_size,
            num_envs=args.num_envs,
            seed=args.seed,
        )
        self.args, self.agent = args, agent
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

    def gather(self, ids: np.ndarray) -> Any:
        """The windows that begin at these transitions."""
        length, lead = self.args.window, self.args.burn_in + 1
        ages = self.ages[ids % self.slots].astype(np.int64)
        ids = np.where(ages < self.earliest, ids - ages * self.num_envs, ids)
        windows = self.windows(ids)
        steps = self.steps_of(ids)[0][:, :length]
        returns, discounts, last = (flat.reshape(steps.shape) for flat in self.look_ahead(steps.ravel()))
        next_steps = (last - ids[:, None]) % self.slots // self.num_envs + 1
        return Batch(
            obs=torch.cat([windows.history[:, -lead:], windows.frames], dim=1).float(),
            last_actions=torch.cat([windows.past_actions[:, -lead:], windows.actions], dim=1),
            state=self.take(self.states, self.history(ids)[:, -lead] % self.slots),
            actions=windows.actions[:, :length],
            returns=send(returns, self.device),
            next_steps=send(next_steps, self.device),
            discounts=send(discounts, self.device),
            is_real=windows.mask[:, :length],
            next_mask=self.take(self.next_masks, last) if self.masks.numel() else None,
            mask=self.take(self.masks, steps % self.slots) if self.masks.numel() else None,
        )
