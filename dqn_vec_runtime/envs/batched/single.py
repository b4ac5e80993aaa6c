"""A batch of one as an ordinary env, for evaluation, `load_policy` and export."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json, Settings
from dqn_vec_runtime.envs.batched.arrays import Misfit, read_flags, read_rewards, rows_of, to_numpy
from dqn_vec_runtime.envs.batched.loading import load_batch, meter_of, mode_of, vector_layers
from dqn_vec_runtime.envs.batched.modes import check_ends, unpack_reset, unpack_step
from dqn_vec_runtime.envs.batched.pool import Pool
from dqn_vec_runtime.envs.checking.masks import KEY, has_mask_method
from dqn_vec_runtime.envs.loading.taps import tapped

ENDLESS = 10**9  # EnvPool gives an env with no limit the largest int32


def first_row(info: Json) -> Json:
    """`info["_key"]` says which envs gave a key."""
    row = {}
    for key, value in info.items():
        if str(key).startswith("_") or key in ("final_obs", "final_info") or not info.get(f"_{key}", [True])[0]:
            continue
        if isinstance(value, dict):
            row[key] = first_row(value)
        elif hasattr(value, "shape") and value.shape[:1] == (1,):
            row[key] = to_numpy(value).copy()[0]
    return row


def masks_by_method(env: VectorEnv) -> Any:
    owner = next(filter(has_mask_method, vector_layers(env)), None)
    return owner and (owner.action_masks() if callable(owner.action_masks) else owner.action_masks)


class OneEnv(gym.Env):
    """Its rewards are the env's own. What the batch's wrappers made of the latest is in `wrapped_reward`."""

    changes_nothing = True

    def __init__(self, batch: VectorEnv, env_id: str) -> None:
        self.batch, self.env_id = batch, env_id
        self.mode, self.meter = mode_of(batch, env_id), meter_of(batch)
        self.observation_space = batch.single_observation_space
        self.rows_space = batch_space(self.observation_space, 1)
        self.action_space = batch.single_action_space
        self.render_mode = batch.render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": batch.metadata.get("render_fps", 30)}
        self.is_known = isinstance(batch.unwrapped, Pool)  # to behave, so it needs no rehearsal
        self.wrapped_reward = 0.0

    def look(self, obs: Any, info: Json) -> tuple[Any, Json]:
        try:
            row = rows_of(self.observation_space, obs, np.zeros(1, int))
            own = next(iterate(self.rows_space, row))
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{self.env_id} gave observations that are no batch of {self.observation_space}") from None
        info = first_row(info)
        if KEY not in info and (masks := masks_by_method(self.batch)) is not None:
            info[KEY] = to_numpy(masks)[0].copy()
        return own, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        super().reset(seed=seed)
        return self.look(*unpack_reset(self.batch.reset(seed=seed, options=options), self.env_id))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Json]:
        actions = np.array([action], self.action_space.dtype)
        obs, rewards, terminations, truncations, info = unpack_step(self.batch.step(actions), self.env_id)
        try:
            self.wrapped_reward = reward = read_rewards(rewards, 1).item()
            reward = read_rewards(self.meter.rewards, 1).item() if self.meter else reward
            terminated = read_flags(terminations, 1, "terminated").item()
            truncated = read_flags(truncations, 1, "truncated").item()
        except Misfit as misfit:
            raise UserError(f"env 0 of {self.env_id} gave {misfit}") from None
        if terminated or truncated:
            check_ends(self.mode, obs, info, self.env_id)
            if self.mode == AutoresetMode.SAME_STEP:
                obs, info = info["final_obs"], info.get("final_info", info)
        obs, info = self.look(obs, info)
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        frames = self.batch.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.batch.close()


class OwnLimit(gym.wrappers.TimeLimit):
    """Only shows that there is a time limit, which the batch keeps itself."""

    changes_nothing = True

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env, ENDLESS)


class WrappedReward(gym.RewardWrapper):
    changes_nothing = True  # that the batch does not

    def reward(self, _: Any) -> float:
        return self.unwrapped.wrapped_reward  # type: ignore[attr-defined]


def time_limit_of(batch: VectorEnv) -> int | None:
    limit = getattr(batch.unwrapped, "max_episode_steps", None) or getattr(batch.spec, "max_episode_steps", None)
    return limit if isinstance(limit, int) and 0 < limit < ENDLESS else None


def load_one(args: Settings, **more_kwargs: Any) -> gym.Env:
    one = OneEnv(load_batch(args, 1, is_training=False, **more_kwargs), args.env_id)
    env: gym.Env = one
    if one.meter:
        tapped(one).counts_rewards = True
        env = WrappedReward(env)
    if time_limit_of(one.batch):  # an evaluation cuts off only an env that shows no limit
        env = OwnLimit(env)
    return env
