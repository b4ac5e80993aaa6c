"""The one boundary to a user's env."""

import dis
import inspect
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import EnvFault, UserError, briefly, tell
from dqn_vec_runtime.base.interface import Json, Purpose, Reading
from dqn_vec_runtime.base.user_code import raised_by_a_library, raised_by_gymnasium
from dqn_vec_runtime.envs.checking.actions import WITHOUT, Actions, Branches
from dqn_vec_runtime.envs.checking.masks import KEY, MaskFinder, without_mask
from dqn_vec_runtime.envs.loading.taps import take_own_reward, tap_on
from dqn_vec_runtime.envs.loading.wrappers import layers_of
from dqn_vec_runtime.envs.spaces import conform, describe_space, quick_test_for

SUCCESS = ("is_success", "success")  # flags even where they are given as 0 and 1
LARGEST = 3.4e38  # of a float32
AS_THE_SCRIPTS = Reading()
SEQUENCE = tuple | list
INFO = dict | None
SIGNATURES = {
    "reset": "reset(self, *, seed=None, options=None), which returns (obs, info)",
    "step": "step(self, action), which returns (obs, reward, terminated, truncated, info)",
}


class Ending(NamedTuple):
    """What a script cannot see of an episode."""

    score: float  # in the env's own rewards, before any --wrappers
    figures: dict[str, float]  # the last values of --log-info's keys


