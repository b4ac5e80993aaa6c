"""Knowing whether a run that stops now is at the end of a step, and so fit for a checkpoint."""

from typing import Any

import torch

from dqn_vec_runtime.base.interface import Run
from dqn_vec_runtime.envs.stepping.vector import guard_of


class WholeStep:
    """From a `mark` until the envs next answer, the run has only tossed coins and drawn noise for its actions.
    Those can be taken back. After that, half a step would be saved."""

    def __init__(self, run: Run) -> None:
        self.run, self.vector = run, guard_of(run.envs.vector)
        self.get_noise: Any = torch.default_generator.get_state
        self.set_noise: Any = torch.set_rng_state
        if run.device.type in ("cuda", "mps"):  # a network there draws from that device's generator
            module = torch.get_device_module(run.device)
            self.get_noise, self.set_noise = module.get_rng_state, module.set_rng_state
        self.mark()

    def mark(self) -> None:
        self.steps = (self.run.global_step, self.vector.steps)
        self.coins = self.run.agent.rng.bit_generator.state
        self.holds = (self.run.agent.last_actions, self.run.agent.steps_to_hold)  # acting makes new arrays
        self.noise = self.get_noise()

    def go_back(self) -> bool:
        """To the latest mark, if that can be done."""
        if self.steps != (self.run.global_step, self.vector.steps):
            return False
        self.run.agent.rng.bit_generator.state = self.coins
        self.run.agent.last_actions, self.run.agent.steps_to_hold = self.holds
        self.set_noise(self.noise)
        return True
