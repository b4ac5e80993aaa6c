"""How much memory a loaded scenario takes."""

import sys
from typing import Any

import numpy as np


def size_in_memory(value: Any) -> int:
    """The bytes of a loaded scenario: its arrays, containers and attributes, each counted once."""
    total = 0
    seen = set()
    waiting = [value]
    while waiting:
        if id(item := waiting.pop()) in seen or callable(item):
            continue
        seen.add(id(item))
        if isinstance(item, np.ndarray) and isinstance(item.base, np.ndarray):
            waiting.append(item.base)  # a view keeps the whole array alive
        elif isinstance(nbytes := getattr(item, "nbytes", None), int):
            total += nbytes
        else:
            total += sys.getsizeof(item)
            if isinstance(item, dict):
                waiting += [*item, *item.values()]
            elif isinstance(item, list | tuple | set | frozenset):
                waiting += item
            else:
                waiting += getattr(item, "__dict__", {}).values()
                waiting += [getattr(item, name, None) for name in getattr(item, "__slots__", ())]
    return total
