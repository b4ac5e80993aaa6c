"""The flags of the parts, in groups, of which each program takes those that make sense for it."""

import math
from dataclasses import dataclass
from typing import ClassVar

from dqn_vec_runtime import Idle, Range, Reading, Rule, needs

MAX_QUANTILES = 1000  # the loss compares every one with every other
MAX_ATOMS = 1000
WIDEST = 4096


class NoParts:
    """A program that lacks a part's flag has that part off."""

    atari = multi_input = recurrent = dueling = quantile = noisy = branching = False
    prioritized = hindsight = munchausen = False
    categorical = conv_norm = average_target = False
    encoder: str | None = None
    network: str | None = None

    @property
    def reading(self) -> Reading:
        return Reading(has_encoders=bool(self.multi_input or self.encoder or self.network))


@dataclass
class Readers(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = (
        "multi_input",
        "image_channels",
        "image_features",
        "vector_features",
        "pad_edges",
        "encoder",
        "network",
    )
    RULES: ClassVar[dict[str, Rule]] = dict.fromkeys(
        ("image_channels", "image_features", "vector_features"), Rule(Range(1, WIDEST))
    )
    IDLE: ClassVar[tuple[Idle, ...]] = (
        needs("multi_input", "image_channels", "image_features", "vector_features"),
        Idle(("pad_edges",), "multi_input", "without --multi-input", lambda args: not has_strides(args)),
        Idle(("hidden_sizes", "layer_norm"), "network", "with --network, which has its own", lambda args: args.network),
    )

    multi_input: bool = False
    """an encoder for each part of a Dict or Tuple observation, with convolutions for its images"""
    image_channels: tuple[int, ...] = (32, 64, 64)
    """channels of each image's convolutions"""
    image_features: int = 256
    """width of the dense layer that follows them"""
    vector_features: int = 64
    """width of the dense layer that encodes each vector or discrete part"""
    pad_edges: bool = True
    """pad where a stride would skip an image's last rows and columns"""
    encoder: str | None = None
    """'file.py:Name(width=64)': your module from observations to features, built as Name(observation_space, ...)"""
    network: str | None = None
    """likewise from observations to Q-values, built as Name(observation_space, action_space, ...)"""


def has_strides(args: Readers) -> bool:
    return args.multi_input or hasattr(args, "frame_size")


@dataclass
class ValueHeads(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("dueling", "quantile", "num_quantiles")
    RULES: ClassVar[dict[str, Rule]] = {"num_quantiles": Rule(Range(1, MAX_QUANTILES))}
    IDLE: ClassVar[tuple[Idle, ...]] = (needs("quantile", "num_quantiles"),)

    dueling: bool = False
    """learn a state's value apart from its actions' advantages"""
    quantile: bool = False
    """learn the quantiles of the return, and act on their mean"""
    num_quantiles: int = 32
    """for each action, with --quantile"""


@dataclass
class Categorical(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("categorical", "num_atoms", "min_value", "max_value")
    RULES: ClassVar[dict[str, Rule]] = {
        "num_atoms": Rule(Range(2, MAX_ATOMS)),
        "min_value": Rule(Range(-math.inf)),
        "max_value": Rule(Range(-math.inf)),
    }
    IDLE: ClassVar[tuple[Idle, ...]] = (
        needs("categorical", "num_atoms", "min_value", "max_value"),
        Idle(("huber", "huber_delta"), "categorical", "with --categorical's own loss", lambda args: args.categorical),
    )

    categorical: bool = False
    """each Q-value is the mean of a softmax over atoms, which learns by cross-entropy"""
    num_atoms: int = 51
    """for each action, with --categorical"""
    min_value: float = -100.0
    """the lowest atom, and so the lowest Q-value, in the rewards that the agent learns from"""
    max_value: float = 100.0
    """the highest"""


@dataclass
class ConvNorm(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("conv_norm",)

    conv_norm: bool = False
    """LayerNorm over the channels of each convolution"""


@dataclass
class Noisy(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("noisy", "noise_scale")
    IDLE: ClassVar[tuple[Idle, ...]] = (
        needs("noisy", "noise_scale"),
        Idle(("noise_scale",), "init_from", "with --init-from, whose weights hold it", lambda args: args.init_from),
    )

    noisy: bool = False
    """explore with learned noise in the dense layers; for that alone, add --start-e 0 --end-e 0"""
    noise_scale: float = 0.5
    """the noise's size at the start"""


@dataclass
class Munchausen(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("munchausen",)
    RULES: ClassVar[dict[str, Rule]] = {
        "munchausen_alpha": Rule(Range(0, 1)),
        "munchausen_temperature": Rule(Range(1e-6, 1000)),
    }
    IDLE: ClassVar[tuple[Idle, ...]] = (
        needs("munchausen", "munchausen_alpha", "munchausen_temperature"),
        Idle(("action_gap",), "munchausen", "with --munchausen, whose bonus replaces it", lambda args: args.munchausen),
    )

    munchausen: bool = False
    """soft targets, with the log-probability of the action added to the reward; replaces --action-gap"""
    munchausen_alpha: float = 0.9
    """weight of the log-probability"""
    munchausen_temperature: float = 0.03
    """of the softmax over the Q-values"""


@dataclass
class Memory(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("recurrent", "memory_size", "window", "burn_in")
    RULES: ClassVar[dict[str, Rule]] = {
        "memory_size": Rule(Range(1, 10_000)),
        "window": Rule(Range(1, 400), only_trains=True),
        "burn_in": Rule(Range(0, 200), only_trains=True),
    }
    IDLE: ClassVar[tuple[Idle, ...]] = (needs("recurrent", "memory_size", "window", "burn_in"),)

    recurrent: bool = False
    """an LSTM before the head; --batch-size then counts windows, of which 16 are usually enough"""
    memory_size: int = 64
    """units of the LSTM"""
    window: int = 32
    """consecutive steps that are learned from together; no gradient reaches further back"""
    burn_in: int = 8
    """steps before a window that only bring the stored state up to date"""


@dataclass
class Branching(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("branching",)

    branching: bool = False
    """a head for each part of a MultiDiscrete or MultiBinary action, in place of an output for each combination"""


@dataclass
class Replays(NoParts):
    FIXED: ClassVar[tuple[str, ...]] = ("prioritized", "priority_alpha", "hindsight")
    RULES: ClassVar[dict[str, Rule]] = dict.fromkeys(
        ("priority_alpha", "priority_beta", "hindsight_share"), Rule(Range(0, 1))
    )
    IDLE: ClassVar[tuple[Idle, ...]] = (
        needs("prioritized", "priority_alpha", "priority_beta"),
        needs("hindsight", "hindsight_share"),
    )

    prioritized: bool = False
    """replay transitions with large errors more often"""
    priority_alpha: float = 0.5
    """a priority is the error's size to this power"""
    priority_beta: float = 0.4
    """the power of the importance weights at the start; it rises to 1"""
    hindsight: bool = False
    """also learn as if a goal that an episode reached later had been the desired one"""
    hindsight_share: float = 0.8
    """of each batch that gets such a goal"""


def fixed_on_resume(args_class: type) -> tuple[str, ...]:
    """The flags of its parts that shape what a checkpoint holds."""
    return tuple(name for base in args_class.__mro__ for name in vars(base).get("FIXED", ()))
