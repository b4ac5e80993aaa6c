"""The program's settings: either script's flags, and those of all the parts."""

from dataclasses import dataclass
from typing import Any, ClassVar

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras._agent.flags import (
    Branching,
    Categorical,
    ConvNorm,
    Memory,
    Munchausen,
    Noisy,
    Readers,
    Replays,
    ValueHeads,
)
from dqn_vec_extras.train.regimen_flags import RegimenFlags
from dqn_vec_runtime import Reading, Role, Rule


@dataclass
class Parts(RegimenFlags, Munchausen, Replays, Branching, Noisy, Categorical, ValueHeads, Memory, ConvNorm, Readers):
    EXAMPLES: ClassVar[tuple[str, ...]] = (
        "--config general --env-id my_env.py:MyEnv --encoder my_net.py:Encoder --dueling",
        "--config general --env-id my_env.py:Devices --branching",
        "--config pong --quantile --prioritized",
    )
    RULES: ClassVar[dict[str, Rule]] = {"atari": Rule(role=Role.DERIVED), "callbacks": Rule(only_trains=True)}

    exp_name: str = "train"
    """names the run folder and the model file"""
    atari: bool = False
    """build on dqn_vec_atari.py, with its flags and defaults; on by itself for ALE's games"""
    callbacks: tuple[str, ...] = ()
    """file.py:Name ...: objects with any of on_start, on_step, on_episode, on_evaluation and on_end"""

    @property
    def reading(self) -> Reading:
        return super().reading._replace(keeps_mask=bool(self.encoder or self.network), branches=self.branching)


@dataclass
class Args(Parts, dqn_vec.Args):
    """DQN from parts that combine. Every step count is in transitions, summed over all envs."""


@dataclass
class AtariArgs(Parts, dqn_vec_atari.Args):
    """Atari DQN from parts that combine. Every step count is in transitions, summed over all envs."""


def script_of(args: Any) -> Any:
    return dqn_vec_atari if isinstance(args, AtariArgs) else dqn_vec
