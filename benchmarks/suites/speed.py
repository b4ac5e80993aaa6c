"""Against SB3, SBX and others, and each interface; run nothing else meanwhile."""

from benchmarks.suite import Command

TAKES = "35 minutes"

PARTS = [
    Command("cartpole", "python -m benchmarks.measure.speed cartpole --results $RESULTS"),
    Command("whole_command", "python -m benchmarks.measure.speed whole_command --rounds 2 --results $RESULTS"),
    Command("few_updates", "python -m benchmarks.measure.speed few_updates --results $RESULTS"),
    Command("native", "python -m benchmarks.measure.speed native --rounds 3 --results $RESULTS"),
    Command("num_envs", "python -m benchmarks.measure.speed num_envs --results $RESULTS"),
    Command("pong", "python -m benchmarks.measure.speed pong --results $RESULTS"),
    Command("time_split", "python -m benchmarks.measure.speed pong_time_split --results $RESULTS"),
    Command("interfaces", "python -m benchmarks.measure.interfaces --results $RESULTS"),
    Command("long_runs", "python -m benchmarks.measure.long_runs --results $RESULTS"),
    Command("check_costs", "python -m benchmarks.measure.check_costs --results $RESULTS"),
    Command("identity_cost", "python -m benchmarks.measure.identity_cost --results $RESULTS"),
]
