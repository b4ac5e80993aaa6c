"""Finding the objects that hold an env's state, and putting a saved value back into one of them."""

import io
import itertools
import operator
import random
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.base.contents import value_digest
from dqn_vec_runtime.base.user_code import is_library
from dqn_vec_runtime.envs.loading.wrappers import package_of

NO_STATE = (gym.Space, gym.envs.registration.EnvSpec, type, types.ModuleType, types.FunctionType, types.MethodType)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
Parts = Callable[[Any], Iterable[tuple[str, Any]]]  # what an object holds, each with the step of the path to it


def refill(target: Any, value: Any) -> None:
    """In place, so that whatever else refers to the target sees it too."""
    if isinstance(target, np.ndarray | torch.Tensor):
        with torch.no_grad():
            target[...] = value
        return
    target.clear()
    if isinstance(target, list | deque):
        target.extend(value)
    elif isinstance(target, dict):
        target.update(dict(value))
    else:
        target.update(value)


def is_plain_object(value: Any) -> bool:
    is_other_kind = isinstance(value, (*NO_STATE, *GENERATORS, dict, torch.Tensor, torch.nn.Module))
    is_pythons = package_of(value) in ("logging", "threading", "multiprocessing", "subprocess")
    return hasattr(value, "__dict__") and not (is_other_kind or is_pythons)


def values_in(owner: Any) -> dict[str, Any]:
    if not isinstance(owner, types.FunctionType):
        return vars(owner)
    values = {}
    for name, cell in cells_of(owner).items():
        with suppress(ValueError):  # it is empty
            values[name] = cell.cell_contents
    return values


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def holds_state(value: Any) -> bool:
    """A plain object, or a closure of the user's."""
    if isinstance(value, types.FunctionType):
        return bool(value.__closure__) and not is_library(Path(value.__code__.co_filename))
    return is_plain_object(value) and not isinstance(value, Iterator)


def objects_of(owner: Any) -> Iterator[tuple[str, Any]]:
    """Only the plain objects that are its attributes."""
    return ((f"{name}.0.", value) for name, value in list(values_in(owner).items()) if is_plain_object(value))


def all_held_by(owner: Any) -> Iterator[tuple[str, Any]]:
    """Also its closures, and the objects in its lists and dicts."""
    for name, value in list(values_in(owner).items()):
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        if holds_state(next(iter(parts), None)):
            yield from ((f"{name}.{index}.", part) for index, part in enumerate(parts) if holds_state(part))


def owners_in(roots: dict[str, Any], parts_of: Parts, depth: int, skipped: Iterable[Any] = ()) -> dict[str, Any]:
    """The roots and what they hold, by their paths, the nearest first. Each is there once."""
    owners = dict(roots)
    seen = {id(owner) for owner in [*roots.values(), *skipped]}
    level = roots
    for _ in range(depth):
        found = {}
        for path, owner in level.items():
            for step, part in parts_of(owner):
                if id(part) not in seen:
                    seen.add(id(part))
                    found[path + step] = part
        owners |= found
        level = found
    return owners


def put_back(owner: Any, name: str, saved: Any, in_place: bool) -> None:
    """What the env changed in place is put back in place, since its other attributes may be views of it."""
    current = values_in(owner).get(name)
    if isinstance(current, torch.Tensor) and isinstance(saved, torch.Tensor):
        saved = saved.to(current.device)
    if in_place and isinstance(current, np.random.Generator):
        current.bit_generator.state = saved.bit_generator.state
    elif in_place and isinstance(current, np.ndarray | torch.Tensor | list | dict | set | deque):
        refill(current, saved)
    elif isinstance(owner, types.FunctionType):
        cells_of(owner)[name].cell_contents = saved
    else:
        vars(owner)[name] = saved


def name_of(owner: Any, name: str) -> str:
    """For a message."""
    return f"{owner.__name__ if isinstance(owner, types.FunctionType) else type(owner).__name__}.{name}"


def progress_of(value: Any) -> Any:
    """For state that cannot be saved: something that changes when it does. None for any other value."""
    if isinstance(value, torch.nn.Module):  # such as an opponent that learns
        return value_digest(value.state_dict())
    if not isinstance(value, Iterator) or isinstance(value, itertools.count):
        return None
    if isinstance(value, io.IOBase) and not (
        isinstance(value, io.TextIOBase) and not value.closed and value.readable()
    ):
        return None  # a log, or a file that is read by position
    if isinstance(value, types.GeneratorType) and value.gi_frame is None:
        return "exhausted"
    if (left := operator.length_hint(value, -1)) >= 0:
        return left
    return object()  # it does not say, so it is taken to move
