"""Building the env that --env-id names. Errors raised by its own code keep their traceback."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn_vec_runtime.envs.sources import import_source
from dqn_vec_runtime.envs.wrappers import layers_of, wrap
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Json
from dqn_vec_runtime.settings.values import NamedFactory


def find_env(env_id: str) -> str | EnvSpec:
    """What `gym.make` needs for --env-id, after importing the file or module that it names."""
    source, _, name = env_id.rpartition(":")
    if isinstance(env_id, NamedFactory):
        return EnvSpec("Factory", env_id.factory)
    if name.lower().endswith(".py"):
        raise UserError(f"--env-id {env_id} names no class; use {env_id}:ClassName")
    factory = getattr(import_source(source, f"--env-id {env_id}"), name, None) if source else None
    is_file = source.lower().endswith(".py")
    if callable(factory) and (is_file or name not in gym.registry):
        return EnvSpec(name, factory)
    if name not in gym.registry:
        if is_file or source == "__main__":
            raise UserError(f"--env-id {env_id}: {Path(source).name} has no class or function named {name!r}")
        with suppress(ImportError):
            importlib.import_module("ale_py")  # which registers Atari's ids
    return name


def check_arguments(factory: Callable, kwargs: Json, env_id: str) -> None:
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        culprit = "--capture-video" if "render_mode" in str(error) else "--env-kwargs"
        raise UserError(f"{culprit} does not fit {env_id}: {error}") from None


def construct_env(env_id: str, kwargs: Json) -> gym.Env:
    spec = find_env(env_id)
    own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    if isinstance(spec, str):
        spec = gym.registry.get(spec, spec)
    elif callable(spec.entry_point):
        check_arguments(spec.entry_point, own, env_id)
        spec.kwargs = own  # not through `gym.make`, whose own `id` would clash with the env's
        kwargs = {"max_episode_steps": kwargs.get("max_episode_steps")}
    if isinstance(spec, EnvSpec):
        spec = replace(spec, order_enforce=False)  # envs are always reset first here
    try:
        return gym.make(spec, disable_env_checker=True, **kwargs)
    except UserError as error:
        raise UserError(f"--env-id {env_id}: {error}") from None
    except TypeError as error:
        if unknown := [key for key in own if f"unexpected keyword argument {key!r}" in str(error)]:
            raise UserError(f"--env-kwargs: {env_id} takes no argument {unknown[0]!r}") from None
        if "gymnasium.Env" in str(error):
            raise UserError(f"--env-id {env_id}: {error}") from None
        raise


def with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_tuples(part) for key, part in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def reset_without_options(reset: Callable, seed: int | None = None, options: Any = None) -> Any:
    return reset(seed=seed)


def load_env(env_id: str, kwargs: Json, wrappers: Iterable[str] = ()) -> gym.Env:
    try:
        env = construct_env(env_id, kwargs)
    except TypeError as error:
        if not re.search("tuple|list", str(error)) or with_tuples(kwargs) == kwargs:
            raise
        env = construct_env(env_id, with_tuples(kwargs))  # JSON has no way to write a tuple
    for wrapper in wrappers:
        env = wrap(env, wrapper)
    for layer in layers_of(env):  # Gymnasium's wrappers pass `options` on, even when there are none
        if list(inspect.signature(layer.reset).parameters) == ["seed"]:
            layer.reset = partial(reset_without_options, layer.reset)
    return env
