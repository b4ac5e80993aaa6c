"""The sequence replay's memory and speed; needs 5 GB, alone."""

from benchmarks.suite import Command

TAKES = "2 minutes"

PARTS = [Command("sampling", "python -m benchmarks.measure.sequence_sampling --results $RESULTS")]
