"""Tasks for the parts."""

from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.general.envs import Deadlines

Result = tuple[Any, float, bool, bool, dict[str, Any]]


class Storage(gym.Env):
    """A day of trading power with some batteries, each of which has five rates. They share only the price."""

    HOURS = 24
    RATES = np.linspace(-0.25, 0.25, 5)  # of a battery's capacity, in an hour
    WEAR = 2.0

    def __init__(self, batteries: int = 6) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + batteries,))
        self.action_space = gym.spaces.MultiDiscrete(np.full(batteries, len(self.RATES)))
        self.batteries = batteries

    def look(self) -> np.ndarray:
        evening_peak = np.cos(2 * np.pi * (self.hour - 17) / self.HOURS)
        self.price = 60 + 30 * evening_peak + 3 * self.np_random.normal()
        return np.concatenate([[self.hour, self.price], self.charges], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour = 0
        self.charges = np.zeros(self.batteries)
        return self.look(), {}

    def step(self, action: Any) -> Result:
        bought = self.RATES[action].clip(-self.charges, 1 - self.charges)
        cost = self.price * bought.sum() + self.WEAR * abs(bought).sum()
        self.charges += bought
        self.hour += 1
        return self.look(), -cost, self.hour == self.HOURS, False, {}


class Together(gym.Env):
    """One step with three parts. Their first choices pay 10 together, and cost 10 otherwise. Avoiding them pays 3."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.MultiDiscrete([3, 3, 3])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> Result:
        firsts = np.count_nonzero(action == 0)
        return np.zeros(1, np.float32), {0: 3.0, 3: 10.0}.get(int(firsts), -10.0), True, False, {}


class DeadlinesWithMask(Deadlines):
    """With the mask beside the table of orders, as the docs' attention network reads it."""

    observation_space: Any = gym.spaces.Dict(
        orders=Deadlines.observation_space, action_mask=gym.spaces.MultiBinary(Deadlines.SLOTS)
    )

    def look(self) -> tuple[Any, dict[str, Any]]:
        table, info = super().look()
        return {"orders": table, "action_mask": info["action_mask"].astype(np.int8)}, {}


class Reach(gym.Env):
    """A goal on a plane, and an action for each axis, so that every part can run on it."""

    place = gym.spaces.Box(-20, 20, (2,))
    observation_space = gym.spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
    action_space = gym.spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (achieved == desired).all(-1) - 1.0

    def look(self) -> dict[str, np.ndarray]:
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.integers(-20, 21, (2, 2)).astype(np.float32)
        self.steps = 0
        return self.look(), {}

    def step(self, action: Any) -> Result:
        self.position = (self.position + action).clip(-20, 20).astype(np.float32)
        self.steps += 1
        return self.look(), float(self.compute_reward(self.position, self.goal, {})), False, self.steps == 50, {}
