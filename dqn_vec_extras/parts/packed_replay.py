"""The replay of --multi-input. It holds each observation once, with each part in as few bytes as it needs."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import dqn_vec_atari
from dqn_vec_runtime.public.envs import fits_in_bytes


class PackedReplay(dqn_vec_atari.ReplayBuffer):
    """The Atari script's replay stores each frame once. Here a frame is an observation's bytes, in stacks of one."""

    def __init__(self, args: Any, parts: list[gym.Space], device: torch.device, mask_size: int = 0) -> None:
        self.sizes = [gym.spaces.flatdim(part) for part in parts]
        self.dtypes = [torch.uint8 if fits_in_bytes(part) else torch.float32 for part in parts]
        self.byte_counts = [size * dtype.itemsize for size, dtype in zip(self.sizes, self.dtypes, strict=True)]
        super().__init__(args, (1, sum(self.byte_counts)), device, mask_size)

    def pack(self, obs: np.ndarray) -> np.ndarray:
        parts = torch.from_numpy(obs).split(self.sizes, 1)
        packed = [values.to(dtype).view(torch.uint8) for values, dtype in zip(parts, self.dtypes, strict=True)]
        return torch.cat(packed, 1).numpy()

    def unpack(self, stacks: Tensor) -> Tensor:
        obs = stacks.new_empty((len(stacks), sum(self.sizes)), dtype=torch.float32)
        parts = stacks[:, 0].split(self.byte_counts, 1)
        for values, packed, dtype in zip(obs.split(self.sizes, 1), parts, self.dtypes, strict=True):
            if dtype != torch.uint8:  # copied first, since a float must begin at a multiple of four bytes
                packed = packed.clone(memory_format=torch.contiguous_format).view(dtype)
            values.copy_(packed)
        return obs

    def add(self, step: Any) -> None:
        super().add(step._replace(obs=self.pack(step.obs), next_obs=self.pack(step.next_obs)))

    def gather(self, ids: np.ndarray) -> dqn_vec_atari.Batch:
        batch = super().gather(ids)
        return batch._replace(obs=self.unpack(batch.obs), next_obs=self.unpack(batch.next_obs))
