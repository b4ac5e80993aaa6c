"""The recipe's defaults."""

from dataclasses import dataclass
from typing import ClassVar

from dqn_vec_extras.train import settings


@dataclass
class Defaults:
    EXAMPLES: ClassVar[tuple[str, ...]] = ("--config memory",)

    exp_name: str = "recurrent"
    recurrent: bool = True
    batch_size: int = 16
    """windows in one update"""
    hidden_sizes: tuple[int, ...] = (64,)
    """widths of the fully connected layers before the LSTM"""


@dataclass
class Args(Defaults, settings.Args):
    """dqn-vec train with an LSTM, and with the sizes that suit one. Every step count is in transitions."""


@dataclass
class AtariArgs(Defaults, settings.AtariArgs):
    """The same on dqn_vec_atari.py."""
