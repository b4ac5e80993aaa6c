"""An env that every part can learn, and the user's modules for it."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from torch import nn


class Walker(gym.Env):
    """Moves along two axes towards a goal, with a mask for each. `view` is "goals", "camera", "grid" or "screen"."""

    action_space = MultiDiscrete([3, 2], start=[-1, 0])

    def __init__(self, view="goals", ends_at_goal=True, limit=6):
        self.view, self.ends_at_goal, self.limit = view, ends_at_goal, limit
        place = Box(0, 3, (2,))
        goals = Dict(observation=Box(0, 99, (2,)), achieved_goal=place, desired_goal=place, action_mask=MultiBinary(5))
        views = {"goals": goals, "grid": Box(0, 1, (1, 4, 4)), "screen": Box(0, 255, (36, 36), np.uint8)}
        views["camera"] = Dict({**goals.spaces, "camera": Box(0, 255, (4, 4, 1), np.uint8)})
        self.observation_space = views[view]

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0

    def look(self):
        self.mask = np.int8([self.place[0] > 0, 1, self.place[0] < 3, 1, self.place[1] < 3])
        grid = np.zeros((1, 4, 4), np.float32)
        grid[0, *self.goal], grid[0, *self.place] = 0.5, 1
        if self.view in ("goals", "camera"):
            obs = {"observation": np.float32([self.steps, self.name]), "action_mask": self.mask}
            obs |= {"camera": np.uint8(255 * grid[0, :, :, None])} if self.view == "camera" else {}
            return obs | {"achieved_goal": np.float32(self.place), "desired_goal": np.float32(self.goal)}, {}
        screen = np.uint8(255 * grid[0]).repeat(9, 0).repeat(9, 1)
        return grid if self.view == "grid" else screen, {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.zeros(2, int), self.np_random.integers(1, 4, 2)
        self.steps, self.name = 0, self.np_random.uniform(0, 99)
        return self.look()

    def step(self, action):
        assert action in self.action_space and self.mask[action[0] + 1] and self.mask[action[1] + 3]
        self.place = self.place + action
        self.steps += 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        obs, info = self.look()
        return obs, reward, self.ends_at_goal and reward == 0, self.steps == self.limit, info


def batch_of_walkers(num_envs, **settings):
    return gym.vector.SyncVectorEnv([lambda: Walker(**settings)] * num_envs)


def flat(obs):
    return torch.cat([part.flatten(1) for part in (obs.values() if isinstance(obs, dict) else [obs])], 1)


class Encoder(nn.Module):
    def __init__(self, observation_space, width=6):
        super().__init__()
        self.layer = nn.Linear(gym.spaces.flatdim(observation_space), width)

    def forward(self, obs):
        return self.layer(flat(obs)).tanh()


class Network(Encoder):
    def __init__(self, observation_space, action_space, outputs=6):
        super().__init__(observation_space, outputs)
