"""The rows of demonstrations or of a Minari data set."""

import math
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_extras._common.messages import reason_of
from dqn_vec_extras.demos.files import Source, flat_observations
from dqn_vec_extras.offline.rows import Collector, Rows
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.envs import LARGEST, parts_of

NEEDED = ("observations", "actions", "rewards", "terminations")


def for_each_step(saved: Mapping[str, Any], name: str, steps: int) -> np.ndarray:
    values = np.asarray(saved.get(name, False))
    if values.size == 1 and name in ("terminations", "truncations"):  # it is the last step's
        values = np.pad(values.ravel(), (steps - 1, 0))
    if values.size != steps or values.dtype.kind not in "biuf":
        raise ValueError(f"its {name} are not one number for each of its {steps} steps")
    return values.ravel()


def check(is_good: np.ndarray, problem: str) -> None:
    if not is_good.all():
        raise ValueError(f"at step {np.argwhere(~is_good)[0, 0]}, {problem}")


def columns_of_parts(saved: Mapping[str, Any], space: Any) -> list[np.ndarray]:
    """A Minari set has the env's own observations, whose discrete parts take less memory as they are."""
    if not saved.get("is_as_given"):
        flat = flat_observations(saved["observations"], space)
        ends = np.cumsum([gym.spaces.flatdim(part) for _, part in parts_of(space)])
        return np.split(flat, ends[:-1], 1)
    columns = []
    for keys, part in parts_of(space):
        values = reduce(getitem, keys, saved["observations"])
        is_discrete = isinstance(part, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
        if is_discrete and gym.spaces.flatdim(part) > math.prod(part.shape):
            columns.append(np.reshape(values, (len(values), -1)).astype(np.float32))
        else:
            columns.append(flat_observations(values, part))
    return columns


def arrays_of(saved: Mapping[str, Any], space: Any) -> tuple[dict[str, np.ndarray], list[int]]:
    """One file's rows and the widths of its observations' parts, or a ValueError that says what is wrong with it."""
    if missing := [name for name in NEEDED if name not in saved]:
        raise ValueError(f"it has no array named {missing[0]!r}")
    if not (steps := len(saved["actions"])):
        raise ValueError("it has no step")
    parts = columns_of_parts(saved, space)
    masks = [np.reshape(saved["masks"], (len(parts[0]), -1))] if "masks" in saved else []
    obs = np.hstack(parts + masks, dtype=np.float32)
    names = ("actions", "rewards", "terminations", "truncations")
    actions, rewards, terminated, truncated = (for_each_step(saved, name, steps) for name in names)
    if len(obs) not in (steps, steps + 1):
        raise ValueError(f"it has {len(obs)} observations for {steps} actions")
    check(np.isfinite(obs), "the observation holds a NaN or an infinity")
    check(np.abs(rewards.astype(float)) < LARGEST, "the reward is a NaN or an infinity")
    check((actions == actions.round()) & np.isfinite(actions), "the action is no whole number")
    check(np.isin(terminated, (0, 1)) & np.isin(truncated, (0, 1)), "an end flag is neither true nor false")
    arrays: dict[str, np.ndarray] = {
        "action": actions.astype(np.int64),
        "reward": rewards.astype(np.float32),
        "terminated": terminated.astype(bool),
        "truncated": truncated.astype(bool),
    }
    if len(obs) > steps:
        check(~(arrays["terminated"] | arrays["truncated"])[:-1], "an episode ends, and has no final observation")
        if not terminated[-1]:
            arrays = with_final_row(arrays)
    arrays["truncated"][-1] = True  # so that no episode goes on into the next file
    return arrays | {"obs": obs[: len(arrays["action"])]}, [part.shape[1] for part in parts]


def with_final_row(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A row for the final observation. Since nothing follows it, it will not be learned from as a step."""
    longer = {name: np.append(values, values[-1]) for name, values in arrays.items()}
    longer["reward"][-1] = 0
    longer["truncated"][-2] = False
    return longer


def read_episodes(log: str, source: Source) -> tuple[Rows, gym.Space, list[int]]:
    """Also returns the observations' space, which is the first file's where none is given, and its parts' widths."""
    space = source.observation_space
    collector = Collector(log)
    starts = [0]
    for name in source.names:
        try:
            saved = source.read(name)
            if space is None and "observations" in saved:
                space = gym.spaces.Box(-np.inf, np.inf, np.shape(saved["observations"])[1:] or (1,))
            arrays, widths = arrays_of(saved, space)
        except Exception as error:  # a damaged file fails in many ways
            raise UserError(f"--log {log}, {name}: {reason_of(error)}; mend it, or take it out") from None
        collector.add(arrays)
        starts.append(starts[-1] + len(arrays["action"]))
    if not source.names or space is None:
        raise UserError(f"--log {log} holds no episode")

    def place(index: int) -> str:
        file = int(np.searchsorted(starts, index, side="right")) - 1
        return f"--log {log}, {source.names[file]}, step {index - starts[file]}"

    return Rows(collector.joined(), place), space, widths
