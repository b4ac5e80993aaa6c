"""A categorical head with a histogram loss (Farebrother et al., "Stop regressing").

Each Q-value is the mean of a softmax over evenly spaced atoms. The target is still one number. It is spread over the
nearest atoms as a Gaussian, and learned by cross-entropy.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

SPREAD = 0.75  # the Gaussian's standard deviation, in gaps between atoms


class Atoms(NamedTuple):
    lowest: float
    highest: float
    size: int

    @classmethod
    def of(cls, args: Any) -> Self:
        return cls(args.min_value, args.max_value, args.num_atoms)

    def mean(self, logits: Tensor) -> Tensor:
        """From [..., atom] to [...]."""
        values = torch.linspace(self.lowest, self.highest, self.size, device=logits.device)
        return (logits.float().softmax(-1) * values).sum(-1)

    def histogram(self, targets: Tensor) -> Tensor:
        """From [row] to [row, atom]. A target beyond the last atom counts as that atom's value."""
        gap = (self.highest - self.lowest) / (self.size - 1)
        edges = torch.linspace(self.lowest - gap / 2, self.highest + gap / 2, self.size + 1, device=targets.device)
        centres = targets.clamp(self.lowest, self.highest)[:, None]
        shares = torch.special.ndtr((edges - centres) / (SPREAD * gap)).diff(dim=1)
        return shares / shares.sum(1, keepdim=True)


class CategoricalLayer(nn.Linear):
    """The last layer of a saved model, which gives the Q-values."""

    def __init__(self, inputs: int, num_actions: int, atoms: Atoms) -> None:
        super().__init__(inputs, num_actions * atoms.size)
        self.atoms = atoms

    def forward(self, features: Tensor) -> Tensor:
        logits = super().forward(features).unflatten(-1, (-1, self.atoms.size))
        return self.atoms.mean(logits)
