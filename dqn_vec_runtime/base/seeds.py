"""Random streams, and the process-wide generators, from which a user's env or network may draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

TRAIN_EPISODES, EVAL_EPISODES, GLOBALS = 0, 1, 6  # the scripts' numbers for these streams


def derive_seed(seed: int, *stream: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0]) >> 1  # any env takes 31 bits


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized() or torch.backends.mps.is_available():  # or it would only cost a millisecond
        torch.manual_seed(seed)


def global_random_state() -> dict[str, Any]:
    """In types that a weights-only load accepts."""
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        "mps": torch.mps.get_rng_state() if torch.backends.mps.is_available() else None,
    }


def set_global_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    if state["mps"] is not None and torch.backends.mps.is_available():
        torch.mps.set_rng_state(state["mps"])


@contextmanager
def preserved_globals() -> Iterator[None]:
    before = global_random_state()
    try:
        yield
    finally:
        set_global_random_state(before)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    with preserved_globals():
        seed_globals(seed)
        yield
