"""Tiny tasks on which a run of a few hundred updates goes wrong in a known way."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Signs(gym.Env):
    """One step, which pays for naming the sign of a number. The number is shown as `offset + size * number`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, size=1.0, offset=0.0, pay=1.0, fee=0.0, turns_after=np.inf, render_mode=None):
        self.size, self.offset, self.pay, self.fee = size, offset, pay, fee
        self.turns_after, self.render_mode = turns_after, render_mode
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return self.look(), {}

    def look(self):
        return np.array([self.offset + self.size * self.number], np.float32)

    def step(self, action):
        self.steps += 1
        is_right = (action == (self.number > 0)) != (self.steps > self.turns_after)  # then training is misled
        return self.look(), self.pay * float(is_right) - self.fee, True, False, {}

    def render(self):
        return np.full((4, 4, 3), 255 * (self.number > 0), np.uint8)


class Corridor(gym.Env):
    """Pays 1 for walking to its far end. Action 0 goes back to the start; as the first, it takes any `bribe`."""

    action_space = spaces.Discrete(2)

    def __init__(self, length, limit, bribe=0.0):
        self.length, self.limit, self.bribe = length, limit, bribe
        self.observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.place = self.place + 1 if action == 1 else 0
        has_arrived = self.place == self.length
        is_bribed = bool(self.bribe and action == 0 and self.steps == 1)
        reward = self.bribe if is_bribed else float(has_arrived)
        obs = np.array([self.place / self.length], np.float32)
        return obs, reward, has_arrived or is_bribed, self.steps == self.limit, {}


class Endless(Signs):
    """The same question for ever."""

    def step(self, action):
        _, reward, *_ = super().step(action)
        self.number = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return self.look(), reward, False, False, {}
