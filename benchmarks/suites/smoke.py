"""A tiny sweep, report and profile."""

from benchmarks.suite import Command, Sweep

TAKES = "1 minute"
TINY = "--total-timesteps 1500 --learning-starts 500 --eval-episodes 2"
PROFILE = "--num-envs 1 4 --backends sync --seconds 0.1"

PARTS = [
    Sweep("sweep", None, (1, 2), TINY),
    Command("report", "python -m dqn_vec_extras.report $SUITE/sweep --output $SUITE/report", needs=["sweep"]),
    Command("profile", f"python -m dqn_vec_extras.profile_env {PROFILE} --output $SUITE/profile"),
]
