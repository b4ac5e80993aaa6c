"""A Q-network's weights, in and out of files."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dqn_vec_runtime.base.errors import DamagedFile, UserError, tell
from dqn_vec_runtime.base.files import file_name
from dqn_vec_runtime.folder import sb3
from dqn_vec_runtime.folder.foreign import MODEL_WANTED, is_sb3_model
from dqn_vec_runtime.folder.stored import read_settings, settings_of_run
from dqn_vec_runtime.folder.tensors import list_checkpoints, read_tensors, step_of

Weights = dict[str, Tensor]
LEARNED = ("weight", "bias")  # a buffer may hold an infinity on purpose


def model_path(run_dir: Path, name: str) -> Path:
    return run_dir / f"{file_name(name)}.cleanrl_model"


def copy_weights(network: nn.Module) -> Weights:
    state = network.state_dict()
    return {name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in state.items()}


def check_finite(network: nn.Module, step: int) -> None:
    if not all(param.isfinite().all() for param in network.parameters()):
        raise UserError(f"the weights are not finite at step {step}; try --huber or a lower --learning-rate")


def is_broken(name: str, value: Tensor) -> bool:
    if value.sum().isfinite():  # far quicker than a look at each number
        return False
    return bool(value.isnan().any() or (name.endswith(LEARNED) and value.isinf().any()))


def read_weights(path: Path) -> Weights:
    """The Q-network in a .cleanrl_model, a checkpoint, a run folder or an SB3 model."""
    if is_sb3_model(path):
        weights: dict[str, Any] = sb3.read_model(path).weights
    elif path.is_dir():
        return read_run(path)
    else:
        weights = read_tensors(path)
    if isinstance(agent := weights.get("agent"), dict) and isinstance(agent.get("q_network"), dict):
        weights = agent["q_network"]
    if not weights or not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in weights.items()):
        raise UserError(f"{path} is not a DQN model: it is neither a checkpoint nor a bare state dict")
    if any(name.startswith(sb3.MARKS) for name in weights):
        raise UserError(f"{path} is the policy.pth of an SB3 model, which leaves out its activation; {MODEL_WANTED}")
    if any(is_broken(name, value) for name, value in weights.items()):
        raise UserError(f"{path} holds weights that are NaN or infinite; use another model, or an earlier checkpoint")
    return weights


def read_run(run_dir: Path) -> Weights:
    """Of a finished run its last network and no other, and of any other run the newest that is whole."""
    settings = settings_of_run(run_dir)
    own = [model_path(run_dir, settings["exp_name"])] if "exp_name" in settings else []
    if settings and (run_dir / "summary.json").exists():
        step = read_settings(run_dir / "summary.json").get("global_step")
        candidates = [*own, *(path for path in list_checkpoints(run_dir) if step_of(path) == step)]
        problem = "no longer holds its last network whole; to score an earlier one, name its checkpoint"
    else:
        models = sorted(run_dir.glob("*.cleanrl_model"), key=lambda model: (model.stem == "best", model))
        candidates = [*reversed(list_checkpoints(run_dir)), *own, *models]
        problem = "holds no whole checkpoint or .cleanrl_model"
        if others := sorted(filter(is_sb3_model, run_dir.glob("*.zip"))):
            problem += f"; to use its SB3 model, name {others[0]}"
    for candidate in filter(Path.exists, dict.fromkeys(candidates)):
        try:
            return read_weights(candidate)
        except DamagedFile as error:
            tell(f"warning: {error}")
    raise UserError(f"{run_dir} {problem}")


def misfit(network: nn.Module, weights: Weights) -> str | None:
    """Which layer does not fit. A part that this network knows nothing of, such as a recipe's extra head, does."""
    own = network.state_dict()
    known = [name for name in weights if hasattr(network, name.partition(".")[0])]
    for name in [*own, *known]:
        saved, wanted = (list(source[name].shape) if name in source else "absent" for source in (weights, own))
        if saved != wanted:
            return f"its {name} is {saved}, and this network's is {wanted}"
    return None


def load_weights(network: nn.Module, weights: Weights) -> None:
    network.load_state_dict({name: weights[name] for name in network.state_dict()})


def network_settings(weights: Weights) -> dict[str, Any]:
    """A bare model has no settings, so its weights give the network's shape."""
    layers = [value for name, value in weights.items() if name.startswith("network.") and name.endswith(".weight")]
    return {
        "hidden_sizes": tuple(len(layer) for layer in layers if layer.ndim == 2)[:-1],
        "conv_channels": tuple(len(layer) for layer in layers if layer.ndim == 4),
        "layer_norm": any(layer.ndim == 1 for layer in layers),
        "normalize_obs": "norm.mean" in weights,
    }
