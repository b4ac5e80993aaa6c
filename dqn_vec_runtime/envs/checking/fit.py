"""Whether a script can read an env's observations, and what to do if not."""

import json
import shlex
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import AnyScript, Json
from dqn_vec_runtime.base.secrets import masked
from dqn_vec_runtime.envs.checking.boundary import CheckedEnv
from dqn_vec_runtime.envs.spaces import parts_of

LARGEST_FLAT_IMAGE = 4000  # values
LEAST_GREY_SIDE = 16  # a smaller array of two axes is more often a table or a few stacked vectors
RECIPE = "dqn-vec train --multi-input"


def is_image(space: Any) -> bool:
    """A grey image, a grid with channels, or a stack of those."""
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return False
    return len(space.shape) in (3, 4) or (len(space.shape) == 2 and min(space.shape) >= LEAST_GREY_SIDE)


def has_image_inside(space: gym.Space) -> bool:
    """In a Dict or a Tuple, where no script can give it convolutions."""
    return any(path and is_image(part) for path, part in parts_of(space))


def check_observations(env: CheckedEnv, args: Any, script: AnyScript) -> None:
    if script.frames:
        shown = masked({"kwargs": args.env_kwargs, "wrappers": args.wrappers})
        check_screen(env, shown["kwargs"], shown["wrappers"])
    elif args.conv_channels:
        check_grid(env, len(args.conv_channels))
    else:
        check_flat(env, args.reading.has_encoders)


def check_flat(env: CheckedEnv, reads_images: bool = False) -> None:
    """`reads_images` is for a network that takes the images out of the flat observation again."""
    check_fixed_size(env)
    space = env.observation_space
    if reads_images:
        return
    if has_image_inside(space):
        env.notes.append(f"note: {env.env_id}'s images are flattened for dense layers; for convolutions, use {RECIPE}")
    elif is_image(space) and gym.spaces.flatdim(space) > LARGEST_FLAT_IMAGE:
        way = "for convolutions, use --conv-channels 16 or dqn_vec_atari.py"
        env.notes.append(f"note: images of shape {space.shape} are flattened for dense layers; {way}")


def check_fixed_size(env: CheckedEnv) -> None:
    space = env.observation_space
    unfit = []
    for path, part in parts_of(space):
        try:
            gym.spaces.flatdim(part)
        except (ValueError, NotImplementedError):
            unfit.append(path)
    if unfit:
        keys = space.keys() if isinstance(space, gym.spaces.Dict) else []
        keep = [key for key in keys if key not in [path[0] for path in unfit]]
        way = f'"FilterObservation({keep})"' if keep else "file.py:YourObservationWrapper"
        where = "".join(f" under {key!r}" for key in unfit[0])
        raise UserError(f"--env-id {env.env_id} has observations of no fixed size{where}; add --wrappers {way}")


def check_grid(env: CheckedEnv, layers: int) -> None:
    space, shape = env.observation_space, env.observation_space.shape or ()
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) or len(shape) != 3:
        way = "add --wrappers file.py:YourObservationWrapper (for MiniGrid, minigrid.wrappers:ImgObsWrapper)"
        if len(shape) == 2:
            way = f"add --wrappers 'ReshapeObservation({(1, *shape)})'"
        if has_image_inside(space):
            way = f"drop it and use {RECIPE}, or {way}"
        raise UserError(f"--conv-channels needs a 3-D Box, and {env.env_id} has {space}; {way}")
    first, middle, last = shape
    channels_first = first != middle and (middle == last or first < last)
    channels, *sides = shape if channels_first else (last, first, middle)
    if middle not in (first, last):
        env.notes.append(f"note: --conv-channels reads {shape} as {channels} channels of {sides[0]}x{sides[1]}")
    if min(sides) < (least := 1 + 2 * layers):
        need = f"--conv-channels needs sides of at least {least} for that many layers"
        raise UserError(f"{need}, and {env.env_id} has {sides[0]}x{sides[1]}; use fewer")


def check_screen(env: CheckedEnv, env_kwargs: Json, wrappers: list[str]) -> None:
    """The last two are fit to be shown."""
    space, shape = env.observation_space, env.observation_space.shape or ()
    program = RECIPE if has_image_inside(space) else "python dqn_vec.py"
    words = [*program.split(), "--env-id", env.env_id]
    if env_kwargs:
        words += ["--env-kwargs", json.dumps(env_kwargs, default=str)]
    if wrappers:
        words += ["--wrappers", *wrappers]
    if len(shape) == 3:
        words += ["--conv-channels", "16"]
    is_screen = len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})
    if space.dtype != np.uint8 or not is_screen:
        need = "this script needs one grey or RGB uint8 image a step"
        raise UserError(f"--env-id {env.env_id} has observations {space}; {need}, so use {shlex.join(words)}")
    if getattr(env.unwrapped, "_frameskip", 1) != 1:
        raise UserError(f"--env-id {env.env_id} skips frames, and so do the wrappers; give it frameskip=1")
    if max(shape) < 20:
        way = f"if it is a grid of symbols, use {shlex.join(words)}"
        env.notes.append(f"note: {shape} is made grey and resized; {way}")
