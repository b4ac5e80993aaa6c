"""Holding random actions in only some of the envs. Holds find the rewards of some games, and miss those of others."""

from typing import Any

import numpy as np

TURN = 500  # of an env's own steps


class SomeHolds:
    """The envs take turns, so the same share of the steps may hold at any number of envs, even one."""

    def __init__(self, args: Any, replay: Any) -> None:
        self.args = args
        self.replay = replay

    def envs_that_hold(self) -> np.ndarray:
        turn = self.replay.added // self.args.num_envs // TURN
        places = turn + np.arange(self.args.num_envs)
        return np.ceil((places + 1) * self.args.hold_share) > np.ceil(places * self.args.hold_share)

    def limit(self, steps_to_hold: np.ndarray) -> np.ndarray:
        """It has a row for each env, and with --branching a column for each part."""
        return np.where(self.envs_that_hold(), steps_to_hold.T, 0).T
