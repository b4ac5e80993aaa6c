"""An env's constructor arguments: copying them for each env, and finding the one that it does not take."""

import copy
import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.user_code import raised_by_a_library


def acts_like_an_env(value: Any) -> bool:
    return not isinstance(value, type) and all(callable(getattr(value, name, None)) for name in ("step", "reset"))


def own_copy(value: Any) -> Any:
    """Dicts, lists and envs are copied, since an env may keep its state in them. Other objects may be large data."""
    if type(value) is dict:
        return {key: own_copy(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    return copy_if_env(value)


def copy_if_env(value: Any) -> Any:
    if acts_like_an_env(value):
        with suppress(Exception):  # the rehearsal refuses one that stays shared
            return copy.deepcopy(value)
    return value


def with_own_envs(factory: Callable) -> Callable:
    if not isinstance(factory, partial):
        return factory
    keywords = {name: copy_if_env(value) for name, value in factory.keywords.items()}
    return partial(factory.func, *map(copy_if_env, factory.args), **keywords)


def containers_in(value: Any) -> Iterator[Any]:
    yield value
    for part in value.values() if isinstance(value, dict) else ():
        yield from containers_in(part)


def with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_tuples(part) for key, part in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def make_with_lists_or_tuples(make: Callable[[Json], gym.Env], kwargs: Json) -> gym.Env:
    """JSON has no way to write a tuple, so an env that fails on lists is tried again with tuples."""
    try:
        return make(own_copy(kwargs))
    except TypeError:
        if any(isinstance(value, list) for value in containers_in(kwargs)):
            with suppress(TypeError):
                return make(own_copy(with_tuples(kwargs)))
        raise


def check_arguments(factory: Callable, kwargs: Json, env_id: str) -> None:
    signature = inspect.signature(factory)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    if not takes_any and (unknown := [key for key in kwargs if key not in signature.parameters]):
        culprit = "--capture-video" if unknown == ["render_mode"] else "--env-kwargs"
        raise UserError(f"{culprit}: {env_id} takes no argument {unknown[0]!r}")
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        raise UserError(f"--env-kwargs does not fit {env_id}: {error}") from None


def first_of(error: BaseException) -> BaseException:
    """`gym.make` raises a TypeError again, with all the arguments and any secret in them."""
    return error.__context__ if isinstance(error.__context__, TypeError) else error


def where_raised(error: BaseException) -> str:
    first = first_of(error)
    place = traceback.extract_tb(first.__traceback__)[-1]
    return f"{first} ({place.filename}, line {place.lineno})"


def blame_arguments(error: TypeError, entry_point: Any, kwargs: Json, env_id: str) -> None:
    """Raises a UserError if the constructor does not take these arguments, or has failed with no line of the user's."""
    if entry_point:
        check_arguments(load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point, kwargs, env_id)
    if raised_by_a_library(first := first_of(error)):
        raise UserError(f"--env-id {env_id} cannot be built with these --env-kwargs: {first}") from None


def builds_without(key: str, make: Callable[[Json], gym.Env], kwargs: Json) -> bool:
    """For a constructor that takes any arguments, and passes them on."""
    with suppress(Exception):
        make(own_copy({name: value for name, value in kwargs.items() if name != key})).close()
        return True
    return False