class CheckedEnv(gym.Wrapper):
    """Above it, actions count from 0, an observation fits its space, a reward is a finite float, an info is a dict,
    and with masks a live state has a legal action in `info["action_mask"]`.

    Each check begins with a quick test that a well-behaved env passes.
    """

    def __init__(
        self,
        env: gym.Env,
        env_id: str,
        index: int = 0,
        masks: bool | None = None,
        log_keys: tuple[str, ...] = (),
        reading: Reading = AS_THE_SCRIPTS,
    ) -> None:
        """`masks` says whether they are used. Unset, they are if the env offers one by its first reset."""
        super().__init__(env)
        self.env_id, self.index = env_id, index
        self.name = f"env {index} of {env_id}"
        self.actions = (Branches if reading.branches else Actions)(env.action_space, env_id)
        self.own_action = self.actions.table.__getitem__ if self.actions.is_single else self.actions.own
        self.action_space = self.actions.outputs()
        space: Any = env.observation_space
        self.own_space = space
        self.declared = self.describe_own_spaces()
        self.plain_shape = self.own_space.shape if type(self.own_space) is gym.spaces.Box else None
        self.fits = quick_test_for(space)
        self.plain_dtype = self.own_space.dtype

        self.wants_masks, self.masks = masks, MaskFinder(env, self.actions)
        self.uses_masks = self.masks.is_declared if masks is None else masks
        self.drops_mask = self.uses_masks and self.masks.in_obs and len(space) > 1 and not reading.keeps_mask
        self.observation_space = without_mask(self.own_space) if self.drops_mask else self.own_space
        self.taps = [tap for layer in reversed(layers_of(env)) if (tap := tap_on(layer)) and tap.counts_rewards]

        self.log_keys = log_keys
        self.flags = {key for key in log_keys if key.lower() in SUCCESS}  # which are false where they are missing
        self.figures: dict[str, float] = {}
        self.notes: list[str] = []  # for the user, at the start of a run
        self.speaks = False
        self.seeds_once = False  # for an env that a seed would send back to its first level
        self.was_seeded = self.was_reset = False
        self.first_seed: int | None = None
        self.given_obs: Any = None  # the newest, as the env gave them
        self.given_info: Any = None
        self.own_reward = 0.0
        self.score = 0.0
        self.earnings = 0.0
        self.earlier_ending = Ending(0.0, {})  # of the episode before the latest reset
        self.over = True

    def tell_place(self, seed: int, num_envs: int, purpose: Purpose) -> None:
        run_state = run_state_of(self)
        run_state.update(seed=seed, env_index=self.index, num_envs=num_envs, evaluation=purpose != "training")
        if purpose == "choosing":
            run_state["validation"] = True
        self.speaks = self.index == 0 and purpose == "training"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        if not self.was_seeded:
            self.was_seeded, self.first_seed = True, seed
        elif self.seeds_once:
            seed = None
        try:
            result = self.env.reset(seed=seed, options=options)
        except (TypeError, ValueError) as error:
            self.blame_signature("reset", error)
            raise
        if not (isinstance(result, SEQUENCE) and len(result) == 2 and isinstance(result[1], INFO)):
            raise self.fault(f"needs Gymnasium's {SIGNATURES['reset']}; got: a result that is not those two")
        self.given_obs, self.given_info = result
        self.check_spaces()
        if self.wants_masks is None and not self.was_reset:
            self.uses_masks = self.uses_masks or self.offered_mask() is not None
            if self.uses_masks and self.masks.changes_actions:
                way = "give --action-masks if it is of the wrapper's actions, and else --no-action-masks"
                raise self.fault(f"has a mask from under a wrapper that changes its actions; {way}")
        self.was_reset = True
        if self.taps:
            take_own_reward(self.taps)  # what a wrapper earned in its reset counts for nothing
        self.earlier_ending = self.ending()
        self.figures = {}
        self.score = 0.0
        self.over = False
        obs, info = self.read_obs(self.given_obs), self.read_info(terminated=False)
        if self.speaks:
            self.speak()
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Json]:
        try:
            obs, reward, terminated, truncated, info = self.env.step(self.own_action(action))
        except (TypeError, ValueError) as error:
            self.blame_signature("step", error)
            raise
        self.given_obs, self.given_info = obs, info
        if type(obs) is not np.ndarray or obs.shape != self.plain_shape or obs.dtype is not self.plain_dtype:
            obs = self.read_obs(obs)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = self.read_flag(terminated, "terminated", reward)
            truncated = self.read_flag(truncated, "truncated", reward)
        if not (type(reward) is float and abs(reward) < LARGEST):
            reward = self.read_number(reward, "its reward", finite=True)
        self.over = terminated or truncated
        if self.uses_masks or self.log_keys or type(info) is not dict or KEY in info:
            info = self.read_info(terminated)
        self.own_reward = reward
        if self.taps and (paid := take_own_reward(self.taps)) is not None:
            self.own_reward = self.read_number(paid, "its reward under --wrappers", finite=True)
        self.score += self.own_reward
        self.earnings += self.own_reward
        return obs, reward, terminated, truncated, info

    def ending(self) -> Ending:
        return Ending(self.score, dict.fromkeys(self.flags, False) | self.figures)

    def fault(self, what: str) -> EnvFault:
        return EnvFault(f"{self.name} {what}", self.index)

    def describe_own_spaces(self) -> list[str]:
        return describe_space(self.env.observation_space) + describe_space(self.env.action_space)

    def describe_spaces(self) -> Json:
        """What the network's inputs and outputs mean."""
        return {"observations": describe_space(self.observation_space), "actions": describe_space(self.actions.space)}

    def take_earnings(self) -> float:
        """The env's own rewards since the last call."""
        earnings, self.earnings = self.earnings, 0.0
        return earnings

    def check_spaces(self) -> None:
        observations, actions = self.env.observation_space, self.env.action_space
        if type(observations) is gym.spaces.Box and type(actions) is gym.spaces.Discrete and self.actions.is_single:
            table = self.actions.table
            if observations.shape == self.plain_shape and actions.n == len(table) and actions.start == table.start:
                return
        if (now := self.describe_own_spaces()) != self.declared:
            way = "declare the largest in its constructor, and mask the actions that are not there"
            raise self.fault(f"changed its spaces from {self.declared} to {now}; {way}")

    def read_flag(self, value: Any, name: str, reward: Any) -> bool:
        if type(value) is np.bool_ or type(value) is bool:
            return bool(value)
        with suppress(TypeError, ValueError):
            flag = np.asarray(value).item()
            is_swapped = isinstance(flag, float) and isinstance(reward, bool | np.bool_)
            if flag in (0, 1) and not is_swapped:
                return bool(flag)
        raise self.fault(f"gave {briefly(value)} as {name}, which is no bool; it needs {SIGNATURES['step']}")

    def blame_signature(self, method: str, error: Exception) -> None:
        if raised_by_gymnasium(error) and (failed_to_unpack(error) or not has_signature(self.env, method)):
            raise self.fault(f"needs Gymnasium's {SIGNATURES[method]}; got: {error}") from None
        if raised_by_gymnasium(error) and raised_by_a_library(error) and self.taps:
            raise self.fault(f"failed in a wrapper's {method}: {error}; check --wrappers") from None

    def read_obs(self, obs: Any) -> Any:
        if not self.fits(obs):
            obs = self.conformed(obs)
        if self.drops_mask and len(self.own_space) == 2:
            return next(part for key, part in obs.items() if key != "action_mask")
        return obs

    def conformed(self, obs: Any) -> Any:
        try:
            return conform(self.own_space, obs)
        except (ValueError, TypeError, LookupError):
            shape = f" of shape {obs.shape}" if isinstance(obs, np.ndarray) else ""
            shape += f" with the keys {list(obs)}" if isinstance(obs, dict) else ""
            problem = f"an observation {briefly(obs)}{shape}, which does not fit its space {self.own_space}"
            raise self.fault(f"gave {problem}") from None

    def read_number(self, value: Any, meaning: str, finite: bool) -> float:
        if type(value) in (int, np.float64) and abs(value) < LARGEST:
            return float(value)
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value if isinstance(value, int | float) else np.asarray(value).item())
            if not isinstance(value, str) and (abs(number) < LARGEST or not finite):
                return number
        wanted = "one number, finite as a float32" if finite else "one number"
        raise self.fault(f"gave {briefly(value)} as {meaning}; it must be {wanted}")

    def read_info(self, terminated: bool) -> Json:
        info = self.given_info if isinstance(self.given_info, dict) else {}
        for key in self.log_keys:
            if isinstance(value := info.get(key), bool | np.bool_):
                self.flags.add(key)
                self.figures[key] = bool(value)
            elif value is not None:
                self.figures[key] = self.read_number(value, f"info[{key!r}] for --log-info", finite=False)
        if self.uses_masks:  # nothing is valued after a termination, so any mask will do there
            return info | {KEY: np.ones(len(self.actions), bool) if terminated else self.read_mask()}
        if KEY in info and self.wants_masks is None:
            if info[KEY] is not None:
                raise self.fault(f"gave a mask, but none at its first reset; {WITHOUT}")
            return {key: value for key, value in info.items() if key != KEY}
        return info

    def offered_mask(self) -> Any:
        return self.masks.find(self.given_obs, self.given_info)

    def read_mask(self) -> np.ndarray:
        if (offered := self.offered_mask()) is None:
            places = 'info["action_mask"], obs["action_mask"] or action_masks()'
            raise self.fault(f"gave no mask in {places}; {WITHOUT}")
        mask = self.actions.legal(offered)
        if not (self.over or mask.any()):
            raise self.fault(f"gave a mask with no legal action, though its episode goes on; {WITHOUT}")
        return mask

    def speak(self) -> None:
        self.speaks = False
        if self.wants_masks is False and (self.masks.is_declared or KEY in (self.given_info or {})):
            tell(f"note: {self.env_id} offers action masks, which this run's settings turn off")
        for note in self.notes:
            tell(note)


