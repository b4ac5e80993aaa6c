"""What an env keeps between episodes in plain attributes: numbers, text, arrays, generators and containers of those."""

import copy
import enum
import itertools
import sys
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.base.user_code import is_library
from dqn_vec_runtime.envs.loading.wrappers import layers_of, package_of
from dqn_vec_runtime.envs.resuming.freezing import SCALARS, NotPlain, TooLarge, freeze, is_odd_mapping, thaw
from dqn_vec_runtime.envs.resuming.walking import (
    GENERATORS,
    all_held_by,
    name_of,
    objects_of,
    owners_in,
    progress_of,
    put_back,
    values_in,
)

MOST_COMPARED = 30_000  # in a container that is compared with its first value at each reset
DEPTH = 5
MOST_FURTHER_OWNERS = 100  # since each is read at each reset
RISES = 8  # in a row, which the objects of single episodes will hardly make by chance
COLLECTIONS = (list, dict, set, deque)


def fingerprint(value: Any) -> int:
    """Of something too large to copy at each reset."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return zlib.crc32(np.ascontiguousarray(value.flat[:: 1 + value.size // 10**7]).tobytes())
    with suppress(NotPlain):
        return hash(freeze(value, 10 * MOST_COMPARED))
    return len(value)


class Change(NamedTuple):
    owner: int
    name: str
    frozen: Any
    in_place: bool


def owners_of(env: gym.Env) -> list[Any]:
    """The env and its wrappers, and what they hold, such as a curriculum. Checkpoints know them by their places."""
    layers = layers_of(env)
    roots = {f"{index}.": layer for index, layer in enumerate(layers) if not keeps_own_state(layer)}
    nearest = list(owners_in(roots, objects_of, depth=2, skipped=layers).values())
    known = set(map(id, nearest))
    others = [owner for owner in owners_in(roots, all_held_by, DEPTH, layers).values() if id(owner) not in known]
    return nearest + [owner for owner in others if not is_library_object(owner)][:MOST_FURTHER_OWNERS]


def is_library_object(owner: Any) -> bool:
    file = getattr(sys.modules.get(getattr(owner, "__module__", "")), "__file__", None)
    return file is not None and is_library(Path(file))


def keeps_own_state(layer: gym.Env) -> bool:
    is_emulator = package_of(layer) == "ale_py"
    return is_emulator or isinstance(layer, gym.wrappers.RecordVideo) or getattr(layer, "keeps_own_state", False)


class Attributes:
    """Made just after an env's first reset. Only what changes from then on is put back on a resume, so that ports,
    handles and whatever else the env set up for itself stay those of the new copy."""

    def __init__(self, env: gym.Env) -> None:
        self.owners = owners_of(env)
        self.first = [dict(values_in(owner)) for owner in self.owners]  # the objects themselves
        self.copies: dict[tuple[int, str], Any] = {}  # of the mutable ones
        self.large: dict[tuple[int, str], int] = {}  # fingerprints
        self.collections: dict[tuple[int, str], tuple[int, int]] = {}  # of objects: the length, and its rises in a row
        self.opaque: set[tuple[int, str]] = set()  # collections that held objects from the start
        self.resets = 0
        self.unsaved: set[str] = set()  # the names of attributes that have changed, and are too large or hold objects
        self.lost: set[str] = set()  # and of those that go on from episode to episode, and cannot be saved
        self.moving: dict[tuple[int, str], tuple[Any, Any]] = {}  # those that may, each with its latest progress
        for index, values in enumerate(self.first):
            for name, value in values.items():
                if type(value) in SCALARS or isinstance(value, enum.Enum) or name == "run_state":
                    continue
                try:
                    self.copies[index, name] = thaw(freeze(value, MOST_COMPARED))
                except TooLarge:
                    self.large[index, name] = fingerprint(value)
                except NotPlain:
                    if isinstance(value, COLLECTIONS):
                        self.opaque.add((index, name))
                    elif (progress := progress_of(value)) is not None:
                        self.moving[index, name] = (value, progress)
        compared = self.copies.keys() | self.opaque
        self.fixed = [  # the values that need no look while they are the same objects
            {name: value for name, value in values.items() if (index, name) not in compared}
            for index, values in enumerate(self.first)
        ]

    def name(self, place: tuple[int, str]) -> str:
        return name_of(self.owners[place[0]], place[1])

    def note_progress(self) -> None:
        """An iterator that a reset makes anew is no state. One that has lasted through a reset, and has moved, is."""
        for place, (before, progress) in list(self.moving.items()):
            value = values_in(self.owners[place[0]]).get(place[1])
            is_costly = isinstance(value, torch.nn.Module) and self.resets.bit_count() > 1
            if is_costly or self.name(place) in self.lost:
                continue
            self.moving[place] = (value, progress_of(value))
            if value is before and self.moving[place][1] != progress:
                self.lost.add(self.name(place))

    def note_objects(self, place: tuple[int, str], value: Any) -> None:
        """Objects cannot be saved. A collection of them that is longer at every reset outlives the episodes."""
        if isinstance(value, COLLECTIONS):
            length, rises = self.collections.get(place, (0, 0))
            self.collections[place] = len(value), (rises + 1 if len(value) > length else 0)
            if rises >= RISES:
                self.unsaved.add(self.name(place))

    def is_as_at_first(self, place: tuple[int, str], value: Any) -> bool:
        if place not in self.copies:
            return True
        with suppress(ValueError, RuntimeError):  # arrays inside have no one truth value
            if isinstance(value, np.ndarray):
                return np.array_equal(value, self.copies[place])
            return bool(value == self.copies[place])
        return False

    def changes(self) -> list[tuple]:
        self.resets += 1
        changes = []
        for index, (owner, first, fixed) in enumerate(zip(self.owners, self.first, self.fixed, strict=True)):
            for name, value in values_in(owner).items():
                if fixed.get(name, self) is value or name == "run_state":
                    continue
                if change := self.change_of((index, name), value, is_same=first.get(name, self) is value):
                    changes.append(change)
        if self.resets.bit_count() == 1:  # ever more rarely, since it reads all of them
            for place in self.large:
                self.note_large(place)
        return changes

    def present(self) -> list[tuple]:
        """The same in mid-episode. It leaves no trace, so that a checkpoint changes nothing."""
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin.changes()

    def go_back_to(self, changes: list[tuple]) -> None:
        """To what `present` gave. A number or a text that it does not name had its first value."""
        named = {change[:2] for change in changes}
        for index, name, *_ in self.present():
            if (index, name) not in named and type(first := self.first[index].get(name, self)) in SCALARS:
                put_back(self.owners[index], name, first, in_place=False)
        self.restore(changes)

    def change_of(self, place: tuple[int, str], value: Any, is_same: bool) -> tuple | None:
        """A `Change`, as a plain tuple. `is_same` says that the value is the object that it was at first."""
        if is_same and place in self.opaque:
            self.note_objects(place, value)
        if is_same and self.is_as_at_first(place, value):
            return None
        try:
            in_place = is_same and not isinstance(value, (*GENERATORS, tuple, itertools.count))
            if in_place or not is_odd_mapping(value):
                return *place, freeze(value), in_place
        except TooLarge:
            if is_same:  # one that was replaced is this episode's own, such as a scenario
                self.large[place] = fingerprint(self.copies.pop(place))
                self.note_large(place)
        except NotPlain:
            self.note_objects(place, value)
            if place not in self.moving and (progress := progress_of(value)) is not None:
                self.moving[place] = (value, progress)
        return None

    def note_large(self, place: tuple[int, str]) -> None:
        if fingerprint(self.first[place[0]][place[1]]) != self.large[place]:
            self.unsaved.add(self.name(place))

    def restore(self, changes: list[tuple]) -> None:
        for change in map(Change._make, changes):
            owner = self.owners[change.owner]
            if isinstance(change.frozen, tuple) and change.frozen[0] == "enum":
                saved = type(values_in(owner)[change.name])[change.frozen[1]]
            else:
                saved = thaw(change.frozen)
            put_back(owner, change.name, saved, change.in_place)
