"""Dividing a data set into test, validation and training files, of which no two have one in common."""

from collections.abc import Callable
from typing import NamedTuple


class Cuts(NamedTuple):
    """Test files come first, then the validation files, and then the training files."""

    first_validation: int
    first_training: int


def find_cuts(total: int, held_out: float, first_valid: Callable[[int], int]) -> Cuts | None:
    """Half of the held-out share goes to each of its two splits, and more where that half has no valid file.

    `first_valid(start)` is the place of the first valid file from `start` on, or `total`. None means too few of them.
    """
    cuts = Cuts(0, 0)
    if held_out:
        count = min(round(held_out * total), total - 1)
        first_validation = max((count + 1) // 2, first_valid(0) + 1)
        cuts = Cuts(first_validation, max(count, first_valid(first_validation) + 1))
    return cuts if first_valid(cuts.first_training) < total else None
