"""Quantile regression (Dabney et al., 2018) and Munchausen targets (Vieillard et al., 2020)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def quantile_losses(quantiles: Tensor, targets: Tensor, huber: bool = False, delta: float = 1.0) -> Tensor:
    """One loss for each row. It is least where a row's N values are its targets' quantiles at (i + 0.5) / N.

    Huber's loss is smoother, but errors under `delta` then pull the values towards the mean.
    """
    count = quantiles.shape[1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    errors = targets[:, :, None] - quantiles[:, None, :]  # every target against every quantile
    sizes = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=delta) if huber else errors.abs()
    return (torch.where(errors < 0, 1 - levels, levels) * sizes).mean((1, 2))


def log_policy(q: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    """The logarithm of a softmax over the legal actions. That of an illegal one is -inf."""
    return (q / temperature if mask is None else (q / temperature).where(mask, -math.inf)).log_softmax(1)


def soft_value(values: Tensor, log_pi: Tensor, temperature: float) -> Tensor:
    """What takes the maximum's place: the policy's mean of values[row, action, :], plus a bonus for its entropy."""
    pi = log_pi.exp()
    entropy = -(pi * log_pi.where(pi > 0, 0)).sum(1, keepdim=True)
    return (pi[:, :, None] * values).sum(1) + temperature * entropy


def munchausen_bonus(log_pi: Tensor, actions: Tensor, temperature: float, alpha: float) -> Tensor:
    """Added to the reward. It is near 0 for the action that the policy prefers, and down to -alpha for the others."""
    return alpha * (temperature * log_pi.gather(1, actions[:, None])).clamp(min=-1)
