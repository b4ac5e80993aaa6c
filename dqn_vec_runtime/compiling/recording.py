"""Writing down the operators that a call runs, with those of its backward pass and its optimizers, as a graph."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Recording(NamedTuple):
    graph: fx.Graph  # takes the example's tensors, and then `held`. Each node has its value in meta["val"]
    held: list[Tensor]  # the other tensors that the call used, such as weights
    keys: list[str] | None  # of the result, if that is a dict
    before: list[Tensor]  # the values that `held` had
    gradients: dict[Tensor, fx.Node]  # what the call left in each weight's `.grad`


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value.contiguous()]
    if not isinstance(value, tuple | list | dict):
        raise TypeError(f"a batch may hold only tensors, and this one has a {type(value).__name__}")
    parts = value.values() if isinstance(value, dict) else value
    return [tensor for part in parts if part is not None for tensor in tensors_in(part)]


def copies(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


@torch.no_grad()
def overwrite(tensors: list[Tensor], values: list[Tensor]) -> None:
    for tensor, value in reversed(list(zip(tensors, values, strict=True))):  # of two views, the earlier copy counts
        if not torch.equal(tensor, value):  # one that never changes may be a view that cannot be written
            tensor.copy_(value)


class Recorder(TorchDispatchMode):
    """Runs each operator, or the function that `rewrites` has in its place, and adds it to the graph."""

    def __init__(self, inputs: list[Tensor], rewrites: Mapping[Any, Callable]) -> None:
        super().__init__()
        self.rewrites = rewrites
        self.graph = fx.Graph()
        self.nodes: dict[Tensor, fx.Node] = {}  # the newest that gave each tensor
        self.held: list[Tensor] = []
        self.before: list[Tensor] = []
        for index, tensor in enumerate(inputs):
            self.last_input = self.graph.placeholder(f"input_{index}")
            self.note(self.last_input, tensor)

    def note(self, node: fx.Node, value: Any) -> None:
        node.meta["val"] = value
        if isinstance(value, Tensor):
            self.nodes[value] = node
        elif isinstance(value, tuple | list):
            for index, part in enumerate(value):
                self.note(self.graph.call_function(operator.getitem, (node, index)), part)

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value not in self.nodes:
            with self.graph.inserting_after(self.last_input):
                self.last_input = self.graph.placeholder(f"held_{len(self.held)}")
            self.note(self.last_input, value)
            self.held.append(value)
            self.before += copies([value])
        return self.nodes[value]

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op in self.rewrites:
            with self:
                if (rewritten := self.rewrites[op](*args, **kwargs)) is not NotImplemented:
                    return rewritten
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("torch reads a tensor in Python, as an optimizer without fused=True may")
        if op is torch.ops.aten.set_.source_Storage:  # how cuDNN's LSTM gets one view of all its weights
            self.nodes.pop(args[0], None)  # so that it is held, like them
            return op(*args, **kwargs)
        if op is torch.ops.aten.lift_fresh.default:  # a constant, which must be as new at each call
            op = torch.ops.aten.clone.default
        arguments: Any = fx.node.map_aggregate((args, kwargs), self.node_of)
        result = op(*args, **kwargs)
        self.note(self.graph.call_function(op, *arguments), result)
        return result


def record(function: Callable, example: Any, rewrites: Mapping[Any, Callable] | None = None) -> Recording:
    """The call is really made, on a copy of the example. If it fails, the held tensors get their values back."""
    inputs = copies(tensors_in(example))
    remaining = iter(inputs)
    argument = tree_map_only(Tensor, lambda _: next(remaining), example)
    recorder = Recorder(inputs, rewrites or {})
    try:
        with recorder:
            result = function(argument)
            outputs = tensors_in([result])
    except BaseException:
        overwrite(recorder.held, recorder.before)
        raise
    recorder.graph.output([recorder.node_of(tensor) for tensor in outputs])
    weights = [tensor for tensor in recorder.held if tensor.is_leaf and tensor.grad in recorder.nodes]
    gradients = {weight: recorder.nodes[weight.grad] for weight in weights if weight.grad is not None}
    keys = list(result) if isinstance(result, dict) else None
    return Recording(recorder.graph, recorder.held, keys, recorder.before, gradients)


def with_gradients(recording: Recording) -> fx.Graph:
    """Change its graph to return two lists: the outputs, and the weights' gradients."""
    output: Any = recording.graph.output_node()
    output.args = ((output.args[0], list(recording.gradients.values())),)
    return recording.graph


def result_of(keys: list[str] | None, outputs: list[Tensor]) -> Any:
    """As the recorded function gives it."""
    if keys is None:
        return outputs[0] if outputs else None
    return dict(zip(keys, outputs, strict=False))
