"""The settings of each of our methods, besides a task's own."""

from typing import Any

PRESET = {"config": "general"}
# The preset with one change: how a table names that, and the settings.
VARIATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "raw-rewards": ("--no-normalize-rewards", {"normalize_rewards": False}),
    "raw-observations": ("--no-normalize-obs", {"normalize_obs": False}),
    "no-holds": ("--exploration-hold 1", {"exploration_hold": 1}),
    "even-holds": ("--no-short-holds", {"short_holds": False}),
    "one-step": ("--n-step 1", {"n_step": 1}),
    "no-layer-norm": ("--no-layer-norm", {"layer_norm": False}),
    "no-gap": ("--action-gap 0", {"action_gap": 0.0}),
    "no-annealing": ("--no-anneal-lr", {"anneal_lr": False}),
    "1-env": ("--num-envs 1", {"num_envs": 1}),
    "64-envs": ("--num-envs 64", {"num_envs": 64}),
}
OUR_METHODS: dict[str, dict[str, Any]] = {"defaults": {}, "preset": PRESET}
OUR_METHODS |= {name: PRESET | changes for name, (_, changes) in VARIATIONS.items()}
