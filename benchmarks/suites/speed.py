"""Against SB3 and SBX; run nothing else meanwhile."""

from benchmarks.suite import Command

TAKES = "35 minutes"

PARTS = [
    Command("cartpole", "python -m benchmarks.measure.speed cartpole --rounds 21 --results $RESULTS"),
    Command("num_envs", "python -m benchmarks.measure.speed num_envs --results $RESULTS"),
    Command("pong", "python -m benchmarks.measure.speed pong --rounds 7 --results $RESULTS"),
    Command("long_runs", "python -m benchmarks.measure.long_runs --results $RESULTS"),
    Command("check_costs", "python -m benchmarks.measure.check_costs --results $RESULTS"),
    Command("identity_cost", "python -m benchmarks.measure.identity_cost --results $RESULTS"),
]
