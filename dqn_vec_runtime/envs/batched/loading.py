"""Building the vector env that --env-id names, with its --wrappers."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dqn_vec_runtime.base.errors import UserError, WrongBackEnd, briefly
from dqn_vec_runtime.base.interface import Json, Settings
from dqn_vec_runtime.base.user_code import import_source
from dqn_vec_runtime.envs.batched.arrays import to_numpy
from dqn_vec_runtime.envs.batched.inner import OWN_REWARD, with_inner_boundaries
from dqn_vec_runtime.envs.batched.pool import Pool
from dqn_vec_runtime.envs.checking.backstage import refuse_statistics
from dqn_vec_runtime.envs.checking.rehearsal import keeps_statistics
from dqn_vec_runtime.envs.loading.arguments import blame_arguments, check_arguments, own_copy
from dqn_vec_runtime.envs.loading.building import find_env
from dqn_vec_runtime.envs.loading.wrappers import wrap
from dqn_vec_runtime.settings.wrapper_text import parse_wrapper

VECTOR_WRAPPERS = "gymnasium.wrappers.vector"
MODES = "NEXT_STEP, SAME_STEP or DISABLED"


class Meter(gym.vector.VectorWrapper):
    """Lies under --wrappers and any NormalizeReward, where the rewards are the env's own."""

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.rewards = np.array(to_numpy(result[1]))  # a wrapper may change them in place
        info = result[-1] if isinstance(result[-1], dict) else {}
        for given in (info, info.get("final_info")):
            if isinstance(given, dict) and OWN_REWARD in given:
                self.rewards = np.where(given[f"_{OWN_REWARD}"], given[OWN_REWARD], self.rewards)
        return result


def with_meter(env: VectorEnv) -> VectorEnv:
    normalizers = [layer for layer in vector_layers(env) if isinstance(layer, gym.wrappers.vector.NormalizeReward)]
    if not normalizers:
        return Meter(env)
    normalizers[-1].env = Meter(normalizers[-1].env)
    return env


def vector_layers(env: VectorEnv) -> list[Any]:
    return [env, *vector_layers(env.env)] if isinstance(env, gym.vector.VectorWrapper) else [env]


def meter_of(env: VectorEnv) -> Meter | None:
    return next((layer for layer in vector_layers(env) if isinstance(layer, Meter)), None)


def mode_of(env: VectorEnv, env_id: str) -> AutoresetMode:
    declared = env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(declared)
    except ValueError:
        cause = "declares no autoreset mode" if declared is None else f"has the autoreset mode {briefly(declared)}"
        way = f'set metadata["autoreset_mode"] to {MODES} of gymnasium.vector.AutoresetMode'
        raise UserError(f"--env-id {env_id} {cause}, so its episodes cannot be told apart; {way}") from None


def from_registry(env_id: str, name: str, num_envs: int, kwargs: Json) -> VectorEnv:
    if name in gym.registry and not gym.spec(name).vector_entry_point:
        raise WrongBackEnd(f"{env_id} has no vector_entry_point for --vector-env native; use sync, async or envpool")
    if name.startswith("ALE/"):
        raise UserError(f"{env_id}'s own batch is dqn_vec_atari.py's --vector-env ale, and not native")
    try:
        return gym.make_vec(name, num_envs, "vector_entry_point", **kwargs)
    except UserError as error:
        raise UserError(f"--env-id {env_id}: {error}") from None
    except TypeError as error:
        spec = gym.registry.get(name)
        own = (spec.kwargs if spec else {}) | kwargs | {"num_envs": num_envs}
        blame_arguments(error, spec and spec.vector_entry_point, own, env_id)
        raise


def from_factory(env_id: str, factory: Callable, num_envs: int, kwargs: Json) -> VectorEnv:
    if isinstance(factory, type) and not issubclass(factory, VectorEnv):
        raise WrongBackEnd(f"--vector-env native needs a gymnasium.vector.VectorEnv, and {env_id} is none")
    try:
        inspect.signature(factory).bind_partial(num_envs=num_envs)
    except TypeError:
        raise WrongBackEnd(f"--vector-env native needs an env that takes num_envs, and {env_id} does not") from None
    kwargs = kwargs | {"num_envs": num_envs}
    check_arguments(factory, kwargs, env_id)
    return factory(**kwargs)


def load_native(env_id: str, num_envs: int, kwargs: Json) -> VectorEnv:
    spec: Any = find_env(env_id)
    if isinstance(spec, str):
        env = from_registry(env_id, spec, num_envs, kwargs)
    else:
        env = from_factory(env_id, spec.entry_point, num_envs, kwargs)
    if not isinstance(env, VectorEnv):
        raise WrongBackEnd(f"--vector-env native needs a gymnasium.vector.VectorEnv, and {env_id} gave {briefly(env)}")
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if getattr(env, name, None) is None:
            raise UserError(f"--env-id {env_id} has no {name}; set it in the constructor")
    if env.num_envs != num_envs:
        raise UserError(f"--env-id {env_id} gave {env.num_envs} envs for num_envs={num_envs}")
    return env


def wrap_batch(env: VectorEnv, text: str) -> VectorEnv:
    source, name, *_ = parse_wrapper(text, VECTOR_WRAPPERS)
    wrapper = getattr(import_source(source, f"--wrappers {text}"), name, None)
    if wrapper is None and source == VECTOR_WRAPPERS:
        wrapper = getattr(gym.wrappers, name, None)
    if isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper):
        way = f"give one of {VECTOR_WRAPPERS}, or a VectorWrapper of yours"
        raise UserError(f"--wrappers {text} wraps one env, so it cannot apply to a batch; {way}")
    return wrap(env, text, VECTOR_WRAPPERS)


def frame_size_of(args: Any) -> int | None:
    return args.frame_size if args.declared.frames else None


def load_batch(args: Settings, num_envs: int, is_training: bool, **more_kwargs: Any) -> VectorEnv:
    kwargs = own_copy(args.env_kwargs) | more_kwargs
    if "num_envs" in kwargs:
        raise UserError("--env-kwargs cannot give num_envs; use --num-envs")
    env: VectorEnv
    if args.vector_env == "envpool":
        env = Pool(args.env_id, num_envs, kwargs, frame_size_of(args), has_lives=is_training)
    else:
        env = load_native(args.env_id, num_envs, kwargs)
    mode_of(env, args.env_id)
    env, has_inner_boundaries = with_inner_boundaries(env, args)
    normalizes = any(isinstance(layer, gym.wrappers.vector.NormalizeReward) for layer in vector_layers(env))
    if args.wrappers or has_inner_boundaries or normalizes:
        env = with_meter(env)
    for text in args.wrappers:
        env = wrap_batch(env, text)
    if any(map(keeps_statistics, vector_layers(env))):
        refuse_statistics(args.env_id)
    return env
