"""Telling a batch of observations from a single one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.envs.spaces import conform


def rows_of(space: Any, obs: Any) -> list[Any] | None:
    """The observations of a batch, or None if it is none. A batch is a list of them, or is as a vector env gives it,
    with one more axis in front of each array."""
    with suppress(ValueError, TypeError, LookupError):  # what fits neither is refused as a single observation
        if isinstance(space, gym.spaces.Tuple):
            if isinstance(obs, tuple):
                return side_by_side([rows_of(part, value) for part, value in zip(space, obs, strict=True)])
            conform(space, obs[0])
            return list(obs)
        if isinstance(obs, list) and obs and isinstance(obs[0], Mapping):
            return obs
        if isinstance(obs, Mapping):
            rows = side_by_side([rows_of(space[key], value) for key, value in obs.items()])
            return rows and [dict(zip(obs, row, strict=True)) for row in rows]
        if (array := np.asarray(obs)).ndim and array.shape[1:] == space.shape:
            return list(array)
    return None


def length_of(space: Any, obs: Any) -> int | None:
    """Of a batch that is made of arrays just as a vector env gives them, and so can be read whole."""
    if isinstance(space, gym.spaces.Dict):
        fits = type(obs) is dict and obs.keys() == space.keys()
        lengths = {length_of(space[key], obs[key]) for key in obs} if fits else set()
    elif isinstance(space, gym.spaces.Tuple):
        fits = type(obs) is tuple and len(obs) == len(space)
        lengths = set(map(length_of, space, obs)) if fits else set()
    else:
        return len(obs) if type(obs) is np.ndarray and obs.ndim and obs.shape[1:] == space.shape else None
    return lengths.pop() if len(lengths) == 1 else None


def side_by_side(parts: list[Any]) -> list[Any] | None:
    return None if any(part is None for part in parts) else list(zip(*parts, strict=True))


def split(space: Any, obs: Any) -> tuple[list[Any], bool]:
    """The observations that were given, and whether they came as a batch."""
    if (rows := rows_of(space, obs)) is None:
        return [obs], False
    if not rows:
        raise UserError("the batch is empty; give at least one observation")
    return rows, True


def one_each(values: Any, count: int, what: str) -> list[Any]:
    """What comes with a batch, such as its masks."""
    if values is None:
        return [None] * count
    if not hasattr(values, "__len__") or len(values) != count:
        raise UserError(f"a batch of {count} observations needs {count} {what}, one for each")
    return list(values)


def flags_of(ended: Any, count: int) -> np.ndarray:
    flags = np.ravel(ended)
    if flags.dtype != bool or len(flags) != count:
        raise UserError(f"reset() takes nothing, or {count} bools that say which of its episodes have ended")
    return flags


def check_same_count(running: int, given: int) -> None:
    if given != running:
        raise UserError(f"this policy is in {running} episodes, and got {given} observations; call its reset() first")
