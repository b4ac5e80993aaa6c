"""A script's Q-network with a dueling or quantile head and noisy layers, which saves itself as the plain one too."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from dqn_vec_extras.rainbow.layers import NoisyLinear, dueling
from dqn_vec_extras.rainbow.settings import Parts


def linear(args: Parts, inputs: int, outputs: int) -> nn.Linear:
    return NoisyLinear(inputs, outputs, args.noise_scale) if args.noisy else nn.Linear(inputs, outputs)


class Head(nn.Module):
    """The last layer. It gives values[row, action, quantile], with one value an action unless --quantile is on."""

    def __init__(self, args: Parts, inputs: int, actions: int) -> None:
        super().__init__()
        self.dueling = args.dueling
        self.quantiles = args.num_quantiles if args.quantile else 1
        rows = actions + 1 if args.dueling else actions
        self.linear = linear(args, inputs, rows * self.quantiles)

    def combine(self, outputs: Tensor) -> Tensor:
        values = outputs.unflatten(1, (-1, self.quantiles))
        return dueling(values) if self.dueling else values

    def folded(self) -> tuple[Tensor, Tensor]:
        """Dueling and the quantiles' mean are linear, so without noise the Q-values are one plain layer's: this one."""
        weight = self.combine(self.linear.weight.T).mean(2)
        bias = self.combine(self.linear.bias[None]).mean(2)
        return weight.T.contiguous(), bias[0]

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return self.combine(self.linear(features))
        return F.linear(features, *self.folded())[:, :, None]  # to the bit what --evaluate will work out


class RainbowNetwork(nn.Module):
    """Its state dict holds its own weights under `rainbow.`, and beside them the plain network that acts alike.
    So the scripts' --evaluate and `load_policy`, and the ONNX export, open its files without knowing of it."""

    def __init__(self, args: Parts, plain: Any) -> None:
        super().__init__()
        self.rainbow = plain
        self.num_actions = plain.num_actions
        for index, layer in enumerate(plain.network[:-1]):
            if args.noisy and isinstance(layer, nn.Linear):
                plain.network[index] = linear(args, layer.in_features, layer.out_features)
        plain.network[-1] = Head(args, plain.network[-1].in_features, plain.num_actions)

    @property
    def norm(self) -> Any:
        return self.rainbow.norm

    def values(self, obs: Tensor) -> Tensor:
        return self.rainbow(obs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.values(obs).mean(2)

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        layers = self.rainbow.network
        own = self.rainbow.state_dict()
        head = f"network.{len(layers) - 1}."
        plain = {name: value for name, value in own.items() if not (name.startswith(head) or name.endswith("_sigma"))}
        plain[head + "weight"], plain[head + "bias"] = layers[-1].folded()
        # Copies, or a target sync would move the same weights twice.
        return super().state_dict() | {name: value.detach().clone() for name, value in plain.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> Any:  # type: ignore[override]
        own = {name: value for name, value in state.items() if name.startswith(("rainbow.", "reward_sums"))}
        return super().load_state_dict(own)


def with_parts(args: Parts, plain: nn.Module) -> nn.Module:
    return RainbowNetwork(args, plain) if args.dueling or args.quantile or args.noisy else plain
