"""Checking a tool's options and optional libraries."""

import importlib
from types import ModuleType
from typing import Any

from dqn_vec_runtime import UserError, flag


def require(package: str, extra: str) -> ModuleType:
    """An optional library, or an error that says how to get it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise UserError(f"this needs {package}; in the repository, run: pip install '.[{extra}]'") from None


def at_least(minimum: float, options: Any, *names: str) -> None:
    for name in names:
        values = getattr(options, name)
        for value in values if isinstance(values, tuple) else [values]:
            if not minimum <= value < float("inf"):
                raise UserError(f"{flag(name)} {value} is out of range; use at least {minimum}")
