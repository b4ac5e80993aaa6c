"""Saving a batched env's state without pickling it."""

import math
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.envs.resuming.freezing import Freezer, NotPlain, thaw
from dqn_vec_runtime.envs.resuming.walking import attributes_and_items_of, is_plain_object, owners_in, put_back

DEPTH = 12  # of objects within objects; each wrapper is one


def parts_to_save(owner: Any) -> Iterable[tuple[str, Any]]:
    return () if saves_itself(owner) else attributes_and_items_of(owner)


def owners_of(env: VectorEnv) -> dict[str, Any]:
    return owners_in({"": env}, parts_to_save, DEPTH)


def owner_at(env: VectorEnv, path: str) -> Any:
    """None if the env has no such object."""
    owner: Any = env
    for step in re.findall(r"[^.]+\.\d+\.", path):
        owner = dict(attributes_and_items_of(owner)).get(step) if is_plain_object(owner) else None
    return owner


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
        for path, owner in owners_of(env).items():
            for name, value in () if saves_itself(owner) else vars(owner).items():
                with suppress(NotPlain):
                    self.first[path + name] = (value, digest(value))

    def take(self) -> Json:
        snapshot: Json = {}
        for path, owner in owners_of(self.env).items():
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
        by_id = {id(owner_at(self.env, path)): saved for path, saved in snapshot.items()}  # one may have two paths
        for owner in owners_of(self.env).values():
            if saves_itself(owner):
                owner.load_state_dict(thaw(by_id[id(owner)]))
                continue
            for name, (saved, is_same_object) in by_id[id(owner)].items():
                put_back(owner, name, thaw(saved), is_same_object)
