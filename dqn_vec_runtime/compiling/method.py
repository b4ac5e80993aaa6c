"""A method as one graph of Inductor's, called with no Dynamo frame, and on CUDA replayed as a CUDA graph."""

import copy
import operator
from collections import deque
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _set_grad_enabled as set_grad_enabled  # what `no_grad` does, in a fraction of the time

from dqn_vec_runtime.base.errors import tell
from dqn_vec_runtime.compiling import kernels
from dqn_vec_runtime.compiling.cuda_graphs import CaptureFailed, CudaGraph
from dqn_vec_runtime.compiling.recording import result_of, tensors_in
from dqn_vec_runtime.compiling.tracing import find_parts, trace
from dqn_vec_runtime.compiling.watching import COUNTS, Watch

SHAPE = operator.attrgetter("shape", "dtype")
LATE = 10**9 + 7  # a count that no schedule has a use for


class CompiledMethod:
    """Each call checks that the graph still does what the method would, and runs the method itself if not."""

    def __init__(self, method: Any, example: Any) -> None:
        self.method = method
        self.is_used = True  # by the latest call that could have used it
        self.is_given_up = self.warned = False
        modules, optimizers = find_parts(partial(method, example))
        self.trace = trace(method, example, optimizers)
        self.check_repeatable(example, optimizers)
        held = self.trace.held
        if len({tensor.device for tensor in held}) > 1:  # a CUDA graph would leave out the CPU's share
            raise RuntimeError("some state is on the CPU; give the optimizer fused=True or capturable=True")
        self.watch = Watch(method.__self__, modules, optimizers, held)
        inputs = [tensor.clone() for tensor in tensors_in(example)]
        self.shapes = list(map(SHAPE, inputs))
        with torch.no_grad():
            self.kernel = kernels.build_kernel(self.trace.graph, [*inputs, *(tensor.detach() for tensor in held)])
            self.kernel(inputs + held)  # a GPU tunes its kernels in the first call, which cannot be recorded
            if held[0].is_cuda:
                self.kernel = CudaGraph(self.kernel, inputs, torch.cuda.Stream(held[0].device))
                self.kernel(tensors_in(example) + held)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.method, memo)  # the graph is tied to the original's tensors

    def check_repeatable(self, example: Any, optimizers: list[torch.optim.Optimizer]) -> None:
        """A second trace, as if late in the run, must be the first again and leave the owner as it was."""

        def contents() -> dict[str, Any]:
            return {key: (id(part), isinstance(part, list | deque) and len(part)) for key, part in owner.items()}

        name, owner = self.method.__name__, vars(self.method.__self__)
        counts = {key: owner[key] for key in COUNTS if key in owner}
        owner.update({key: count + LATE for key, count in counts.items()})
        try:
            before = contents()
            again = trace(self.method, example, optimizers)
            changed = [key for key, _ in contents().items() - before.items()]
        finally:
            owner.update(counts)
        if changed:
            raise RuntimeError(f"{name} changes self.{changed[0]}, which a graph cannot")
        if again.graph.code != self.trace.graph.code or not all(map(torch.equal, self.trace.held, again.held)):
            raise RuntimeError(f"{name} uses a Python value that changes; keep it in a tensor")

    def __call__(self, batch: Any) -> Any:
        if self.is_given_up:
            return self.method(batch)
        try:
            inputs, held = tensors_in(batch), self.watch.held_tensors()
        except KeyError:
            return self.method(batch)
        if (shapes := list(map(SHAPE, inputs))) != self.shapes:
            return self.uncompiled(batch, f"where its inputs' shapes changed from {self.shapes} to {shapes}")
        if change := self.watch.change(held):
            return self.uncompiled(batch, f"where {change}")
        try:
            self.is_used = True
            return self.run(batch, inputs, held)
        except CaptureFailed as error:
            self.is_given_up = True
            return self.uncompiled(batch, f"from here on, since {error}")

    def run(self, batch: Any, inputs: list[Tensor], held: list[Tensor]) -> Any:
        return self.call_kernel(self.kernel, inputs + held)

    def call_kernel(self, kernel: kernels.Kernel, tensors: list[Tensor]) -> Any:
        grad_mode = torch.is_grad_enabled()
        try:
            set_grad_enabled(False)
            outputs = kernel(tensors)
        finally:
            set_grad_enabled(grad_mode)
        return result_of(self.trace.keys, outputs)

    def warn(self, reason: str) -> None:
        if not self.warned:
            tell(f"warning: --compile: {self.method.__name__} runs uncompiled {' '.join(reason.split())}")
        self.warned = True
        self.is_used = False

    def uncompiled(self, batch: Any, reason: str) -> Any:
        self.warn(reason)
        return self.method(batch)
