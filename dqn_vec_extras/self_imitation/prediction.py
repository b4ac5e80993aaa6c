"""A network that predicts the labels that a sequence of actions leads to."""

import math
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn_vec_atari import RunningNorm
from dqn_vec_extras.labels import Label

WIDTH = 128  # of the imagined state
GRID = 6  # side of the coarse grids that it draws on a map


class BooleanHead(nn.Module):
    """Predicts log odds."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.linear = nn.Linear(WIDTH, math.prod(shape))

    def forward(self, states: Tensor, _frames: Tensor) -> Tensor:
        return self.linear(states).reshape(*states.shape[:2], *self.shape)

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, truth.float(), reduction="none")

    def guess(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()


class NumberHead(BooleanHead):
    """Predicts in standard deviations from the mean, so that a label's unit does not set its weight."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.norm = RunningNorm(shape, min_var=1e-8)

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return F.huber_loss(outputs, self.norm(truth.float()), reduction="none")

    def guess(self, outputs: Tensor) -> Tensor:
        return self.norm.mean + outputs * (self.norm.var + self.norm.min_var).sqrt()


class MapHead(nn.Module):
    """Predicts each pixel's class. A state this small cannot hold a picture, so it says how the present one moves."""

    def __init__(self, shape: tuple[int, ...], classes: int, stack: int) -> None:
        super().__init__()
        self.shape, self.classes = shape, classes
        self.present = nn.Sequential(nn.Conv2d(stack, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, classes, 1))
        self.change = nn.Linear(WIDTH, (2 + classes) * GRID**2)  # a displacement, and what comes into view
        self.fixed = nn.Parameter(torch.zeros(classes, *shape))  # what stays in place, such as the agent's own car
        nn.init.zeros_(self.change.weight)
        nn.init.zeros_(self.change.bias)

    def forward(self, states: Tensor, frames: Tensor) -> Tensor:
        present = self.present(F.adaptive_avg_pool2d(frames, self.shape))  # type: ignore[arg-type]
        change = self.change(states).reshape(-1, 2 + self.classes, GRID, GRID)
        change = F.interpolate(change, self.shape, mode="bilinear", align_corners=True)
        rows, columns = ((torch.arange(side, device=states.device) + 0.5) * 2 / side - 1 for side in self.shape)
        sources = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) + 0.1 * change[:, :2].movedim(1, -1)
        # One call moves the present to all of a window's steps, laid one below the other.
        stacked = sources.reshape(len(states), -1, self.shape[1], 2)
        moved = F.grid_sample(present, stacked, padding_mode="border", align_corners=False)
        moved = moved.unflatten(2, (-1, self.shape[0])).transpose(1, 2)
        return 4 * (moved + self.fixed) + change[:, 2:].unflatten(0, states.shape[:2])

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        known = truth.flatten(0, 1).long().clamp(max=self.classes)  # a higher class, such as 255 for void, is ignored
        return F.cross_entropy(outputs.flatten(0, 1), known, ignore_index=self.classes, reduction="none").view_as(truth)

    def guess(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(2)


Head = BooleanHead | MapHead


def head_for(label: Label, classes: int, stack: int) -> Head:
    if label.is_map:
        return MapHead(label.shape, classes, stack)
    return BooleanHead(label.shape) if label.dtype is np.bool_ else NumberHead(label.shape)


class Predictor(nn.Module):
    """Rolls a state forward, one action at a time, from the Q-network's features."""

    def __init__(self, features: int, stack: int, num_actions: int, labels: Mapping[str, Label], classes: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(features, WIDTH), nn.LayerNorm(WIDTH))
        self.action = nn.Embedding(num_actions, WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.move = nn.Linear(WIDTH, WIDTH)
        self.settle = nn.LayerNorm(WIDTH)
        self.heads = {name: head_for(label, classes, stack) for name, label in labels.items()}
        self.modules_of_heads = nn.ModuleList(self.heads.values())  # a ModuleDict would refuse some names

    def forward(self, features: Tensor, history: Tensor, actions: Tensor, maps: int) -> dict[str, Tensor]:
        """Each head's outputs, as (windows, horizon, ...). Maps cost the most, and only the first `maps` get them."""
        state = self.first(features)
        imagined = []
        for action in self.action(actions).unbind(1):
            state = self.settle(state + self.move(F.relu(self.mix(state) + action)))
            imagined.append(state)
        states = torch.stack(imagined, 1)
        frames = history[:maps].float() / 64 - 2
        outputs = {}
        for name, head in self.heads.items():
            outputs[name] = head(states[:maps] if isinstance(head, MapHead) else states, frames)
        return outputs

    def losses(self, outputs: dict[str, Tensor], labels: Mapping[str, Tensor], mask: Tensor) -> dict[str, Tensor]:
        """Each label's mean loss over the steps in `mask`."""
        losses = {}
        for name, head in self.heads.items():
            counts = mask[: len(outputs[name])]
            by_step = head.losses(outputs[name], labels[name][: len(counts)]).reshape(*counts.shape, -1).mean(2)
            losses[name] = (by_step * counts).sum() / counts.sum().clamp(min=1)
        return losses


def side_by_side(predicted: Tensor, truth: Tensor) -> np.ndarray:
    """An RGB picture of some windows' maps: a row for each window, and for each step the prediction, then the truth."""
    hues = np.arange(256)[:, None] * 0.382 + (0, 1 / 3, 2 / 3)
    palette = (127 + 127 * np.cos(math.tau * hues)).astype(np.uint8) * (np.arange(256) > 0)[:, None]
    tiles = palette[torch.stack([predicted.long(), truth.long()], 2).cpu().numpy()]
    pairs = np.concatenate(list(np.pad(tiles, [(0, 0)] * 4 + [(0, 1), (0, 0)], constant_values=255).swapaxes(0, 2)), 3)
    pairs = np.pad(pairs, [(0, 0), (0, 0), (0, 2), (0, 3), (0, 0)], constant_values=255)  # (steps, windows, ...)
    return np.concatenate(list(np.concatenate(list(pairs), 2)), 0)
