"""The script's agent, with a state for each env and a loss over windows."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import dqn_vec
from dqn_vec import only_legal, send
from dqn_vec_extras.recurrent.network import NO_ACTION, QNetwork
from dqn_vec_extras.recurrent.settings import Args


class Batch(NamedTuple):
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


class Learner(dqn_vec.Agent):
    """Choosing an action leaves the state as it is. `remember` moves it on, once the action has been played."""

    args: Args
    q_network: Any
    target_network: Any

    def __init__(self, args: Args, q_network: Any, device: torch.device) -> None:
        super().__init__(args, q_network, device)
        self.target_network.lstm.flatten_parameters()  # a copy has lost the layout that cuDNN needs
        self.begin(args.num_envs)

    # ---- Acting

    def begin(self, num_envs: int) -> None:
        """Give each of that many envs an empty memory."""
        self.state = self.q_network.initial_state(num_envs)
        self.previous_actions = np.full(num_envs, NO_ACTION, np.int64)

    @torch.no_grad()
    def q_values(self, obs: Tensor) -> Tensor:
        return self.q_network.step(obs, send(self.previous_actions, self.device), self.state)[0]

    @torch.no_grad()
    def remember(self, obs: np.ndarray, actions: np.ndarray) -> None:
        previous = send(self.previous_actions, self.device)
        _, self.state = self.q_network.step(send(obs, self.device), previous, self.state)
        self.previous_actions = actions

    def forget(self, envs: np.ndarray) -> None:
        """For the envs in this mask, whose episodes have ended."""
        self.state = self.state.masked_fill(send(envs[:, None], self.device), 0)
        self.previous_actions = np.where(envs, NO_ACTION, self.previous_actions)

    # ---- Learning

    def unroll(self, network: Any, batch: Batch) -> Tensor:
        """The Q-values from the window's start on."""
        burn_in, state = self.args.burn_in, batch.state
        if burn_in:
            with torch.no_grad():
                _, state = network(batch.obs[:, :burn_in], batch.last_actions[:, :burn_in], state)
            # Before a window that begins its episode there is only padding.
            state = state.masked_fill(batch.last_actions[:, burn_in, None] == NO_ACTION, 0)
        return network(batch.obs[:, burn_in:], batch.last_actions[:, burn_in:], state)[0]

    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        args = self.args
        unrolled = self.unroll(self.q_network, batch)
        with torch.no_grad():
            next_steps = batch.next_steps.unsqueeze(2).expand(-1, -1, unrolled.shape[2])
            next_q = self.unroll(self.target_network, batch).gather(1, next_steps)
            chooser = unrolled.gather(1, next_steps) if args.double_dqn else next_q
            best = only_legal(chooser, batch.next_mask).argmax(2, keepdim=True)
            target = batch.returns + batch.discounts * next_q.gather(2, best).squeeze(2)
        q_values = unrolled[:, : args.window]
        q = q_values.gather(2, batch.actions.unsqueeze(2)).squeeze(2)
        if args.action_gap:
            target = target - args.action_gap * (only_legal(q_values, batch.mask).amax(2) - q).detach()
        losses = F.huber_loss(q, target, reduction="none", delta=args.huber_delta) if args.huber else (q - target) ** 2

        def mean(values: Tensor) -> Tensor:
            return values.where(batch.is_real, 0).sum() / batch.is_real.sum()

        loss, q = mean(losses), q.detach()
        return loss, {"losses/td_loss": loss.detach(), "losses/q_values": mean(q), "losses/td_errors": mean(target - q)}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"state": self.state, "previous_actions": self.previous_actions.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.state = state["state"].to(self.device, copy=True)
        self.previous_actions = np.array(state["previous_actions"], np.int64)


def make_agent(args: Args, envs: dqn_vec.Envs) -> Learner:
    return Learner(args, QNetwork(args, envs.obs_shape, envs.num_actions), dqn_vec.choose_device(args))
