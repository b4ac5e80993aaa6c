"""Replaying a kernel as a CUDA graph."""

import torch
from torch import Tensor

from dqn_vec_runtime.compiling.kernel_cache import Kernel


class CaptureFailed(RuntimeError):
    """Nothing was run, so the work can still be done another way."""


class CudaGraph:
    """It works on fixed addresses: a batch is copied in, and the next replay overwrites the result."""

    def __init__(self, kernel: Kernel, inputs: list[Tensor], device: torch.device) -> None:
        self.kernel, self.inputs, self.device = kernel, inputs, device
        # A graph that is destroyed frees the cuBLAS workspace of the stream on which it was recorded. On a stream
        # that graphs shared, the others would go on using that memory.
        self.stream = torch.cuda.Stream(device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.addresses: list[int] = []  # of the held tensors, when it was recorded

    def record(self, held: list[Tensor]) -> torch.cuda.CUDAGraph:
        self.graph = None  # first, so that it does not take the new graph's workspace with it
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.device)
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                self.outputs = self.kernel(self.inputs + held)
        except Exception as error:
            torch.cuda.set_stream(current)  # which torch does not do when a capture fails
            cause = str(error).strip().partition("\n")[0]
            raise CaptureFailed(f"a CUDA graph could not be recorded ({cause})") from error
        return graph

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        inputs, held = tensors[: len(self.inputs)], tensors[len(self.inputs) :]
        torch._foreach_copy_(self.inputs, inputs)
        addresses = [tensor.data_ptr() for tensor in held]
        if self.graph is None or addresses != self.addresses:
            self.graph = self.record(held)
            self.addresses = addresses
        self.graph.replay()
        return self.outputs
