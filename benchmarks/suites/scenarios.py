"""Streaming 1 and 10 GB; needs 12 GB of disk and of memory, alone."""

from benchmarks.suite import Command

TAKES = "10 minutes"

PARTS = [Command("streaming", "python -m benchmarks.measure.streaming --results $RESULTS")]
