"""Building the env that --env-id names. Errors raised by its own code keep their traceback."""

import copy
import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn_vec_runtime.envs.sources import import_source, split_spec
from dqn_vec_runtime.envs.taps import tapped
from dqn_vec_runtime.envs.wrappers import layers_of, wrap
from dqn_vec_runtime.errors import UserError, WrongBackEnd
from dqn_vec_runtime.interface import Json
from dqn_vec_runtime.settings.values import FOR_A_BATCH, NamedFactory

FRAME_LIMIT = "max_num_frames_per_episode"  # ALE's own time limit
KEEPING_OBSERVATIONS = (
    gym.wrappers.FrameStackObservation, gym.wrappers.DelayObservation, gym.wrappers.MaxAndSkipObservation
)  # fmt: skip


def acts_like_an_env(value: Any) -> bool:
    return not isinstance(value, type) and all(callable(getattr(value, name, None)) for name in ("step", "reset"))


def own_copy(value: Any) -> Any:
    """Dicts, lists and envs are copied, since an env may keep its state in them. Other objects may be large data."""
    if type(value) is dict:
        return {key: own_copy(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    return copy_if_env(value)


def copy_if_env(value: Any) -> Any:
    if acts_like_an_env(value):
        with suppress(Exception):  # the rehearsal refuses one that stays shared
            return copy.deepcopy(value)
    return value


def with_own_envs(factory: Callable) -> Callable:
    if not isinstance(factory, partial):
        return factory
    keywords = {name: copy_if_env(value) for name, value in factory.keywords.items()}
    return partial(factory.func, *map(copy_if_env, factory.args), **keywords)


def find_env(env_id: str) -> str | EnvSpec:
    """What `gym.make` needs for --env-id, after importing the file or module that it names."""
    source, name = split_spec(env_id)
    if isinstance(env_id, NamedFactory):
        return EnvSpec("Factory", with_own_envs(env_id.factory))
    if env_id.strip().endswith(")"):
        raise UserError("--env-id takes no arguments; give them as --env-kwargs")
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


def bound(factory: Callable, kwargs: Json) -> Callable:
    """The arguments do not go through `gym.make`, which would copy all of them, and has an `id` of its own."""
    return lambda: factory(**kwargs)


def is_batched(spec: EnvSpec, kwargs: Json) -> bool:
    factory = spec.entry_point
    if isinstance(factory, type):
        return issubclass(factory, gym.vector.VectorEnv)
    if not callable(factory):
        return factory is None  # it has only a vector_entry_point
    num_envs = inspect.signature(factory).parameters.get("num_envs")
    return num_envs is not None and num_envs.default is num_envs.empty and "num_envs" not in kwargs


def construct_env(env_id: str, kwargs: Json, limit_is_asked: bool) -> gym.Env:
    spec, kwargs = find_env(env_id), own_copy(kwargs)
    own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    is_registered = isinstance(spec, str)
    spec = gym.registry.get(spec, spec) if isinstance(spec, str) else spec
    if isinstance(spec, EnvSpec) and is_batched(spec, spec.kwargs | kwargs):
        raise WrongBackEnd(f"--env-id {env_id} is a whole batch of envs; add --vector-env native")
    if isinstance(spec, EnvSpec) and callable(spec.entry_point) and not is_registered:
        check_arguments(spec.entry_point, own, env_id)
        spec.entry_point = bound(spec.entry_point, own)
        kwargs = {"max_episode_steps": kwargs.get("max_episode_steps")}
    if isinstance(spec, EnvSpec):
        spec = replace(spec, order_enforce=False)  # envs are always reset first here
        if limit_is_asked and FRAME_LIMIT in spec.kwargs:
            kwargs = {FRAME_LIMIT: None} | kwargs
    try:
        return gym.make(spec, disable_env_checker=True, **kwargs)
    except UserError as error:
        raise UserError(f"--env-id {env_id}: {error}") from None
    except TypeError as error:
        if unknown := [key for key in own if f"unexpected keyword argument {key!r}" in str(error)]:
            raise UserError(f"--env-kwargs: {env_id} takes no argument {unknown[0]!r}") from None
        if "gymnasium.Env" in str(error):
            raise UserError(f"--env-id {env_id}: {error} {FOR_A_BATCH}") from None
        raise


def with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_tuples(part) for key, part in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def reset_without_options(reset: Callable, seed: int | None = None, options: Any = None) -> Any:
    return reset(seed=seed)


def drop_shorter_limits(env: gym.Env) -> None:
    """A time limit that is put round an env is the one that was asked for, so it takes the place of those inside."""
    limits = [layer for layer in layers_of(env) if type(layer) is gym.wrappers.TimeLimit]
    for layer in layers_of(env):
        while isinstance(layer, gym.Wrapper) and layer.env in limits[1:] and limit_of(layer.env) < limit_of(limits[0]):
            layer.env = layer.env.env  # type: ignore[attr-defined]


def limit_of(layer: gym.Env) -> int:
    return layer.get_wrapper_attr("_max_episode_steps")


def load_env(env_id: str, kwargs: Json, wrappers: Sequence[str] = ()) -> gym.Env:
    limit_is_asked = bool(kwargs.get("max_episode_steps")) or any("TimeLimit" in text for text in wrappers)
    try:
        env = construct_env(env_id, kwargs, limit_is_asked)
    except TypeError as error:
        if not re.search("tuple|list", str(error)) or repr(with_tuples(kwargs)) == repr(kwargs):
            raise
        env = construct_env(env_id, with_tuples(kwargs), limit_is_asked)  # JSON has no way to write a tuple
    under_wrappers = []
    for wrapper in wrappers:
        under_wrappers.append(env.env if type(env) is gym.wrappers.TimeLimit else env)
        env = wrap(env, wrapper)
    drop_shorter_limits(env)
    for layer in layers_of(env):  # Gymnasium's wrappers pass `options` on, even when there are none
        if list(inspect.signature(layer.reset).parameters) == ["seed"]:
            layer.reset = partial(reset_without_options, layer.reset)
    normalizers = [layer for layer in layers_of(env) if isinstance(layer, gym.wrappers.NormalizeReward)]
    for layer in [*under_wrappers, *(normalizer.env for normalizer in normalizers)]:
        tapped(layer).counts_rewards = True
    for layer in layers_of(env):
        if isinstance(layer, KEEPING_OBSERVATIONS):
            tapped(layer.env).copies_obs = True
    return env
