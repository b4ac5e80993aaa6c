"""The text of a wrapper, a network or a callback: a name with plain values as its arguments, never evaluated."""

import ast
from typing import Any, NamedTuple

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.base.user_code import split_spec

# Gymnasium's wrappers whose whole numbers are sizes of what they allocate.
SIZED = ("FrameStackObservation", "DiscretizeAction", "DiscretizeObservation", "ResizeObservation", "DelayObservation")
MAX_SIZE = 10_000


class WrapperCall(NamedTuple):
    source: str
    name: str
    values: list[Any]
    keywords: dict[Any, Any]


def parse_wrapper(text: str, usual_source: str = "gymnasium.wrappers", option: str = "--wrappers") -> WrapperCall:
    """Reads `source:Name(arguments)`, of which only the name is needed."""
    source, name = split_spec(text.strip())
    arguments = text.strip().partition("(")[2] if text.strip().endswith(")") else ")"
    try:
        call: Any = ast.parse(f"{name}({arguments}", mode="eval").body
        values = [ast.literal_eval(value) for value in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        name = call.func.id
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        examples = "'DiscretizeAction(bins=5)' or file.py:Name" if "wrappers" in option else "'file.py:Name(width=64)'"
        raise UserError(f"{option} {text}: expected a name with plain values, such as {examples}") from None
    if name in SIZED and any(type(size) is int and size > MAX_SIZE for _, size in leaves([values, keywords])):
        raise UserError(f"--wrappers {text} asks for a size over the limit of {MAX_SIZE:,}")
    return WrapperCall(source or usual_source, name, values, keywords)
