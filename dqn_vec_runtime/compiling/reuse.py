"""Reusing tensors from one call of a recorded graph to the next.

With a small network, making and freeing tensors takes about as long as the arithmetic on them. So whatever can be made
once becomes a fixed input of the graph, as the weights are. What the graph returns is still new at every call.
"""

from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from dqn_vec_runtime.compiling.shortcuts import operators_in

aten = torch.ops.aten
SMALL = 2**18  # bytes; a larger tensor is made anew at each call, which costs little beside filling it
FILLS = (aten.ones_like.default, aten.zeros_like.default, aten.new_zeros.default)


class OutVariant(NamedTuple):
    op: Any
    keyword: str  # of the tensor that it writes into


@cache
def out_variant_of(op: Any) -> OutVariant | None:
    """Those that torch has generated are left out, since they only call the operator and copy its result."""
    wanted = [(argument.name, argument.type) for argument in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, name)
        outs = [argument.name for argument in variant._schema.arguments if argument.is_out]
        others = [(argument.name, argument.type) for argument in variant._schema.arguments if not argument.is_out]
        if len(outs) == 1 and others == wanted and torch.Tag.generated not in variant.tags:
            return OutVariant(variant, outs[0])
    return None


def value_of(node: fx.Node) -> Any:
    """What it gave in the recording."""
    return node.meta.get("val")


def storages_of(node: fx.Node) -> list[int]:
    """Their addresses. The recording has kept every result alive, so two have the same one only if they share it."""
    value = value_of(node)
    parts = value if isinstance(value, tuple | list) else [value]
    return [part.untyped_storage().data_ptr() for part in parts if isinstance(part, Tensor)]


def have_same_layout(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and first.stride() == second.stride() and first.dtype == second.dtype


def has_tag(node: fx.Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


class Storages:
    """Which nodes gave and read each storage in the recording, in order."""

    def __init__(self, graph: fx.Graph) -> None:
        self.givers: dict[int, list[fx.Node]] = defaultdict(list)  # the first made it, and the others share it
        self.last_readers: dict[int, fx.Node] = {}
        for node in graph.nodes:
            for storage in storages_of(node):
                self.givers[storage].append(node)
            for read in [node, *node.all_input_nodes]:
                self.last_readers |= dict.fromkeys(storages_of(read), node)

    def givers_of(self, node: fx.Node) -> list[fx.Node]:
        return self.givers[storages_of(node)[0]]

    def has_steady_shape(self, node: fx.Node) -> bool:
        """Does it give one tensor, which nothing reshapes in place as `squeeze_` would?"""
        if not isinstance(value_of(node), Tensor):
            return False
        return not any(has_tag(giver, torch.Tag.inplace_view) for giver in self.givers_of(node))

    def is_view(self, node: Any) -> bool:
        """The operator alone does not say, since some, such as `contiguous`, may also copy."""
        return node.target.is_view and self.has_steady_shape(node) and self.givers_of(node)[0] is not node

    def is_temporary(self, node: fx.Node) -> bool:
        """Does it make a small, dense tensor that the graph does not return?"""
        if not self.has_steady_shape(node) or self.givers_of(node)[0] is not node:
            return False
        value = value_of(node)
        is_small_and_dense = value.is_contiguous() and 0 < value.nbytes == value.untyped_storage().nbytes() <= SMALL
        return is_small_and_dense and self.last_readers[storages_of(node)[0]].op != "output"


class FixedInputs:
    """The graph's inputs after the batch's, which are the same tensors at every call."""

    def __init__(self, graph: fx.Graph, held: list[Tensor]) -> None:
        self.graph = graph
        placeholders = graph.find_nodes(op="placeholder")
        self.last = placeholders[-1]
        of_held = placeholders[len(placeholders) - len(held) :]
        self.tensors = {placeholder: tensor.detach() for placeholder, tensor in zip(of_held, held, strict=True)}

    def replace(self, node: fx.Node, tensor: Tensor) -> fx.Node:
        """Add this tensor, and have it read wherever the node's result was. Returns its placeholder."""
        with self.graph.inserting_after(self.last):
            self.last = self.graph.placeholder(f"fixed_{len(self.tensors)}")
        self.last.meta["val"] = tensor
        self.tensors[self.last] = tensor
        node.replace_all_uses_with(self.last)
        return self.last


def fill_once(graph: fx.Graph, storages: Storages, fixed: FixedInputs) -> None:
    """Ones and zeros that are only ever read, such as the gradient with which a backward pass begins."""
    for node in operators_in(graph):
        if node.target in FILLS and storages.is_temporary(node):
            if storages.givers_of(node) == [node] and not any(map(writes, node.users)):
                fixed.replace(node, value_of(node))
                graph.erase_node(node)


def take_spare(spares: list[Tensor], like: Tensor) -> Tensor:
    """The newest that fits, which is the likeliest to be in the CPU's cache, or else a new tensor."""
    for index in reversed(range(len(spares))):
        if have_same_layout(spares[index], like):
            return spares.pop(index)
    return torch.empty_like(like)


def may_overwrite_its_inputs(node: fx.Node) -> bool:
    alike = [have_same_layout(value_of(given), value_of(node)) for given in node.all_input_nodes]
    return has_tag(node, torch.Tag.pointwise) and all(alike)


def write_into_buffers(graph: fx.Graph, storages: Storages, fixed: FixedInputs) -> None:
    """Each temporary result goes into a buffer, which is free for another after its last reader."""
    spares: list[Tensor] = []
    free_after: dict[fx.Node, list[Tensor]] = defaultdict(list)
    for node in operators_in(graph):
        variant = out_variant_of(node.target)
        # A loss would resize a buffer for a single number, and warn of that.
        if variant and storages.is_temporary(node) and value_of(node).numel() > 1:
            if may_overwrite_its_inputs(node):
                spares += free_after.pop(node, [])
            buffer = take_spare(spares, value_of(node))
            free_after[storages.last_readers[storages_of(node)[0]]].append(buffer)
            placeholder = fixed.replace(node, buffer)
            node.target = variant.op
            node.update_kwarg(variant.keyword, placeholder)
        spares += free_after.pop(node, [])


def take_views_once(graph: fx.Graph, storages: Storages, fixed: FixedInputs) -> None:
    """Those of fixed inputs, such as a weight's transpose."""
    for node in operators_in(graph):
        if storages.is_view(node) and node.args[0] in fixed.tensors:
            op: Any = node.target
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), fixed.tensors.__getitem__)
            fixed.replace(node, op(*args, **kwargs))
            graph.erase_node(node)


def reuse_tensors(graph: fx.Graph, held: list[Tensor]) -> list[Tensor]:
    """Rewrite the graph. Returns its fixed inputs, of which `held` are the first."""
    storages = Storages(graph)
    fixed = FixedInputs(graph, held)
    if not any(has_tag(node, torch.Tag.dynamic_output_shape) for node in graph.nodes):  # or shapes depend on the data
        fill_once(graph, storages, fixed)
        write_into_buffers(graph, storages, fixed)
    take_views_once(graph, storages, fixed)
    return list(fixed.tensors.values())
