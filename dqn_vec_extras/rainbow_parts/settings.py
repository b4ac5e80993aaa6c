"""The recipe's flags, and which of the two scripts a command line is meant for."""

import argparse
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dqn_vec
import dqn_vec_atari
from dqn_vec import UserError, flag

MAX_QUANTILES = 1000  # the loss compares every one with every other
NETWORK_SWITCHES = ("dueling", "quantile", "num_quantiles", "noisy")


@dataclass
class Parts:
    exp_name: str = "rainbow"
    """names the run folder and the model file"""
    atari: bool = False
    """build on dqn_vec_atari.py, with its flags and defaults; on by itself for ALE's games"""

    dueling: bool = False
    """learn a state's value apart from its actions' advantages"""
    prioritized: bool = False
    """replay transitions with large errors more often"""
    quantile: bool = False
    """learn the quantiles of the return, and act on their mean"""
    noisy: bool = False
    """explore with learned noise in the dense layers; for that alone, add --start-e 0 --end-e 0"""
    munchausen: bool = False
    """soft targets, with the log-probability of the action added to the reward; replaces --action-gap"""

    priority_alpha: float = 0.5
    """a priority is the error's size to this power"""
    priority_beta: float = 0.4
    """the power of the importance weights at the start; it rises to 1"""
    num_quantiles: int = 32
    """for each action, with --quantile"""
    noise_scale: float = 0.5
    """the noise's size at the start"""
    munchausen_alpha: float = 0.9
    """weight of the log-probability"""
    munchausen_temperature: float = 0.03
    """of the softmax over the Q-values"""


@dataclass
class Args(Parts, dqn_vec.Args):
    """DQN with Rainbow's parts, each behind a switch. Every step count is in transitions, summed over all envs."""


@dataclass
class AtariArgs(Parts, dqn_vec_atari.Args):
    """Atari DQN with Rainbow's parts, each behind a switch. Every step count is in transitions, over all envs."""


def script_of(args: Any) -> Any:
    return dqn_vec_atari if isinstance(args, AtariArgs) else dqn_vec


def settings_near(path: str | Path) -> dict[str, Any]:
    """Those of the run that a folder, model or checkpoint belongs to, if it has any."""
    folder = Path(path) if Path(path).is_dir() else Path(path).parent
    folder = folder.parent if folder.name == "checkpoints" else folder
    is_known = Path(path).exists() and dqn_vec.holds_a_run(folder)
    return dqn_vec.read_settings(folder / "config.json") if is_known else {}


def class_for(typed: dict[str, Any]) -> Any:
    """--atari or --no-atari decides; else a setting that only one script has; else the env."""
    given: dict[str, Any] = {}
    for name in ("init_from", "evaluate", "run_dir", "resume"):
        given |= settings_near(typed[name]) if typed.get(name) else {}
    if typed.get("config"):
        given |= dqn_vec.read_settings(dqn_vec.find_config(typed["config"]))
    given |= {name: value for name, value in typed.items() if value is not None}
    if "atari" in given:
        is_atari = given["atari"]
    elif "frame_size" in given or "conv_channels" in given:
        is_atari = "frame_size" in given
    else:
        is_atari = dqn_vec_atari.ale_settings(str(given.get("env_id")))
    return AtariArgs if is_atari else Args


def parse_args(argv: list[str] | None = None, args_class: Any = Args) -> Any:
    """An `Args` or an `AtariArgs`, whichever the command line is meant for."""
    glance = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    glance.add_argument("--atari", action=argparse.BooleanOptionalAction)
    for name in ("env_id", "frame_size", "config", "init_from", "evaluate", "run_dir", "resume"):
        glance.add_argument(*{flag(name), f"--{name}"}, dest=name, nargs="?")
    with suppress(argparse.ArgumentError):  # the real parser says what is wrong
        args_class = class_for(vars(glance.parse_known_args(argv)[0])) if args_class is Args else args_class
    script: Any = dqn_vec_atari if issubclass(args_class, AtariArgs) else dqn_vec
    return script.parse_args(argv, args_class)


def checked(args: Any) -> Any:
    script = script_of(args)
    args = script.checked(args)
    if args.atari and script is dqn_vec:
        raise UserError("these settings are for Atari; use rainbow.AtariArgs in place of rainbow.Args")
    ranges = {"priority_alpha": (0, 1), "priority_beta": (0, 1), "munchausen_alpha": (0, 1),
              "munchausen_temperature": (1e-6, 1000), "num_quantiles": (1, MAX_QUANTILES)}  # fmt: skip
    for name, (low, high) in ranges.items():
        if not low <= getattr(args, name) <= high:
            raise UserError(f"{flag(name)} {getattr(args, name)} is out of range; use from {low} to {high:,}")
    if args.init_from and not args.resume and changes_network(args):
        earlier = settings_near(args.init_from)
        for name in (name for name in NETWORK_SWITCHES if earlier and earlier.get(name, 0) != getattr(args, name)):
            raise UserError(f"--init-from {args.init_from} was trained with {flag(name)} {earlier.get(name, False)}, "
                            f"and this run has {getattr(args, name)}; give the same")  # fmt: skip
    return replace(args, atari=script is dqn_vec_atari)


def changes_network(args: Any) -> bool:
    return args.dueling or args.quantile or args.noisy
