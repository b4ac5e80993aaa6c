"""Decoupled weight decay (Loshchilov and Hutter, 2019), which spares the biases and the normalisations' gains."""

from typing import Any

import torch
from torch import Tensor, nn


def make_optimizer(args: Any, params: list[nn.Parameter], learning_rate: Tensor) -> torch.optim.AdamW:
    groups = [
        {"params": [param for param in params if param.ndim > 1], "weight_decay": args.weight_decay},
        {"params": [param for param in params if param.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=learning_rate, eps=args.adam_epsilon, fused=True)
