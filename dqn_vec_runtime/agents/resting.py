"""In an evaluation, an emulator that has played its share of the games rests while the others finish theirs.

The emulator takes most of an evaluation's time, and games differ much in length. The others play as they would have,
since each emulator has a random generator of its own.
"""

import inspect
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_vec_runtime.base.interface import AnyScript, Json
from dqn_vec_runtime.folder.identity import is_shipped


def lets_games_rest(script: AnyScript) -> bool:
    """Only our own `evaluate` is known to ignore the steps that an env takes after its share."""
    if script.frames is None:
        return False
    functions = [script.evaluate, script.frames.stack]  # the second is in the script whose `evaluate` a recipe calls
    return all(inspect.isfunction(function) and is_shipped(Path(inspect.getfile(function))) for function in functions)


class RestingGame(gym.Wrapper):
    """Goes round what the script's `make_env` gives. After its last game, each step shows the same screen again."""

    def __init__(self, env: gym.Env, games: int) -> None:
        super().__init__(env)
        self.games_left = games

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        obs, info = self.env.reset(seed=seed, options=options)
        if "episode" in info:  # a game may end in the reset that begins a life
            self.games_left -= 1
        self.screen = obs
        self.resting_info = {key: value for key, value in info.items() if key == "action_mask"}
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        if self.games_left <= 0:
            return self.screen, 0.0, False, False, self.resting_info
        obs, reward, terminated, truncated, info = self.env.step(action)
        if "episode" in info:
            self.games_left -= 1
        return obs, reward, terminated, truncated, info
