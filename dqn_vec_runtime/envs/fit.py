"""Whether a script can read an env's observations, and what to do if not."""

import json
import shlex

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.envs.checked import CheckedEnv
from dqn_vec_runtime.envs.spaces import parts_of
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Json

LARGEST_FLAT_IMAGE = 4000  # values


def check_flat(env: CheckedEnv) -> None:
    space = env.observation_space
    unfit = []
    for path, part in parts_of(space):
        try:
            size = gym.spaces.flatdim(part)
        except (ValueError, NotImplementedError):
            unfit.append(path)
            continue
        if size > LARGEST_FLAT_IMAGE and len(part.shape or ()) >= (2 if part.dtype == np.uint8 else 3):
            way = "for convolutions, use --conv-channels 16 or dqn_vec_atari.py"
            env.notes.append(f"note: images of shape {part.shape} are flattened for dense layers; {way}")
    if unfit:
        keys = space.keys() if isinstance(space, gym.spaces.Dict) else []
        keep = [key for key in keys if key not in [path[0] for path in unfit]]
        way = f'"FilterObservation({keep})"' if keep else "file.py:YourObservationWrapper"
        where = "".join(f" under {key!r}" for key in unfit[0])
        raise UserError(f"--env-id {env.env_id} has observations of no fixed size{where}; add --wrappers {way}")


def check_grid(env: CheckedEnv, layers: int) -> None:
    space, shape = env.observation_space, env.observation_space.shape or ()
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) or len(shape) != 3:
        way = "file.py:YourObservationWrapper (for MiniGrid, minigrid.wrappers:ImgObsWrapper)"
        if len(shape) == 2:
            way = f"'ReshapeObservation({(1, *shape)})'"
        raise UserError(f"--conv-channels needs a 3-D Box, and {env.env_id} has {space}; add --wrappers {way}")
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
    words = ["python", "dqn_vec.py", "--env-id", env.env_id]
    if env_kwargs:
        words += ["--env-kwargs", json.dumps(env_kwargs, default=str)]
    if wrappers:
        words += ["--wrappers", *wrappers]
    if len(shape) == 3:
        words += ["--conv-channels", "16"]
    is_image = len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})
    if space.dtype != np.uint8 or not is_image:
        need = "this script needs one grey or RGB uint8 image a step"
        raise UserError(f"--env-id {env.env_id} has observations {space}; {need}, so use {shlex.join(words)}")
    if getattr(env.unwrapped, "_frameskip", 1) != 1:
        raise UserError(f"--env-id {env.env_id} skips frames, and so do the wrappers; give it frameskip=1")
    if max(shape) < 20:
        way = f"if it is a grid of symbols, use {shlex.join(words)}"
        env.notes.append(f"note: {shape} is made grey and resized; {way}")
