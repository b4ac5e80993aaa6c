"""Against SB3 and SBX; run nothing else meanwhile."""

from benchmarks.suite import Command

TAKES = "35 minutes"

PARTS = [
    Command("cartpole", "python -m benchmarks.speed cartpole --rounds 21 --results $RESULTS"),
    Command("num_envs", "python -m benchmarks.speed num_envs --results $RESULTS"),
    Command("pong", "python -m benchmarks.speed pong --rounds 7 --results $RESULTS"),
    Command("long_runs", "python -m benchmarks.long_runs --results $RESULTS"),
    Command("check_costs", "python -m benchmarks.check_costs --results $RESULTS"),
]
