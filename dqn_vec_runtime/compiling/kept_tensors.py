"""Working out once what is the same at every call of a recorded graph, and reusing the memory of its small results.

With a small network, making and freeing tensors takes about as long as the arithmetic on them.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx

from dqn_vec_runtime.compiling.shortcuts import operators_in

aten = torch.ops.aten
SMALL = 2**18  # bytes; a larger tensor is made anew at each call, which costs little beside filling it
FILLS = (aten.ones_like.default, aten.zeros_like.default, aten.new_zeros.default)


def value_of(node: Any) -> Any:
    return node.meta.get("val")


def memories_of(node: fx.Node) -> Iterator[int]:
    """The recording has kept every result alive, so two share an address only if one is a view of the other."""
    value = value_of(node)
    for part in value if isinstance(value, tuple | list) else [value]:
        if isinstance(part, Tensor):
            yield part.untyped_storage().data_ptr()


def is_small_and_dense(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.is_contiguous() and 0 < value.nbytes == value.untyped_storage().nbytes() <= SMALL


def layout_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype


def reads_its_own_layout(node: fx.Node) -> bool:
    return all(layout_of(value_of(given)) == layout_of(value_of(node)) for given in node.all_input_nodes)


def only_reads(node: Any) -> bool:
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and not (op.is_view or op._schema.is_mutable)


def reshapes(node: Any) -> bool:
    """In place, as `squeeze_` does. A kept tensor would then have the wrong shape at the next call."""
    return torch.Tag.inplace_view in node.target.tags


@cache
def writing_form(op: Any) -> tuple[Any, str] | None:
    """The form of an operator that writes into a given tensor, and the name of that argument."""
    if op.is_view or op._schema.is_mutable or torch.Tag.dynamic_output_shape in op.tags:
        return None
    wanted = [(argument.name, argument.type) for argument in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        form = getattr(op.overloadpacket, name)
        outs = [argument.name for argument in form._schema.arguments if argument.is_out]
        others = [(argument.name, argument.type) for argument in form._schema.arguments if not argument.is_out]
        if len(outs) == 1 and others == wanted and torch.Tag.generated not in form.tags:  # or it would only copy
            return form, outs[0]
    return None


class KeptTensors:
    """Makes each tensor that can be kept one more input of the graph. What the graph returns is new at every call."""

    def __init__(self, graph: fx.Graph, held: list[Tensor]) -> None:
        self.graph = graph
        places = graph.find_nodes(op="placeholder")[-len(held) :]
        self.kept = {place: tensor.detach() for place, tensor in zip(places, held, strict=True)}
        self.makers = {memory: node for node in reversed(graph.nodes) for memory in memories_of(node)}
        self.last_readers = {
            memory: node for node in graph.nodes for given in node.all_input_nodes for memory in memories_of(given)
        }
        self.reshaped = {memory for node in operators_in(graph) if reshapes(node) for memory in memories_of(node)}
        self.in_use: dict[int, Tensor] = {}  # the tensors that results are written to, by the recorded memory
        self.free: list[Tensor] = []
        for node in operators_in(graph):
            self.rewrite(node)
        graph.eliminate_dead_code()

    def tensors(self) -> list[Tensor]:
        """The graph's inputs after the example's."""
        return list(self.kept.values())

    def rewrite(self, node: Any) -> None:
        op = node.target
        if self.is_view(node) and node.args[0] in self.kept:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.kept.__getitem__)
            self.replace(node, op(*args, **kwargs))  # such as a weight's transpose
        elif self.may_be_kept(node) and op in FILLS and all(map(only_reads, node.users)):
            self.replace(node, value_of(node))
        elif self.may_be_kept(node) and (form := writing_form(op)):
            if torch.Tag.pointwise in op.tags and reads_its_own_layout(node):
                self.free_after(node)  # so that it may write over what it reads
            node.target, keyword = form
            tensor = self.tensor_for(node)
            self.in_use[next(memories_of(node))] = tensor
            node.update_kwarg(keyword, self.replace(node, tensor))
        self.free_after(node)

    def free_after(self, node: fx.Node) -> None:
        for memory in list(self.in_use):
            if self.last_readers.get(memory, node) is node:
                self.free.append(self.in_use.pop(memory))

    def is_new(self, node: fx.Node) -> bool:
        return all(self.makers[memory] is node for memory in memories_of(node))

    def is_view(self, node: Any) -> bool:
        """Some operators, such as `contiguous`, give a view only if they can."""
        return node.target.is_view and isinstance(value_of(node), Tensor) and not self.is_new(node)

    def may_be_kept(self, node: fx.Node) -> bool:
        if not (is_small_and_dense(value_of(node)) and self.is_new(node)):
            return False
        [memory] = memories_of(node)
        last_reader = self.last_readers.get(memory, node)
        return last_reader.op != "output" and memory not in self.reshaped

    def replace(self, node: fx.Node, tensor: Tensor) -> fx.Node:
        """Whatever read the node's result now reads this tensor."""
        with self.graph.inserting_after(next(reversed(self.kept))):
            place = self.graph.placeholder(f"kept_{len(self.kept)}")
        place.meta["val"] = tensor
        self.kept[place] = tensor
        node.replace_all_uses_with(place)
        return place

    def tensor_for(self, node: fx.Node) -> Tensor:
        """The one that was freed last is the likeliest to be in the CPU's cache."""
        value = value_of(node)
        for index in reversed(range(len(self.free))):
            if layout_of(self.free[index]) == layout_of(value):
                return self.free.pop(index)
        return torch.empty_like(value)
