"""The recipe's flags, and the checks on them."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import dqn_vec_atari
from dqn_vec_extras._common.room import check_fits
from dqn_vec_extras.labels import Label
from dqn_vec_runtime import Idle, Range, Rule, UserError, needs, refuse_idle

REWARD = "reward"  # the one label that every env has
FOR_IMITATION = ("imitation_temperature", "elite_fraction", "elite_bar", "elite_by")
FOR_MAPS = ("map_classes", "map_batch_size", "image_frequency")
STEP_FLOATS = 1500  # that the predictor keeps for each imagined step
MAP_COPIES = 6  # of a predicted map, at the peak of an update


def is_plain_dqn(args: Any) -> bool:
    return not (args.imitation_weight or args.prediction_weight)


@dataclass
class Args(dqn_vec_atari.Args):
    """Pixel DQN with self-imitation and prediction. Every step count is in transitions, summed over all envs."""

    EXAMPLES = ("--config key-door",)
    RULES = {
        "sequence_batch_size": Rule(Range(1)),
        "imitation_temperature": Rule(Range(0, excludes_low=True)),
        "elite_fraction": Rule(Range(0, 1, excludes_low=True)),
        "elite_bar": Rule(Range(-math.inf)),
        "horizon": Rule(Range(1)),
        "map_classes": Rule(Range(1, 256)),
        "map_batch_size": Rule(Range(1)),
    }
    IDLE = (
        Idle(("normalize_rewards",), "imitation_weight", "on stored returns; use --reward-scale", lambda args: True),
        needs("imitation_weight", *FOR_IMITATION),
        needs("prediction_weight", "labels", "horizon", *FOR_MAPS),
        Idle(("sequence_batch_size",), "imitation_weight", "while both of the recipe's weights are 0", is_plain_dqn),
    )

    exp_name: str = "self_imitation"
    sequence_batch_size: int = 32
    """windows in one update, for each of the two losses"""

    imitation_weight: float = 0.01
    """of the loss for the elite episodes' actions; 0 turns it off"""
    imitation_temperature: float = 0.1
    """divides the Q-values to make the logits that imitate"""
    elite_fraction: float = 0.1
    """the top share of the finished episodes in the replay"""
    elite_bar: float | None = None
    """the score that an elite episode must exceed; unset, the worst one's"""
    elite_by: Literal["return", "length"] = "return"
    """an episode's score"""

    prediction_weight: float = 0.1
    """of the loss for predicting the labels; 0 turns it off"""
    labels: str = REWARD
    """what to predict, separated by commas: keys of the env's info, or reward"""
    horizon: int = 4
    """steps predicted ahead"""
    map_classes: int = 8
    """classes in a label that is a map; 255 stands for no class"""
    map_batch_size: int = 8
    """windows of a batch for which maps are predicted"""
    image_frequency: int = 10_000
    """transitions between TensorBoard pictures of predicted and true maps; 0 for none"""


def label_names(args: Args) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in args.labels.split(",") if name.strip()))


def finish_settings(args: Args) -> Args:
    if args.buffer_size < (least := args.sequence_batch_size + args.num_envs * args.horizon):
        cause = f"--buffer-size {args.buffer_size} holds too few windows of --horizon {args.horizon}"
        raise UserError(f"{cause}; use at least {least}")
    if args.prediction_weight and not label_names(args):
        raise UserError("--labels names nothing to predict; name some, or use --prediction-weight 0")
    if args.vector_env not in ("sync", "async") and set(label_names(args)) - {REWARD}:
        raise UserError(f"--labels are copied env by env, so --vector-env {args.vector_env} has only {REWARD}")
    return args


def check_with_labels(args: Args, labels: dict[str, Label]) -> None:
    """What can be checked only once the env has shown its labels."""
    pixels = sum(math.prod(label.shape) for label in labels.values() if label.is_map)
    if not pixels:
        refuse_idle(args, FOR_MAPS, "labels", "unless one of --labels is a map")
    if args.imitation_weight or args.prediction_weight:
        windows = args.sequence_batch_size
        frames = windows * args.frame_size**2 * (16 + args.horizon / 4)  # the first layers' outputs, and bytes
        maps = MAP_COPIES * min(windows, args.map_batch_size) * args.map_classes * pixels
        cause = f"--sequence-batch-size {windows} with --horizon {args.horizon}"
        if pixels:
            cause += f", --map-batch-size {args.map_batch_size} and --map-classes {args.map_classes}"
        check_fits(frames + args.horizon * (windows * STEP_FLOATS + maps), cause, dqn_vec_atari.choose_device(args))
