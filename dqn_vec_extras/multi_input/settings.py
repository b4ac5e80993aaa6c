"""The recipe's defaults."""

from dataclasses import dataclass
from typing import ClassVar

from dqn_vec_extras.train import settings


@dataclass
class Defaults:
    EXAMPLES: ClassVar[tuple[str, ...]] = ("--env-id dqn_vec_extras.parcels:Parcels",)

    exp_name: str = "multi_input"
    multi_input: bool = True


@dataclass
class Args(Defaults, settings.Args):
    """dqn-vec train with an encoder for each part of an observation. Every step count is in transitions."""


@dataclass
class AtariArgs(Defaults, settings.AtariArgs):
    """The same on dqn_vec_atari.py."""
