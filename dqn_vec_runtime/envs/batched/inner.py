"""The envs inside Gymnasium's SyncVectorEnv and AsyncVectorEnv pass through the same boundary as an env by itself."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json, Reading, Settings
from dqn_vec_runtime.envs.checking.backstage import refuse_statistics
from dqn_vec_runtime.envs.checking.boundary import CheckedEnv, boundary_of
from dqn_vec_runtime.envs.checking.masks import has_mask_method
from dqn_vec_runtime.envs.checking.rehearsal import keeps_statistics
from dqn_vec_runtime.envs.loading.building import KEEPING_OBSERVATIONS, prepared
from dqn_vec_runtime.envs.loading.wrappers import layers_of

OWN_REWARD = "dqn_vec_reward"  # in the info of an env inside a batch, as far as the batch's `Meter`


class InnerEnv(gym.Wrapper):
    """Puts into its info what the boundary finds, since a batch passes on nothing else. The rest stays the env's."""

    def __init__(self, env: gym.Env, env_id: str, index: int, masks: bool | None, reading: Reading) -> None:
        super().__init__(CheckedEnv(prepared(env), env_id, index, masks, reading=reading))
        self.observation_space = env.observation_space
        self.action_space = env.action_space

    def completed(self, info: Json) -> tuple[Any, Json]:
        boundary = boundary_of(self)
        return boundary.given_obs, info | ({OWN_REWARD: boundary.own_reward} if boundary.taps else {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        _, info = self.env.reset(seed=seed, options=options)
        return boundary_of(self).given_obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        _, reward, terminated, truncated, info = self.env.step(boundary_of(self).actions.index_of(action))
        obs, info = self.completed(info)
        return obs, reward, terminated, truncated, info


def make_inner(factory: Callable[[], gym.Env], *settings: Any) -> InnerEnv:
    return InnerEnv(factory(), *settings)


def has_hidden_parts(env: gym.Env, args: Settings) -> bool:
    """Does it have what a batch would not show: a mask by a method, or wrappers that keep state?"""
    layers = layers_of(env)
    if any(map(keeps_statistics, layers)):
        refuse_statistics(args.env_id)
    has_mask = args.action_masks is not False and any(map(has_mask_method, layers))
    return has_mask or any(isinstance(layer, (gym.wrappers.NormalizeReward, *KEEPING_OBSERVATIONS)) for layer in layers)


def with_inner_boundaries(batch: VectorEnv, args: Settings) -> tuple[VectorEnv, bool]:
    """Also returns whether any were needed. An env that needs none is left as it is, and as quick."""
    if isinstance(batch, gym.vector.VectorWrapper):
        batch.env, was_needed = with_inner_boundaries(batch.env, args)
        return batch, was_needed
    if isinstance(batch, SyncVectorEnv) and any([has_hidden_parts(env, args) for env in batch.envs]):
        batch.envs = [
            InnerEnv(env, args.env_id, index, args.action_masks, args.reading) for index, env in enumerate(batch.envs)
        ]
        return batch, True
    if not isinstance(batch, AsyncVectorEnv):
        return batch, False
    try:
        with closing(batch.env_fns[0]()) as example:
            if not has_hidden_parts(example, args):
                return batch, False
    except UserError:
        batch.close()
        raise
    batch.close()  # its envs are in other processes, so they can only be made anew
    makers = [
        partial(make_inner, make, args.env_id, index, args.action_masks, args.reading)
        for index, make in enumerate(batch.env_fns)
    ]
    kept = {name: getattr(batch, name) for name in ("shared_memory", "copy", "context", "daemon", "autoreset_mode")}
    return AsyncVectorEnv(makers, **kept), True
