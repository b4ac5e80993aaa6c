"""--wrappers: a name with plain values as its arguments, which are never evaluated."""

import ast
import difflib
from typing import Any, NamedTuple, TypeVar, cast

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.checkpoints.states import leaves
from dqn_vec_runtime.envs.sources import import_source, raised_by_a_library, split_spec
from dqn_vec_runtime.errors import UserError, briefly

# Gymnasium's wrappers whose whole numbers are sizes of what they allocate.
SIZED = ("FrameStackObservation", "DiscretizeAction", "DiscretizeObservation", "ResizeObservation", "DelayObservation")
MAX_SIZE = 10_000
AnyEnv = TypeVar("AnyEnv", gym.Env, gym.vector.VectorEnv)


class WrapperCall(NamedTuple):
    source: str
    name: str
    values: list[Any]
    keywords: dict[Any, Any]


def parse_wrapper(text: str, usual_source: str = "gymnasium.wrappers") -> WrapperCall:
    """Reads `source:Name(arguments)`, of which only the name is needed."""
    source, name = split_spec(text.strip())
    arguments = text.strip().partition("(")[2] if text.strip().endswith(")") else ")"
    try:
        call: Any = ast.parse(f"{name}({arguments}", mode="eval").body
        values = [ast.literal_eval(value) for value in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        name = call.func.id
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        examples = "'DiscretizeAction(bins=5)' or file.py:Name"
        raise UserError(f"--wrappers {text}: expected a name with plain values, such as {examples}") from None
    if name in SIZED and any(type(size) is int and size > MAX_SIZE for _, size in leaves([values, keywords])):
        raise UserError(f"--wrappers {text} asks for a size over the limit of {MAX_SIZE:,}")
    return WrapperCall(source or usual_source, name, values, keywords)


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
