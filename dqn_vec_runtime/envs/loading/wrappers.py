"""Putting --wrappers round an env."""

import difflib
from typing import Any, TypeVar, cast

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError, briefly
from dqn_vec_runtime.base.user_code import import_source, raised_by_a_library
from dqn_vec_runtime.settings.wrapper_text import parse_wrapper

AnyEnv = TypeVar("AnyEnv", gym.Env, gym.vector.VectorEnv)


def wrap(env: AnyEnv, text: str, usual_source: str = "gymnasium.wrappers") -> AnyEnv:
    source, name, values, keywords = parse_wrapper(text, usual_source)
    module = import_source(source, f"--wrappers {text}")
    if not callable(wrapper := getattr(module, name, None)):
        hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, dir(module), 1))
        raise UserError(f"--wrappers {text}: {source} has no {name!r}{hint}")
    try:
        wrapped = call_wrapper(wrapper, env, values, keywords)
    except (AssertionError, AttributeError, MemoryError, TypeError, ValueError) as error:
        if raised_by_a_library(error):
            raise UserError(f"--wrappers {text} does not fit {env}: {error}") from None
        raise
    if not isinstance(wrapped, gym.Env if isinstance(env, gym.Env) else gym.vector.VectorEnv):
        raise UserError(f"--wrappers {text} gave {briefly(wrapped)}; it must return the wrapped env")
    return cast(AnyEnv, wrapped)


def call_wrapper(wrapper: Any, env: Any, values: list[Any], keywords: dict[Any, Any]) -> Any:
    """An array cannot be written as a plain value, so a wrapper that refuses a list is tried again with arrays."""

    def as_array(value: Any) -> Any:
        return np.array(value) if isinstance(value, list) else value

    try:
        return wrapper(env, *values, **keywords)
    except (AssertionError, AttributeError, TypeError):
        if not any(isinstance(value, list) for value in [*values, *keywords.values()]):
            raise
    return wrapper(env, *map(as_array, values), **{name: as_array(value) for name, value in keywords.items()})


def layers_of(env: gym.Env) -> list[Any]:
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


def package_of(value: Any) -> str:
    return getattr(type(value), "__module__", "").partition(".")[0]
