"""--compile. Only this folder uses torch's private names, and it is imported where a missing one can be survived."""

import copy
from typing import Any

import torch
from torch import nn

from dqn_vec_runtime.base.errors import tell
from dqn_vec_runtime.base.interface import BATCHED, Agent, Part
from dqn_vec_runtime.base.seeds import seeded_globals
from dqn_vec_runtime.base.states import first_difference

HOOK_KINDS = ("forward", "forward_pre", "backward", "backward_pre", "post_accumulate_grad")


def has_hooks(network: nn.Module) -> bool:
    parts = [*network.modules(), *network.parameters()]
    return any(getattr(part, f"_{kind}_hooks", None) for part in parts for kind in HOOK_KINDS)


def compile_methods(agent: Agent, example: Any, parts: dict[str, Part]) -> None:
    from dqn_vec_runtime.compiling.comparison import ComparedUpdate
    from dqn_vec_runtime.compiling.method import CompiledMethod
    from dqn_vec_runtime.compiling.tracing import tensors_in

    obs = tensors_in(example)[0]
    obs = obs[:1].expand(agent.args.num_envs, *obs.shape[1:])
    vars(agent)["gradient_step"] = ComparedUpdate(agent.gradient_step, example, parts)
    vars(agent)["q_values"] = CompiledMethod(agent.q_values, obs)
    has_one_shape = agent.args.vector_env not in BATCHED  # those that wait for a reset are left out
    if agent.args.normalize_obs and has_one_shape and (norm := getattr(agent.q_network, "norm", None)):
        vars(norm)["observe"] = CompiledMethod(norm.observe, obs)


def compile_agent(agent: Agent, example: Any, parts: dict[str, Part]) -> None:
    """Put compiled versions in place of this agent's methods, trying them on a throwaway batch. If that cannot be
    done, training goes on uncompiled. `parts` are all that an update may change, with the agent."""
    before = {name: copy.deepcopy(part.state_dict()) for name, part in parts.items()}
    try:
        with seeded_globals(0):
            if has_hooks(agent.q_network) or has_hooks(agent.target_network):
                tell("note: hooks must run at every call, so --compile takes the loss alone")
                vars(agent)["loss"] = torch.compile(agent.loss, dynamic=False)
                agent.gradient_step(example)
            else:
                compile_methods(agent, example, parts)
    except Exception as error:
        cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        tell(f"warning: --compile failed, so training goes on uncompiled: {cause}")
        for name in ("loss", "gradient_step", "q_values"):
            vars(agent).pop(name, None)
    for name, part in parts.items():
        if first_difference(before[name], part.state_dict()) is not None:
            part.load_state_dict(before[name])


def is_compiled(agent: Agent) -> bool:
    """Were the updates compiled to the end?"""
    if update := vars(agent).get("gradient_step"):
        return getattr(update, "is_used", False)
    return "loss" in vars(agent)
