"""The fast path and --compile.

Only this folder uses torch's private names, and its modules are imported where a missing one can be survived.
"""

import copy
import gc
import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from dqn_vec_runtime.base.errors import tell
from dqn_vec_runtime.base.interface import BATCHED, Agent, Part
from dqn_vec_runtime.base.processes import spare_the_collector
from dqn_vec_runtime.base.seeds import seeded_globals
from dqn_vec_runtime.base.states import first_difference
from dqn_vec_runtime.compiling.hooks import has_hooks


def import_what_optimizers_need() -> None:
    """Torch's first optimizer imports Dynamo. A command saves time by keeping the collector out of that."""
    was_collecting = gc.isenabled()
    gc.disable()
    with suppress(ImportError):
        importlib.import_module("torch._dynamo")
    spare_the_collector()
    if was_collecting:
        gc.enable()


@contextmanager
def on_fast_path(agent: Agent) -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether updates have taken it."""
    with ExitStack() as stack:
        update = None
        with suppress(ImportError, AttributeError, TypeError):
            from dqn_vec_runtime.compiling.fast_path import fast_methods

            acting = (
                () if hasattr(agent, "remember") else ("q_values",)
            )  # with a memory, that reads more than its input
            update, *_ = stack.enter_context(fast_methods(agent, "gradient_step", *acting))
            if norm := getattr(agent.q_network, "norm", None):
                stack.enter_context(fast_methods(norm, "observe"))
        yield lambda: update is not None and update.was_used


def compile_methods(agent: Agent, example: Any, parts: dict[str, Part]) -> None:
    from dqn_vec_runtime.compiling.comparison import ComparedUpdate
    from dqn_vec_runtime.compiling.method import CompiledMethod
    from dqn_vec_runtime.compiling.recording import tensors_in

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
