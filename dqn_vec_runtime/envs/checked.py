"""The one boundary to a user's env."""

import re
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.envs.actions import Actions
from dqn_vec_runtime.envs.sources import raised_by_gymnasium
from dqn_vec_runtime.envs.spaces import conform
from dqn_vec_runtime.envs.wrappers import layers_of
from dqn_vec_runtime.errors import UserError, briefly, tell
from dqn_vec_runtime.interface import Json, Purpose

FIGURES = "dqn_vec_figures"  # in a reset's info: --log-info's values of the episode before
LARGEST = 3.4e38  # of a float32
SIGNATURES = {
    "reset": "reset(self, *, seed=None, options=None), which returns (obs, info)",
    "step": "step(self, action), which returns (obs, reward, terminated, truncated, info)",
}


class CheckedEnv(gym.Wrapper):
    """Above it, actions count from 0, an observation fits its space, a reward is a finite float, an info is a dict,
    and with masks a live state has a legal action in `info["action_mask"]`.

    Each check begins with a quick test that a well-behaved env passes.
    """

    def __init__(
        self, env: gym.Env, env_id: str, index: int = 0, uses_masks: bool = False, log_keys: tuple[str, ...] = ()
    ) -> None:
        super().__init__(env)
        self.env_id, self.index = env_id, index
        self.name = f"env {index} of {env_id}"
        self.uses_masks, self.log_keys = uses_masks, log_keys
        self.actions = Actions(env.action_space, env_id)
        self.action_space = gym.spaces.Discrete(len(self.actions))
        space: Any = env.observation_space
        self.mask_in_obs = isinstance(space, gym.spaces.Dict) and "action_mask" in space.keys()
        if uses_masks and self.mask_in_obs and len(space) > 1:
            rest = [(key, part) for key, part in space.items() if key != "action_mask"]
            self.observation_space = rest[0][1] if len(rest) == 1 else gym.spaces.Dict(rest)
        self.plain = (space.shape, space.dtype) if isinstance(space, gym.spaces.Box) else None
        self.notes: list[str] = []  # for the user, at the start of a run
        self.speaks = False
        self.given_obs: Any = None  # the newest, as the env gave them
        self.given_info: Any = None
        self.figures: dict[str, float] = {}
        self.score = 0.0
        self.over = True

    def tell_place(self, seed: int, num_envs: int, purpose: Purpose) -> None:
        run_state = run_state_of(self)
        run_state.update(seed=seed, env_index=self.index, num_envs=num_envs, evaluation=purpose != "training")
        if purpose == "choosing":
            run_state["validation"] = True
        self.speaks = self.index == 0 and purpose == "training"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        try:
            result = self.env.reset(seed=seed, options=options)
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
                raise TypeError("a result that does not unpack to those two")
        except (TypeError, ValueError) as error:
            self.blame_signature("reset", error)
            raise
        self.given_obs, self.given_info = result
        earlier_figures, self.figures = self.figures, {}
        self.score, self.over = 0.0, False
        obs, info = self.read_obs(self.given_obs), self.read_info(terminated=False)
        if self.speaks:
            self.speak()
        return obs, info | {FIGURES: earlier_figures} if earlier_figures else info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Json]:
        try:
            obs, reward, terminated, truncated, info = self.env.step(self.actions.own(action))
        except (TypeError, ValueError) as error:
            self.blame_signature("step", error)
            raise
        self.given_obs, self.given_info = obs, info
        obs = self.read_obs(obs)
        if not (type(reward) is float and abs(reward) < LARGEST):
            reward = self.read_number(reward, "its reward", finite=True)
        terminated, truncated = bool(terminated), bool(truncated)
        self.score += reward
        self.over = terminated or truncated
        if self.uses_masks or self.log_keys or type(info) is not dict:
            info = self.read_info(terminated)
        return obs, reward, terminated, truncated, info

    def blame_signature(self, method: str, error: Exception) -> None:
        if re.search("unpack|argument", str(error)) and raised_by_gymnasium(error):
            raise UserError(f"{self.name} needs Gymnasium's {SIGNATURES[method]}; got: {error}") from None

    def read_obs(self, obs: Any) -> Any:
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self.plain:
            return obs
        space: Any = self.env.observation_space
        try:
            obs = conform(space, obs)
        except (ValueError, TypeError, LookupError):
            shape = f" of shape {obs.shape}" if isinstance(obs, np.ndarray) else ""
            problem = f"an observation {briefly(obs)}{shape}, which does not fit its space {space}"
            raise UserError(f"{self.name} gave {problem}") from None
        if self.observation_space is not space and len(space) == 2:
            return next(part for key, part in obs.items() if key != "action_mask")
        return obs

    def read_number(self, value: Any, meaning: str, finite: bool) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value if isinstance(value, int | float) else np.asarray(value).item())
            if not isinstance(value, str) and (abs(number) < LARGEST or not finite):
                return number
        wanted = "one number, finite as a float32" if finite else "one number"
        raise UserError(f"{self.name} gave {briefly(value)} as {meaning}; it must be {wanted}")

    def read_info(self, terminated: bool) -> Json:
        info = self.given_info if isinstance(self.given_info, dict) else {}
        for key in self.log_keys:
            if info.get(key) is not None:
                self.figures[key] = self.read_number(info[key], f"info[{key!r}] for --log-info", finite=False)
        if not self.uses_masks:
            return info
        if terminated:  # nothing is valued there, so any mask will do
            return info | {"action_mask": np.ones(len(self.actions), bool)}
        if (offered := self.offered_mask()) is None:
            places = 'info["action_mask"], obs["action_mask"] or action_masks()'
            raise UserError(f"{self.name} gave no mask for --action-masks in {places}")
        mask = self.actions.legal(offered)
        if not (self.over or mask.any()):
            raise UserError(f"{self.name} gave a mask with no legal action, though its episode has not ended")
        return info | {"action_mask": mask}

    def offered_mask(self) -> Any:
        """Of the newest state, as the env gives it, or None."""
        if self.mask_in_obs:
            return self.given_obs["action_mask"]
        if isinstance(self.given_info, dict) and "action_mask" in self.given_info:
            return self.given_info["action_mask"]
        return self.env.get_wrapper_attr("action_masks")() if self.env.has_wrapper_attr("action_masks") else None

    def speak(self) -> None:
        self.speaks = False
        offers_masks = self.mask_in_obs or "action_mask" in (self.given_info or {})
        if (offers_masks or self.has_wrapper_attr("action_masks")) and not self.uses_masks:
            tell(f"note: {self.env_id} offers action masks; add --action-masks to play only legal actions")
        for layer in drifting_layers(self):
            way = "; drop it and use --normalize-obs" if hasattr(layer, "obs_rms") else ""
            problem = "start empty in each evaluation and resume, and are not saved with the model"
            tell(f"warning: the statistics of {type(layer).__name__} {problem}{way}")
        for note in self.notes:
            tell(note)


def boundary_of(env: gym.Env) -> CheckedEnv:
    """The `CheckedEnv` under what a script's `make_env` gives."""
    for layer in layers_of(env):
        if isinstance(layer, CheckedEnv):
            return layer
    raise UserError("make_env must give an env that has passed through support.check_env, as SeededEnv's has")


def run_state_of(env: gym.Env) -> Json:
    """What an env remembers between episodes. Look it up anew each time, since an env may assign another dict."""
    return next((layer.run_state for layer in layers_of(env) if hasattr(layer, "run_state")), {})


def drifting_layers(env: gym.Env) -> list[Any]:
    return [layer for layer in layers_of(env) if getattr(layer, "update_running_mean", False)]
