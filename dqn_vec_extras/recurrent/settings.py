"""The recipe's flags."""

import math
from dataclasses import dataclass

import torch

import dqn_vec
from dqn_vec_extras._common.room import WEIGHT_COPIES, check_fits
from dqn_vec_runtime import Range, Rule, UserError

FIXED_ON_RESUME = (*dqn_vec.FIXED_ON_RESUME, "memory_size", "window", "burn_in")
FLOATS_A_UNIT = 16  # roughly, for each step of an update: the LSTM's gates and states, and their gradients


@dataclass
class Args(dqn_vec.Args):
    """DQN with a memory. Every step count is in transitions, summed over all envs."""

    EXAMPLES = ("--config memory",)
    RULES = {
        "memory_size": Rule(Range(1, 10_000)),
        "window": Rule(Range(1, 400), only_trains=True),
        "burn_in": Rule(Range(0, 200), only_trains=True),
    }

    exp_name: str = "recurrent"
    """names the run folder and the model file"""
    memory_size: int = 64
    """units of the LSTM"""
    window: int = 32
    """consecutive steps that are learned from together; no gradient reaches further back"""
    burn_in: int = 8
    """steps before a window that only bring the stored state up to date"""
    batch_size: int = 16
    """windows in one update"""
    hidden_sizes: tuple[int, ...] = (64,)
    """widths of the fully connected layers before the LSTM"""


def finish_settings(args: Args) -> Args:
    if args.burn_in > args.window:
        cause = f"--burn-in {args.burn_in} is longer than --window {args.window}"
        raise UserError(f"{cause}, so some early steps of each episode would never be learned from; lower it")
    if args.buffer_size < (least := (args.window + args.n_step - 1) * args.num_envs):
        cause = f"--buffer-size {args.buffer_size} holds no whole --window of each of --num-envs {args.num_envs}"
        raise UserError(f"{cause}; use at least {least}")
    if args.compile:
        raise UserError("--compile does not take this recipe's LSTM; drop it")
    return args


def check_room(args: Args, obs_shape: tuple[int, ...], device: torch.device) -> None:
    size = args.memory_size
    states = 2 * size * args.buffer_size
    check_fits(states, f"the states of --memory-size {size} for --buffer-size {args.buffer_size}")
    steps = args.batch_size * (args.burn_in + args.window + args.n_step)
    update = steps * (math.prod(obs_shape) + 3 * sum(args.hidden_sizes) + FLOATS_A_UNIT * size)
    cause = f"--batch-size {args.batch_size} with --window {args.window} and --memory-size {size}"
    check_fits(update + WEIGHT_COPIES * 5 * size**2, cause, device)
