"""A dueling head (Wang et al., 2016)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def dueling(outputs: Tensor, branches: Sequence[int] = ()) -> Tensor:
    """Values from `outputs[..., 1 + actions, quantiles]`, of which the first is the state's value.

    `branches` are the sizes of an action's parts, whose advantages are centred one by one.
    """
    value = outputs[..., :1, :]
    advantages = outputs[..., 1:, :]
    if not branches:
        return value + advantages - advantages.mean(-2, keepdim=True)
    centred = [part - part.mean(-2, keepdim=True) for part in advantages.split(list(branches), -2)]
    return value + torch.cat(centred, -2)