def failed_to_unpack(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last is not None and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "UNPACK_SEQUENCE"


def has_signature(env: gym.Env, method: str) -> bool:
    """Does every layer take the arguments that Gymnasium passes?"""
    for layer in layers_of(env):
        try:
            signature = inspect.signature(getattr(type(layer), method))
            if method == "step":
                signature.bind(layer, "action")
            elif list(signature.parameters)[1:] != ["seed"]:  # such a reset is called without options
                signature.bind(layer, seed=None, options=None)
        except TypeError:
            return False
    return True


def boundary_of(env: gym.Env) -> CheckedEnv:
    """The `CheckedEnv` under what a script's `make_env` gives."""
    for layer in layers_of(env):
        if isinstance(layer, CheckedEnv):
            return layer
    raise UserError("make_env must give an env that has passed through support.check_env, as SeededEnv's has")


def run_state_of(env: gym.Env) -> Json:
    """What an env remembers between episodes. Look it up anew each time, since an env may assign another dict."""
    return next((layer.run_state for layer in layers_of(env) if hasattr(layer, "run_state")), {})


def seeded_layer(env: gym.Env) -> Any:
    """The script's `SeededEnv`, which counts the episodes and cuts them off."""
    return next(layer for layer in layers_of(env) if hasattr(layer, "next_episode"))
