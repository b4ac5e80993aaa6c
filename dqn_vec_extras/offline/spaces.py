"""Holding a log to an env's spaces, or finding the spaces in the log."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_extras.offline.csv_header import are_numbered, plain
from dqn_vec_extras.offline.rows import Rows
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import MAX_JOINT_ACTIONS, parts_of


def actions_in(rows: Rows) -> gym.spaces.Discrete:
    """From the lowest to the highest. One that stands apart from the others is more likely a slip than an action."""
    actions = rows.arrays["action"]
    used, counts = np.unique(actions, return_counts=True)
    if len(skips := np.flatnonzero(np.diff(used) > 1)):
        below, above = skips[0], skips[0] + 1
        stray = used[above] if counts[above:].sum() <= counts[:above].sum() else used[below]
        problem = f"the action {stray} is out of range, since no row has {used[below] + 1}"
        raise rows.refuse(int(np.argmax(actions == stray)), f"{problem}; mend it, or give --num-actions or --env-id")
    if len(used) > MAX_JOINT_ACTIONS:
        raise rows.refuse(int(actions.argmax()), f"the action {used[-1]} is past the limit of {MAX_JOINT_ACTIONS:,}")
    return gym.spaces.Discrete(len(used), start=used[0])


def count_actions_from_0(rows: Rows, space: Any) -> None:
    actions = rows.arrays["action"]
    first, last = space.start, space.start + space.n - 1
    if (is_outside := (actions < first) | (actions > last)).any():
        index = int(is_outside.argmax())
        raise rows.refuse(index, f"the action {actions[index]} is out of range; the actions are {first} to {last}")
    actions -= first


def in_order_of_keys(log: str, columns: list[str], space: gym.Space) -> list[str]:
    """A Dict's parts are matched by name, since Gymnasium sorts them: obs_price, or obs_price_0, ..., for `price`."""
    if not isinstance(space, gym.spaces.Dict) or are_numbered(columns):
        return columns
    prefixes = [plain(f"obs_{key}") + "_" for key in space.keys()]

    def position_of_key(column: str) -> int:
        if not (fitting := [prefix for prefix in prefixes if f"{column}_".startswith(prefix)]):
            raise UserError(f"--log {log}: the column {briefly(column)} is named for none of the env's {list(space)}")
        return prefixes.index(max(fitting, key=len))

    return sorted(columns, key=position_of_key)


def one_hot(rows: Rows, values: np.ndarray, first: int, count: int) -> np.ndarray:
    is_chosen = values[:, None] == np.arange(first, first + count)
    if not (is_inside := is_chosen.any(1)).all():
        index = int(is_inside.argmin())
        raise rows.refuse(index, f"the observation {values[index]:g} is not one of {first} to {first + count - 1}")
    return is_chosen


def flattened(rows: Rows, obs: np.ndarray, space: gym.Space) -> np.ndarray:
    """Columns of the env's own values, with the discrete ones made one-hot as the scripts do."""
    columns = iter(obs.T)
    blocks = []
    for _, part in parts_of(space):
        if isinstance(part, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            counts = part.n if isinstance(part, gym.spaces.Discrete) else part.nvec
            for first, count in zip(np.ravel(part.start), np.ravel(counts), strict=True):
                blocks.append(one_hot(rows, next(columns), first, count))
        else:
            blocks += [next(columns)[:, None] for _ in range(math.prod(part.shape))]
    return np.hstack(blocks, dtype=np.float32)


def fit_columns(log: str, rows: Rows, columns: list[str], space: gym.Space) -> None:
    """Make a CSV file's observations the flat ones of this space. They may be flat already."""
    own_width = sum(math.prod(part.shape) for _, part in parts_of(space))
    if len(columns) not in (own_width, gym.spaces.flatdim(space)):
        raise UserError(f"--log {log} has {len(columns)} obs_ columns, and the env's observations have {own_width}")
    ordered = in_order_of_keys(log, columns, space)
    for name in rows.arrays.keys() & {"obs", "next_obs"}:
        if ordered != columns:
            rows.arrays[name] = rows.arrays[name].take([columns.index(column) for column in ordered], 1)
        if len(columns) != gym.spaces.flatdim(space):
            rows.arrays[name] = flattened(rows, rows.arrays[name], space)
