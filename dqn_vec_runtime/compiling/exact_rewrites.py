"""Quicker forms of some of torch's operators on a CPU, which are recorded in their place and give the same bits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes as unrecorded

from dqn_vec_runtime.compiling import products

aten = torch.ops.aten
LARGE_PRODUCT = 2**20  # multiplications
ARITHMETIC = (aten.add, aten.add_, aten.sub, aten.sub_, aten.mul, aten.mul_, aten.div, aten.div_)


def if_it_rounds_alike(quicker: Callable, usual: Callable, *tensors: Tensor) -> Any:
    with unrecorded():
        rounds_alike = products.rounds_alike(quicker, usual, list(tensors))
    return quicker(*tensors) if rounds_alike else NotImplemented


def mm(first: Tensor, second: Tensor) -> Any:
    if products.suits_onednn(first, second, LARGE_PRODUCT):
        return if_it_rounds_alike(products.mm, torch.mm, first, second)
    if products.has_few_columns(first, second):
        return if_it_rounds_alike(products.transposed_mm, torch.mm, first, second)
    return NotImplemented


def addmm(bias: Tensor, first: Tensor, second: Tensor, **factors: float) -> Any:
    if bias.ndim == 1 and not factors and products.suits_onednn(first, second, LARGE_PRODUCT):
        return if_it_rounds_alike(products.addmm, torch.addmm, bias, first, second)
    return NotImplemented


def as_tensor(number: float) -> Tensor:
    """Torch would make such a tensor of the number at each call, which takes longer than a small operator."""
    with unrecorded():
        return torch.tensor(number, dtype=torch.float32, device="cpu")


def with_a_number(op: Callable, first: Any, second: Any, **options: Any) -> Any:
    if type(second) in (int, float) and isinstance(first, Tensor) and first.dtype == torch.float32:
        return op(first, as_tensor(second), **options)
    return NotImplemented


def add_to_each(counts: list[Tensor], number: float) -> Any:
    """As an optimizer counts its steps, for each weight."""
    if all(count.dtype == torch.float32 for count in counts):
        return aten._foreach_add_.List(counts, [as_tensor(number)] * len(counts))
    return NotImplemented


EXACT_REWRITES: dict[Any, Callable] = {
    aten.mm.default: mm,
    aten.addmm.default: addmm,
    aten._foreach_add_.Scalar: add_to_each,
    **{op.Tensor: partial(with_a_number, op.Tensor) for op in ARITHMETIC},
}
