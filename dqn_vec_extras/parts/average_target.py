"""A target network that is a moving average of the trained one, and that also acts (Schwarzer et al., "Bigger, better,
faster"). The average is steadier than any one update's weights, so it plays better.

Here `q_network` is that average, since it is what acts, is evaluated and is saved. The gradients go to `online`.
"""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn


def copy_sharing(network: nn.Module, shared: Iterable[Tensor]) -> nn.Module:
    return copy.deepcopy(network, {id(tensor): tensor for tensor in shared})


def networks_round(average: nn.Module) -> tuple[nn.Module, nn.Module]:
    """The online network, and the target network. All three share their statistics, and the last two their weights.
    The target is still an object of its own, since it learns from shifted frames, and acting does not shift them."""
    online = copy_sharing(average, average.buffers())
    average.requires_grad_(False)
    return online, copy_sharing(average, [*average.parameters(), *average.buffers()])


@torch.no_grad()
def move_towards(network: nn.Module, goal: nn.Module, share: float) -> None:
    for weight, wanted in zip(network.parameters(), goal.parameters(), strict=True):
        weight.lerp_(wanted, share)
