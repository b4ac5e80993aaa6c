"""Each script's agent, with the recipe's loss."""

from typing import Any

import torch
from torch import Tensor

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras.rainbow.objective import beta_at, changes_loss, rainbow_loss
from dqn_vec_extras.rainbow.settings import Args, AtariArgs


class Learner(dqn_vec.Agent):
    args: Args

    def __init__(self, args: Args, q_network: Any, device: torch.device) -> None:
        super().__init__(args, q_network, device)
        self.beta = torch.ones((), device=device)  # a tensor, so that a compiled update follows it

    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        if changes_loss(self.args):
            return rainbow_loss(self.args, self.q_network, self.target_network, batch, self.beta)
        return super().loss(batch)

    def update(self, batch: Any, step: int) -> Tensor | None:
        if self.args.prioritized:
            self.beta.fill_(beta_at(self.args, step))
        return super().update(batch, step)


class AtariLearner(dqn_vec_atari.Agent):
    """The same, on the other script's agent, so that an edit to either script reaches its own runs."""

    args: AtariArgs

    def __init__(self, args: AtariArgs, q_network: Any, device: torch.device) -> None:
        super().__init__(args, q_network, device)
        self.beta = torch.ones((), device=device)  # a tensor, so that a compiled update follows it

    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        if changes_loss(self.args):
            return rainbow_loss(self.args, self.q_network, self.target_network, batch, self.beta)
        return super().loss(batch)

    def update(self, batch: Any, step: int) -> Tensor | None:
        if self.args.prioritized:
            self.beta.fill_(beta_at(self.args, step))
        return super().update(batch, step)
