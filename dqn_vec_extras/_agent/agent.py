"""A script's agent, with the parts' loss and ways of acting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import dqn_vec
from dqn_vec import Mask, send
from dqn_vec_extras._agent.networks import make_playing_network
from dqn_vec_extras._agent.objective import changes_loss, loss_of_transitions, loss_of_windows
from dqn_vec_extras.parts import AnyAgent
from dqn_vec_extras.parts.branching import Branches, OneChoice


def flatten_memories(network: nn.Module) -> None:
    """A copy has lost the layout that cuDNN needs."""
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()


class WithParts(AnyAgent):
    """Where no part has a say, the script's own method runs, so that an edit to the script reaches these runs too."""

    args: Any
    goal_columns: tuple[slice, slice] | None = None  # with --hindsight: of the achieved goal, and the desired one

    def __init__(self, args: Any, q_network: Any, device: torch.device, branches: Sequence[int] = ()) -> None:
        super().__init__(args, q_network, device)
        self.beta = torch.ones((), device=device)  # a tensor, so that a compiled update follows it
        self.choice = Branches(branches, device) if branches else OneChoice()
        if branches:
            self.last_actions = np.zeros((args.num_envs, len(branches)), np.int64)
            self.steps_to_hold = np.zeros_like(self.last_actions)
        flatten_memories(self.target_network)

    @property
    def online(self) -> nn.Module:
        """The network that gets the gradients."""
        return self.q_network

    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        if not changes_loss(self.args):
            return super().loss(batch)
        return loss_of_windows(self, batch) if self.args.recurrent else loss_of_transitions(self, batch)

    def update(self, batch: Any, step: int) -> Tensor | None:
        args = self.args
        if args.prioritized:  # the power of the importance weights
            self.beta.fill_(args.priority_beta + (1 - args.priority_beta) * step / args.total_timesteps)
        return super().update(batch, step)

    def greedy(self, obs: np.ndarray, mask: Mask = None) -> np.ndarray:
        if isinstance(self.choice, Branches):
            return self.choice.best(self.q_values(send(obs, self.device)), mask)
        return super().greedy(obs, mask)

    def act(self, obs: np.ndarray, epsilon: float, rng: Generator | None = None, mask: Mask = None) -> np.ndarray:
        if isinstance(self.choice, Branches):
            return self.choice.act(self, obs, epsilon, rng or self.rng, mask)
        return super().act(obs, epsilon, rng, mask)

    def observe(self, obs: np.ndarray) -> None:
        if self.goal_columns and self.args.normalize_obs:  # the network also meets achieved goals as desired ones
            achieved, desired = self.goal_columns
            relabelled = obs.copy()
            relabelled[:, desired] = obs[:, achieved]
            obs = np.concatenate([obs, relabelled])
        super().observe(obs)


class Agent(WithParts, dqn_vec.Agent):
    pass


def make_player(args: Any, envs: Any) -> Agent:
    """The agent into which a recipe's saved model is loaded."""
    return Agent(args, make_playing_network(args, envs), dqn_vec.choose_device(args))
