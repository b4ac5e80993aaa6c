"""Envs as people really write them, each with one habit or fault. With `pixels=True` they suit the Atari script."""

import multiprocessing
import random

import gymnasium as gym
import numpy as np
from probe_envs import Probe


class Plain(Probe):
    """Episodes of 7 steps. `gives` names what the 5th of them returns in place of a proper value."""

    gives = None

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.t = 0
        self.begin()
        return self.show(0, 0), self.info()

    def step(self, action):
        self.t += 1
        obs, reward = self.show(self.t, 0), self.prize() * (1 + action)
        if self.t == 5 and self.gives:
            rewards = {"array": np.array([reward]), "none": None, "huge": 1e39, "pair": np.ones(2), "text": "1"}
            observations = {"wide": np.zeros((3, 5), obs.dtype), "scalar": obs.ravel()[:1], "nothing": None}
            obs, reward = observations.get(self.gives, obs), rewards.get(self.gives, reward)
        return obs, reward, self.t == (5 if self.gives == "scalar" else 7), False, self.info()

    def begin(self):
        pass

    def prize(self):
        return 1.0

    def info(self):
        return {}


class Talkative(Plain):
    kind = None

    def info(self):
        count = int(self.np_random.integers(4))
        infos = {"ragged": {"left": np.arange(count)}, "mixed": {"leader": [1, None, {"a": 1}, "me"][count]},
                 "function": {"hint": lambda: 0, "report": 3, 7: 1}, "none": None}  # fmt: skip
        return infos[self.kind]


class GlobalDraws(Plain):
    def begin(self):
        self.ticket = np.random.rand() + random.random()

    def prize(self):
        return self.ticket + np.random.rand()


class IntKeys(Plain):
    def begin(self):
        visits = self.run_state.setdefault("visits", {})
        visits[0] = visits.get(0, 0) + 1

    def prize(self):
        return self.run_state["visits"][0] / 10


class Rebinds(Plain):
    def begin(self):
        self.run_state = self.run_state | {"level": self.run_state.get("level", 0) + 1}

    def prize(self):
        return self.run_state["level"] / 10


class Forgetful(Plain):
    level = 0

    def begin(self):
        self.level += 1

    def prize(self):
        return self.level / 10


def scaled_rewards(**options):
    return gym.wrappers.NormalizeReward(Plain(**options))


class NoOptions(Plain):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class NoSeed(Plain):
    def reset(self):
        return super().reset()


class BareReset(Plain):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class FourValues(Plain):
    def step(self, action):
        return super().step(action)[:4]


class OwnUnpackingBug(Plain):
    def step(self, action):
        self.first, self.second = [action]


class Hosted(Plain):
    def __init__(self, **options):
        super().__init__(**options)
        simulator = multiprocessing.Process(target=int)
        simulator.start()
        simulator.join()


class Solo(Plain):
    is_open = False

    def __init__(self, **options):
        assert not Solo.is_open
        Solo.is_open = True
        super().__init__(**options)

    def close(self):
        Solo.is_open = False


def named_by_id(id, shape, pixels):
    assert id == "mine" and (1,) + shape["of"]
    return Plain(pixels)


class Shows(gym.Env):
    """Always shows `obs`, and pays for the action `best` alone."""

    def __init__(self, observation_space, obs, action_space=None, best=1):
        self.observation_space, self.obs, self.best = observation_space, obs, best
        self.action_space = action_space or gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        assert action in self.action_space
        return self.obs, float(np.array_equal(action, self.best)), True, False, {}


class Spot(gym.Env):
    """One cell of one of the first two channels is lit, and naming that channel pays."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape, axis, dtype):
        self.observation_space, self.axis = gym.spaces.Box(0, 1, tuple(shape), np.dtype(dtype)), axis

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(self.observation_space.shape)
        self.place[self.axis] %= 2
        self.obs = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        self.obs[tuple(self.place)] = 1
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.place[self.axis]), True, False, {}


class Forbidden(Probe):
    """States 0, 1 and 2 in a row, each with one illegal action. Leaving the last pays 1 plus the action, except that
    action 2, which would pay most, is illegal there; it is legal at the start of an episode in states 0 and 1.

    So the legal values are 2 * gamma**2, 2 * gamma, and then 1 or 2. With `cut`, every step is truncated.
    """

    action_space, width, cut, through, dead_end = gym.spaces.Discrete(3), 3, False, "info", False

    def __init__(self, **options):
        super().__init__(**options)
        if self.through == "obs":
            mask = gym.spaces.MultiBinary(3)
            self.observation_space = gym.spaces.Dict(board=self.observation_space, action_mask=mask)
        if self.through == "method":
            self.action_masks = self.legal

    def legal(self):
        return (np.arange(3) != self.state) & (self.state < (2 if self.dead_end else 3))

    def look(self):
        obs = self.show(*np.eye(4)[self.state, :3] * (255 if self.pixels else 1))
        info = {"action_mask": self.legal().astype(np.int8)} if self.through == "info" else {}
        return {"board": obs, "action_mask": self.legal()} if self.through == "obs" else obs, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2 if self.dead_end else 3))
        return self.look()

    def step(self, action):
        assert self.legal()[action], "an illegal move"
        self.state += 1
        obs, info = self.look()
        return obs, (1.0 + action) * (self.state == 3), self.state == 3, self.cut, info
