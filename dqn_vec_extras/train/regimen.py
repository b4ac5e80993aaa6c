"""What the agent of `train` does round each update: resets, the averaged target, and its choice of optimizer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import dqn_vec_atari
from dqn_vec import Mask
from dqn_vec_extras._agent.agent import WithParts, flatten_memories
from dqn_vec_extras.parts.average_target import move_towards, networks_round
from dqn_vec_extras.parts.resets import Resets
from dqn_vec_extras.parts.some_holds import SomeHolds
from dqn_vec_extras.parts.weight_decay import make_optimizer
from dqn_vec_runtime import tell

USUAL_EPSILON = 1e-8
UPDATES_BETWEEN_LOOKS = 500
NEAR_THE_END = 0.04  # of the range of the atoms


class WithRegimen(WithParts):
    resets: Resets | None = None
    some_holds: SomeHolds | None = None
    has_warned = False

    def __init__(self, args: Any, q_network: Any, device: torch.device, branches: Sequence[int] = ()) -> None:
        super().__init__(args, q_network, device, branches)
        if args.average_target:
            self.learner, self.target_network = networks_round(self.q_network)  # type: ignore[assignment]
            self.params = list(self.learner.parameters())
            flatten_memories(self.learner)
            for layer in self.q_network.modules():
                if isinstance(layer, dqn_vec_atari.QNetwork):
                    layer.shift = 0
        if args.average_target or args.weight_decay or args.adam_epsilon != USUAL_EPSILON:
            self.optimizer = make_optimizer(args, self.params, self.lr)

    @property
    def online(self) -> nn.Module:
        return self.learner if self.args.average_target else self.q_network

    def update(self, batch: Any, step: int) -> Tensor | None:
        args = self.args
        if args.average_target and self.updates == 0:  # --init-from has loaded only the average
            move_towards(self.learner, self.q_network, 1.0)
        if self.resets and self.resets.is_due(step, self.updates):
            self.resets.reset(self, step)
        td_errors = super().update(batch, step)
        if args.average_target:
            move_towards(self.q_network, self.learner, args.average_rate)
            self.target_syncs += 1
        if args.categorical and self.updates % UPDATES_BETWEEN_LOOKS == 0:
            self.warn_of_narrow_atoms()
        return td_errors

    def warn_of_narrow_atoms(self) -> None:
        args = self.args
        mean = self.metrics["losses/q_values"].mean().item()
        place = (mean - args.min_value) / (args.max_value - args.min_value)
        if not (self.has_warned or NEAR_THE_END < place < 1 - NEAR_THE_END):
            self.has_warned = True
            limits = f"--min-value {args.min_value:g} and --max-value {args.max_value:g}"
            tell(f"warning: the Q-values average {mean:.3g}, and cannot pass {limits}; a wider range may learn more")

    def sync_target(self) -> None:
        if not self.args.average_target:
            super().sync_target()

    def act(self, obs: np.ndarray, epsilon: float, rng: Generator | None = None, mask: Mask = None) -> np.ndarray:
        actions = super().act(obs, epsilon, rng, mask)
        if self.some_holds:
            self.steps_to_hold = self.some_holds.limit(self.steps_to_hold)
        return actions

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.args.average_target:
            state["online"] = self.learner.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.args.average_target:
            self.learner.load_state_dict(state["online"])
