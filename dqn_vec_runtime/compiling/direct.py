"""Calling a recording's operators again, directly: the same kernels, with no modules, autograd or optimizer."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._C import _AutoDispatchBelowADInplaceOrView as below_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from dqn_vec_runtime.compiling.kept_tensors import KeptTensors
from dqn_vec_runtime.compiling.recording import Recording, result_of, with_gradients
from dqn_vec_runtime.compiling.shortcuts import (
    count_with_a_tensor,
    drop_idle_operators,
    fuse_relus,
    operators_in,
    use_quicker_products,
)

Call = tuple[Any, Any, Any]  # an operator, its arguments and its keywords


class Dispatched(Exception):
    """Carries the `Call` that was about to run."""


class StopAtFirstOperator(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise Dispatched(op, args, kwargs or {})


def by_identity(call: Call) -> Any:
    op, args, kwargs = call
    given = {name: value for name, value in kwargs.items() if name != "pin_memory" or value}  # the default
    return fx.node.map_aggregate((op, args, given), lambda value: id(value) if isinstance(value, Tensor) else value)


def leads_to(function: Any, call: Call) -> bool:
    """Does this function, given the call's arguments, dispatch just that call? Nothing is computed."""
    _, args, kwargs = call
    try:
        with suppress(TypeError, RuntimeError), below_autograd(), StopAtFirstOperator():
            function(*args, **kwargs)
    except Dispatched as dispatched:
        return by_identity(dispatched.args) == by_identity(call)
    return False


def use_quickest_binding(node: fx.Node) -> None:
    """`torch.addmm` and its like take a microsecond or two less than `torch.ops.aten.addmm`."""
    op: Any = node.target
    name = op.overloadpacket.__name__
    call = (op, *fx.node.map_arg((node.args, node.kwargs), lambda given: given.meta["val"]))
    for home in (torch._C._VariableFunctions, torch._C._nn):
        if leads_to(getattr(home, name, None), call):
            node.target = getattr(home, name)
            return
    if leads_to(getattr(torch._C.TensorBase, name, None), call):
        node.op = "call_method"
        node.target = name


class DirectCall:
    """It takes over the recording's graph, and stays right only while the held tensors stay where they are."""

    def __init__(self, recording: Recording) -> None:
        graph = with_gradients(recording)
        self.keys = recording.keys
        self.weights = list(recording.gradients)
        drop_idle_operators(graph)
        use_quicker_products(graph)
        fuse_relus(graph)
        self.constants = KeptTensors(graph, recording.held).tensors()
        count_with_a_tensor(graph)
        for node in operators_in(graph):
            use_quickest_binding(node)
        for node in graph.nodes:
            node.meta.clear()
        self.kernel = fx.GraphModule(nn.Module(), graph).forward

    def __call__(self, inputs: list[Tensor]) -> Any:
        with below_autograd():
            outputs, gradients = self.kernel(*inputs, *self.constants)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        return result_of(self.keys, outputs)
