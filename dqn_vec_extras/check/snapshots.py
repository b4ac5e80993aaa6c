"""Digests of all that a run holds in memory, by which a resume's losses can be named."""

import hashlib
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor


def bytes_in(value: Any, depth: int = 8) -> Iterator[bytes]:
    """Of tensors, arrays, generators and plain data, wherever they lie in `value`. Other objects count for nothing."""
    if isinstance(value, Tensor):
        yield value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray | np.generic):
        yield value.tobytes()
    elif isinstance(value, int | float | str):
        yield repr(value).encode()
    elif isinstance(value, np.random.Generator):
        yield repr(value.bit_generator.state).encode()
    elif isinstance(value, dict | list | tuple | deque) and depth:
        for part in value.values() if isinstance(value, dict) else value:
            yield from bytes_in(part, depth - 1)
    elif hasattr(value, "state_dict") and not isinstance(value, type) and depth:
        yield from bytes_in(value.state_dict(), depth - 1)


def digest(value: Any) -> str:
    return hashlib.sha256(b"".join(bytes_in(value))).hexdigest()


def snapshot(run: Any) -> dict[str, str]:
    """By the name of each attribute of the agent and the replay, and of each global number of the script."""
    found = {f"agent.{name}": value for name, value in vars(run.agent).items()}
    found |= {f"replay.{name}": value for name, value in vars(run.replay).items()}
    if run.args.anneal_lr:  # then the rate is no state: each update sets it from the step
        found |= {"agent.lr": None, "agent.optimizer": run.agent.optimizer.state_dict()["state"]}
    script = sys.modules[type(run.agent).__module__]
    found |= {f"the global {name}": value for name, value in vars(script).items() if isinstance(value, int | float)}
    return {name: digest(value) for name, value in found.items()}
