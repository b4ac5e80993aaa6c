"""The recipe's defaults."""

from dataclasses import dataclass
from typing import ClassVar

from dqn_vec_extras.train import settings


@dataclass
class Defaults:
    EXAMPLES: ClassVar[tuple[str, ...]] = ("--config minatar --dueling --prioritized", "--config pong --noisy")

    exp_name: str = "rainbow"
    quantile: bool = True


@dataclass
class Args(Defaults, settings.Args):
    """dqn-vec train with quantiles on, as the start of a Rainbow agent. Every step count is in transitions."""


@dataclass
class AtariArgs(Defaults, settings.AtariArgs):
    """The same on dqn_vec_atari.py."""
