"""Tracing a function, with its backward pass and its optimizers' steps, into one graph."""

import operator
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._inductor.test_operators import realize
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dqn_vec_runtime.compiling.kernels import cpu_rewrites
from dqn_vec_runtime.compiling.recording import record, tensors_in


class Trace(NamedTuple):
    graph: torch.fx.GraphModule  # takes the example's tensors, and then `held`
    held: list[Tensor]  # the other tensors that the function uses, such as weights
    keys: list[str] | None  # of the result, if that is a dict


class KeepInTorch(torch.overrides.TorchFunctionMode):
    """A tensor's values that Python read during tracing would stay in the graph for ever, so that is refused."""

    READERS = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__repr__", "__format__")

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        caller, name = sys._getframe(1), getattr(function, "__name__", "")
        options = dict(options or {})
        if name in self.READERS and not caller.f_globals["__name__"].startswith("torch."):
            place = f"line {caller.f_lineno} of {Path(caller.f_code.co_filename).name}"
            raise RuntimeError(f"{place} reads a tensor in Python, with {name.strip('_')}()")
        for factor in ("alpha", "value") if name in ("add_", "addcdiv_", "addcmul_") else ():
            if isinstance(options.get(factor), Tensor):  # an optimizer's rate, which torch would read
                arguments = (arguments[0], arguments[1] * options.pop(factor), *arguments[2:])
        return function(*arguments, **options)


def call_in_torch(function: Callable, argument: Any) -> Any:
    with KeepInTorch():
        return function(argument)


def find_parts(call: Callable[[], Any]) -> tuple[list[nn.Module], list[torch.optim.Optimizer]]:
    """Make the call, and return the modules and the optimizers that it used."""
    used: dict[Any, None] = {}

    def note(part: Any, *_: Any) -> None:
        used[part] = None

    with nn.modules.module.register_module_forward_pre_hook(note), register_optimizer_step_pre_hook(note):
        call()
    modules = dict.fromkeys(module for part in used if isinstance(part, nn.Module) for module in part.modules())
    return list(modules), [part for part in used if not isinstance(part, nn.Module)]


def trace(function: Callable, example: Any, optimizers: list[torch.optim.Optimizer]) -> Trace:
    with ExitStack() as stack:  # optimizers spell out their arithmetic, so that the compiler can fuse it
        stack.enter_context(patch.object(torch.compiler, "_is_compiling_flag", True))
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                stack.enter_context(patch.dict(group, fused=False, foreach=False))
        rewrites = cpu_rewrites() if tensors_in(example)[0].is_cpu else {}
        recording = record(partial(call_in_torch, function), example, rewrites)
    store_shared_powers(recording.graph)
    for node in recording.graph.nodes:
        node.meta.clear()
    return Trace(torch.fx.GraphModule(nn.Module(), recording.graph), recording.held, recording.keys)


def reaches_many(node: Any) -> bool:
    """Does a graph's scalar go into a tensor so large that storing it costs less than repeating it?"""
    size = value.numel() if isinstance(value := node.meta.get("val"), Tensor) else 0
    return any(map(reaches_many, node.users)) if size == 1 else size > 1000


def store_shared_powers(graph: torch.fx.Graph) -> None:
    """Or Adam's beta ** step would be worked out again for every weight."""
    for node in filter(reaches_many, graph.find_nodes(op="call_function", target=torch.ops.aten.pow.Scalar)):
        with graph.inserting_after(node):
            stored = graph.call_function(realize, (node,))
        node.replace_all_uses_with(stored, partial(operator.is_not, stored))


def draws_random_numbers(graph: torch.fx.GraphModule) -> bool:
    return any(torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) for node in graph.graph.nodes)
