"""A graph of operators as a Python function, which calls each in the quickest way that torch offers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._C import _AutoDispatchBelowADInplaceOrView as below_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from dqn_vec_runtime.compiling.shortcuts import operators_in


class Call(NamedTuple):
    op: Any
    args: Any
    kwargs: Any


class Dispatched(Exception):
    """Carries the `Call` that was about to run."""


class StopAtFirstOperator(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise Dispatched(Call(op, args, kwargs or {}))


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
        return by_identity(dispatched.args[0]) == by_identity(call)
    return False


def use_quickest_binding(node: fx.Node) -> None:
    """`torch.addmm` and its like take a microsecond or two less than `torch.ops.aten.addmm`."""
    op: Any = node.target
    name = op.overloadpacket.__name__
    call = Call(op, *fx.node.map_arg((node.args, node.kwargs), lambda given: given.meta["val"]))
    for home in (torch._C._VariableFunctions, torch._C._nn):
        if leads_to(getattr(home, name, None), call):
            node.target = getattr(home, name)
            return
    if leads_to(getattr(torch._C.TensorBase, name, None), call):
        node.op = "call_method"
        node.target = name


def as_python(graph: fx.Graph, fixed: list[Tensor]) -> Callable[[Sequence[Tensor]], Any]:
    """`fixed` are the graph's last inputs, and the function takes the others."""
    for node in operators_in(graph):
        use_quickest_binding(node)
    forward = fx.GraphModule(nn.Module(), graph).forward
    return lambda inputs: forward(*inputs, *fixed)
