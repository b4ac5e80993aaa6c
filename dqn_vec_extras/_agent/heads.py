"""A Q-network with a head or noisy layers, which saves itself as the plain one too."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from dqn_vec_extras.parts.categorical import Atoms
from dqn_vec_extras.parts.dueling import dueling
from dqn_vec_extras.parts.noisy import NoisyLinear


def linear(args: Any, inputs: int, outputs: int) -> nn.Linear:
    return NoisyLinear(inputs, outputs, args.noise_scale) if args.noisy else nn.Linear(inputs, outputs)


class Head(nn.Module):
    """The last layer. It gives values[..., action, quantile], with one value an action unless --quantile is on.
    With --categorical it gives logits[..., action, atom]."""

    def __init__(self, args: Any, inputs: int, actions: int, branches: Sequence[int]) -> None:
        super().__init__()
        self.dueling = args.dueling
        self.branches = tuple(branches)
        self.atoms = Atoms.of(args) if args.categorical else None
        self.columns = args.num_quantiles if args.quantile else 1
        if self.atoms:
            self.columns = self.atoms.size
        rows = actions + 1 if args.dueling else actions
        self.linear = linear(args, inputs, rows * self.columns)

    def combine(self, outputs: Tensor) -> Tensor:
        values = outputs.unflatten(-1, (-1, self.columns))
        return dueling(values, self.branches) if self.dueling else values

    def plain_outputs(self, outputs: Tensor) -> Tensor:
        values = self.combine(outputs)
        return values.flatten(1) if self.atoms else values.mean(2)

    def folded(self) -> tuple[Tensor, Tensor]:
        """Dueling and the quantiles' mean are linear, so without noise the head is one plain layer: this one."""
        weight = self.plain_outputs(self.linear.weight.T)
        bias = self.plain_outputs(self.linear.bias[None])
        return weight.T.contiguous(), bias[0]

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return self.combine(self.linear(features))
        outputs = F.linear(features, *self.folded())  # to the bit what --evaluate will work out
        return outputs.unflatten(-1, (-1, self.columns if self.atoms else 1))


class WithHead(nn.Module):
    """Its state dict holds its own weights under `rainbow.`, and beside them the plain network that acts alike.
    So --evaluate, `load_policy` and the ONNX export open its files without knowing of it."""

    def __init__(self, args: Any, plain: Any, branches: Sequence[int]) -> None:
        super().__init__()
        self.rainbow = plain
        self.num_actions = plain.num_actions
        self.atoms = Atoms.of(args) if args.categorical else None
        self.layers_name = "head" if args.recurrent else "network"
        layers = getattr(plain, self.layers_name)
        for index, layer in enumerate(layers[:-1]):
            if args.noisy and type(layer) is nn.Linear:
                layers[index] = linear(args, layer.in_features, layer.out_features)
        layers[-1] = Head(args, layers[-1].in_features, plain.num_actions, branches)

    @property
    def norm(self) -> Any:
        return self.rainbow.norm

    def q_values_in(self, outputs: Tensor) -> Tensor:
        return self.atoms.mean(outputs) if self.atoms else outputs.mean(2)

    def forward(self, obs: Tensor) -> Tensor:
        return self.q_values_in(self.rainbow(obs))

    def initial_state(self, count: int) -> Tensor:
        return self.rainbow.initial_state(count)

    def step(self, obs: Tensor, last_action: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        values, state = self.rainbow.step(obs, last_action, state)
        return self.q_values_in(values), state

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        layers = getattr(self.rainbow, self.layers_name)
        head = f"{self.layers_name}.{len(layers) - 1}."
        noisy = [f"{self.layers_name}.{index}." for index, layer in enumerate(layers) if type(layer) is NoisyLinear]
        left_out = (head, *(f"{layer}{name}_sigma" for layer in noisy for name in ("weight", "bias")))
        plain = {name: value for name, value in self.rainbow.state_dict().items() if not name.startswith(left_out)}
        plain[head + "weight"], plain[head + "bias"] = layers[-1].folded()
        # Copies, or a target sync would move the same weights twice.
        return super().state_dict() | {name: value.detach().clone() for name, value in plain.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> Any:  # type: ignore[override]
        own = {name: value for name, value in state.items() if name.startswith(("rainbow.", "reward_sums"))}
        return super().load_state_dict(own)
