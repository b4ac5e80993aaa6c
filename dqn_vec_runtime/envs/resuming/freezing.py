"""Copying plain values into tuples of scalars, which a checkpoint can hold, and back."""

import ast
import datetime
import enum
import itertools
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

MOST_VALUES = 4000  # in an attribute that is copied at each reset; an array counts one for every 64 bytes
SCALARS = {type(None), bool, int, float, str}
SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}

MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}
FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, bool, str, list, set, dict)}


class NotPlain(Exception):
    pass


class TooLarge(NotPlain):
    pass


class Freezer:
    def __init__(self, room: float) -> None:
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
        if kind in (datetime.date, datetime.datetime):
            return kind.__name__, value.isoformat()
        if kind is deque:
            return "deque", value.maxlen, *map(self.freeze, value)
        if kind in MAPPINGS.values():
            return kind.__name__, *map(self.freeze, value.items())
        if kind is defaultdict and value.default_factory in FACTORIES.values():
            return "defaultdict", value.default_factory.__name__, *map(self.freeze, value.items())
        if kind is itertools.count:
            return "count", *ast.literal_eval(f"({repr(value).removeprefix('count(')[:-1]},)")
        if kind is np.random.Generator:
            return "Generator", self.freeze(value.bit_generator.state)
        if kind is np.random.RandomState:
            return "RandomState", self.freeze(value.get_state())
        if kind is torch.Generator:
            return "torch.Generator", str(value.device), self.freeze(value.get_state())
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
    if kind in ("date", "datetime"):
        return getattr(datetime, kind).fromisoformat(parts[0])
    if kind == "torch.Generator":
        return torch.Generator(parts[0]).set_state(thaw(parts[1]))
    if kind == "deque":
        return deque(map(thaw, parts[1:]), parts[0])
    if kind in MAPPINGS:
        return MAPPINGS[kind](dict(map(thaw, parts)))
    if kind == "defaultdict":
        return defaultdict(FACTORIES[parts[0]], map(thaw, parts[1:]))
    if kind == "count":
        return itertools.count(*parts)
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


def freeze_numbers(state: Mapping[str, Any]) -> tuple:
    """What a `Freezer` makes of nested dicts of scalars, in a fifth of the time."""
    items = [("tuple", key, freeze_numbers(part) if type(part) is dict else part) for key, part in state.items()]
    return "dict", *items


def freeze(value: Any, room: float = MOST_VALUES) -> Any:
    if type(value) in SCALARS:
        return value
    if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return "Generator", freeze_numbers(value.bit_generator.state)  # most envs have one, and it is new at each reset
    if isinstance(value, enum.Enum):
        return "enum", value.name
    try:
        return Freezer(room).freeze(dict(value) if is_odd_mapping(value) else value)
    except (RecursionError, TypeError, ValueError):  # it holds itself, or is a tensor that numpy has no type for
        raise NotPlain from None


def is_odd_mapping(value: Any) -> bool:
    """Only its items can be saved, so it has to be refilled in place."""
    if type(value) is defaultdict:
        return value.default_factory not in FACTORIES.values()
    return isinstance(value, dict) and type(value) not in MAPPINGS.values()
