"""The stored settings of earlier releases."""

import re
from typing import Any

import gymnasium as gym


def as_they_took_effect(settings: dict[str, Any]) -> dict[str, Any]:
    """An earlier release's settings, changed so that they do today what they did then."""
    settings = {"action_masks": False} | settings  # version 1 had no masks
    if settings["action_masks"]:  # the gap was left out
        settings["action_gap"] = 0.0
    spec = gym.registry.get(settings["env_id"].rpartition(":")[2])
    limit = settings["env_kwargs"].get("max_episode_steps") or (spec and spec.max_episode_steps)
    asked = re.findall(r"\bTimeLimit\(\D*(\d+)\)", " ".join(settings.get("wrappers", ())))
    if limit and asked and 0 < limit < int(asked[-1]):  # the shorter one won
        settings["wrappers"] = [*settings["wrappers"], f"TimeLimit({limit})"]
    return settings
