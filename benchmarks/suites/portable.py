"""What --portable costs, on four networks."""

from benchmarks.suite import Command

TAKES = "a minute or two"
PARTS = [Command("cost", "python -m benchmarks.measure.portable_cost --results $RESULTS")]
