"""The networks that pay the rewards: the critic and the recognition model."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn_vec import QNetwork, send
from dqn_vec_extras.gail.replay import Sample
from dqn_vec_extras.gail.settings import Args


def of_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    return outputs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


class Judge(ABC):
    """A network that scores a step without seeing its code, and learns with an optimizer of its own."""

    def __init__(self, args: Args, features: int, outputs: int, device: torch.device) -> None:
        self.args, self.features, self.device = args, features, device
        layout = replace(args, hidden_sizes=args.critic_sizes, layer_norm=False, normalize_obs=True)
        self.network = QNetwork(layout, (features,), outputs).to(device)
        self.params = list(self.network.parameters())
        self.lr = torch.tensor(args.critic_learning_rate, device=device)
        self.optimizer = torch.optim.Adam(self.params, lr=self.lr, fused=True)

    @abstractmethod
    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]: ...

    @abstractmethod
    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Of each step, and of the absorbing state."""

    def scores(self, obs: Tensor) -> Tensor:
        return self.network(obs[..., : self.features])

    def observe(self, obs: np.ndarray) -> None:
        assert self.network.norm
        self.network.norm.observe(send(obs[:, : self.features], self.device))

    def gradient_step(self, sample: Sample) -> dict[str, Tensor]:
        loss, metrics = self.loss(sample)
        self.optimizer.zero_grad()
        loss.backward()
        if self.args.max_grad_norm:
            nn.utils.clip_grad_norm_(self.params, self.args.max_grad_norm)
        self.optimizer.step()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"q_network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["q_network"])
        self.optimizer.load_state_dict(state["optimizer"])
        for group in self.optimizer.param_groups:  # loading has put a copy there, which may be on another device
            group["lr"] = self.lr.fill_(float(group["lr"]))


class Critic(Judge):
    """The log odds that a step was demonstrated.

    A termination leads into an absorbing state, which is judged like any other. If it paid nothing, positive rewards
    would pay for surviving and negative ones for stopping, whatever was demonstrated.
    """

    def __init__(self, args: Args, features: int, num_actions: int, device: torch.device) -> None:
        super().__init__(args, features, num_actions, device)
        self.absorption = torch.zeros(2, device=device)  # how often a demonstrated and a replayed step terminate

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:
        obs = torch.stack([sample.demo_obs, sample.batch.obs[:, : self.features]])
        odds = of_actions(self.scores(obs), torch.stack([sample.demo_actions, sample.batch.actions]))
        margins = torch.cat([odds[0], -odds[1]])
        loss = F.softplus(-margins).mean() + self.args.critic_penalty * margins.square().mean()
        self.absorption.lerp_(torch.stack([sample.demo_terminated, sample.terminated]).float().mean(1), 0.005)
        return loss, {"losses/critic": loss.detach(), "charts/critic_accuracy": (margins > 0).float()}

    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The absorbing state is a single state, so its odds need counting, not learning."""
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

    def loss(self, sample: Sample) -> tuple[Tensor, dict[str, Tensor]]:
        loss = -self.log_chance(sample.batch.obs, sample.batch.actions).mean()
        return loss, {"losses/recognition": loss.detach()}

    def rewards(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """0 for a blind guess. The absorbing state gets the mean, so that this reward has no say in when to stop."""
        over_blind_guess = self.log_chance(sample.obs, sample.actions) + math.log(self.args.codes)
        rewards = over_blind_guess.clamp(min=-self.args.reward_clip)
        return rewards, rewards.mean()


def make_judges(args: Args, features: int, num_actions: int, device: torch.device) -> dict[str, Judge]:
    """By the names that their weights' flags, their logs and checkpoints use."""
    judges: dict[str, Judge] = {"critic": Critic(args, features, num_actions, device)}
    if args.codes > 1:
        judges["recognition"] = Recognizer(args, features, args.codes * num_actions, device)
    return judges
