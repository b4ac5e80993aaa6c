"""Refusing work that memory cannot hold, before it starts."""

import torch

from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.system import CPU, free_bytes

FLOAT_BYTES = 4
WEIGHT_COPIES = 5  # itself, its target, its gradient and Adam's two averages


def check_fits(floats: float, cause: str, device: torch.device = CPU) -> None:
    """`cause` names the flags that decide how many floats are held at once."""
    needed, free = FLOAT_BYTES * floats, free_bytes(device)
    if needed > free:
        raise UserError(f"{cause} would need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free; use less")
