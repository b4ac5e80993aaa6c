"""Calling a recording's operators again, directly: the same kernels, with no modules, autograd or optimizer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor, fx
from torch._C import _AutoDispatchBelowADInplaceOrView as below_autograd

from dqn_vec_runtime.compiling.bindings import as_python
from dqn_vec_runtime.compiling.interpreter import Interpreted
from dqn_vec_runtime.compiling.recording import Recording, result_of, with_gradients
from dqn_vec_runtime.compiling.reuse import reuse_tensors
from dqn_vec_runtime.compiling.shortcuts import drop_idle_operators, fuse_relus, operators_in

FEWEST_TO_INTERPRET = 8  # operators; starting the interpreter takes as long as it saves on about so many


def function_of(graph: fx.Graph, fixed: list[Tensor]) -> Callable[[Sequence[Tensor]], Any]:
    if len(list(operators_in(graph))) >= FEWEST_TO_INTERPRET:
        with suppress(Exception):  # this torch has no interpreter, or it cannot take some operator
            return Interpreted(graph, fixed)
    return as_python(graph, fixed)


class DirectCall:
    """It takes over the recording's graph, and stays right only while the held tensors stay where they are."""

    def __init__(self, recording: Recording) -> None:
        graph = with_gradients(recording)
        self.keys = recording.keys
        self.weights = list(recording.gradients)
        drop_idle_operators(graph)
        fuse_relus(graph)
        fixed = reuse_tensors(graph, recording.held)
        self.function = function_of(graph, fixed)
        for node in graph.nodes:
            node.meta.clear()  # or the recorded results would stay in memory until the collector finds the graph

    def __call__(self, inputs: list[Tensor]) -> Any:
        with below_autograd():
            outputs, gradients = self.function(inputs)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        return result_of(self.keys, outputs)
