"""A traced method's Python ran only once. This notices when it would now do something else."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch._C._dynamo.guards import TensorGuards
from torch.optim import Optimizer

COUNTS = ("updates", "target_syncs")  # which change all the time, and so must play no part in a graph


class Places:
    """Entries of some dicts, which can be read again quickly."""

    def __init__(self, entries: Sequence[tuple[Any, Any]]) -> None:
        self.homes = [home for home, _ in entries]
        self.keys = [key for _, key in entries]

    def read(self) -> list[Any]:
        return list(map(operator.getitem, self.homes, self.keys))


def is_plain(value: Any) -> bool:
    """Would a graph have this value, or this object's doings, built in?"""
    if isinstance(value, tuple):
        return all(isinstance(part, int | float) for part in value)
    return isinstance(value, int | float | str | nn.Module | Optimizer)


class Watch:
    """Looks at the method's owner, its settings, and the modules and optimizers that it used."""

    def __init__(self, owner: Any, modules: list[nn.Module], optimizers: list[Optimizer], held: list[Tensor]) -> None:
        self.optimizers = optimizers
        self.stepped = [(optimizer, param) for optimizer in optimizers for param in optimizer.state]
        self.fixed_homes: list[Any] = [vars(owner), vars(getattr(owner, "args", owner))]
        for module in modules:
            self.fixed_homes += [vars(module), module._parameters, module._buffers, module._modules]
        homes = self.homes()
        self.home_count = len(homes)
        entries = [(index, key) for index, home in enumerate(homes) for key in home]
        self.plain = [(index, key) for index, key in entries if key not in COUNTS and is_plain(homes[index][key])]
        by_id = {id(homes[index][key]): (index, key) for index, key in entries}
        # A tensor with no known home, such as a constant, is its own.
        self.held = [by_id.get(id(tensor), tensor) for tensor in held]
        self.find_places()
        self.values = self.plain_places.read()
        self.guards = TensorGuards(*held, dynamic_dims_sizes=None, dynamic_dims_strides=None)

    def homes(self) -> list[Any]:
        states = [optimizer.state.get(param, {}) for optimizer, param in self.stepped]
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        return [*self.fixed_homes, *states, *groups]

    def optimizers_dicts(self) -> list[Any]:
        """Loading a state replaces them."""
        return [part for optimizer in self.optimizers for part in (*optimizer.state.values(), *optimizer.param_groups)]

    def find_places(self) -> None:
        homes = self.homes()
        self.has_same_groups = len(homes) == self.home_count
        self.known_dicts = self.optimizers_dicts()  # kept, so that no other gets their ids
        self.known_ids = list(map(id, self.known_dicts))
        self.plain_places = Places([(homes[index], key) for index, key in self.plain])
        self.held_places = Places([
            ([place], 0) if isinstance(place, Tensor) else (homes[place[0]], place[1]) for place in self.held
        ])  # fmt: skip

    def held_tensors(self) -> list[Tensor]:
        """Raises KeyError while an optimizer has no state, which it makes in its first step."""
        if list(map(id, self.optimizers_dicts())) != self.known_ids:
            self.find_places()
        return self.held_places.read()

    def change(self, held: list[Tensor]) -> str | None:
        if (values := self.plain_places.read()) != self.values:
            for key, old, new in zip(self.plain_places.keys, self.values, values, strict=True):
                if old != new:
                    is_object = isinstance(old, nn.Module | Optimizer)
                    return f"{key!r} was replaced" if is_object else f"{key!r} changed from {old} to {new}"
        if not self.guards.check(*held):
            return "a layer was frozen or unfrozen, or its tensors changed in shape, layout or type"
        return None if self.has_same_groups else "the optimizer has another group of parameters"
