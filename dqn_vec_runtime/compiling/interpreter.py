"""A graph of operators as one call into torch's C++ interpreter, which saves a trip through Python for each of them.

The interpreter is TorchScript's, with its optimizer off, so it runs the given kernels in the given order.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

core: Any = torch._C
# TorchScript knows these by their numbers in C++.
ENUMS = {torch.strided: 0, torch.contiguous_format: 0, torch.preserve_format: 1, torch.channels_last: 2}


class Translation:
    """TorchScript's graph for one of fx. It takes the batch's tensors, and then one list of the fixed inputs."""

    def __init__(self, source: fx.Graph, fixed_count: int) -> None:
        self.graph = core.Graph()
        self.values: dict[fx.Node, Any] = {}
        tensor = core.TensorType.get()
        tensors = core.ListType.ofTensors()
        placeholders = source.find_nodes(op="placeholder")
        inputs = [self.graph.addInput().setType(tensor) for _ in range(len(placeholders) - fixed_count)]
        fixed = self.graph.addInput().setType(tensors)
        inputs += self.add("prim::ListUnpack", [fixed], [tensor] * fixed_count)
        self.values |= zip(placeholders, inputs, strict=True)
        for node in source.nodes:
            if node.op == "call_function":
                self.values[node] = self.call(node)
        returned: Any = source.output_node().args[0]
        lists = [self.argument(nodes, tensors) for nodes in returned]
        [result] = self.add("prim::TupleConstruct", lists, [core.TupleType([tensors] * len(lists))])
        self.graph.registerOutput(result)

    def add(self, kind: str, inputs: list[Any], output_types: list[Any]) -> list[Any]:
        node = self.graph.insertNode(self.graph.create(kind, inputs, len(output_types)))
        if not kind.startswith("prim::") and node.schema() == "(no schema)":
            raise TypeError(f"the interpreter has no {kind} for these arguments")
        return [output.setType(wanted) for output, wanted in zip(node.outputs(), output_types, strict=True)]

    def call(self, node: Any) -> Any:
        if node.target is operator.getitem:
            results, index = node.args
            return self.values[results][index]
        schema = node.target._schema
        names = [parameter.name for parameter in schema.arguments]
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        inputs = [self.argument(given.get(one.name, one.default_value), one.type) for one in schema.arguments]
        results = self.add(schema.name, inputs, [result.type for result in schema.returns])
        if len(results) != 1:
            return results
        if isinstance(results[0].type(), core.ListType):
            return self.add("prim::ListUnpack", results, [core.TensorType.get()] * len(node.meta["val"]))
        return results[0]

    def argument(self, given: Any, wanted: Any) -> Any:
        if isinstance(given, fx.Node):
            return self.values[given]
        if isinstance(given, torch.layout | torch.memory_format):
            return self.graph.insertConstant(ENUMS[given])
        if isinstance(wanted, core.OptionalType) and given is not None:
            return self.argument(given, wanted.getElementType())
        if isinstance(given, list | tuple):
            parts = [self.argument(part, wanted.getElementType()) for part in given]
            return self.add("prim::ListConstruct", parts, [wanted])[0]
        return self.graph.insertConstant(float(given) if isinstance(wanted, core.FloatType) else given)


class Interpreted:
    """`fixed` are the graph's last inputs, and a call gives the others.

    The optimizer would fuse kernels, and so change their rounding. Its switch is the caller's too, so it is put back.
    """

    def __init__(self, graph: fx.Graph, fixed: list[Tensor]) -> None:
        self.function = core._create_function_from_graph("recorded", Translation(graph, len(fixed)).graph)
        self.fixed = core.ScriptList(fixed)  # which is passed as it is, where a list would be converted
        self.is_optimizing = core._get_graph_executor_optimize
        self.set_optimizing = core._set_graph_executor_optimize

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        was_optimizing = self.is_optimizing()
        try:
            self.set_optimizing(False)
            return self.function(*inputs, self.fixed)
        finally:
            self.set_optimizing(was_optimizing)
