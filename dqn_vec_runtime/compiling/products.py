"""Matrix products by oneDNN. On AMD's CPUs, MKL leaves AVX-512 unused, and takes twice as long for a large one."""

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


def rounds_alike(*examples: Tensor) -> bool:
    """Do both libraries add in the same order, for the arguments of an mm or an addmm? Their values play no part."""
    generator = torch.Generator().manual_seed(0)
    ours, usual = (mm, torch.mm) if len(examples) == 2 else (addmm, torch.addmm)
    for _ in range(TRIALS):
        tensors = [torch.empty_like(example).normal_(generator=generator) for example in examples]
        if not torch.equal(ours(*tensors), usual(*tensors)):  # type: ignore[operator]
            return False
    return True
