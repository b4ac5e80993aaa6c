"""Settings as values: their types, and what of them is saved."""

import json
import os
import types
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError, briefly, flag
from dqn_vec_runtime.base.interface import AnyArgs, Json, Settings
from dqn_vec_runtime.settings.rules import NOT_SAVED

FOR_A_BATCH = "For a vector env, give a class or function that takes num_envs, and --vector-env native"
KINDS = {bool: "true or false", str: "text", tuple: "a list", dict: "a JSON object such as '{\"size\": 4}'"}


class NamedFactory(str):
    """An env's class or factory given as `env_id`: a name wherever it is saved or shown."""

    factory: Callable[..., gym.Env]


def named(factory: Callable[..., gym.Env]) -> NamedFactory:
    # A partial gets a name that nothing has, or its function would later be found and made without its arguments.
    name = NamedFactory(f"{factory.__module__}:{getattr(factory, '__name__', 'your_factory')}")
    name.factory = factory
    return name


def values_of(args: Settings) -> dict[str, Any]:
    """Every flag's value. A field that plays no part in comparisons is no flag."""
    return {setting.name: getattr(args, setting.name) for setting in fields(args) if setting.compare}


def settings_of(args: Settings) -> Json:
    """What config.json holds, as plain JSON values."""
    saved = {name: value for name, value in values_of(args).items() if name not in NOT_SAVED}
    return as_json(saved)


def as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=stand_in))
    except (TypeError, ValueError) as error:
        raise UserError(f"--env-kwargs are saved as JSON ({error}); pass such values inside a factory") from None


def laid_over(lower: Json, upper: Json) -> Json:
    """`upper` wins key by key, also in the objects that it holds."""
    merged = lower | upper
    for key in lower.keys() & upper.keys():
        if isinstance(lower[key], dict) and isinstance(upper[key], dict) and upper[key]:
            merged[key] = laid_over(lower[key], upper[key])
    return merged


def for_evaluation(args: AnyArgs) -> AnyArgs:
    """The settings whose env is that of the evaluations. They are `args` itself, if that has no other."""
    if not args.eval_env_kwargs and args.eval_wrappers is None:
        return args
    env_kwargs = laid_over(args.env_kwargs, args.eval_env_kwargs)
    wrappers = args.wrappers if args.eval_wrappers is None else args.eval_wrappers
    return replace(args, env_kwargs=env_kwargs, wrappers=wrappers, eval_env_kwargs={}, eval_wrappers=None)


def in_this_process(args: AnyArgs) -> AnyArgs:
    return replace(args, vector_env="sync") if args.vector_env == "async" else args


def stand_in(value: Any) -> Any:
    """For a value in `env_kwargs` that JSON cannot hold. Whoever opens the run has to give it again."""
    if isinstance(value, np.generic):
        return value.item()
    return f"<not-saved:{type(value).__name__}>"


def parse_count(text: str) -> int:
    """A whole number, also when written as 1e6."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise ValueError(f"{text!r} is not a whole number")


def as_type(value: Any, kind: Any) -> Any:
    """`value` as a setting of this type, or a ValueError. Types that no flag of ours has pass unchecked."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, types.UnionType):
        return value if type(value) in parts else as_type(value, parts[0])
    if value is None and kind in (int, float):
        raise ValueError("null is not a number; give one, or leave the setting out")
    if kind is int:
        return parse_count(str(value))
    if kind is float:
        with suppress(ValueError):
            return float(str(value))
        raise ValueError(f"{briefly(value)} is not a number such as 0.5 or 1e-3")
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is bool and value in (0, 1):
        return bool(value)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(as_type(item, parts[0]) if parts[1:] == (...,) else item for item in value)
    if origin is Literal and value not in parts:
        raise ValueError(f"{value!r} is not one of {', '.join(map(str, parts))}")
    if origin in KINDS and not isinstance(value, origin):
        raise ValueError(f"{briefly(value)} is not {KINDS[origin]}")
    return value


@lru_cache(maxsize=32)
def field_types(args_class: type) -> dict[str, Any]:
    return get_type_hints(args_class)


def with_types(values: dict[str, Any], defaults: Settings, source: str = "") -> dict[str, Any]:
    """Each value in the type of its field. `source` begins the message about one that does not fit."""
    kinds = field_types(defaults.__class__)
    converted = {}
    for name, value in values.items():
        try:
            converted[name] = value if value is getattr(defaults, name) else as_type(value, kinds[name])
        except ValueError as error:
            raise UserError(f"{source}{flag(name)}: {error}") from None
    return converted
