"""From a traced graph to Inductor's code."""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._inductor.test_operators import realize

from dqn_vec_runtime.base.errors import tell
from dqn_vec_runtime.compiling import kernel_cache, products
from dqn_vec_runtime.compiling.kernel_cache import Kernel

LARGE_PRODUCT = 2**22  # multiplications
FOR_CPU = {
    "cpp_wrapper": True,
    "pattern_matcher": False,  # this and the next slow a small network
    "layout_optimization": False,
    "size_asserts": False,  # `Watch` makes these checks itself, and more quickly
}

# Or Inductor would choose among kernels by timing them, and they may round differently.
FOR_GPU = {"deterministic": True, "triton.autotune_pointwise": False}

# Inductor takes oneDNN's product only with constant weights, but it calls an operator of ours as it is.
if not hasattr(torch.ops.dqn_vec, "mm"):
    torch.library.define("dqn_vec::mm", "(Tensor first, Tensor second) -> Tensor")
    torch.library.impl("dqn_vec::mm", "cpu", products.mm)
    torch.library.register_fake("dqn_vec::mm", lambda first, second: first.new_empty(len(first), second.shape[1]))


def addmm(bias: Tensor, first: Tensor, second: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """Apart from the product, the bias joins the next kernel for nothing. Very few outputs need no call to BLAS."""
    product = (first.unsqueeze(2) * second).sum(1) if second.shape[1] <= 4 else first.mm(second)
    return alpha * product + beta * bias


def mm(first: Tensor, second: Tensor) -> Any:
    if products.suits_onednn(first, second, LARGE_PRODUCT):
        return torch.ops.dqn_vec.mm(first, second)
    if products.has_few_columns(first, second):
        return second.t().mm(first.t()).t()
    return NotImplemented


def rsqrt(x: Tensor) -> Tensor:
    """Stored, or a layer norm would work it out again all along its row."""
    return realize(x.sqrt().reciprocal())


def layer_norm(x: Tensor, *arguments: Any) -> Any:
    """Spelt out, so that it uses our `rsqrt`. In bf16 that would give statistics which the backward pass refuses."""
    if x.dtype != torch.float32:
        return NotImplemented
    whole = torch.ops.aten.native_layer_norm.default
    return get_decompositions([whole])[whole](x, *arguments)


def cpu_rewrites() -> dict[Any, Callable]:
    """Forms of torch's operators that compile to quicker code on a CPU. They change only the rounding."""
    aten = torch.ops.aten
    return {
        aten.addmm.default: addmm,
        aten.mm.default: mm,
        aten.rsqrt.default: rsqrt,
        aten.native_layer_norm.default: layer_norm,
    }


def count_inputs_and_outputs(graph: Any) -> tuple[int, int]:
    return len(graph.graph.find_nodes(op="placeholder")), len(graph.graph.output_node().args[0])


def build_kernel(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Kernel:
    """The bare code, if the wrappers round it would change neither inputs nor outputs."""
    is_cpu = inputs[-1].is_cpu
    key = kernel_cache.key_of(graph, inputs)
    if is_cpu and (cached := kernel_cache.load(key)):
        return cached
    if inputs[-1].is_cuda and not importlib.util.find_spec("triton"):  # as on Windows; it can still be a CUDA graph
        tell("note: without Triton, --compile records torch's own kernels and fuses none")
        return lambda given: graph(*given)

    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    bare: dict[tuple[int, int], Any] = {}

    def compile_inner(inner: Any, *arguments: Any, **options: Any) -> Any:
        return bare.setdefault(count_inputs_and_outputs(inner), compile_fx_inner(inner, *arguments, **options))

    wanted = count_inputs_and_outputs(graph)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="torch._inductor")  # advice for large models
        wrapped: Any = compile_fx(graph, inputs, compile_inner, FOR_CPU if is_cpu else FOR_GPU)
    if wanted not in bare:
        return lambda given: wrapped(*given)
    if is_cpu:
        kernel_cache.store(key, bare[wanted])
    return kernel_cache.load(key) or bare[wanted].current_callable
