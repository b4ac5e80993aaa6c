"""An encoder for each part of the observation, and the script's dense layers on what they give."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from dqn_vec import RunningNorm, activation, dense_layers, grid_axes
from dqn_vec_runtime.public.envs import is_image


def kernel_and_stride(side: int) -> tuple[int, int]:
    """Large images shrink quickly, and small grids keep their detail. From 84 pixels, these are Nature DQN's layers."""
    if side >= 36:
        return 8, 4
    if side >= 12:
        return 4, 2
    return min(3, side), 1


def padding_for(side: int, kernel: int, stride: int) -> int:
    """The least on each end with which the last window reaches the last pixel."""
    return math.ceil((kernel - side) % stride / 2)


class ImageEncoder(nn.Module):
    def __init__(self, args: Any, space: Any) -> None:
        super().__init__()
        self.frame_shape = space.shape[-3:] if len(space.shape) > 2 else (1, *space.shape)
        self.axes = grid_axes(self.frame_shape) if len(space.shape) > 2 else (0, 1, 2)
        is_pixels = space.dtype == np.uint8 and not args.normalize_obs
        self.brightest = max(1, int(space.high.max())) if is_pixels else 1

        _, height, width = (self.frame_shape[axis] for axis in self.axes)
        channels = math.prod(space.shape) // (height * width)  # of all the frames in a stack
        layers: list[nn.Module] = []
        for outputs in args.image_channels:
            kernel, stride = kernel_and_stride(min(height, width))
            rows, columns = (padding_for(side, kernel, stride) if args.pad_edges else 0 for side in (height, width))
            layers += [nn.Conv2d(channels, outputs, kernel, stride, (rows, columns)), nn.ReLU(inplace=True)]
            channels = outputs
            height = (height + 2 * rows - kernel) // stride + 1
            width = (width + 2 * columns - kernel) // stride + 1
        dense = nn.Linear(channels * height * width, args.image_features)
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, *activation(args, (args.image_features,)))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, values: Tensor) -> Tensor:
        frames = (values / self.brightest).unflatten(1, (-1, *self.frame_shape))
        channels_first = frames.permute(0, 1, *(axis + 2 for axis in self.axes))
        return self.layers(channels_first.flatten(1, 2))


def vector_encoder(args: Any, space: gym.Space) -> nn.Module:
    """A discrete part arrives one-hot, so for it this is an embedding."""
    dense = nn.Linear(gym.spaces.flatdim(space), args.vector_features)
    return nn.Sequential(dense, *activation(args, (args.vector_features,)))


class MultiInputNetwork(nn.Module):
    """An observation travels as one flat row of floats, which this cuts into its parts again."""

    def __init__(self, args: Any, parts: list[gym.Space], num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.sizes = [gym.spaces.flatdim(part) for part in parts]
        self.norm = RunningNorm((sum(self.sizes),), min_var=1e-8) if args.normalize_obs else None
        encoders = [ImageEncoder(args, part) if is_image(part) else vector_encoder(args, part) for part in parts]
        self.encoders = nn.ModuleList(encoders)
        features = sum(args.image_features if is_image(part) else args.vector_features for part in parts)
        self.network = nn.Sequential(*dense_layers(args, features, num_actions))

    def forward(self, obs: Tensor) -> Tensor:
        parts = (self.norm(obs) if self.norm else obs).split(self.sizes, 1)
        features = [encoder(values) for encoder, values in zip(self.encoders, parts, strict=True)]
        return self.network(torch.cat(features, 1))
