"""Saving what has changed in some objects, such as a batched env, without pickling them."""

import math
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.envs.resuming.freezing import NotPlain, freeze, is_odd_mapping, thaw
from dqn_vec_runtime.envs.resuming.walking import (
    all_held_by,
    holds_state,
    name_of,
    owners_in,
    progress_of,
    put_back,
    values_in,
)

DEPTH = 12  # of objects within objects; each wrapper is one


def saves_itself(owner: Any) -> bool:
    return all(callable(getattr(type(owner), name, None)) for name in ("state_dict", "load_state_dict"))


def parts_to_save(owner: Any) -> Iterable[tuple[str, Any]]:
    return () if saves_itself(owner) else all_held_by(owner)


def owners_of(env: VectorEnv) -> dict[str, Any]:
    return owners_in({"": env}, parts_to_save, DEPTH)


def owner_at(env: VectorEnv, path: str) -> Any:
    """None if the env has no such object."""
    owner: Any = env
    for step in re.findall(r"[^.]+\.\d+\.", path):
        owner = dict(all_held_by(owner)).get(step) if holds_state(owner) else None
    return owner


def frozen(value: Any) -> Any:
    return freeze(value.detach().cpu() if isinstance(value, torch.Tensor) else value, math.inf)


def digest(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype != object:  # which may be a large data set
        return hash((value.shape, zlib.crc32(np.ascontiguousarray(value).ravel().view(np.uint8).data)))
    return zlib.crc32(repr(frozen(value)).encode(errors="replace"))


class Changes:
    """The attributes of one object that have changed since this was made."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.first: dict[str, tuple[Any, Any]] = {}  # each one's object, and its digest or its progress
        for name, value in values.items():
            try:
                self.first[name] = (value, digest(value))
            except NotPlain:
                self.first[name] = (value, progress_of(value))

    def of(self, values: dict[str, Any]) -> tuple[Json, list[str]]:
        """Those that can be saved, and the names of those that have moved on and cannot."""
        saved = {}
        lost = []
        for name, value in values.items():
            first_value, first_mark = self.first.get(name, (None, None))
            try:
                if digest(value) != first_mark and (value is first_value or not is_odd_mapping(value)):
                    saved[name] = (frozen(value), value is first_value)
            except NotPlain:
                if value is first_value and progress_of(value) != first_mark:
                    lost.append(name)
        return saved, lost


def restore_changes(owner: Any, saved: Json) -> None:
    for name, (value, is_same_object) in saved.items():
        if isinstance(value, tuple) and value[0] == "enum":
            put_back(owner, name, type(values_in(owner)[name])[value[1]], in_place=False)
        else:
            put_back(owner, name, thaw(value), is_same_object)


class Snapshots:
    """Made just after a batched env's first reset. A snapshot holds the plain attributes that have changed since."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.lost: list[str] = []  # what the latest snapshot could not hold
        owners = owners_of(env).items()
        self.changes = {path: Changes(values_in(owner)) for path, owner in owners if not saves_itself(owner)}

    def take(self) -> Json:
        snapshot: Json = {}
        self.lost = []
        for path, owner in owners_of(self.env).items():
            if saves_itself(owner):
                snapshot[path] = frozen(owner.state_dict())
            else:
                snapshot[path], lost = self.changes.get(path, Changes({})).of(values_in(owner))
                self.lost += [name_of(owner, name) for name in lost]
        return snapshot

    def restore(self, snapshot: Json) -> None:
        """Raises LookupError, TypeError or ValueError if the env is built otherwise now."""
        by_id = {id(owner_at(self.env, path)): saved for path, saved in snapshot.items()}  # one may have two paths
        for owner in owners_of(self.env).values():
            if saves_itself(owner):
                owner.load_state_dict(thaw(by_id[id(owner)]))
            else:
                restore_changes(owner, by_id.get(id(owner), {}))
