"""Batched envs whose right answers are known, in each autoreset mode. They reuse every array that they return."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

SIDE = 36


class Batch(gym.vector.VectorEnv):
    """It behaves as `mode` says, and declares that unless `declares` is given. Subclasses move `self.state`."""

    width, masked, high = 3, False, 255

    def __init__(self, num_envs, mode="NextStep", declares=None, pixels=False, render_mode=None, **options):
        vars(self).update(options)
        self.num_envs, self.mode, self.pixels, self.render_mode = num_envs, AutoresetMode(mode), pixels, render_mode
        self.metadata = {} if declares == "nothing" else {"autoreset_mode": AutoresetMode(declares or mode)}
        shape, dtype = ((SIDE, SIDE), np.uint8) if pixels else ((self.width,), np.float32)
        self.single_observation_space = gym.spaces.Box(0, 255, shape, dtype)
        self.single_action_space = gym.spaces.Discrete(2, start=5)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.array, self.rewards = np.zeros((num_envs, *shape), dtype), np.zeros(num_envs)
        self.mask, self.ended = np.ones((num_envs, 2), np.int8), np.zeros(num_envs, bool)
        self.state = np.zeros((num_envs, 3), int)

    def look(self):
        values = self.values()
        self.array[:] = np.repeat(values, SIDE // self.width, 1)[:, None] if self.pixels else values
        info = {"t": self.state[:, 1]}
        if self.masked:  # an odd t forbids the first action, and an even one the second
            self.mask[:] = np.eye(2)[self.state[:, 1] % 2]
            info["action_mask"] = self.mask
        return self.array, info

    def values(self):
        return self.state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        envs = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.start(envs if self.mode == AutoresetMode.DISABLED else np.ones(self.num_envs, bool))
        self.ended = np.zeros(self.num_envs, bool)
        return self.look()

    def step(self, actions):
        assert actions in self.action_space
        live = ~self.ended if self.mode == AutoresetMode.NEXT_STEP else np.ones(self.num_envs, bool)
        assert not self.masked or self.mask[live, actions[live] - 5].all()
        rewards, terminated, truncated = self.move(actions - 5)
        self.rewards[:], terminated, truncated = rewards * live, terminated & live, truncated & live
        self.start(~live)
        self.ended, more = terminated | truncated, {}
        if self.mode == AutoresetMode.SAME_STEP and self.ended.any():
            obs, info = self.look()
            more = {"final_obs": obs.copy(), "final_info": {key: value.copy() for key, value in info.items()}}
            self.start(self.ended)
        obs, info = self.look()
        return obs, self.rewards, terminated, truncated, info | more

    def render(self):
        return tuple(np.zeros((self.num_envs, 32, 32, 3), np.uint8))


class Counter(Batch):
    """Shows (episode, t, env). Step t pays t. Env e's episodes have 2 + e % 3 steps, and every other one is cut off."""

    def start(self, envs):
        self.state[:, 2] = np.arange(self.num_envs) % 256
        self.state[envs, 0] = (self.state[envs, 0] + 1) % 256
        self.state[envs, 1] = 0

    def move(self, actions):
        self.state[:, 1] += 1
        episode, t, env = self.state.T
        end = t == 2 + env % 3
        return t, end & (episode % 2 == 0), end & (episode % 2 == 1)


class Chain(Batch):
    """States 0, 1, 2 in a row. Leaving the last pays 1 and terminates. Every other step is cut off by a time limit."""

    def values(self):
        return np.eye(4)[np.minimum(self.state[:, 0], 3), :3] * (255 if self.pixels else 1)

    def start(self, envs):
        self.state[envs, 0] = self.np_random.integers(3, size=envs.sum())

    def move(self, actions):
        self.state[:, 0] += 1
        out = self.state[:, 0] == 3
        return out, out, self.np_random.random(self.num_envs) < 0.5


class Walk(Batch):
    """Random, but decided by its seed and actions. In a batch of 5, it does what `fault` says at step `at_step`."""

    fault, at_step, steps, pays = None, 0, 0, 1.0

    def start(self, envs):
        self.state[envs] = 0
        self.state[envs, 0] = self.np_random.integers(40, 200, envs.sum())

    def move(self, actions):
        self.state[:, 0] += 2 * actions - 1
        self.state[:, 1] += 1
        rewards = self.pays * self.np_random.normal(actions)
        return rewards, self.np_random.random(self.num_envs) < 0.08, self.state[:, 1] >= 12

    def step(self, actions):
        obs, rewards, terminated, truncated, info = super().step(actions)
        self.steps += 1
        if self.num_envs == 5 and self.steps == self.at_step and not os.path.exists("mended"):
            if self.fault == "signal":
                signal.raise_signal(signal.SIGTERM)
            elif self.fault == "raise":
                raise ZeroDivisionError
            obs[2] *= np.nan if self.fault == "observation" else 1
            rewards[2] = np.inf if self.fault == "reward" else rewards[2]
            obs = obs.T if self.fault == "shape" else obs
            terminated = terminated + 0.5 if self.fault == "flag" else terminated
        return obs, rewards, terminated, truncated, info


class Hidden(Walk):
    """Keeps its generator where no snapshot finds it."""

    def reset(self, *, seed=None, options=None):
        self.draw = np.random.default_rng(seed).normal
        return super().reset(seed=seed, options=options)

    def move(self, actions):
        return self.draw(actions), *super().move(actions)[1:]


class SavesItself(Hidden):
    def state_dict(self):
        generators = [self.draw.__self__.bit_generator.state, self.np_random.bit_generator.state]
        return {"generators": generators, "state": self.state, "ended": self.ended}

    def load_state_dict(self, state):
        self.draw.__self__.bit_generator.state, self.np_random.bit_generator.state = state["generators"]
        self.state, self.ended = state["state"], state["ended"]


class Unpaid(Walk):
    """Says NEXT_STEP, but resets in the same step, and tells nothing of it."""

    def step(self, actions):
        obs, rewards, terminated, truncated, _ = super().step(actions)
        return obs, 0 * rewards, terminated & False, truncated, {}

    def move(self, actions):
        rewards, terminated, truncated = super().move(actions)
        return rewards, terminated & False, truncated


class NeverResets(Walk):
    def step(self, actions):
        obs, rewards, _, truncated, _ = super().step(actions)
        return obs, rewards, truncated & False, truncated, {"final_obs": obs.copy()}


class Overwrites(Walk):
    def step(self, actions):
        obs, *rest, info = super().step(actions)
        return obs, *rest, info | {"final_obs": obs}


def gymnasiums(num_envs, env_id="CartPole-v1", mode="NextStep"):
    return gym.make_vec(env_id, num_envs, "sync", vector_kwargs={"autoreset_mode": AutoresetMode(mode)})


def wrapped_cartpoles(num_envs, **_):
    """The runtime puts its own layers round each env of a batch like this."""
    return gym.vector.SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))] * num_envs)
