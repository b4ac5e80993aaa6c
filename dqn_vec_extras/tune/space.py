"""The settings that a search varies, and the values that each may take."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dqn_vec_extras._common.options import require
from dqn_vec_extras._running.axes import Axis, setting_of
from dqn_vec_runtime import UserError, flag

Params = dict[str, str | float]  # a choice is the text that was typed for it

SHARED = (
    "gamma=0.9,0.95,0.98,0.99,0.995", "n-step=1,3,5", "exploration-fraction=0.05..0.6", "end-e=0.01..0.2:log",
    "double-dqn=true,false", "layer-norm=true,false", "anneal-lr=true,false", "huber=true,false",
)  # fmt: skip
FOR_VECTORS = (
    "learning-rate=1e-4..1e-2:log", "batch-size=64,128,256", "train-frequency=4,8,16",
    "target-network-frequency=50..2000:log", "normalize-obs=true,false",
)  # fmt: skip
FOR_FRAMES = (
    "learning-rate=3e-5..1e-3:log", "batch-size=32,64", "train-frequency=4,8,16",
    "target-network-frequency=500..10000:log",
)  # fmt: skip
AROUND_GENERAL = (
    "learning-rate=5e-4..8e-3:log", "gamma=0.9,0.97,0.99,0.997", "n-step=1,3,6,10", "batch-size=64,128,256",
    "train-frequency=4,8,16", "target-network-frequency=50..1000:log", "exploration-fraction=0.1..0.6",
    "end-e=0.005..0.15:log", "exploration-hold=2,10,50", "action-gap=0,0.5,0.8", "double-dqn=true,false",
)  # fmt: skip
# What the presets for vector observations have in common. A search of the default space tries it early.
GOOD_GUESS: Params = {
    "gamma": "0.99", "n_step": "3", "exploration_fraction": 0.2, "end_e": 0.02, "double_dqn": "true",
    "layer_norm": "true", "anneal_lr": "true", "huber": "false", "learning_rate": 1e-3, "batch_size": "128",
    "train_frequency": "8", "target_network_frequency": 500,
}  # fmt: skip
# Trials could not be compared if these differed, or any setting whose name begins with eval_.
NOT_SEARCHABLE = ("seed", "env_id", "exp_name", "total_timesteps", "stop_return", "stop_at", "config", "run_dir",
                  "resume", "auto_resume", "evaluate", "updates", "log", "held_out")  # fmt: skip
# The weights of --init-from fit one network.
SHAPE_THE_NETWORK = ("hidden_sizes", "conv_channels", "layer_norm", "normalize_obs", "frame_size", "dueling", "noisy",
                     "quantile", "num_quantiles", "multi_input", "recurrent", "memory_size", "branching")  # fmt: skip
MAX_VALUES = 100  # of one setting


@dataclass
class Choice:
    options: dict[str, list[str]]  # the flags of each

    def distribution(self) -> Any:
        return require("optuna", "tune").distributions.CategoricalDistribution(tuple(self.options))

    def extremes(self) -> list[Any]:
        return list(self.options)

    def flags(self, value: Any) -> list[str]:
        return self.options[value]


@dataclass
class Range:
    name: str
    low: float
    high: float
    log: bool
    whole: bool

    def distribution(self) -> Any:
        kinds = require("optuna", "tune").distributions
        if self.whole:
            return kinds.IntDistribution(int(self.low), int(self.high), self.log)
        return kinds.FloatDistribution(self.low, self.high, self.log)

    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    def tidy(self, value: float) -> float:
        """More digits would only look precise."""
        return value if self.whole else min(max(float(f"{value:.4g}"), self.low), self.high)

    def flags(self, value: Any) -> list[str]:
        return [flag(self.name), str(int(value) if self.whole else value)]


Space = dict[str, Choice | Range]


def default_space(total: int, reads_frames: bool, left_alone: set[str]) -> tuple[str, ...]:
    if reads_frames:
        words = [*FOR_FRAMES, f"learning-starts={min(total // 10, 20_000)}"]
    else:
        sizes = sorted({max(2_000, min(total // share, 1_000_000 // share)) for share in (1, 5)})
        words = [*FOR_VECTORS, f"learning-starts={min(total // 10, 1_000)}", f"buffer-size={','.join(map(str, sizes))}"]
    return tuple(word for word in (*words, *SHARED) if setting_of(word) not in left_alone)


def space_around_general(left_alone: set[str]) -> tuple[str, ...]:
    return tuple(word for word in AROUND_GENERAL if setting_of(word) not in left_alone)


def check_spelling(axis: Axis) -> None:
    """1e-4...1e-2 would end at .1e-2."""
    if "..." in axis.text:
        axis.refuse(f"a range has two dots; write {axis.spelled(re.sub(r'[.]{3,}', '..', axis.text))}")
    if "," in axis.text:
        with suppress(ValueError):
            mended = axis.text.replace(",", "" if axis.kind is int else ".")
            if len([float(end) for end in mended.removesuffix(":log").split("..")]) == 2:
                axis.refuse(f"a range has no commas; write {axis.spelled(mended)}")
    axis.check_thousands()


def parse_range(axis: Axis) -> Range:
    check_spelling(axis)
    log = axis.text.endswith(":log")
    try:
        low, high = map(float, axis.text.removesuffix(":log").split(".."))
    except ValueError:
        axis.refuse("expected LOW..HIGH or LOW..HIGH:log, such as 1e-4..1e-2:log")
    if not (0 if log else -math.inf) < low < high < math.inf:
        also = ", and more than 0 with :log" if log else ""
        axis.refuse(f"LOW must be less than HIGH{also}")
    if axis.kind is int and not (low.is_integer() and high.is_integer()):
        axis.refuse(f"{flag(axis.name)} takes whole numbers")
    return Range(axis.name, low, high, log, axis.kind is int)


def parse_space(words: tuple[str, ...], defaults: Any, typed: set[str]) -> Space:
    """From words like those of a sweep's --grid, where a number may also be given a range."""
    space: Space = {}
    for word in words:
        axis = Axis("--space", word, defaults)
        name = axis.name
        if not axis.text:
            axis.refuse("expected a flag of the script and its values, such as n-step=1,3,5")
        if name in NOT_SEARCHABLE or name.startswith("eval_"):
            axis.refuse(f"trials that differ in {flag(name)} cannot be compared; set it after the --")
        if name in space or name in typed:
            axis.refuse(f"{flag(name)} is given twice; either search it or set it after the --")
        if len(axis.values) > MAX_VALUES:
            axis.refuse(f"{len(axis.values):,} values are too many; give up to {MAX_VALUES}, or a range as LOW..HIGH")
        is_a_range = ".." in axis.text and axis.kind in (int, float)
        space[name] = parse_range(axis) if is_a_range else Choice(axis.choices())
    if not space:
        raise UserError("every setting of the default space is fixed after the --; name others in --space")
    return space


def flags_of(space: Space, params: Params) -> list[str]:
    return [word for name, value in params.items() for word in space[name].flags(value)]
