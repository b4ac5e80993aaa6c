"""Describing spaces, and holding an observation to its own."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np


def parts_of(space: gym.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """The spaces inside Dicts and Tuples, each with the keys that lead to it."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, part in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from parts_of(part, (*path, key))
    else:
        yield path, space


def describe_space(space: gym.Space) -> list[str]:
    """All that decides what each of a network's inputs or outputs means, part by part and in their order."""

    def describe(part: Any) -> str:
        if isinstance(part, gym.spaces.Discrete):
            return f"Discrete({part.n}, start={part.start})"
        if isinstance(part, gym.spaces.MultiDiscrete):
            return f"MultiDiscrete({part.nvec.tolist()}, start={part.start.tolist()})"
        if isinstance(part, gym.spaces.Text):
            return f"text of length {part.max_length}"
        return f"array of shape {part.shape}"

    return ["".join(f"{key}: " for key in path) + describe(part) for path, part in parts_of(space)]


def example_of(space: Any) -> Any:
    """An observation that is the same in every release, and whatever a Box's bounds are."""
    if isinstance(space, gym.spaces.Dict):
        return {key: example_of(part) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(example_of, space))
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return space.start
    if isinstance(space, gym.spaces.Text):
        return space.characters[0] * space.max_length
    counts = np.arange(math.prod(space.shape)).reshape(space.shape)
    if space.dtype.kind == "f":
        return (3 * np.sin(1 + counts)).astype(space.dtype)
    return ((1 + 37 * counts) % (251 if space.dtype == np.uint8 else 2)).astype(space.dtype)


def fits_in_bytes(space: gym.Space) -> bool:
    one_hot = gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary
    return all(isinstance(part, one_hot) or part.dtype in (np.bool_, np.uint8) for _, part in parts_of(space))


def quick_test_for(space: Any) -> Callable[[Any], bool]:
    """Passes an observation that is exactly what its space declares, as most are. The others are for `conform`."""
    if isinstance(space, gym.spaces.Dict):
        by_key = {key: quick_test_for(part) for key, part in space.items()}
        return partial(has_fitting_values, by_key)
    if isinstance(space, gym.spaces.Tuple):
        return partial(has_fitting_items, list(map(quick_test_for, space)))
    if type(space) is gym.spaces.Discrete:
        return partial(is_number_in, range(space.start, space.start + space.n))
    if type(space) is gym.spaces.MultiBinary:
        return partial(is_array_of_bits, space.shape)
    return partial(is_array_of, space.shape if type(space) is gym.spaces.Box else None, space.dtype)


def has_fitting_values(tests: dict[Any, Callable], obs: Any) -> bool:
    return isinstance(obs, dict) and obs.keys() == tests.keys() and all([fits(obs[key]) for key, fits in tests.items()])


def has_fitting_items(tests: list[Callable], obs: Any) -> bool:
    return type(obs) is tuple and len(obs) == len(tests) and all(map(operator.call, tests, obs))


def is_number_in(numbers: range, obs: Any) -> bool:
    return type(obs) in (int, np.int64) and int(obs) in numbers


def is_array_of(shape: Any, dtype: Any, obs: Any) -> bool:
    return type(obs) is np.ndarray and obs.shape == shape and obs.dtype == dtype


def is_array_of_bits(shape: Any, obs: Any) -> bool:
    return is_array_of(shape, np.int8, obs) and not obs.tobytes().strip(b"\0\1")


def conform(space: Any, obs: Any) -> Any:
    """`obs` as a member of the space, or an exception. A Box's bounds are not checked, since many envs exceed them."""
    if isinstance(space, gym.spaces.Dict):
        if len(obs) != len(space):
            raise ValueError("it has keys that its space has not")
        return {key: conform(part, obs[key]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(conform(part, value) for part, value in zip(space, obs, strict=True))
    if space.shape is not None:
        obs = conform_array(space, np.asarray(obs))
    if not (isinstance(space, gym.spaces.Box) or obs in space):
        raise ValueError("it is outside the space")
    return obs


def conform_array(space: Any, given: np.ndarray) -> np.ndarray:
    obs = given.reshape(space.shape)
    if given.dtype.kind not in "biufO":
        raise TypeError("it holds no numbers")
    if min(given.ndim, obs.ndim) >= 2 and given.squeeze().shape != obs.squeeze().shape:
        raise ValueError("its axes are in another order")
    if fits_in_bytes(space) and obs.dtype != space.dtype:
        if not (obs.astype(space.dtype) == obs).all():
            raise ValueError("its values change in the space's type")
        return obs.astype(space.dtype)
    return obs
