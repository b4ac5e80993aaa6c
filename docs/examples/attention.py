"""A network for choosing one of a set of items, such as the next job for a machine.

    dqn-vec train --config general --env-id my_env.py:MyEnv --network "attention.py:ChooseAnItem(key='jobs')"

The observation is a Dict. Under `key` it has a table with a row for each item, and action i chooses item i. Its
"action_mask" says which rows hold an item. All rows go through the same layers, so what is learned about an item in
one row also holds in the others.
"""

import math

import gymnasium as gym
import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """Each item gathers what it needs to know of the others."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU())

    def forward(self, items: Tensor, is_there: Tensor) -> Tensor:
        queries, keys, values = self.project(items).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = queries @ keys.transpose(2, 3) / math.sqrt(keys.shape[3])
        # Sigmoids in place of a softmax, so that what is gathered grows with the number of items, as a backlog does.
        weights = scores.sigmoid() * is_there[:, None, None, :] / is_there.shape[1]
        gathered = (weights @ values).transpose(1, 2).flatten(2)
        return items + self.mix(torch.cat([items, 4 * gathered], dim=2))


class ChooseAnItem(nn.Module):
    def __init__(
        self, observation_space: gym.spaces.Dict, action_space: gym.Space, key: str, width: int = 32, heads: int = 2
    ) -> None:
        super().__init__()
        self.key = key
        features = observation_space[key].shape[1]
        self.embed = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width))
        self.attention = Attention(width, heads)
        self.advantage = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        self.value = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        is_there = obs["action_mask"]
        items = self.attention(self.embed(obs[self.key]), is_there)
        value = (self.value(items).squeeze(2) * is_there).sum(1, keepdim=True)
        return value + self.advantage(items).squeeze(2)
