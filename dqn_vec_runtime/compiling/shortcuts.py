"""Changes to a recorded graph that save time and leave every bit of its results as it is."""

from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor, fx

from dqn_vec_runtime.compiling import products

aten = torch.ops.aten
LARGE_PRODUCT = 2**20  # multiplications
ONE = torch.ones((), dtype=torch.float32, device="cpu")


def operators_in(graph: fx.Graph) -> Iterator[fx.Node]:
    return (node for node in list(graph.nodes) if isinstance(node.target, torch._ops.OpOverload))


def calls_of(op: Any, graph: fx.Graph) -> list[Any]:
    return list(graph.find_nodes(op="call_function", target=op))


def is_used_once(node: Any) -> bool:
    """Is it a new tensor, or a view of one, that goes to a single place?"""
    is_view = getattr(node.target, "is_view", False)
    return len(node.users) == 1 and node.op != "placeholder" and (not is_view or is_used_once(node.args[0]))


def drop_idle_views(graph: fx.Graph) -> None:
    """Those that only served autograd, or that undo each other."""
    for node in calls_of(aten.detach.default, graph):
        node.replace_all_uses_with(node.args[0])
    for node in calls_of(aten.t.default, graph):
        if node.args[0].target is aten.t.default:
            node.replace_all_uses_with(node.args[0].args[0])
    graph.eliminate_dead_code()


def drop_copies_of_gradients(graph: fx.Graph) -> None:
    """Autograd copies a gradient if anything else holds it, as the recorder did."""
    for node in calls_of(aten.copy_.default, graph):
        empty, source = node.args[:2]
        if empty.target is aten.new_empty_strided.default and empty.args[0] is source:
            empty.update_arg(0, graph.find_nodes(op="placeholder")[0])  # the source only gave it a type
            empty.update_kwarg("dtype", empty.meta["val"].dtype)
            if is_used_once(source) and source.meta["val"].stride() == empty.meta["val"].stride():
                node.replace_all_uses_with(source)
                graph.erase_node(node)
    graph.eliminate_dead_code()


def sum_without_a_view(graph: fx.Graph) -> None:
    """A bias's gradient is a sum that keeps its axis, and a view that drops it."""
    for node in calls_of(aten.view.default, graph):
        total = node.args[0]
        if total.target is aten.sum.dim_IntList and total.args[1:] == ([0], True) and len(total.users) == 1:
            if total.meta["val"].shape[1:] == node.meta["val"].shape:
                total.args = total.args[:2]
                total.meta["val"] = node.meta["val"]
                node.replace_all_uses_with(total)
                graph.erase_node(node)


def add_ones(counts: list[Tensor]) -> None:
    torch._foreach_add_(counts, [ONE] * len(counts))


def count_with_a_tensor(graph: fx.Graph) -> None:
    """An optimizer adds 1 to a count for each weight, and torch would make a tensor of that 1 each time.

    This comes last, since fx does not know that a plain function may have effects.
    """
    for node in calls_of(aten._foreach_add_.Scalar, graph):
        if node.args[1] == 1 and all(count.meta["val"].dtype == ONE.dtype for count in node.args[0]):
            node.target = add_ones
            node.args = node.args[:1]


def use_quicker_products(graph: fx.Graph) -> None:
    functions: dict[Any, Any] = {aten.mm.default: torch.mm, aten.addmm.default: torch.addmm}
    for op, usual in functions.items():
        for node in calls_of(op, graph):
            tensors = [cast(Any, argument).meta["val"] for argument in node.args]
            if node.kwargs or (usual is torch.addmm and tensors[0].ndim != 1):
                continue
            quicker: Any = None
            if products.suits_onednn(tensors[-2], tensors[-1], LARGE_PRODUCT):
                quicker = products.mm if usual is torch.mm else products.addmm
            elif usual is torch.mm and products.has_few_columns(*tensors):
                quicker = products.transposed_mm
            if quicker and products.rounds_alike(quicker, usual, tensors):
                node.target = quicker


def fuse_relus(graph: fx.Graph) -> None:
    """One call then runs a dense layer's kernel and its ReLU's."""
    for node in calls_of(aten.relu_.default, graph):
        layer = node.args[0]
        if layer.target is aten.addmm.default and len(layer.users) == 1:
            layer.target = aten._addmm_activation.default
            node.replace_all_uses_with(layer)
            graph.erase_node(node)


def drop_idle_operators(graph: fx.Graph) -> None:
    drop_idle_views(graph)
    drop_copies_of_gradients(graph)
    sum_without_a_view(graph)
