"""Finding an env's mask, wherever it offers one."""

from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.envs.checking.actions import Actions
from dqn_vec_runtime.envs.loading.taps import tapped
from dqn_vec_runtime.envs.loading.wrappers import layers_of

KEY = "action_mask"


def mask_space(layer: gym.Env) -> gym.Space | None:
    space = layer.observation_space
    return space[KEY] if isinstance(space, gym.spaces.Dict) and KEY in space.keys() else None


def without_mask(space: Any) -> gym.Space:
    """What the network sees of a Dict that holds a mask."""
    rest = [(key, part) for key, part in space.items() if key != KEY]
    return rest[0][1] if len(rest) == 1 else gym.spaces.Dict(rest)


def is_mask_for(space: gym.Space | None, actions: Actions) -> bool:
    return space is not None and gym.spaces.flatdim(space) in (len(actions), sum(actions.sizes))


def has_mask_method(layer: gym.Env) -> bool:
    """Or an array in its place. An option of that name is neither."""
    found = getattr(layer, "action_masks", None)
    return callable(found) or isinstance(found, np.ndarray | list)


class MaskFinder:
    def __init__(self, env: gym.Env, actions: Actions) -> None:
        self.in_obs = mask_space(env) is not None
        # A wrapper may have stacked or flattened the mask with the rest. Then it is read from under that wrapper.
        source = next((layer for layer in layers_of(env) if is_mask_for(mask_space(layer), actions)), env)
        is_changed = source is not env and mask_space(source) != mask_space(env)
        self.tap = tapped(source) if is_changed else None
        self.owner = next((layer for layer in layers_of(env) if has_mask_method(layer)), None)
        origin = source if self.tap else self.owner or env.unwrapped
        layers = layers_of(env)
        self.changes_actions = any(isinstance(layer, gym.ActionWrapper) for layer in layers[: layers.index(origin)])

    @property
    def is_declared(self) -> bool:
        """Is a mask known to come before any reset has been seen?"""
        return self.in_obs or self.tap is not None or self.owner is not None

    def find(self, obs: Any, info: Any) -> Any:
        """As the env gives it, or None."""
        if self.tap:
            return self.tap.obs[KEY]
        if self.in_obs:
            return obs[KEY]
        if isinstance(info, dict) and info.get(KEY) is not None:
            return info[KEY]
        if self.owner is None:
            return None
        return self.owner.action_masks() if callable(self.owner.action_masks) else self.owner.action_masks
