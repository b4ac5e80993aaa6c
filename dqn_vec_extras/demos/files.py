"""Demonstration episodes on disk: one to an .npz file, or in a local Minari data set."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_extras.demos.minari_sets import MinariSet, find_data
from dqn_vec_extras.scenarios.contents import contents_digest
from dqn_vec_extras.scenarios.listing import list_files
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.envs import Actions
from dqn_vec_runtime.public.system import write_atomically

DEMO_VERSION = 1
MAX_EPISODE_BYTES = 2**30
FIELDS = ("observations", "actions", "terminations", "truncations", "rewards", "format_version")  # that are read
IMITATION_FIELDS = ("obs", "acts", "terminal", "indices")  # as the `imitation` library names its arrays


class Demonstration(NamedTuple):
    """An episode as the agent would have seen and played it."""

    obs: np.ndarray  # flat float32, one row for each action
    actions: np.ndarray  # counted from 0
    terminated: np.ndarray


class Source(NamedTuple):
    names: list[str]
    read: Callable[[str], Mapping[str, Any]]
    digest: Callable[[], str]  # of what its files hold
    observation_space: Any  # those that were asked for, or else a Minari data set's own
    action_space: Any


def write_episode(path: Path, observations: Any, actions: Any, rewards: Any, terminated: bool) -> None:
    is_last = np.arange(len(actions)) == len(actions) - 1
    arrays: dict[str, Any] = {
        "format_version": DEMO_VERSION,
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "terminations": is_last & bool(terminated),
        "truncations": is_last & (not terminated),
    }
    write_atomically(path, lambda file: np.savez_compressed(file, allow_pickle=False, **arrays))


def read_npz(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_EPISODE_BYTES:
            raise ValueError(f"it unpacks to {size:,} bytes, over the limit of {MAX_EPISODE_BYTES:,}")
    with np.load(path, allow_pickle=False) as saved:
        arrays = {name.lower(): saved[name] for name in saved if name.lower() in FIELDS + IMITATION_FIELDS}
    if (version := arrays.get("format_version", DEMO_VERSION)) != DEMO_VERSION:
        raise ValueError(f"it has format_version {version}; this release reads {DEMO_VERSION}")
    return arrays


def open_source(
    demos: str, observation_space: Any, action_space: Any, option: str = "--demos", may_be_lossy: bool = False
) -> Source:
    """A folder of .npz files, one such file, or a Minari data set's folder or local id. A space may be None."""
    if data := find_data(demos):
        dataset = MinariSet(data, observation_space, action_space, option)
        if not may_be_lossy:
            dataset.check_lossless()
        spaces = (dataset.observation_space, dataset.action_space)
        return Source(dataset.names(), dataset.read, lambda: contents_digest(data, list_files(data, "*")), *spaces)
    path = Path(demos).expanduser()
    if not path.exists():
        raise UserError(f"{option} {demos} is neither a folder, a file nor the id of a local Minari data set")
    folder = path if path.is_dir() else path.parent
    names = list_files(path, "*.npz") if path.is_dir() else [path.name]
    if not names:
        raise UserError(f"{option} {demos} holds no .npz file")
    spaces = (observation_space, action_space)
    return Source(names, lambda name: read_npz(folder / name), lambda: contents_digest(folder, names), *spaces)


def flat_observations(observations: Any, space: gym.Space) -> np.ndarray:
    """Rows as the scripts' envs give them, from such rows or from the env's own observations."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple) and not isinstance(observations, np.ndarray):
        keys = space.keys() if isinstance(space, gym.spaces.Dict) else range(len(space))
        return np.hstack([flat_observations(observations[key], space[key]) for key in keys])  # type: ignore[index]
    rows = np.asarray(observations)
    size = gym.spaces.flatdim(space)
    if rows.ndim == 4 and rows.shape[1:] != space.shape == (*rows.shape[2:], rows.shape[1]):
        rows = np.moveaxis(rows, 1, -1)  # a grid that was recorded with its channels first
    if rows.ndim and rows.size == len(rows) * size and rows.dtype.kind in "biuf":
        return rows.reshape(len(rows), size).astype(np.float32)
    if rows.ndim and not isinstance(space, gym.spaces.Box) and all(row in space for row in rows):
        return np.array([gym.spaces.flatten(space, row) for row in rows], np.float32)
    raise ValueError(f"its observations of shape {rows.shape} do not fit the env's {size} numbers a step")


def from_imitation(arrays: Mapping[str, Any], time_limit: int | None) -> dict[str, Any]:
    """Our arrays, from one trajectory of the `imitation` library, or several that `indices` divides."""
    if missing := [name for name in IMITATION_FIELDS[:3] if name not in arrays]:
        raise ValueError(f"it has no array named {missing[0]!r}")
    obs, actions, terminal = (np.atleast_1d(arrays[name]) for name in IMITATION_FIELDS[:3])
    ends = np.append(arrays.get("indices", []), len(actions)).astype(int)
    lengths = np.diff(ends, prepend=0)
    if (lengths < 1).any() or len(obs) != len(actions) + len(ends):
        raise ValueError(f"its {len(obs)} obs and {len(actions)} acts are not those of {len(ends)} trajectories")
    if terminal.shape != ends.shape or not np.isin(terminal, (0, 1)).all():
        raise ValueError(f"its terminal is not one boolean for each of its {len(ends)} trajectories")
    terminations = np.zeros(len(actions), bool)
    terminations[ends - 1] = terminal.astype(bool) & (lengths != time_limit)  # that library counts a time limit too
    final_rows = ends + np.arange(len(ends))
    return {"observations": np.delete(obs, final_rows, 0), "actions": actions, "terminations": terminations}


def as_demonstration(
    arrays: Mapping[str, Any], observation_space: gym.Space, action_space: Any, time_limit: int | None = None
) -> Demonstration:
    """A checked episode, or a ValueError that says what is wrong with it."""
    if "acts" in arrays and "actions" not in arrays:
        arrays = from_imitation(arrays, time_limit)
    # Without `terminations`, every demonstration would seem to say that an episode should never end.
    if missing := [name for name in FIELDS[:3] if name not in arrays]:
        raise ValueError(f"it has no array named {missing[0]!r}")
    obs = flat_observations(arrays["observations"], observation_space)
    actions = np.asarray(arrays["actions"])
    if actions.shape[1:] not in ((), (1,)) or not actions.size:
        raise ValueError(f"its actions have the shape {actions.shape}; give one number for each step")
    steps = actions.size
    choices = Actions(action_space, "")
    first = choices.table[0] if choices.is_single else 0  # joint actions come by their numbers
    if not np.isin(actions, np.arange(first, first + len(choices))).all():
        raise ValueError(f"its actions are not all in the env's {action_space}")
    if len(obs) not in (steps, steps + 1):
        raise ValueError(f"it has {len(obs)} observations for {steps} actions")
    if not np.isfinite(obs).all():
        raise ValueError("its observations hold a NaN or an infinity")
    terminated = np.ravel(arrays["terminations"])
    if len(terminated) not in (1, steps) or not np.isin(terminated, (0, 1)).all():
        raise ValueError(f"its terminations are not {steps} booleans, or one for the last step")
    terminated = np.pad(terminated.astype(bool), (steps - len(terminated), 0))
    if len(obs) > steps and (terminated[:-1].any() or np.ravel(arrays.get("truncations", []))[:-1].any()):
        raise ValueError("it holds several episodes, but only one final observation")
    return Demonstration(obs[:steps], actions.ravel().astype(np.int64) - first, terminated)
