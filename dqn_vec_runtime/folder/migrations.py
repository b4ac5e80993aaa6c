"""The stored settings of earlier releases."""

import re
from typing import Any

import gymnasium as gym

from dqn_vec_runtime.base.interface import Json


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


def has_own_batch(settings: Json) -> bool:
    """A batch of the user's, whose rows may differ. Those of EnvPool and of Gymnasium's own envs do not."""
    if settings.get("vector_env") != "native":
        return False
    spec = gym.registry.get(str(settings.get("env_id")))
    return not (spec and str(spec.vector_entry_point).startswith("gymnasium."))


def with_earlier_behaviour(settings: Json) -> Json:
    """An earlier release's run lacks some flags. Where the default would change it, it gets the other value."""
    earlier: Json = {}
    size = settings.get("frame_size")
    fits_the_strides = isinstance(size, int) and size % 8 == 4
    if "image_channels" in settings or (size and not fits_the_strides):
        earlier["pad_edges"] = False
    for switch, own_setting in [("multi_input", "image_channels"), ("recurrent", "burn_in")]:
        if own_setting in settings and "atari" not in settings:  # each was a program of its own, with no switch
            earlier[switch] = True
    if has_own_batch(settings):
        earlier["eval_whole_batch"] = False
    return earlier | settings


def lacked_inner_masks(settings: Json) -> bool:
    """An earlier release did not look for masks in the envs inside a batch."""
    return has_own_batch(settings) and "eval_whole_batch" not in settings and settings.get("action_masks") is None


def has_batch_masks(checkpoint: Json) -> bool:
    _, mask, _ = checkpoint["envs"]["view"]
    return mask is not None
