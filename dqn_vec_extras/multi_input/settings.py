"""The recipe's flags."""

from dataclasses import dataclass

import gymnasium as gym

import dqn_vec
from dqn_vec_runtime import Range, Rule, UserError, refuse_idle
from dqn_vec_runtime.public.envs import is_image

IMAGE_SIZES = ("image_channels", "image_features")
VECTOR_SIZES = ("vector_features",)
FIXED_ON_RESUME = (*dqn_vec.FIXED_ON_RESUME, *IMAGE_SIZES, *VECTOR_SIZES, "pad_edges")
WIDEST = 4096


@dataclass
class Args(dqn_vec.Args):
    """DQN with an encoder for each part of an observation. Every step count is in transitions, over all envs."""

    EXAMPLES = ("--env-id dqn_vec_extras.parcels:Parcels",)
    RULES = dict.fromkeys((*IMAGE_SIZES, *VECTOR_SIZES), Rule(Range(1, WIDEST)))

    exp_name: str = "multi_input"
    """names the run folder and the model file"""
    image_channels: tuple[int, ...] = (32, 64, 64)
    """channels of each image's convolutions, in place of --conv-channels"""
    image_features: int = 256
    """width of the dense layer that follows them"""
    pad_edges: bool = True
    """pad where a stride would skip an image's last rows and columns"""
    vector_features: int = 64
    """width of the dense layer that encodes each vector or discrete part"""


def finish_settings(args: Args) -> Args:
    if args.conv_channels:
        raise UserError("--conv-channels is for an observation that is one grid; use --image-channels in its place")
    return args


def refuse_unused_sizes(args: Args, parts: list[gym.Space]) -> None:
    if not any(map(is_image, parts)):
        refuse_idle(args, IMAGE_SIZES, "env_id", f"on {args.env_id}, which shows no image")
    if all(map(is_image, parts)):
        refuse_idle(args, VECTOR_SIZES, "env_id", f"on {args.env_id}, which shows only images")
