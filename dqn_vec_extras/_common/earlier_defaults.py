"""Three settings are now left to the env by default. Runs of version 0.1 stored fixed values for them."""

from typing import Any


def earlier_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Those values, for the script that has these settings."""
    if "frame_size" in settings:
        return {"action_masks": False, "clip_rewards": True, "eval_max_steps": 27_000}
    return {"action_masks": False, "eval_max_steps": 10_000}


def left_open(settings: dict[str, Any]) -> dict[str, Any]:
    """The earlier defaults of those that these settings leave to the env."""
    return {name: value for name, value in earlier_defaults(settings).items() if settings.get(name) is None}
