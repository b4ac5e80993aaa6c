"""What the recipe changes in either script's agent: the target and the loss."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec import only_legal
from dqn_vec_extras.rainbow.losses import log_policy, munchausen_bonus, quantile_losses, soft_value
from dqn_vec_extras.rainbow.replay import Replay, Sample

if TYPE_CHECKING:
    from dqn_vec import Agent
else:
    Agent = object  # `rainbow.build` puts the script's own beneath


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    return values.gather(1, actions[:, None, None].expand(-1, 1, values.shape[2])).squeeze(1)


class Learner(Agent):
    args: Any

    def __init__(self, args: Any, q_network: Any, device: torch.device, replay: Replay) -> None:
        super().__init__(args, q_network, device)
        self.replay = replay
        self.beta = torch.ones((), device=device)  # a tensor, so that a compiled update follows it

    def values(self, network: Any, obs: Tensor) -> Tensor:
        """By row, action and quantile. Without --quantile, an action's one value is its Q-value."""
        return network.values(obs) if self.args.quantile else network(obs)[:, :, None]

    def targets(self, batch: Sample) -> Tensor:
        args, returns = self.args, batch.returns[:, None]
        next_values = self.values(self.target_network, batch.next_obs)
        next_q = self.q_network(batch.next_obs) if args.double_dqn else next_values.mean(2)
        if args.munchausen:
            temperature = args.munchausen_temperature
            log_pi = log_policy(self.target_network(batch.obs), batch.mask, temperature)
            returns = returns + munchausen_bonus(log_pi, batch.actions, temperature, args.munchausen_alpha)
            next_value = soft_value(next_values, log_policy(next_q, batch.next_mask, temperature), temperature)
        else:
            next_value = of_actions(next_values, only_legal(next_q, batch.next_mask).argmax(1))
        return returns + batch.discounts[:, None] * next_value

    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        args = self.args
        if not (args.prioritized or args.quantile or args.munchausen):
            return super().loss(batch)
        values = self.values(self.q_network, batch.obs)
        taken = of_actions(values, batch.actions)
        with torch.no_grad():
            q, targets = taken.mean(1), self.targets(batch)
            if args.action_gap and not (args.munchausen or args.action_masks):
                targets = targets - args.action_gap * (values.mean(2).amax(1) - q)[:, None]
        if args.quantile:
            losses = quantile_losses(taken, targets, args.huber, args.huber_delta)
        elif args.huber:
            losses = F.huber_loss(taken, targets, reduction="none", delta=args.huber_delta).squeeze(1)
        else:
            losses = F.mse_loss(taken, targets, reduction="none").squeeze(1)
        loss = (losses * batch.weights**self.beta if args.prioritized else losses).mean()
        return loss, {"losses/td_loss": loss.detach(), "losses/q_values": q, "losses/td_errors": targets.mean(1) - q}

    def update(self, batch: Any, step: int) -> Tensor | None:
        if self.args.prioritized:
            self.beta.fill_(self.args.priority_beta + (1 - self.args.priority_beta) * step / self.args.total_timesteps)
        return super().update(batch, step)

    def act(
        self, obs: np.ndarray, epsilon: float, rng: np.random.Generator | None = None, mask: np.ndarray | None = None
    ) -> np.ndarray:
        if rng is None:
            self.replay.acting_mask = mask
            return super().act(obs, epsilon, rng, mask)
        self.q_network.eval()  # only an evaluation brings its own generator, and it plays without noise
        try:
            return super().act(obs, epsilon, rng, mask)
        finally:
            self.q_network.train()
