"""Holding a log to an env's spaces, or finding the spaces in the log."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_extras.offline.rows import Rows
from dqn_vec_runtime.public.envs import MAX_JOINT_ACTIONS, Actions, parts_of

LEAST_SHARE = 0.01  # of the rows, on each side of a gap in the actions


def actions_in(rows: Rows, mask_size: int) -> gym.spaces.Discrete:
    """From the lowest to the highest. A rare one that stands apart from the others is more likely a slip."""
    actions = rows.arrays["action"]
    if mask_size:
        return gym.spaces.Discrete(mask_size, start=0 if actions.max() < mask_size else actions.min())
    used, counts = np.unique(actions, return_counts=True)
    way = "mend it, or give --num-actions or --env-id"
    for gap in np.flatnonzero(np.diff(used) > 1):
        below = counts[: gap + 1].sum()
        above = len(actions) - below
        stray = used[gap + 1] if above <= below else used[gap]
        is_rare = min(below, above) < max(2, LEAST_SHARE * len(actions))
        if is_rare or stray == used[0] < 0:  # -1 often stands for no action
            problem = f"the action {stray} is out of range, since no row has {used[gap] + 1}"
            raise rows.refuse(int(np.argmax(actions == stray)), f"{problem}; {way}")
    if (count := used[-1] - used[0] + 1) > MAX_JOINT_ACTIONS:
        raise rows.refuse(int(actions.argmax()), f"the action {used[-1]} is past the limit of {MAX_JOINT_ACTIONS:,}")
    return gym.spaces.Discrete(count, start=used[0])


def count_actions_from_0(rows: Rows, choices: Actions) -> None:
    """Joint actions come by their numbers."""
    actions = rows.arrays["action"]
    first = choices.table[0] if choices.is_single else 0
    last = first + len(choices) - 1
    if (is_outside := (actions < first) | (actions > last)).any():
        index = int(is_outside.argmax())
        raise rows.refuse(index, f"the action {actions[index]} is out of range; the actions are {first} to {last}")
    actions -= first


def legal_actions(masks: np.ndarray, choices: Actions) -> np.ndarray:
    """A bool for each row and each of the network's outputs."""
    if masks.shape[1] == len(choices):
        return masks > 0
    distinct, codes = np.unique(masks, axis=0, return_inverse=True)  # of masks for each part of an action
    return np.array([choices.legal(mask) for mask in distinct])[codes.ravel()]


def check_masks(rows: Rows, mask_size: int, choices: Actions) -> None:
    masks = rows.arrays["obs"][:, -mask_size:]
    if mask_size not in (len(choices), sum(choices.sizes)):
        raise rows.refuse(0, f"its mask has {mask_size} values, for the actions {choices.space}")
    if not (is_flag := np.isin(masks, (0, 1)).all(1)).all():
        raise rows.refuse(int(is_flag.argmin()), "its mask must be 1 where an action is legal, and 0 elsewhere")
    is_legal = legal_actions(masks, choices)[np.arange(len(masks)), rows.arrays["action"]]
    if "next_obs" not in rows.arrays:  # such a row may be there only for its observation
        is_legal |= rows.arrays["truncated"]
    if not is_legal.all():
        way = "a mask is 1 where an action is legal in that row's observation; mend it, or add --no-action-masks"
        raise rows.refuse(int(is_legal.argmin()), f"its action is not legal under its mask; {way}")


class OneHot(NamedTuple):
    """For each of the network's inputs. A log keeps a discrete value as one number, and each batch is widened."""

    columns: np.ndarray
    values: np.ndarray  # that make the input 1, or NaN where the input is the column itself

    def widen(self, obs: np.ndarray) -> np.ndarray:
        wide = obs.take(self.columns, 1)
        return np.where(np.isnan(self.values), wide, wide == self.values)


def one_hot_for(rows: Rows, space: gym.Space, widths: list[int]) -> OneHot | None:
    """`widths` are the numbers of columns that the log has for the parts of the space."""
    if sum(widths) == gym.spaces.flatdim(space):
        return None
    columns: list[int] = []
    values: list[float] = []
    first_column = 0
    for (_, part), width in zip(parts_of(space), widths, strict=True):
        own_columns = range(first_column, first_column + width)
        first_column += width
        if width == gym.spaces.flatdim(part):
            columns += own_columns
            values += [np.nan] * width
            continue
        counts = part.n if isinstance(part, gym.spaces.Discrete) else part.nvec
        for column, first, count in zip(own_columns, np.ravel(part.start), np.ravel(counts), strict=True):
            check_discrete(rows, column, first, first + count - 1)
            columns += [column] * count
            values += range(first, first + count)
    return OneHot(np.array(columns), np.array(values, np.float32))


def check_discrete(rows: Rows, column: int, first: int, last: int) -> None:
    for name in rows.arrays.keys() & {"obs", "next_obs"}:
        values = rows.arrays[name][:, column]
        is_inside = (first <= values) & (values <= last) & (values == values.round())
        if not is_inside.all():
            index = int(is_inside.argmin())
            raise rows.refuse(index, f"the observation {values[index]:g} is not one of {first} to {last}")
