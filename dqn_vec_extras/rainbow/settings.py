"""The recipe's flags, and which of the two scripts a command line is meant for."""

import math
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras._common.room import WEIGHT_COPIES, check_fits
from dqn_vec_runtime import Idle, Range, Role, Rule, Support, UserError, flag, needs
from dqn_vec_runtime.public.envs import ale_settings
from dqn_vec_runtime.public.runs import settings_near
from dqn_vec_runtime.public.settings import find_config, parse_flags, read_settings, typed_names

MAX_QUANTILES = 1000  # the loss compares every one with every other
LOSS_COPIES = 6  # of that table of comparisons, at the peak of an update
SWITCHES = ("dueling", "prioritized", "quantile", "noisy", "munchausen")
FIXED_ON_RESUME = (*SWITCHES, "num_quantiles", "priority_alpha", "noise_scale")
ONLY_ATARI = vars(dqn_vec_atari.Args()).keys() - vars(dqn_vec.Args()).keys()


@dataclass
class Parts:
    EXAMPLES: ClassVar[tuple[str, ...]] = ("--config minatar --dueling --prioritized", "--config pong --noisy")
    RULES: ClassVar[dict[str, Rule]] = {
        "atari": Rule(role=Role.DERIVED),
        "priority_alpha": Rule(Range(0, 1)),
        "priority_beta": Rule(Range(0, 1)),
        "munchausen_alpha": Rule(Range(0, 1)),
        "munchausen_temperature": Rule(Range(1e-6, 1000)),
        "num_quantiles": Rule(Range(1, MAX_QUANTILES)),
    }
    IDLE: ClassVar[tuple[Idle, ...]] = (
        needs("prioritized", "priority_alpha", "priority_beta"),
        needs("quantile", "num_quantiles"),
        needs("noisy", "noise_scale"),
        needs("munchausen", "munchausen_alpha", "munchausen_temperature"),
        Idle(("noise_scale",), "init_from", "with --init-from, whose weights hold it", lambda args: args.init_from),
        Idle(("action_gap",), "munchausen", "with --munchausen, whose bonus replaces it", lambda args: args.munchausen),
    )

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


AnyArgs = Args | AtariArgs


@dataclass
class Clues:
    """The flags whose values tell which script is meant, and so which flags and defaults the rest of a line has."""

    atari: bool = False
    env_id: str = ""
    vector_env: str = ""
    config: str | None = None
    init_from: str | None = None
    evaluate: str | None = None
    run_dir: str | None = None
    resume: str | None = None


def script_of(args: AnyArgs) -> Any:
    return dqn_vec_atari if isinstance(args, AtariArgs) else dqn_vec


def class_for(typed: dict[str, Any]) -> type[AnyArgs]:
    """--atari or --no-atari decides; else a setting that only one script has; else the env."""
    given: dict[str, Any] = {}
    for name in ("init_from", "evaluate", "run_dir", "resume"):
        if typed.get(name):
            given |= settings_near(typed[name])
    if typed.get("config"):
        given |= read_settings(find_config(str(typed["config"]), Path(dqn_vec.__file__).parent))
    given |= typed
    if "atari" in given:
        return AtariArgs if given["atari"] else Args
    if given.keys() & ONLY_ATARI or given.get("vector_env") == "ale":
        return AtariArgs
    is_game = "conv_channels" not in given and ale_settings(str(given.get("env_id")))
    return AtariArgs if is_game else Args


def parse_args(argv: list[str] | None = None, args_class: type[AnyArgs] = Args) -> Any:
    """An `Args` or an `AtariArgs`, whichever the command line is meant for."""
    words = sys.argv[1:] if argv is None else argv
    if args_class is Args:
        parsed: Any = parse_flags(Clues, words, return_unknown_args=True, add_help=False)
        clues = asdict(parsed[0])
        args_class = class_for({name: clues.get(name) for name in typed_names(words)})
    return support_for(args_class).parse_args(words, args_class)


def check_same_network(args: AnyArgs) -> None:
    """--init-from takes the env and the layers' sizes from the earlier run, but not the switches."""
    if not (earlier := settings_near(str(args.init_from))):
        return
    names = ["dueling", "noisy", "quantile"]
    if args.quantile:
        names.append("num_quantiles")
    for name in names:
        before, now = earlier.get(name, False), getattr(args, name)
        if before != now:
            cause = f"--init-from {args.init_from} was trained with {flag(name)} {before}"
            raise UserError(f"{cause}, and this run has {now}; give the same")


def check_quantiles_fit(args: AnyArgs, obs_shape: tuple[int, ...], num_actions: int) -> None:
    outputs = num_actions * args.num_quantiles
    inputs = args.hidden_sizes[-1] if args.hidden_sizes else math.prod(obs_shape)
    update = LOSS_COPIES * args.batch_size * (args.num_quantiles**2 + outputs)
    cause = f"--num-quantiles {args.num_quantiles} with --batch-size {args.batch_size}"
    check_fits(WEIGHT_COPIES * inputs * outputs + update, cause, script_of(args).choose_device(args))


def finish_settings(args: AnyArgs) -> AnyArgs:
    if args.atari and not isinstance(args, AtariArgs):
        raise UserError("these settings are for Atari; use rainbow.AtariArgs in place of rainbow.Args")
    if args.init_from and not args.resume:
        check_same_network(args)
    return replace(args, atari=isinstance(args, AtariArgs))


def declare(script: Any, args_class: type[AnyArgs]) -> Support:
    fixed = (*script.fixed_on_resume, *FIXED_ON_RESUME)
    return Support(script.for_recipe(args_class, fixed_on_resume=fixed, finish_settings=finish_settings))


VECTOR_SUPPORT = declare(dqn_vec.script, Args)
ATARI_SUPPORT = declare(dqn_vec_atari.script, AtariArgs)


def support_for(args_class: type) -> Support:
    return ATARI_SUPPORT if issubclass(args_class, AtariArgs) else VECTOR_SUPPORT


def checked(args: AnyArgs) -> Any:
    return support_for(type(args)).checked(args)
