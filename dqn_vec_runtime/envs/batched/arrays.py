"""Reading what a batched env returns, on whole arrays. Each function raises `Misfit` for what it cannot take."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array

from dqn_vec_runtime.base.errors import briefly
from dqn_vec_runtime.envs.checking.actions import Actions, flat_mask
from dqn_vec_runtime.envs.checking.boundary import LARGEST


class Misfit(Exception):
    """What the env gave, in words that follow "gave"."""

    def __init__(self, what: str, where: np.ndarray | None = None) -> None:
        super().__init__(what)
        self.row = None if where is None else int(np.argwhere(where)[0, 0])


def to_numpy(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def any_of(flags: np.ndarray) -> bool:
    """As `flags.any()`, but quicker for a small batch. Each step makes many such tests."""
    return bool(np.count_nonzero(flags))


def all_of(flags: np.ndarray) -> bool:
    return bool(np.count_nonzero(flags) == flags.size)


def one_each(value: Any, count: int, meaning: str) -> np.ndarray:
    array = to_numpy(value)
    if array.size != count or array.dtype.kind not in "biuf":
        raise Misfit(f"{briefly(value)} as {meaning}, which must be one number for each of {count} envs")
    return array.reshape(count)


def read_rewards(value: Any, count: int) -> np.ndarray:
    rewards = one_each(value, count, "its rewards").astype(np.float64)
    if not all_of(fits := np.abs(rewards) < LARGEST):
        raise Misfit(f"{rewards[~fits][0]} as its reward; it must be one number, finite as a float32", ~fits)
    return rewards


def read_flags(value: Any, count: int, meaning: str) -> np.ndarray:
    given = one_each(value, count, meaning)
    flags = given.astype(bool)
    if given.dtype != bool and (flags != given).any():
        raise Misfit(f"{given[flags != given][0]} as {meaning}, which is no bool", flags != given)
    return flags


def rows_of(space: Any, batch: Any, rows: np.ndarray) -> Any:
    """Some envs' observations, from arrays with a row for each env, or from Gymnasium's array of objects."""
    if isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.dtype == object):
        empty: Any = create_empty_array(space, len(rows))
        return concatenate(space, [batch[row] for row in rows], empty)
    if isinstance(space, gym.spaces.Dict):
        return {key: rows_of(part, batch[key], rows) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(rows_of(part, values, rows) for part, values in zip(space, batch, strict=True))
    return to_numpy(batch)[rows]


def read_array(space: Any, batch: Any, count: int) -> np.ndarray:
    array, shape = to_numpy(batch), (count, *space.shape)
    if array.shape != shape and array.squeeze().shape == tuple(size for size in shape if size != 1):
        array = array.reshape(shape)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise Misfit(f"observations of shape {array.shape} and type {array.dtype} for {count} envs with {space}")
    if space.dtype.kind != "f" and array.dtype != space.dtype and (changed := array.astype(space.dtype) != array).any():
        raise Misfit(f"an observation whose values do not fit its space {space}", changed)
    return array


def one_hot(space: Any, array: np.ndarray) -> np.ndarray:
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
    choices = (array - space.start).reshape(len(array), -1).astype(np.int64)
    if (outside := (choices < 0) | (choices >= sizes)).any():
        raise Misfit(f"an observation outside its space {space}", outside)
    flat = np.zeros((len(array), sizes.sum()), np.float32)
    np.put_along_axis(flat, choices + (sizes.cumsum() - sizes), 1, axis=1)
    return flat


def flatten(space: Any, batch: Any, count: int) -> np.ndarray:
    """A new float32 array, whose rows are what `gym.spaces.flatten` gives."""
    if isinstance(space, gym.spaces.Dict):
        if not (isinstance(batch, dict) and batch.keys() >= space.keys()):
            raise Misfit(f"observations {briefly(batch)}, which are no dict of arrays for {space}")
        return np.hstack([flatten(part, batch[key], count) for key, part in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        if len(batch) != len(space):
            raise Misfit(f"observations {briefly(batch)}, which are no tuple of arrays for {space}")
        return np.hstack([flatten(part, values, count) for part, values in zip(space, batch, strict=True)])
    if space.shape is None:
        raise Misfit(f"observations of {space}, which a batch cannot hold in arrays")
    array = read_array(space, batch, count)
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return one_hot(space, array)
    return array.astype(np.float32, order="C").reshape(count, -1)


def as_grids(flat: np.ndarray, space: Any, axes: tuple[int, ...]) -> np.ndarray:
    """With each grid's axes in this order. With no axes, the rows stay flat."""
    if not axes:
        return flat
    grids = flat.reshape(len(flat), *space.shape)
    return np.ascontiguousarray(grids.transpose(0, *(axis + 1 for axis in axes)))


def grey_frames(screens: np.ndarray, size: int) -> np.ndarray:
    """A new array. OpenCV takes the whole batch as one tall picture."""
    import cv2

    if screens.ndim == 4 and screens.shape[3] not in (1, 3):
        screens = screens.transpose(0, 2, 3, 1)
    count, height, width = screens.shape[:3]
    tall = np.ascontiguousarray(screens, np.uint8).reshape(count * height, width, -1)
    grey = cv2.cvtColor(tall, cv2.COLOR_RGB2GRAY) if tall.shape[2] == 3 else tall
    return cv2.resize(grey, (size, count * size), interpolation=cv2.INTER_AREA).reshape(count, size, size)


def read_masks(offered: Any, rows: np.ndarray, actions: Actions) -> np.ndarray:
    """For these envs, one bool for each of the network's outputs."""
    masks = to_numpy(offered)[rows]
    masks = flat_mask(np.stack(list(masks)) if masks.dtype == object else masks).reshape(len(rows), -1)
    if (legal := actions.legal_rows(masks)) is None:
        raise Misfit(f"masks of {masks.shape[1]} values for its actions {actions.space}")
    return legal
