"""Building the env that --env-id names. Errors raised by its own code keep their traceback."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn_vec_runtime.base.errors import UserError, WrongBackEnd, briefly
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.user_code import import_source, split_spec
from dqn_vec_runtime.envs.loading.arguments import (
    blame_arguments,
    builds_without,
    check_arguments,
    make_with_lists_or_tuples,
    where_raised,
    with_own_envs,
)
from dqn_vec_runtime.envs.loading.taps import tapped
from dqn_vec_runtime.envs.loading.wrappers import layers_of, wrap
from dqn_vec_runtime.settings.values import FOR_A_BATCH, NamedFactory
from dqn_vec_runtime.settings.wrapper_text import parse_wrapper

FRAME_LIMIT = "max_num_frames_per_episode"  # ALE's own time limit
KEEPING_OBSERVATIONS = (
    gym.wrappers.FrameStackObservation, gym.wrappers.DelayObservation, gym.wrappers.MaxAndSkipObservation
)  # fmt: skip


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


def bound(factory: Callable, kwargs: Json) -> Callable:
    """The arguments do not go through `gym.make`, which would copy all of them, and has an `id` of its own."""

    def build() -> gym.Env:
        env = factory(**kwargs)
        if not isinstance(env, gym.Env):
            raise UserError(f"it gave {briefly(env)}, which is no gymnasium.Env. {FOR_A_BATCH}")
        return env

    return build


def is_batched(spec: EnvSpec, kwargs: Json) -> bool:
    factory = spec.entry_point
    if isinstance(factory, type):
        return issubclass(factory, gym.vector.VectorEnv)
    if not callable(factory):
        return factory is None  # it has only a vector_entry_point
    num_envs = inspect.signature(factory).parameters.get("num_envs")
    return num_envs is not None and num_envs.default is num_envs.empty and "num_envs" not in kwargs


def make_from_factory(spec: EnvSpec, factory: Callable, kwargs: Json) -> gym.Env:
    limit = kwargs.pop("max_episode_steps", None)
    return make_from_spec(replace(spec, entry_point=bound(factory, kwargs)), {"max_episode_steps": limit})


def make_from_spec(spec: str | EnvSpec, kwargs: Json) -> gym.Env:
    if isinstance(spec, EnvSpec):
        spec = replace(spec, order_enforce=False)  # envs are always reset first here
    return gym.make(spec, disable_env_checker=True, **kwargs)


def construct_env(env_id: str, kwargs: Json, limit_is_asked: bool) -> gym.Env:
    found = find_env(env_id)
    spec = gym.registry.get(found) if isinstance(found, str) else found  # an id with no version is not in there
    entry_point: Any = spec.entry_point if spec else None
    own = (spec.kwargs if spec else {}) | {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    if spec and is_batched(spec, own):
        raise WrongBackEnd(f"--env-id {env_id} is a whole batch of envs; add --vector-env native")
    if isinstance(found, EnvSpec):
        check_arguments(entry_point, own, env_id)
        make = partial(make_from_factory, found, entry_point)
    else:
        make = partial(make_from_spec, spec or found)
    if spec and limit_is_asked and FRAME_LIMIT in spec.kwargs:
        kwargs = {FRAME_LIMIT: None} | kwargs
    try:
        return make_with_lists_or_tuples(make, kwargs)
    except UserError as error:
        raise UserError(f"--env-id {env_id}: {error}") from None
    except TypeError as error:
        blame_arguments(error, entry_point, own, env_id)
        if culprit := next((key for key in kwargs if builds_without(key, make, kwargs)), None):
            raise UserError(f"--env-kwargs: {env_id} fails with {culprit!r}: {where_raised(error)}") from None
        raise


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
    has_limit_wrapper = any(parse_wrapper(text).name == "TimeLimit" for text in wrappers)
    limit_is_asked = has_limit_wrapper or bool(kwargs.get("max_episode_steps"))
    env = construct_env(env_id, kwargs, limit_is_asked)
    under_wrappers = []
    for wrapper in wrappers:
        under_wrappers.append(env.env if type(env) is gym.wrappers.TimeLimit else env)
        env = wrap(env, wrapper)
    drop_shorter_limits(env)
    for layer in under_wrappers:
        tapped(layer).counts_rewards = True
    return prepared(env)


def prepared(env: gym.Env) -> gym.Env:
    """With what any env needs, alone or inside a batch."""
    for layer in layers_of(env):
        if list(inspect.signature(layer.reset).parameters) == ["seed"]:  # Gymnasium's wrappers pass `options` on
            layer.reset = partial(reset_without_options, layer.reset)
    for layer in layers_of(env):
        if isinstance(layer, gym.wrappers.NormalizeReward):
            tapped(layer.env).counts_rewards = True
        if isinstance(layer, KEEPING_OBSERVATIONS):
            tapped(layer.env).copies_obs = True
    return env
