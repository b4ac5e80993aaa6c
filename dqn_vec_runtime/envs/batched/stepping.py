"""A batched env in any autoreset mode, as a source of whole, checked transitions."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.envs.batched import arrays, modes
from dqn_vec_runtime.envs.batched.arrays import Misfit
from dqn_vec_runtime.envs.batched.loading import meter_of, mode_of
from dqn_vec_runtime.envs.batched.reading import Reader
from dqn_vec_runtime.envs.batched.single import masks_by_method
from dqn_vec_runtime.envs.checking.actions import WITHOUT
from dqn_vec_runtime.envs.checking.masks import KEY


class View(NamedTuple):
    """What to act on next."""

    obs: np.ndarray
    mask: np.ndarray | None
    void: np.ndarray | None  # under NEXT_STEP, the envs whose next step will only reset them


class Transitions(NamedTuple):
    rewards: np.ndarray
    own_rewards: np.ndarray  # before any --wrappers
    terminated: np.ndarray
    truncated: np.ndarray
    next_obs: np.ndarray  # where an episode ended, its final observation
    next_mask: np.ndarray | None
    info: Json
    final_info: Json  # of the episodes that ended


class Stepper:
    def __init__(self, env: VectorEnv, reader: Reader, env_id: str) -> None:
        self.env, self.reader, self.env_id = env, reader, env_id
        self.mode, self.meter, self.count = mode_of(env, env_id), meter_of(env), env.num_envs
        self.boundary = reader.boundary
        self.actions = self.boundary.actions
        self.action_dtype = env.single_action_space.dtype

    def masks(self, obs: Any, info: Json, rows: np.ndarray) -> np.ndarray | None:
        """`rows` is a mask of the envs that must have one. The others get no legal action."""
        if not self.boundary.uses_masks:
            if self.boundary.wants_masks is None and info.get(KEY) is not None:
                raise Misfit(f"masks, but none at its first reset; {WITHOUT}")
            return None
        masks = np.zeros((self.count, len(self.actions)), bool)
        if rows.any():
            offered = obs[KEY] if self.boundary.masks.in_obs else info.get(KEY)
            if offered is None and (offered := masks_by_method(self.env)) is None:
                raise Misfit(f'no masks in info["action_mask"], obs["action_mask"] or action_masks(); {WITHOUT}')
            masks[rows] = arrays.read_masks(offered, rows.nonzero()[0], self.boundary.actions)
        return masks

    def show(self, obs: np.ndarray, mask: np.ndarray | None, ended: np.ndarray) -> None:
        void = ended if self.mode == AutoresetMode.NEXT_STEP else None
        if mask is not None:
            stuck: Any = ~mask.any(1)
            if (stuck & ~ended).any():
                raise Misfit(f"a mask with no legal action, though its episode goes on; {WITHOUT}", stuck & ~ended)
            mask = mask | stuck[:, None]  # the action will be ignored
        self.view = View(obs, mask, void)

    def reset(self, seed: int) -> Json:
        obs, info = modes.unpack_reset(self.env.reset(seed=seed), self.env_id)
        nobody = np.zeros(self.count, bool)
        self.show(self.reader.encode(obs, self.count), self.masks(obs, info, ~nobody), nobody)
        return info

    def step(self, actions: np.ndarray) -> Transitions:
        returned = self.env.step(self.actions.own_batch(actions).astype(self.action_dtype, copy=False))
        given, rewards, terminated, truncated, info = modes.unpack_step(returned, self.env_id)
        rewards = arrays.read_rewards(rewards, self.count)
        own_rewards = arrays.read_rewards(self.meter.rewards, self.count) if self.meter else rewards
        terminated = arrays.read_flags(terminated, self.count, "terminated")
        truncated = arrays.read_flags(truncated, self.count, "truncated")
        done = terminated | truncated
        if self.view.void is not None and arrays.any_of(self.view.void):
            modes.check_reset_step(self.view.void, own_rewards, done, self.env_id)
        if any_done := arrays.any_of(done):
            modes.check_ends(self.mode, given, info, self.env_id)
        is_reset = any_done and self.mode == AutoresetMode.SAME_STEP
        obs = self.reader.encode(given, self.count)
        mask = self.masks(given, info, np.ones_like(done) if is_reset else ~terminated)
        result = Transitions(rewards, own_rewards, terminated, truncated, obs, mask, info, info)
        if is_reset:
            result = self.with_final_rows(result, done)
        elif any_done and self.mode == AutoresetMode.DISABLED:
            result = result._replace(info=(copied := copy_arrays(info)), final_info=copied)
            obs, mask = self.reset_ended(obs, mask, done)
        self.show(obs, mask, done if self.mode == AutoresetMode.NEXT_STEP else np.zeros_like(done))
        return result

    def with_final_rows(self, result: Transitions, done: np.ndarray) -> Transitions:
        """Under SAME_STEP, what was returned is already the next episode's."""
        rows, info = done.nonzero()[0], result.info
        final_info = info.get("final_info", {})
        try:
            final = arrays.rows_of(self.boundary.own_space, info["final_obs"], rows)
            next_obs = result.next_obs.copy()
            next_obs[rows] = self.reader.encode(final, len(rows))
        except (LookupError, TypeError, ValueError):
            raise Misfit('an info["final_obs"] that does not have a row for each env') from None
        except Misfit as misfit:
            misfit.row = misfit.row if misfit.row is None else int(rows[misfit.row])
            raise
        next_mask = None if result.next_mask is None else result.next_mask & ~done[:, None]
        if next_mask is not None and len(cut := (done & ~result.terminated).nonzero()[0]):
            if self.boundary.masks.in_obs:
                next_mask[cut] = arrays.read_masks(final[KEY], np.searchsorted(rows, cut), self.boundary.actions)
            elif KEY in final_info:
                next_mask[cut] = arrays.read_masks(final_info[KEY], cut, self.boundary.actions)
            else:
                raise Misfit(f'no info["final_info"]["action_mask"] for a truncated episode; {WITHOUT}')
        return result._replace(next_obs=next_obs, next_mask=next_mask, final_info=info.get("final_info", info))

    def reset_ended(self, before: np.ndarray, mask: Any, done: np.ndarray) -> tuple[np.ndarray, Any]:
        """Under DISABLED."""
        try:
            given, info = modes.unpack_reset(self.env.reset(options={"reset_mask": done.copy()}), self.env_id)
        except TypeError:
            if "options" in inspect.signature(self.env.unwrapped.reset).parameters:
                raise
            modes.refuse_mode(self.mode, self.env_id, 'its reset takes no options={"reset_mask": ...}')
        obs = self.reader.encode(given, self.count)
        if not np.array_equal(obs[~done], before[~done]):
            modes.refuse_mode(self.mode, self.env_id, 'a reset also changed envs outside options["reset_mask"]')
        first_mask = self.masks(given, info, done)
        return obs, None if first_mask is None else np.where(done[:, None], first_mask, mask)


def copy_arrays(info: Json) -> Json:
    """A reset may reuse them."""
    return {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in info.items()}
