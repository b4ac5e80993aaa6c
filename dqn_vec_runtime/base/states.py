"""Walking through the nested dicts and lists that `state_dict` methods give."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def leaves(state: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is no container, with the keys that lead to it."""
    if isinstance(state, dict | list | tuple):
        for key, part in state.items() if isinstance(state, dict) else enumerate(state):
            yield from leaves(part, f"{path}.{key}" if path else str(key))
    else:
        yield path, state


def dicts_with(key: str, state: Any, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each dict that has this key, with the keys that lead to it."""
    if isinstance(state, dict):
        if key in state:
            yield path, state
        for name, part in list(state.items()):
            yield from dicts_with(key, part, f"{path}.{name}" if path else str(name))


def same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        first, second = first.cpu(), second.cpu()
        return first.shape == second.shape and bool(torch.all((first == second) | (first.isnan() & second.isnan())))
    return type(first) is type(second) and bool(first == second)


def first_difference(first: Any, second: Any) -> str | None:
    """Where two states differ."""
    ours, theirs = dict(leaves(first)), dict(leaves(second))
    return next((path for path in ours | theirs if not same(ours.get(path), theirs.get(path))), None)
