"""Torch's hooks, which have to run at every call, and so rule a recording out."""

import importlib
from typing import Any

from torch import nn

HOOK_KINDS = (
    *("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"),
    *("_post_accumulate_grad_hooks", "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"),
)
GLOBAL_HOOKS = {
    "torch.nn.modules.module": ("forward", "forward_pre", "backward", "backward_pre"),
    "torch.optim.optimizer": ("optimizer_pre", "optimizer_post"),
}


def global_hooks() -> list[dict[Any, Any]]:
    homes = {importlib.import_module(name): kinds for name, kinds in GLOBAL_HOOKS.items()}
    return [getattr(home, f"_global_{kind}_hooks", {}) for home, kinds in homes.items() for kind in kinds]


def has_hooks(owner: Any) -> bool:
    """Of a network, its layers and its weights, or of an optimizer."""
    parts = [*owner.modules(), *owner.parameters()] if isinstance(owner, nn.Module) else [owner]
    return any(global_hooks()) or any(getattr(part, kind, None) for part in parts for kind in HOOK_KINDS)
