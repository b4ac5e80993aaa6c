"""The driving agent, beside constant actions."""

from benchmarks.suite import Command, Sweep

TAKES = "5 minutes"
OUTCOMES = "python -m benchmarks.measure.driving_outcomes $SUITE/agents/* --save $RESULTS/driving.json"

PARTS = [
    Sweep("agents", None, range(1, 6), "--config presets/driving.json"),
    Command("outcomes", OUTCOMES, needs=["agents"]),
]
