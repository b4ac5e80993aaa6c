"""The rules of the flags: each one's group in --help, its range, and when it has an effect.

A flag with no rule, such as one that a user has added, shapes the run, and a number must be at least 0 unless its
default is negative.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from typing import Any, Literal

from dqn_vec_runtime.base.errors import flag
from dqn_vec_runtime.base.interface import Settings


class Role(Enum):
    SHAPES = auto()  # with another value, it is another run
    ENDS = auto()  # says when the run ends, which a resume may put off
    INCIDENTAL = auto()  # says where the run is made, or what it keeps
    SENDS = auto()  # likewise, and sends the run somewhere, so no file may turn it on
    DERIVED = auto()  # the program sets it from the others
    LOCATES = auto()  # names a file or a folder for this command, and is not saved with the run


@dataclass(frozen=True)
class Range:
    low: float = 0
    high: float = math.inf
    excludes_low: bool = False
    excludes_high: bool = False

    def __contains__(self, number: float) -> bool:
        is_above = number > self.low if self.excludes_low else number >= self.low
        is_below = number < self.high if self.excludes_high else number <= self.high
        return is_above and is_below and abs(number) < 2**63

    def __str__(self) -> str:
        if self.low == -math.inf:
            return "a finite number"
        lower = f"more than {self.low}" if self.excludes_low else f"at least {self.low}"
        if self.high == math.inf:
            return f"a finite number of {lower}"
        if not (self.excludes_low or self.excludes_high):
            return f"from {self.low} to {self.high:,}"
        return f"{lower} and {'less than' if self.excludes_high else 'at most'} {self.high:,}"


@dataclass(frozen=True)
class Rule:
    range: Range | None = None  # of a number, or of each number in a tuple
    role: Role = Role.SHAPES
    only_trains: bool = False  # so --evaluate rejects it
    names_data: bool = False  # a file or a folder whose contents are part of the experiment
    group: str | None = None


@dataclass(frozen=True)
class Idle:
    """Settings that have no effect `when` the others are so. One that was asked for is rejected.

    One that only came along, from a preset or an earlier run, goes back to its default.
    """

    names: tuple[str, ...]
    switch: str  # the setting that makes them idle. Typing it overrules a config that has them
    why: str  # follows "has no effect"
    when: Callable[[Any], Any] | None = None  # takes the settings; unset, while the switch is off
    in_a_config: Literal["rejected", "dropped", "noted"] = "rejected"

    def holds(self, args: Any) -> bool:
        return bool(self.when(args)) if self.when else not getattr(args, self.switch)


def needs(switch: str, *names: str, in_a_config: Literal["rejected", "dropped"] = "rejected") -> Idle:
    return Idle(names, switch, f"without {flag(switch)}", in_a_config=in_a_config)


FRACTION = Range(0, 1)
POSITIVE = Range(0, excludes_low=True)
AT_LEAST_ONE = Range(1)
COUNT = Range(1, 100_000)
LARGE_COUNT = Range(1, 1_000_000)
ANY_NUMBER = Range(-math.inf)


def training(range: Range | None = None, role: Role = Role.SHAPES) -> Rule:
    return Rule(range, role, only_trains=True)


BY_GROUP = {
    "env": {
        "env_id": Rule(),
        "env_kwargs": Rule(),
        "wrappers": Rule(),
        "action_masks": Rule(),
        "frame_size": Rule(Range(36, 4096)),
        "clip_rewards": Rule(),
        "seed": Rule(),
    },
    "learning": {
        "config": Rule(role=Role.LOCATES),
        "total_timesteps": training(AT_LEAST_ONE, Role.ENDS),
        "learning_starts": training(),
        "train_frequency": training(AT_LEAST_ONE),
        "gradient_steps": training(COUNT),
        "batch_size": training(AT_LEAST_ONE),
        "buffer_size": training(AT_LEAST_ONE),
        "learning_rate": training(),
        "anneal_lr": training(),
        "gamma": training(FRACTION),
        "n_step": training(COUNT),
        "target_network_frequency": training(AT_LEAST_ONE),
        "tau": training(Range(0, 1, excludes_low=True)),
        "double_dqn": training(),
        "action_gap": training(Range(0, 1, excludes_high=True)),
        "huber": training(),
        "huber_delta": Rule(POSITIVE),
        "max_grad_norm": training(),
        "reward_scale": training(POSITIVE),
        "normalize_rewards": Rule(),
        "random_shift": training(),
        "hidden_sizes": Rule(COUNT),
        "conv_channels": Rule(COUNT),
        "pad_edges": Rule(),
        "layer_norm": Rule(),
        "normalize_obs": Rule(),
    },
    "exploration": {
        "start_e": training(FRACTION),
        "end_e": training(FRACTION),
        "exploration_fraction": training(),
        "exploration_hold": training(LARGE_COUNT),
        "short_holds": training(),
    },
    "evaluation": {
        "evaluate": Rule(role=Role.LOCATES),
        "eval_episodes": Rule(LARGE_COUNT),
        "eval_frequency": training(),
        "eval_epsilon": Rule(FRACTION),
        "eval_max_steps": Rule(AT_LEAST_ONE),
        "eval_env_kwargs": Rule(),
        "eval_wrappers": Rule(),
        "eval_whole_batch": Rule(),
        "save_best": training(),
        "stop_return": training(ANY_NUMBER, Role.ENDS),
    },
    "checkpoints": {
        "run_dir": training(role=Role.LOCATES),
        "resume": Rule(role=Role.LOCATES),
        "auto_resume": Rule(role=Role.LOCATES),
        "inexact_resume": Rule(role=Role.INCIDENTAL),
        "init_from": training(),
        "checkpoint_frequency": training(role=Role.INCIDENTAL),
        "keep_checkpoints": training(AT_LEAST_ONE, Role.INCIDENTAL),
        "save_model": Rule(role=Role.INCIDENTAL),
        "upload_model": training(role=Role.SENDS),
        "hf_entity": Rule(role=Role.INCIDENTAL),
    },
    "logging": {
        "exp_name": Rule(),
        "log_frequency": training(role=Role.INCIDENTAL),
        "log_info": Rule(),
        "capture_video": Rule(role=Role.INCIDENTAL),
        "track": training(role=Role.SENDS),
        "wandb_project_name": Rule(role=Role.INCIDENTAL),
        "wandb_entity": Rule(role=Role.INCIDENTAL),
    },
    "speed": {
        "num_envs": Rule(COUNT),
        "vector_env": Rule(),
        "device": Rule(role=Role.INCIDENTAL),
        "cuda": Rule(role=Role.INCIDENTAL),
        "torch_threads": Rule(Range(0, 1024), Role.INCIDENTAL),
        "compile": training(),
        "fast_path": training(role=Role.INCIDENTAL),
        "precision": Rule(),
        "torch_deterministic": Rule(),
        "portable": Rule(),
    },
}
RULES = {name: replace(rule, group=group) for group, rules in BY_GROUP.items() for name, rule in rules.items()}
IDLE = (
    needs("huber", "huber_delta"),
    Idle(("short_holds",), "exploration_hold", "with --exploration-hold 1", lambda args: args.exploration_hold == 1),
    Idle(("fast_path",), "compile", "with --compile", lambda args: args.compile),
    needs("track", "wandb_project_name", "wandb_entity", in_a_config="dropped"),  # since no file turns that on
    needs("upload_model", "hf_entity", in_a_config="dropped"),
)
NOT_SAVED = tuple(name for name, rule in RULES.items() if rule.role is Role.LOCATES)
INCIDENTAL = tuple(name for name, rule in RULES.items() if rule.role in (Role.INCIDENTAL, Role.SENDS))
SENDING = tuple(sorted(name for name, rule in RULES.items() if rule.role is Role.SENDS))


def rules_of(args: Settings) -> dict[str, Rule]:
    """For every flag of this program."""
    given: dict[str, Rule] = {}
    for base in reversed(type(args).__mro__):
        given |= vars(base).get("RULES", {})
    return {setting.name: given.get(setting.name, Rule()) for setting in fields(args) if setting.compare}


def idle_rules_of(args: Settings) -> list[Idle]:
    return [idle for base in reversed(type(args).__mro__) for idle in vars(base).get("IDLE", ())]


def names_with(args: Settings, *roles: Role) -> set[str]:
    return {name for name, rule in rules_of(args).items() if rule.role in roles}


def switches_of(args: Settings) -> dict[str, str]:
    """For each setting that has an effect only while another is on, that other."""
    return {name: idle.switch for idle in idle_rules_of(args) if idle.when is None for name in idle.names}
