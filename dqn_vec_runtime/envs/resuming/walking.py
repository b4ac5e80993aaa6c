"""Finding the objects that hold an env's state, and putting a saved value back into one of them."""

import random
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.envs.loading.wrappers import package_of

NO_STATE = (gym.Space, gym.envs.registration.EnvSpec, type, types.ModuleType, types.FunctionType, types.MethodType)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
Parts = Callable[[Any], Iterable[tuple[str, Any]]]  # what an object holds, each with the step of the path to it


def refill(target: Any, value: Any) -> None:
    """In place, so that whatever else refers to the target sees it too."""
    if isinstance(target, np.ndarray | torch.Tensor):
        target[...] = value
        return
    target.clear()
    if isinstance(target, list | deque):
        target.extend(value)
    else:
        target.update(value)


def is_plain_object(value: Any) -> bool:
    is_other_kind = isinstance(value, (*NO_STATE, *GENERATORS, dict, torch.Tensor, torch.nn.Module))
    is_pythons = package_of(value) in ("logging", "threading", "multiprocessing", "subprocess")
    return hasattr(value, "__dict__") and not (is_other_kind or is_pythons)


def attributes_of(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(owner).items()):
        yield f"{name}.0.", value


def attributes_and_items_of(owner: Any) -> Iterator[tuple[str, Any]]:
    """A list of objects counts as those objects."""
    for name, value in list(vars(owner).items()):
        is_list = isinstance(value, list | tuple) and value and is_plain_object(value[0])
        for index, part in enumerate(value if is_list else [value]):
            yield f"{name}.{index}.", part


def owners_in(roots: dict[str, Any], parts_of: Parts, depth: int, skipped: Iterable[Any] = ()) -> dict[str, Any]:
    """The roots and the plain objects that they hold, by their paths, the nearest first. Each is there once."""
    owners = dict(roots)
    seen = {id(owner) for owner in [*roots.values(), *skipped]}
    level = roots
    for _ in range(depth):
        found = {}
        for path, owner in level.items():
            for step, part in parts_of(owner):
                if id(part) not in seen and is_plain_object(part):
                    seen.add(id(part))
                    found[path + step] = part
        owners |= found
        level = found
    return owners


def put_back(owner: Any, name: str, saved: Any, in_place: bool) -> None:
    """What the env changed in place is put back in place, since its other attributes may be views of it."""
    current = vars(owner).get(name)
    if isinstance(current, torch.Tensor) and isinstance(saved, torch.Tensor):
        saved = saved.to(current.device)
    if in_place and isinstance(current, np.random.Generator):
        current.bit_generator.state = saved.bit_generator.state
    elif in_place and isinstance(current, np.ndarray | torch.Tensor | list | dict | set | deque):
        refill(current, saved)
    else:
        vars(owner)[name] = saved
