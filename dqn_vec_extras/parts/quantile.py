"""Quantile regression (Dabney et al., 2018)."""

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
