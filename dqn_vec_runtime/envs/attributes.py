"""What an env keeps between episodes in plain attributes: numbers, text, arrays, generators and containers of those."""

import random
import types
import zlib
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.envs.wrappers import layers_of

MOST_VALUES = 4000  # in an attribute that is copied at each reset; an array counts one for every 64 bytes
MOST_COMPARED = 30_000  # in a container that is compared with its first value at each reset
SCALARS = (type(None), bool, int, float, str)
SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
NO_STATE = (gym.Space, gym.envs.registration.EnvSpec, type, types.ModuleType, types.FunctionType, types.MethodType)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class NotPlain(Exception):
    pass


class TooLarge(NotPlain):
    pass


class Freezer:
    """Copies a value into tuples of scalars, which a checkpoint can hold."""

    def __init__(self, room: int) -> None:
        self.room = room

    def freeze(self, value: Any) -> Any:
        kind = type(value)
        self.room -= 1 + (value.nbytes // 64 if kind in (np.ndarray, torch.Tensor) else 0)
        if self.room < 0:
            raise TooLarge
        if kind in SCALARS:
            return value
        if kind is torch.Tensor and value.is_cpu and not value.requires_grad:
            return "tensor", self.freeze(value.numpy())
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcUS":
            shape = value.shape if kind is np.ndarray else None
            return "array", value.dtype.str, shape, value.tobytes().decode("latin-1")
        if kind in SEQUENCES.values():
            return kind.__name__, *map(self.freeze, value)
        if kind is deque:
            return "deque", value.maxlen, *map(self.freeze, value)
        if kind is dict:
            return "dict", *map(self.freeze, value.items())
        if kind is np.random.Generator:
            return "Generator", self.freeze(value.bit_generator.state)
        if kind is np.random.RandomState:
            return "RandomState", self.freeze(value.get_state())
        if kind is random.Random:
            return "Random", value.getstate()
        raise NotPlain


def thaw(frozen: Any) -> Any:
    if not isinstance(frozen, tuple):
        return frozen
    kind, *parts = frozen
    if kind == "array":
        dtype, shape, text = parts
        array = np.frombuffer(text.encode("latin-1"), dtype).copy()
        return array[0] if shape is None else array.reshape(shape)
    if kind == "tensor":
        return torch.from_numpy(thaw(parts[0]))
    if kind == "deque":
        return deque(map(thaw, parts[1:]), parts[0])
    if kind == "dict":
        return dict(map(thaw, parts))
    if kind in SEQUENCES:
        return SEQUENCES[kind](map(thaw, parts))
    return thaw_generator(kind, parts[0])


def thaw_generator(kind: str, frozen: Any) -> Any:
    generator: Any
    if kind == "Random":
        generator = random.Random()
        generator.setstate(frozen)
    elif kind == "RandomState":
        generator = np.random.RandomState()
        generator.set_state(thaw(frozen))
    else:
        state = thaw(frozen)
        kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
        generator = np.random.Generator(kinds[state["bit_generator"]]())
        generator.bit_generator.state = state
    return generator


def freeze(value: Any, room: int = MOST_VALUES) -> Any:
    return Freezer(room).freeze(dict(value) if isinstance(value, dict) else value)  # a Counter is refilled in place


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


def fingerprint(value: Any) -> int:
    """Of something too large to copy at each reset."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return zlib.crc32(np.ascontiguousarray(value.flat[:: 1 + value.size // 10**7]).tobytes())
    return len(value)


class Change(NamedTuple):
    owner: int
    name: str
    frozen: Any
    in_place: bool


def owners_in(env: gym.Env) -> list[Any]:
    """The env and its wrappers, and the objects that they hold, such as a curriculum, two levels down."""
    layers = layers_of(env)
    owners = [layer for layer in layers if not keeps_own_state(layer)]
    seen, level = set(map(id, layers)), owners
    for _ in range(2):
        held = {id(value): value for owner in level for value in vars(owner).values() if id(value) not in seen}
        level = [value for value in held.values() if is_plain_object(value)]
        seen |= held.keys()
        owners = owners + level
    return owners


def package_of(value: Any) -> str:
    return getattr(type(value), "__module__", "").partition(".")[0]


def keeps_own_state(layer: gym.Env) -> bool:
    is_emulator = package_of(layer) == "ale_py"
    return is_emulator or isinstance(layer, gym.wrappers.RecordVideo) or getattr(layer, "keeps_own_state", False)


def is_plain_object(value: Any) -> bool:
    is_other_kind = isinstance(value, (*NO_STATE, *GENERATORS, dict, torch.Tensor, torch.nn.Module))
    is_pythons = package_of(value) in ("logging", "threading", "multiprocessing", "subprocess")
    return hasattr(value, "__dict__") and not (is_other_kind or is_pythons)


class Attributes:
    """Made just after an env's first reset. Only what changes from then on is put back on a resume, so that ports,
    handles and whatever else the env set up for itself stay those of the new copy."""

    def __init__(self, env: gym.Env) -> None:
        self.owners = owners_in(env)
        self.first = [dict(vars(owner)) for owner in self.owners]  # the objects themselves
        self.copies: dict[tuple[int, str], Any] = {}  # of the mutable ones
        self.large: dict[tuple[int, str], int] = {}  # fingerprints
        self.resets = 0
        self.is_complete = True  # nothing that had changed was too large
        for index, values in enumerate(self.first):
            for name, value in values.items():
                if type(value) in SCALARS or name == "run_state":
                    continue
                try:
                    self.copies[index, name] = thaw(freeze(value, MOST_COMPARED))
                except TooLarge:
                    self.large[index, name] = fingerprint(value)
                except NotPlain:
                    pass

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
        for index, (owner, first) in enumerate(zip(self.owners, self.first, strict=True)):
            for name, value in vars(owner).items():
                is_same = name in first and first[name] is value
                if name == "run_state" or (is_same and self.is_as_at_first((index, name), value)):
                    continue
                try:
                    in_place = is_same and not isinstance(value, (*GENERATORS, tuple))
                    if in_place or type(value) is dict or not isinstance(value, dict):
                        changes.append(tuple(Change(index, name, freeze(value), in_place)))
                except TooLarge:
                    if is_same:  # one that was replaced is this episode's own, such as a scenario
                        self.is_complete = False
                        del self.copies[index, name]
                except NotPlain:
                    pass
        if self.resets.bit_count() == 1:  # ever more rarely, since it reads all of them
            for (index, name), first_print in self.large.items():
                self.is_complete &= fingerprint(self.first[index][name]) == first_print
        return changes

    def restore(self, changes: list[tuple]) -> None:
        for change in map(Change._make, changes):
            values = vars(self.owners[change.owner])
            if change.in_place:
                refill(values[change.name], thaw(change.frozen))
            else:
                values[change.name] = thaw(change.frozen)
