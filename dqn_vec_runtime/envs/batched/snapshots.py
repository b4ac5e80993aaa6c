"""Saving a batched env's state without pickling it."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from dqn_vec_runtime.envs.attributes import is_plain_object, refill
from dqn_vec_runtime.envs.freezing import Freezer, NotPlain, thaw
from dqn_vec_runtime.interface import Json

DEPTH = 12  # of objects within objects; each wrapper is one


def owners_in(owner: Any, path: str, seen: set[int], depth: int = DEPTH) -> Iterator[tuple[str, Any]]:
    """The env, and the objects that it holds, alone or in lists. One that saves itself is not looked into."""
    if id(owner) in seen or not (depth and is_plain_object(owner)):
        return
    seen.add(id(owner))
    yield path, owner
    for name, value in () if saves_itself(owner) else list(vars(owner).items()):
        is_list = isinstance(value, list | tuple) and value and is_plain_object(value[0])
        for index, part in enumerate(value if is_list else [value]):
            yield from owners_in(part, f"{path}{name}.{index}.", seen, depth - 1)


def saves_itself(owner: Any) -> bool:
    return all(callable(getattr(type(owner), name, None)) for name in ("state_dict", "load_state_dict"))


def frozen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    try:
        return Freezer(math.inf).freeze(value)
    except (RecursionError, TypeError):  # it holds itself, or is a tensor that numpy has no type for
        raise NotPlain from None


def digest(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype != object:  # which may be a large data set
        return hash((value.shape, zlib.crc32(np.ascontiguousarray(value).view(np.uint8).data)))
    return zlib.crc32(repr(frozen(value)).encode(errors="replace"))


class Snapshots:
    """Made just after an env's first reset. A snapshot holds the plain attributes that have changed since."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.first: dict[str, tuple[Any, int]] = {}  # each plain attribute's object and digest
        for path, owner in owners_in(env, "", set()):
            for name, value in () if saves_itself(owner) else vars(owner).items():
                with suppress(NotPlain):
                    self.first[path + name] = (value, digest(value))

    def take(self) -> Json:
        snapshot: Json = {}
        for path, owner in owners_in(self.env, "", set()):
            if saves_itself(owner):
                snapshot[path] = frozen(owner.state_dict())
                continue
            snapshot[path] = {}
            for name, value in vars(owner).items():
                first_value, first_digest = self.first.get(path + name, (None, None))
                with suppress(NotPlain):
                    if digest(value) != first_digest:
                        snapshot[path][name] = (frozen(value), value is first_value)
        return snapshot

    def restore(self, snapshot: Json) -> None:
        """Raises LookupError, TypeError or ValueError if the env is built otherwise now."""
        for path, owner in list(owners_in(self.env, "", set())):
            if saves_itself(owner):
                owner.load_state_dict(thaw(snapshot[path]))
                continue
            for name, (saved, is_same_object) in snapshot[path].items():
                put_back(vars(owner), name, thaw(saved), is_same_object)


def put_back(values: Json, name: str, saved: Any, is_same_object: bool) -> None:
    """What the env changed in place is put back in place, since its other attributes may be views of it."""
    current = values.get(name)
    if isinstance(current, torch.Tensor) and isinstance(saved, torch.Tensor):
        saved = saved.to(current.device)
    if is_same_object and isinstance(current, np.random.Generator):
        current.bit_generator.state = saved.bit_generator.state
    elif is_same_object and isinstance(current, np.ndarray | torch.Tensor | list | dict | set):
        refill(current, saved)
    else:
        values[name] = saved
