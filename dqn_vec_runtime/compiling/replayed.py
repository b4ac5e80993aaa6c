"""The fast path on CUDA: a recording's kernels as a CUDA graph, so that one launch takes the place of dozens."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._C import _AutoDispatchBelowADInplaceOrView as below_autograd

from dqn_vec_runtime.compiling.cuda_graphs import CudaGraph
from dqn_vec_runtime.compiling.recording import Recording, copies, overwrite, result_of, with_gradients
from dqn_vec_runtime.compiling.shortcuts import drop_idle_operators


def has_room(device: torch.device) -> bool:
    """Right after a plain call, torch's cache holds the memory which that call needed. The recording and the graph
    each need about as much again, and twice their sum must be free."""
    needed = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] > 4 * needed


def check_one_device(graph: fx.Graph) -> None:
    values = [node.meta.get("val") for node in graph.nodes if node.users]
    if len({value.device for value in values if isinstance(value, Tensor)}) > 1:
        raise RuntimeError("a CUDA graph would leave out the work that is on another device")


def call_kernels(module: fx.GraphModule, held: list[Tensor], inputs: list[Tensor]) -> Any:
    with below_autograd():
        return module.forward(*inputs, *held)


class ReplayedCall:
    """It takes over the recording's graph, and stays right only while the held tensors stay where they are."""

    def __init__(self, recording: Recording, inputs: list[Tensor], stream: torch.cuda.Stream) -> None:
        graph = with_gradients(recording)
        self.keys = recording.keys
        self.weights = list(recording.gradients)
        drop_idle_operators(graph)
        check_one_device(graph)
        for node in graph.nodes:
            node.meta.clear()
        held = [tensor.detach() for tensor in recording.held]
        kernel = partial(call_kernels, fx.GraphModule(nn.Module(), graph), held)
        try:
            kernel(copies(inputs))  # cuDNN sets itself up in each thread, and backward passes have had one of their own
        finally:
            overwrite(held, recording.before)
        self.graph = CudaGraph(kernel, copies(inputs), stream)

    def __call__(self, inputs: list[Tensor]) -> Any:
        """It gives copies, since the next replay overwrites the graph's own results."""
        outputs: Any
        gradients: Any
        outputs, gradients = self.graph(inputs)
        if gradients:
            for weight, gradient in zip(self.weights, torch._foreach_mul(gradients, 1), strict=True):  # in one launch
                weight.grad = gradient
        return result_of(self.keys, [output.clone() for output in outputs])
