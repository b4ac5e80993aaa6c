"""The Atari-100k presets' probability of improvement over DrQ(eps) and SPR; needs their runs."""

import os

from benchmarks.suite import Command

TAKES = "a few seconds"
COMMAND = 'python -m benchmarks.measure.atari_100k_chances --their-runs "$THEIR_RUNS" --results $RESULTS'

PARTS = [Command("chances", COMMAND)]


def obstacle() -> str | None:
    if "THEIR_RUNS" in os.environ:
        return None
    return "set THEIR_RUNS to the folder results/data of a clone of https://github.com/eloialonso/iris"
