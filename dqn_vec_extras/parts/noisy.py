"""Noisy layers (Fortunato et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class NoisyLinear(nn.Linear):
    """A linear layer whose weights get Gaussian noise of a learned size, except after `eval()`.

    A weight's noise is its input's times its output's. Each row of a batch draws its own, so each env explores alone.
    """

    def __init__(self, inputs: int, outputs: int, scale: float = 0.5) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, scale / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, scale / inputs**0.5))

    def forward(self, inputs: Tensor) -> Tensor:
        mean = super().forward(inputs)
        if not self.training:
            return mean
        return mean + F.linear(inputs * noise_like(inputs), self.weight_sigma, self.bias_sigma) * noise_like(mean)


def noise_like(x: Tensor) -> Tensor:
    normal = torch.randn_like(x)
    return normal.sign() * normal.abs().sqrt()
