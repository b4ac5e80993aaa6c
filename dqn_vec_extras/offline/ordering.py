"""From rows in any order to transitions that lie episode after episode, as n-step returns need them."""

from typing import NamedTuple

import numpy as np

from dqn_vec_extras.offline.rows import Rows

TOLERANCE = 1e-4  # between a next_obs and the following obs, which may have been rounded apart
BLOCK = 2**16  # rows that are compared at once
WAY_TO_END = "add the missing rows, or set truncated where an episode stops"


class Transitions(NamedTuple):
    obs: np.ndarray
    actions: np.ndarray  # counted from 0
    rewards: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    done: np.ndarray  # the next transition is not this one's next step


def by_episode(rows: Rows) -> Rows:
    """Each episode's rows together: by their steps if they have any, and else as they came."""
    arrays = rows.arrays
    if "episode" not in arrays:
        return rows
    order = np.lexsort([arrays[name] for name in ("step", "episode") if name in arrays])
    if (order[1:] > order[:-1]).all():
        return rows
    for name in arrays:
        arrays[name] = arrays[name][order]
    place = rows.place
    return Rows(arrays, lambda index: place(order[index]), rows.step_title)


def episode_ends(rows: Rows) -> np.ndarray:
    """An episode also ends where the log has no more of it."""
    arrays = rows.arrays
    ends = arrays["terminated"] | arrays["truncated"]
    if "episode" in arrays:
        is_last = arrays["episode"][:-1] != arrays["episode"][1:]
        if "next_obs" not in arrays and (is_early := ends[:-1] & ~is_last).any():
            way = "put each episode's rows in order, or number them in a column named step"
            raise rows.refuse(int(is_early.argmax()), f"its episode ends here, and yet has a later row; {way}")
        ends[:-1] |= is_last
    ends[-1] = True
    return ends


def check_steps(rows: Rows, ends: np.ndarray) -> None:
    """Steps go up evenly, though not always by 1: they may count the steps of several envs."""
    steps, goes_on = rows.arrays["step"], ~ends[:-1]
    strides = np.diff(steps)
    usual = strides[goes_on & (strides > 0)].min(initial=np.iinfo(np.int64).max)
    if (is_gap := goes_on & (strides != usual)).any():
        index = int(is_gap.argmax())
        title = rows.step_title
        problem = f"a gap, since {title} {steps[index + 1]} follows {title} {steps[index]}; {WAY_TO_END}"
        raise rows.refuse(index + 1, problem + ("" if title.lower() == "step" else ", or rename that column"))


def breaks_in(rows: Rows, ends: np.ndarray) -> np.ndarray:
    """The rows whose episode goes on, but whose next_obs is not what the following row observes."""
    led_to, followed_by = rows.arrays["next_obs"][:-1], rows.arrays["obs"][1:]
    breaks = ~ends[:-1]
    for start in range(0, len(breaks), BLOCK):
        block = slice(start, start + BLOCK)
        breaks[block] &= (led_to[block] != followed_by[block]).any(1)
        suspects = start + np.flatnonzero(breaks[block])
        breaks[suspects] = ~np.isclose(led_to[suspects], followed_by[suspects], TOLERANCE, 0).all(1)
    return breaks


def is_in_order(rows: Rows, ends: np.ndarray) -> bool:
    """False for whole transitions that are shuffled. In rows that mostly do follow each other, a break is a gap."""
    if "next_obs" in rows.arrays and (breaks := breaks_in(rows, ends)).any():
        if breaks.sum() > np.count_nonzero(~ends) / 2:
            return False
        problem = f"a gap, since its next_obs is not the obs of its episode's next row; {WAY_TO_END}"
        raise rows.refuse(int(breaks.argmax()), problem)
    if "step" in rows.arrays:
        check_steps(rows, ends)
    return True


def from_following_rows(arrays: dict[str, np.ndarray], ends: np.ndarray) -> Transitions:
    """Without next_obs, an episode that is cut off has nothing after its last row, which so is only a next_obs."""
    is_step = ~ends | arrays["terminated"]
    ends[:-1] |= ~is_step[1:]
    following = np.flatnonzero(is_step)
    following += ~arrays["terminated"][is_step]  # nothing is valued after a termination, so any row will do there
    next_obs = arrays["obs"][following]
    names = ("obs", "action", "reward", "terminated")
    obs, actions, rewards, terminated = (arrays.pop(name)[is_step] for name in names)
    return Transitions(obs, actions, rewards, next_obs, terminated, ends[is_step])


def transitions_of(rows: Rows) -> tuple[Transitions, np.ndarray | None]:
    """Also returns each episode's return, or None where the rows are in no order. `rows` is used up."""
    rows = by_episode(rows)
    arrays, ends = rows.arrays, episode_ends(rows)
    returns = None
    if is_in_order(rows, ends):
        returns = np.add.reduceat(arrays["reward"], np.flatnonzero(np.roll(ends, 1)), dtype=float)
    else:
        ends[:] = True
    arrays.pop("episode", None)
    if "next_obs" not in arrays:
        return from_following_rows(arrays, ends), returns
    obs, next_obs = arrays["obs"], arrays["next_obs"]
    return Transitions(obs, arrays["action"], arrays["reward"], next_obs, arrays["terminated"], ends), returns
