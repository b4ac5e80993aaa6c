"""The networks that pay the rewards: the critic and the recognition model."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dqn_vec import Agent, QNetwork
from dqn_vec_extras.gail.replay import Sample
from dqn_vec_extras.gail.settings import Args


def of_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    return outputs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


class Judge(Agent):
    """A network that scores a step without seeing its code. From Agent it takes Adam and saving."""

    args: Args

    def __init__(self, args: Args, features: int, outputs: int, device: torch.device) -> None:
        args = replace(args, hidden_sizes=args.critic_sizes, learning_rate=args.critic_learning_rate,
                       layer_norm=False, normalize_obs=True)  # fmt: skip
        super().__init__(args, QNetwork(args, (features,), outputs), device)
        self.features = features

    def scores(self, obs: Tensor) -> Tensor:
        return self.q_network(obs[..., : self.features])


class Critic(Judge):
    """The log odds that a step was demonstrated.

    A termination leads into an absorbing state, which is judged like any other. If it paid nothing, positive rewards
    would pay for surviving and negative ones for stopping, whatever was demonstrated.
    """

    def __init__(self, args: Args, features: int, num_actions: int, device: torch.device) -> None:
        super().__init__(args, features, num_actions, device)
        self.absorption = torch.zeros(2, device=device)  # how often a demonstrated and a replayed step terminate

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        obs = torch.stack([sample.demo_obs, sample.batch.obs[:, : self.features]])
        odds = of_actions(self.scores(obs), torch.stack([sample.demo_actions, sample.batch.actions]))
        margins = torch.cat([odds[0], -odds[1]])
        loss = F.softplus(-margins).mean() + self.args.critic_penalty * margins.square().mean()
        self.absorption.lerp_(torch.stack([sample.demo_terminated, sample.terminated]).float().mean(1), 0.005)
        return loss, {"losses/critic": loss.detach(), "charts/critic_accuracy": (margins > 0).float()}

    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Of each step, and of the absorbing state. That is a single state, so its odds need counting, not learning."""
        demonstrated, replayed = self.absorption + 1e-6
        return of_actions(self.scores(sample.obs), sample.actions), (demonstrated / replayed).log()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"absorption": self.absorption}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.absorption.copy_(state["absorption"])


class Recognizer(Judge):
    """Guesses the code from what the agent does. Paying for right guesses drives the codes' behaviours apart."""

    def log_chance(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Of the true code."""
        by_action = self.scores(obs).unflatten(-1, (self.args.codes, -1)).log_softmax(-2)
        return of_actions((by_action * obs[..., self.features :, None]).sum(-2), actions)

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:  # type: ignore[override]
        loss = -self.log_chance(sample.batch.obs, sample.batch.actions).mean()
        return loss, {"losses/recognition": loss.detach()}

    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """0 for a blind guess. The absorbing state gets the mean, so that this reward has no say in when to stop."""
        rewards = (self.log_chance(sample.obs, sample.actions) + math.log(self.args.codes)).clamp(
            -self.args.reward_clip
        )
        return rewards, rewards.mean()
