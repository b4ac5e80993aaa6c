"""Building what a flag names as file.py:Name(arguments)."""

import inspect
from typing import Any

from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.settings import import_source, parse_wrapper, raised_by_a_library


def build_named(option: str, text: str, *given: Any) -> Any:
    """`given` come before the text's own arguments. Errors in the user's own code keep their traceback."""
    source, name, values, keywords = parse_wrapper(text, usual_source="", option=option)
    if not source:
        raise UserError(f"{option} {text} names no file; give file.py:{name} or module:{name}")
    target = getattr(import_source(source, f"{option} {text}"), name, None)
    if not callable(target):
        raise UserError(f"{option} {text}: {source} has no class or function named {name!r}")
    try:
        inspect.signature(target).bind(*given, *values, **keywords)
    except TypeError as error:
        spaces = ["observation_space", "action_space"][: len(given)]
        call = f"{name}({', '.join([*spaces, '...'])})"
        raise UserError(f"{option} {text} cannot be built as {call}: {error}") from None
    try:
        return target(*given, *values, **keywords)
    except Exception as error:
        if raised_by_a_library(error):
            raise UserError(f"{option} {text} cannot be built for this env: {error}") from None
        raise
