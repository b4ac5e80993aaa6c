"""Which parts cannot go together, and why. Any other two can."""

import itertools
from typing import Any

from dqn_vec_runtime import UserError, flag
from dqn_vec_runtime.public.runs import settings_near

READERS = ("conv_channels", "multi_input", "encoder", "network")
MEANINGLESS = dict.fromkeys(itertools.combinations(READERS, 2), "each of them reads the whole observation")
MEANINGLESS |= {
    ("conv_channels", "multi_input"): "the first is for an observation that is one grid; use --image-channels",
    ("atari", "multi_input"): "the Atari script's observation is one screen",
    ("atari", "hindsight"): "the Atari script's observation is one screen, with no goal",
    ("conv_channels", "hindsight"): "the first is for an observation that is one grid, with no goal",
}
MEANINGLESS |= {
    ("network", part): "such a network gives the Q-values itself; make it an --encoder"
    for part in ("recurrent", "dueling", "quantile", "categorical", "noisy")
}
MEANINGLESS |= {(own, "conv_norm"): "it changes no layer of your own module" for own in ("encoder", "network")}
MEANINGLESS["quantile", "categorical"] = "each of them is a whole head with its loss"


def check_parts(args: Any) -> None:
    for (first, second), why in MEANINGLESS.items():
        if getattr(args, first, None) and getattr(args, second):
            raise UserError(f"{flag(first)} cannot go with {flag(second)}: {why}")
    if args.categorical and args.min_value >= args.max_value:
        raise UserError(f"--min-value {args.min_value} must be less than --max-value {args.max_value}")
    if args.recurrent:
        check_windows(args)
    if args.init_from and not args.resume:
        check_same_head(args)


def check_windows(args: Any) -> None:
    if args.burn_in > args.window:
        cause = f"--burn-in {args.burn_in} is longer than --window {args.window}"
        raise UserError(f"{cause}, so some early steps of each episode would never be learned from; lower it")
    if args.buffer_size < (least := (args.window + args.n_step - 1) * args.num_envs):
        cause = f"--buffer-size {args.buffer_size} holds no whole --window of each of --num-envs {args.num_envs}"
        raise UserError(f"{cause}; use at least {least}")
    if args.compile:
        raise UserError("--compile does not take the LSTM of --recurrent; drop it")


def check_same_head(args: Any) -> None:
    """An earlier run of a script has none of these flags, and a model with a head also fits a network without."""
    if not (earlier := settings_near(str(args.init_from))):
        return
    names = [name for name in ("dueling", "noisy", "quantile", "categorical") if name in vars(args)]
    if args.quantile:
        names.append("num_quantiles")
    if args.categorical:
        names += ["num_atoms", "min_value", "max_value"]
    for name in names:
        before = earlier.get(name, False)
        if before != getattr(args, name) and (name in args.chosen or getattr(args, name)):
            cause = f"--init-from {args.init_from} was trained with {flag(name)} {before}"
            raise UserError(f"{cause}, and this run has {getattr(args, name)}; give the same")
