"""Seeing an env's own rewards and observations, under wrappers that change them."""

import copy
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np


class Tap:
    """Takes the place of one env object's `step` and `reset`. Unlike a wrapper, it leaves that object as the wrappers
    above expect to find it, with its class and attributes."""

    def __init__(self, layer: gym.Env) -> None:
        self.own_step, self.own_reset = layer.step, layer.reset
        vars(layer).update(step=self.step, reset=self.reset)
        self.counts_rewards = False
        self.copies_obs = False  # for a wrapper that keeps observations, as a frame stack does
        self.pays_numbers = False  # it has stepped, and its reward was not a vector
        self.paid = 0.0  # since it was last taken
        self.obs: Any = None

    def step(self, *arguments: Any, **options: Any) -> Any:
        result = self.own_step(*arguments, **options)
        self.pays_numbers = False
        with suppress(TypeError, ValueError, LookupError):  # the boundary says what is wrong with such a result
            self.obs = result[0]
            self.paid += float(np.asarray(result[1]).item())
            self.pays_numbers = True
        return self.passed_on(result)

    def reset(self, *arguments: Any, **options: Any) -> Any:
        result = self.own_reset(*arguments, **options)
        with suppress(TypeError, LookupError):
            self.obs = result[0]
        return self.passed_on(result)

    def passed_on(self, result: Any) -> Any:
        """An env may reuse its array."""
        is_usual = isinstance(result, tuple) and result
        return (copy.deepcopy(result[0]), *result[1:]) if self.copies_obs and is_usual else result


def tap_on(layer: gym.Env) -> Tap | None:
    tap = getattr(vars(layer).get("step"), "__self__", None)
    return tap if isinstance(tap, Tap) else None


def tapped(layer: gym.Env) -> Tap:
    return tap_on(layer) or Tap(layer)


def take_own_reward(taps: list[Tap]) -> float | None:
    """What the lowest layer that pays numbers has paid since the last call. `taps` go from the bottom up."""
    paid = next((tap.paid for tap in taps if tap.pays_numbers), None)
    for tap in taps:
        tap.paid = 0.0
    return paid
