"""Quicker forms of matrix products. On AMD's CPUs, MKL leaves AVX-512 unused, and oneDNN halves a large one's time."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

TRIALS = 3


@cache
def is_onednn_quicker() -> bool:
    is_amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    return is_amd and torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def suits_onednn(first: Tensor, second: Tensor, least_work: int) -> bool:
    """A call costs some ten microseconds more than MKL's, so small products stay there."""
    return first.dtype == torch.float32 and first.numel() * second.shape[1] >= least_work and is_onednn_quicker()


def mm(first: Tensor, second: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(first, second.t(), None, "none", [], "")


def addmm(bias: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(first, second.t(), bias, "none", [], "")


def has_few_columns(first: Tensor, second: Tensor) -> bool:
    """As in a first layer's gradient. MKL is several times quicker with the transposed product."""
    return second.shape[1] < 16 <= len(first)


def transposed_mm(first: Tensor, second: Tensor) -> Tensor:
    return second.t().mm(first.t()).t().contiguous()


def rounds_alike(ours: Callable, usual: Callable, examples: list[Tensor]) -> bool:
    """Do the two add in the same order, for arguments like these? Their values play no part in that."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(TRIALS):
        tensors = [torch.empty_like(example).normal_(generator=generator) for example in examples]
        if not torch.equal(ours(*tensors), usual(*tensors)):
            return False
    return True
