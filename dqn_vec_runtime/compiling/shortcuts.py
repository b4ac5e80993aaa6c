"""Changes to a recorded graph that save time and leave every bit of its results as it is."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten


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
