"""Resets that shrink and perturb (D'Oro et al., "Sample-efficient reinforcement learning by breaking the replay ratio
barrier"). A network that has been trained for long learns new things slowly, and the replay soon teaches a new one."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from dqn_vec import derive_seed
from dqn_vec_extras.parts.conv_norm import ChannelNorm
from dqn_vec_extras.parts.own_network import OwnModule
from dqn_vec_runtime.public.system import seeded_globals

RESETS = 20  # the number of a random stream


class Resets:
    def __init__(self, args: Any, make_network: Callable[[], nn.Module]) -> None:
        self.args = args
        self.make_network = make_network

    def is_due(self, step: int, updates: int) -> bool:
        """Before the first update that is owed at a step of --reset-at, or after it."""
        is_first = updates % self.args.gradient_steps == 0
        return is_first and any(step - self.args.train_frequency < reset <= step for reset in self.args.reset_at)

    def encoder_weights(self, network: nn.Module) -> Iterator[nn.Parameter]:
        for layer in network.modules():
            is_own_encoder = self.args.encoder and isinstance(layer, OwnModule)
            if is_own_encoder or isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d | ChannelNorm):
                yield from layer.parameters()

    def reset(self, agent: Any, step: int) -> None:
        """All is changed in place, so that a compiled update follows it."""
        with seeded_globals(derive_seed(self.args.seed, RESETS, step)):
            fresh = self.make_network().to(agent.device)
        in_encoder = set(self.encoder_weights(fresh))
        with torch.no_grad():
            for network in (agent.online, agent.target_network):
                for weight, new in zip(network.parameters(), fresh.parameters(), strict=True):
                    if new.requires_grad:  # a frozen layer stays
                        weight.lerp_(new, 1 - self.args.reset_keep if new in in_encoder else 1.0)
        for averages_and_count in agent.optimizer.state.values():
            for value in averages_and_count.values():
                value.zero_()
