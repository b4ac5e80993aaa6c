"""Comparing a compiled update with the plain one on the same batch, to catch an edit that tracing has missed."""

import copy
import math
from collections import defaultdict
from typing import Any

from torch import Tensor, nn

from dqn_vec_runtime.base.interface import Part
from dqn_vec_runtime.base.seeds import global_random_state, set_global_random_state
from dqn_vec_runtime.base.states import first_difference
from dqn_vec_runtime.compiling.cuda_graphs import CaptureFailed
from dqn_vec_runtime.compiling.method import CompiledMethod
from dqn_vec_runtime.compiling.recording import copies, overwrite
from dqn_vec_runtime.compiling.tracing import draws_random_numbers

# Rounding differs, and Adam magnifies it where a gradient is all but 0. So the sizes compared are of many values.
TOLERANCE = {"fp32": 0.05, "bf16": 0.3}  # of what the update changed
ROUNDING = 1e-5  # of the values themselves


def size(tensors: list[Tensor]) -> float:
    return math.hypot(*(float(tensor.float().norm()) for tensor in tensors))


def distance(first: list[Tensor], second: list[Tensor]) -> float:
    return size([one.float() - other.float() for one, other in zip(first, second, strict=True)])


class ComparedUpdate(CompiledMethod):
    """Makes its 1st, 10th, 100th, ... update both ways. If they agree, the run has the compiled one and no trace of
    the other. If not, it has the plain one, and stays uncompiled."""

    def __init__(self, method: Any, example: Any, parts: dict[str, Part]) -> None:
        super().__init__(method, example)
        self.parts = parts
        self.tolerance = TOLERANCE[getattr(method.__self__.args, "precision", "fp32")]
        self.calls = 0
        self.next_comparison = 1

    def run(self, batch: Any, inputs: list[Tensor], held: list[Tensor]) -> Any:
        self.calls += 1
        if self.calls < self.next_comparison:
            return self.call_kernel(self.kernel, inputs + held)
        self.next_comparison *= 10
        return self.compare(batch, inputs, held)

    def states(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.parts.items()}

    def compare(self, batch: Any, inputs: list[Tensor], held: list[Tensor]) -> Any:
        states, before, random_before = copy.deepcopy(self.states()), copies(held), global_random_state()
        plain_result = self.method(batch)
        plain, random_after = copies(held), global_random_state()

        def go_back() -> None:
            overwrite(held, before)
            set_global_random_state(random_before)

        def keep_plain(reason: str) -> Any:
            overwrite(held, plain)
            set_global_random_state(random_after)
            self.is_given_up, self.warned = True, False
            self.warn(f"from here on, since {reason}")
            return plain_result

        go_back()
        if place := first_difference(states, self.states()):
            return keep_plain(f"it changes {place}, which its graph does not")
        # Inductor draws other random numbers than torch does, so then the graph itself stands in for its kernel.
        is_random = draws_random_numbers(self.trace.graph)
        try:
            kernel = (lambda tensors: self.trace.graph(*tensors)) if is_random else self.kernel
            result = self.call_kernel(kernel, inputs + held)
        except CaptureFailed as error:
            return keep_plain(str(error))
        if name := self.differing_result(plain_result, result) or self.differing_state(before, plain, held):
            return keep_plain(f"its graph gives other {name} on the same batch; keep what changes in a tensor")
        if not is_random:
            return result
        go_back()
        return super().run(batch, inputs, held)

    def differing_result(self, plain: dict[str, Tensor], compiled: dict[str, Tensor]) -> str | None:
        if plain.keys() != compiled.keys():
            return "metrics"
        floor = ROUNDING * size(list(plain.values()))
        for name, value in plain.items():
            if distance([value], [compiled[name]]) > self.tolerance * size([value]) + floor:
                return f"values of {name}"
        return None

    def differing_state(self, before: list[Tensor], plain: list[Tensor], compiled: list[Tensor]) -> str | None:
        kinds = defaultdict(list)
        for index, (tensor, key) in enumerate(zip(compiled, self.watch.held_places.keys, strict=True)):
            kinds["weights" if isinstance(tensor, nn.Parameter) else f"values of {key or 'a tensor'}"].append(index)
        for kind, indices in kinds.items():
            old, ours, theirs = ([tensors[i].detach() for i in indices] for tensors in (before, plain, compiled))
            if distance(ours, theirs) > self.tolerance * distance(ours, old) + ROUNDING * size(ours) / 10:
                return kind
        return None
