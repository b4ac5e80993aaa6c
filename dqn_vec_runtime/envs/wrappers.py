"""--wrappers: a name with plain values as its arguments, which are never evaluated."""

import ast
import difflib
from typing import Any, NamedTuple

import gymnasium as gym

from dqn_vec_runtime.envs.sources import import_source, raised_by_gymnasium
from dqn_vec_runtime.errors import UserError


class WrapperCall(NamedTuple):
    source: str
    name: str
    values: list[Any]
    keywords: dict[Any, Any]


def parse_wrapper(text: str) -> WrapperCall:
    """Reads `source:Name(arguments)`, of which only the name is needed."""
    head, bracket, arguments = text.strip().partition("(")
    source, _, name = head.rpartition(":")
    try:
        call: Any = ast.parse(f"{name}({arguments}" if bracket else f"{name}()", mode="eval").body
        values = [ast.literal_eval(value) for value in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return WrapperCall(source or "gymnasium.wrappers", call.func.id, values, keywords)
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        examples = "'DiscretizeAction(bins=5)' or file.py:Name"
        raise UserError(f"--wrappers {text}: expected a name with plain values, such as {examples}") from None


def wrap(env: gym.Env, text: str) -> gym.Env:
    source, name, values, keywords = parse_wrapper(text)
    module = import_source(source, f"--wrappers {text}")
    if not callable(wrapper := getattr(module, name, None)):
        hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, dir(module), 1))
        raise UserError(f"--wrappers {text}: {source} has no {name!r}{hint}")
    try:
        return wrapper(env, *values, **keywords)
    except (AssertionError, TypeError, ValueError) as error:
        if raised_by_gymnasium(error):
            raise UserError(f"--wrappers {text} does not fit {env}: {error}") from None
        raise


def layers_of(env: gym.Env) -> list[Any]:
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]
