"""Two small tasks that cannot be solved from the newest observation alone."""

from typing import Any

import gymnasium as gym
import numpy as np


def hidden_velocities(**kwargs: Any) -> gym.Env:
    """CartPole-v1, showing only the cart's position and the pole's angle."""
    env: Any = gym.make("CartPole-v1", **kwargs).unwrapped
    bounds = env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], gym.spaces.Box(-bounds, bounds))


class Cue(gym.Env):
    """The first observation shows one of `cues`. After `delay` steps the agent is asked, and earns 1 for the action of
    the same number. All observations in between are blank, and no other action matters."""

    def __init__(self, delay: int = 20, cues: int = 4) -> None:
        self.delay, self.cues = delay, cues
        self.observation_space = gym.spaces.MultiBinary(cues + 1)  # the last is the question
        self.action_space = gym.spaces.Discrete(cues)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(self.cues))
        self.steps = 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        was_asked = self.steps == self.delay
        self.steps += 1
        return self.observe(), float(was_asked and action == self.cue), was_asked, False, {}

    def observe(self) -> np.ndarray:
        obs = np.zeros(self.cues + 1, np.int8)
        obs[self.cue] = self.steps == 0
        obs[-1] = self.steps == self.delay
        return obs


gym.register("CartPoleNoVelocity-v0", f"{__name__}:hidden_velocities", max_episode_steps=500)
gym.register("Cue-v0", f"{__name__}:Cue")
