"""Munchausen targets (Vieillard et al., 2020)."""

import math

from torch import Tensor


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
