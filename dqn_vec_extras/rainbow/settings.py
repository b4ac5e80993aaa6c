"""The recipe's flags, and which of the two scripts a command line is meant for."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dqn_vec
import dqn_vec_atari
from dqn_vec import UserError, flag

MAX_QUANTILES = 1000  # the loss compares every one with every other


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
    quantile: bool = True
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
    """Those of the run that a folder, model or checkpoint belongs to, unless it is another program's."""
    folder = Path(path) if Path(path).is_dir() else Path(path).parent
    config = (folder.parent if folder.name == "checkpoints" else folder) / "config.json"
    is_ours = Path(path).exists() and config.is_file() and b'"format_version"' in config.read_bytes()
    return dqn_vec.read_settings(config) if is_ours else {}


def class_for(typed: dict[str, Any]) -> Any:
    """--atari or --no-atari decides; else a setting that only one script has; else the env."""
    given: dict[str, Any] = {}
    for name in ("init_from", "evaluate", "run_dir", "resume"):
        given |= settings_near(str(typed[name])) if typed.get(name) else {}
    if isinstance(typed.get("config"), str | Path):
        given |= dqn_vec.read_settings(dqn_vec.find_config(str(typed["config"])))
    given |= typed
    if "atari" in given:
        return AtariArgs if given["atari"] else Args
    if given.keys() & {"frame_size", "clip_rewards", "precision"} or given.get("vector_env") == "ale":
        return AtariArgs
    is_game = "conv_channels" not in given and dqn_vec_atari.ale_settings(str(given.get("env_id")))
    return AtariArgs if is_game else Args


def glance(argv: list[str]) -> dict[str, Any]:
    """Each typed setting's first word, or whether a switch is on. The real parser checks them later."""
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed: dict[str, Any] = {}
    for word, after in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--"):
            name = word[2:].replace("-", "_")
            typed[name.removeprefix("no_")] = after if not after.startswith("--") else not name.startswith("no_")
    return typed


def parse_args(argv: list[str] | None = None, args_class: Any = Args) -> Any:
    """An `Args` or an `AtariArgs`, whichever the command line is meant for."""
    if args_class is Args:
        args_class = class_for(glance(sys.argv[1:] if argv is None else argv))
    return script_of(args_class()).parse_args(argv, args_class)


def check_same_network(args: Any) -> None:
    """--init-from takes the env and the layers' sizes from the earlier run, but not the switches."""
    earlier = settings_near(args.init_from)
    for name in ("dueling", "noisy", "quantile", *["num_quantiles"] * args.quantile) if earlier else ():
        if (before := earlier.get(name, False)) != getattr(args, name):
            raise UserError(f"--init-from {args.init_from} was trained with {flag(name)} {before}, and this run has "
                            f"{getattr(args, name)}; give the same")  # fmt: skip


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
    if args.init_from and not args.resume:
        check_same_network(args)
    return replace(args, atari=script is dqn_vec_atari)
