"""Search for good settings with Optuna, then score them on fresh seeds. Repeating the command carries on."""

from dqn_vec_extras.tune.command import Options, main, tune

__all__ = ["Options", "main", "tune"]
