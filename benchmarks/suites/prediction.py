"""What the driving env's next labels will be."""

from benchmarks.suite import Command, Sweep

TAKES = "10 minutes"
CHECKS = "python -m dqn_vec_extras.prediction_checks $SUITE/agent/* --steps 30000 --save $RESULTS/prediction.json"

PARTS = [
    Sweep("agent", None, [1], "--config presets/driving-pixels.json --torch-threads 1", script="self_imitation"),
    Command("checks", CHECKS, needs=["agent"]),
]
