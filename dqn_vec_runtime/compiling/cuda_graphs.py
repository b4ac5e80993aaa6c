"""Replaying a kernel as a CUDA graph."""

import gc
from contextlib import suppress

import torch
from torch import Tensor

from dqn_vec_runtime.compiling.kernel_cache import Kernel


class CaptureFailed(RuntimeError):
    """Nothing was run, so the work can still be done another way."""


class CudaGraph:
    """It works on fixed addresses: a batch is copied in, and the next replay overwrites the result.

    No other graph may be alive that was recorded on `stream`. A graph that is destroyed frees its stream's cuBLAS
    workspace, and the other would go on using that memory.
    """

    def __init__(self, kernel: Kernel, inputs: list[Tensor], stream: torch.cuda.Stream) -> None:
        self.kernel = kernel
        self.inputs = inputs
        self.stream = stream
        self.graph: torch.cuda.CUDAGraph | None = None
        self.addresses: list[int] = []  # of the held tensors, when it was recorded

    def record(self, held: list[Tensor]) -> torch.cuda.CUDAGraph:
        self.graph = None  # first, so that it does not take the new graph's workspace with it
        gc.collect()  # an earlier run's graph may have had this stream, since torch reuses its 32 streams
        graph = torch.cuda.CUDAGraph()
        current = torch.cuda.current_stream(self.stream.device)
        try:
            # An env's threads may go on using the GPU meanwhile.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.outputs = self.kernel(self.inputs + held)
        except Exception as error:
            self.recover(current)
            cause = str(error).strip().partition("\n")[0]
            raise CaptureFailed(f"a CUDA graph could not be recorded ({cause})") from error
        finally:
            # A capture sets the random generator's offset to 0, on its own stream. That must not land in a replay.
            self.stream.synchronize()
        return graph

    def recover(self, current: torch.cuda.Stream) -> None:
        """A capture that fails leaves its stream current, and the random generator unusable until another ends."""
        torch.cuda.set_stream(current)
        with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self.stream):
            self.inputs[0].clone()  # torch warns of an empty graph
        torch.cuda.set_stream(current)

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        inputs, held = tensors[: len(self.inputs)], tensors[len(self.inputs) :]
        torch._foreach_copy_(self.inputs, inputs)
        addresses = [tensor.data_ptr() for tensor in held]
        if self.graph is None or addresses != self.addresses:
            self.graph = self.record(held)
            self.addresses = addresses
        self.graph.replay()
        return self.outputs
