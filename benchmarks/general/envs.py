"""Three problems of the kind that users bring, and adapters for other people's envs."""

import copy
import importlib
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np


class Deadlines(gym.Env):
    """Choose the order of up to ten orders, so that few are late and the important ones least. It has masks."""

    SLOTS = 10
    observation_space = gym.spaces.Box(-np.inf, np.inf, (SLOTS, 4))
    action_space = gym.spaces.Discrete(SLOTS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self.is_open = rng.permutation(self.SLOTS) < rng.integers(4, self.SLOTS, endpoint=True)
        self.minutes = rng.uniform(10, 240, self.SLOTS)
        self.penalties = rng.uniform(1, 8, self.SLOTS)  # for each minute of delay
        self.minutes_left = rng.uniform(0.1, 0.9, self.SLOTS) * self.minutes[self.is_open].sum()
        return self.look()

    def look(self) -> tuple[np.ndarray, dict[str, Any]]:
        table = np.column_stack([self.minutes, self.penalties, self.minutes_left, np.ones(self.SLOTS)])
        return (table * self.is_open[:, None]).astype(np.float32), {"action_mask": self.is_open.copy()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        order = action if self.is_open[action] else self.is_open.argmax()  # for a player with no masks
        self.minutes_left -= self.minutes[order]
        self.is_open[order] = False
        obs, info = self.look()
        return obs, float(self.penalties[order] * min(0, self.minutes_left[order])), not self.is_open.any(), False, info

    def rule(self) -> int:
        """The apparent tardiness cost, which is the usual rule."""
        slack = (self.minutes_left - self.minutes).clip(0)
        urgency = self.penalties / self.minutes * np.exp(-slack / (2 * self.minutes[self.is_open].mean()))
        return int(np.where(self.is_open, urgency, -1).argmax())


class Warehouse(gym.Env):
    """Order stock that arrives a day later, for ever. Rewards are in cents, and reach 100,000."""

    PALLET = 25
    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Discrete(12)
    DEMAND = (60, 60, 80, 100, 160, 200, 20)  # by weekday

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = 100
        self.day = int(self.np_random.integers(7))
        return self.look(), {}

    def look(self) -> np.ndarray:
        return np.array([self.stock, self.DEMAND[self.day], self.DEMAND[(self.day + 1) % 7]], np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        sold = min(self.stock, self.np_random.poisson(self.DEMAND[self.day]))
        ordered = self.PALLET * int(action)
        left = self.stock - sold
        self.stock = min(600, left + ordered)
        self.day = (self.day + 1) % 7
        return self.look(), 500.0 * sold - 300 * ordered - 30 * left, False, False, {}

    def rule(self) -> int:
        """Order up to tomorrow's demand and a margin. No margin from 0 to 50 does better than this one."""
        expected_left = max(0, self.stock - self.DEMAND[self.day])
        wanted = self.DEMAND[(self.day + 1) % 7] + 15 - expected_left
        return int(np.clip(round(wanted / self.PALLET), 0, 11))


class Pricing(gym.Env):
    """Offer one of 200 prices to a customer, who may buy. An episode is one step."""

    observation_space = gym.spaces.Box(0, np.inf, (2,))
    action_space = gym.spaces.Discrete(200)
    PRICES = np.arange(1.0, 201.0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.customer = self.np_random.uniform([18, 20_000], [80, 150_000]).astype(np.float32)  # age and income
        return self.customer, {}

    def chances(self) -> np.ndarray:
        age, income = self.customer
        return 1 / (1 + np.exp((self.PRICES - 0.5 * age - income / 1000) / 8))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        buys = self.np_random.random() < self.chances()[action]
        return self.customer, float(self.PRICES[action] * buys), True, False, {}

    def rule(self) -> int:
        """The best price."""
        return int((self.PRICES * self.chances()).argmax())


class Bsuite(gym.Env):
    """One of bsuite's envs with scaled rewards, as in its `_scale` experiments. It takes a seed only when built."""

    def __init__(self, name: str, scale: float) -> None:
        self.kind = getattr(importlib.import_module(f"bsuite.environments.{name}"), name.title())
        self.scale = scale
        example = self.kind()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, example.observation_spec().shape)
        self.action_space = gym.spaces.Discrete(example.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.inner = self.kind(seed=int(self.np_random.integers(2**31)))
        return self.inner.reset().observation, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        result = self.inner.step(int(action))
        return result.observation, self.scale * float(result.reward), result.last(), False, {}


def own_rule(env: Any, obs: Any) -> int:
    return env.rule()


def basic_strategy(env: Any, obs: tuple[int, int, int]) -> int:
    """The best play in Blackjack with neither doubling nor splitting. 1 takes a card."""
    total, dealer, has_ace = obs
    if has_ace:
        return int(total < (19 if dealer in (1, 9, 10) else 18))
    if dealer in (2, 3):
        return int(total < 13)
    return int(total < (12 if dealer in (4, 5, 6) else 17))


def shortest_way(env: Any, obs: Any) -> int:
    """The first action of a shortest way to a MiniGrid's goal."""
    queue: deque[tuple[Any, int | None]] = deque([(env, None)])
    seen = set()
    while True:
        state, first_action = queue.popleft()
        for action in (2, 0, 1, 3, 5):  # forward, left, right, pick up and toggle
            following = copy.deepcopy(state) if action in (3, 5) else copy.copy(state)
            _, reward, terminated, _, _ = type(env).step(following, action)  # a shallow copy shares the runtime's tap
            first = action if first_action is None else first_action
            if reward > 0:
                return first
            place = (tuple(following.agent_pos), following.agent_dir, following.grid.encode().tobytes())
            if not terminated and place not in seen:
                seen.add(place)
                queue.append((following, first))
