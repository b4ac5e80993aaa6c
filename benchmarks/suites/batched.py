"""Batched envs at 1,024 envs and more, beside SB3; pip install envpool, and run nothing else meanwhile."""

from benchmarks.suite import Command

TAKES = "15 minutes"

PARTS = [
    Command("races", "python -m benchmarks.measure.batched races --results $RESULTS"),
    Command("more_envs", "python -m benchmarks.measure.batched more_envs --rounds 3 --results $RESULTS"),
    Command("solving", "python -m benchmarks.measure.batched solving --results $RESULTS"),
]
