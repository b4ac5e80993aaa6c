"""A search on an env with no preset, beside the defaults."""

from benchmarks.suite import Command

TAKES = "20 minutes"
TASK = "--env-id FrozenLake-v1 --total-timesteps 15000 --eval-episodes 50"

STEPS = [
    f"python -m dqn_vec_extras.tune --output $SUITE/search --no-general --minutes 15 --workers 2 -- {TASK}",
    "python -m dqn_vec_extras.report $SUITE/search/final --output $SUITE/report --save $RESULTS/tuning.json",
    "python -m benchmarks.measure.tuning $SUITE/search --results $RESULTS",
]
PARTS = [Command("frozenlake", " && ".join(STEPS))]
