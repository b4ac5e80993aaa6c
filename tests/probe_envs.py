"""Tiny envs whose right answers are known. With `pixels=True` each shows its numbers as stripes of a 36x36 image."""

import os
import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np

SIDE = 36


def stripes(values):
    return np.tile(np.repeat(np.asarray(values, np.uint8), SIDE // len(values)), (SIDE, 1))


def numbers(obs, count=2):
    """The numbers in a batch of vectors, frames or stacks (there, of the newest frame)."""
    obs = np.asarray(obs)
    if obs.ndim == 2:
        return obs.astype(int)
    return (obs[:, -1] if obs.ndim == 4 else obs)[:, 0, :: SIDE // count].astype(int)


class Probe(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
    action_space = gym.spaces.Discrete(2)
    width = 2

    def __init__(self, pixels=False, render_mode=None, **options):
        if unknown := [name for name in options if not hasattr(self, name)]:
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        vars(self).update(options)
        self.pixels, self.render_mode, self.steps = pixels, render_mode, 0
        shape, dtype = ((SIDE, SIDE), np.uint8) if pixels else ((self.width,), np.float32)
        self.observation_space = gym.spaces.Box(0, 255, shape, dtype)
        self.array = np.zeros(shape, dtype)
        self.run_state = {}

    def show(self, *values):
        self.array[:] = stripes(values) if self.pixels else values  # reused on purpose, as some real envs do
        return self.array

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


class Counter(Probe):
    """Shows (episode, t), pays 1 a step, and ends by termination and truncation in turn."""

    length, episode = 3, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = (self.episode + 1) % 256, 0
        return self.show(self.episode, 0), {}

    def step(self, action):
        self.t += 1
        end = self.t == self.length
        return self.show(self.episode, self.t), 1.0, end and self.episode % 2 == 0, end and self.episode % 2 == 1, {}


class Walk(Probe):
    """Random, but decided by its seed and actions. It can be told to fail at env `at_env`'s `at_step`th step."""

    fault, at_step, at_env, only_if_exists, delay, unseeded = None, 0, 0, None, 0.0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=int.from_bytes(os.urandom(4)) if self.unseeded else seed)
        hangs = self.fault == "hang in evaluation" and self.run_state["evaluation"] and self.run_state["env_index"] == 1
        if hangs and os.path.exists(self.only_if_exists):
            time.sleep(0.3)  # for env 0 to answer first
            open("hanging", "w").close()
            time.sleep(600)
        self.t, self.position = 0, int(self.np_random.integers(40, 200))
        return self.show(self.position, self.t), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        self.position += int(action) * 2 + int(self.np_random.integers(-2, 1))
        obs, reward = self.show(self.position, self.t), float(self.np_random.normal(action))
        if self.delay:
            time.sleep(self.delay)
        due = self.steps == self.at_step and self.run_state["env_index"] == self.at_env
        if due and not self.run_state["evaluation"] and os.path.exists(self.only_if_exists or "."):
            if self.fault == "raise":
                raise ZeroDivisionError("the env's own bug")
            if self.fault == "observation":
                obs = obs * np.nan
            elif self.fault in ("nan", "inf"):
                reward = float(self.fault)
            elif self.fault == "hang":
                open("hanging", "w").close()
                time.sleep(600)
            elif self.fault != "hang in evaluation":
                os.kill(os.getpid() if self.fault == "die" else os.getpgid(0), 9 if self.fault == "die" else self.fault)
        return obs, reward, self.np_random.random() < 0.08, self.t >= 12, {}


class Chain(Probe):
    """States 0, 1, 2 in a row. Leaving the last pays 1 and terminates. With `cut`, every step is truncated."""

    cut, width = False, 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.look(), {}

    def look(self):
        return self.show(*np.eye(4)[self.state, :3] * (255 if self.pixels else 1))

    def step(self, action):
        self.state += 1
        return self.look(), float(self.state == 3), self.state == 3, self.cut, {}


class Uneven(Probe):
    """Env 0's episodes last 2 steps and env 1's last 20."""

    def reset(self, *, seed=None, options=None):
        self.left = (2, 20)[self.run_state["env_index"]]
        return self.show(0, 0), {}

    def step(self, action):
        self.left -= 1
        return self.show(0, 0), 1.0, self.left == 0, False, {}


class Shifted(Counter):
    action_space = gym.spaces.Discrete(3, start=-1)
    seen = set()

    def step(self, action):
        Shifted.seen.add(action)
        return super().step(action)


class Sampled(gym.Env):
    """Observations drawn from one of several spaces."""

    action_space = gym.spaces.Discrete(2)
    SPACES = {
        "float64": gym.spaces.Box(-1, 1, (2, 3), np.float64),
        "discrete": gym.spaces.Discrete(5, start=-2),
        "multi_discrete": gym.spaces.MultiDiscrete([2, 3]),
        "multi_binary": gym.spaces.MultiBinary(4),
        "dict": gym.spaces.Dict(a=gym.spaces.Box(0, 1, (2,)), b=gym.spaces.Tuple([gym.spaces.Discrete(3)])),
        "sequence": gym.spaces.Sequence(gym.spaces.Discrete(2)),
    }

    def __init__(self, space):
        self.observation_space = self.SPACES[space]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), True, False, {}


class Flash(Probe):
    """A cue shows in the first frame only. Two blank steps later, naming it pays 1: one frame is not enough."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return self.show(255 * self.cue, 255 - 255 * self.cue), {}

    def step(self, action):
        self.t += 1
        return self.show(0, 0), float(self.t == 3 and action == self.cue), self.t == 3, False, {}


class FakeGame(Probe):
    """Looks like an ALE game. It shows (game, frame); each life lasts 60 frames and pays 5 in its 50th."""

    action_space = gym.spaces.Discrete(3)
    meanings, lives, game, ends_at = ("NOOP", "FIRE", "UP"), 3, 0, {}  # ends_at: the last frame of some games

    def __init__(self, **options):
        super().__init__(**options | {"pixels": True})
        self.ale = SimpleNamespace(lives=lambda: max(0, self.lives - self.frame // 60))

    def get_action_meanings(self):
        return list(self.meanings)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.game, self.frame = self.game + 1, 0
        return stripes([self.game, 0]), {}

    def step(self, action):
        self.frame += 1
        over = self.frame == self.ends_at.get(str(self.game), 60 * (self.lives or 3))
        return stripes([self.game, self.frame]), 5.0 * (self.frame % 60 == 50), over, False, {}


class MaskedGame(FakeGame):
    def action_masks(self):
        return np.array([True, True, True])


def broken_constructor():
    return {}["the user's own bug"]


class Echo(Probe):
    """Shows (scenario, t) for a scenario that is a number. Action 1 ends an episode early."""

    def reset(self, *, seed=None, options=None):
        self.scenario, self.t = options["scenario"], 0
        return self.show(self.scenario, 0), {}

    def step(self, action):
        self.t += 1
        return self.show(self.scenario, self.t), float(self.scenario), self.t == 3 - action or self.t == 3, False, {}


def read_number(path):
    return int(path.read_text())


def streamed(folder, pixels=False, **options):
    from dqn_vec_extras.scenarios import ScenarioStream

    return gym.wrappers.TimeLimit(ScenarioStream(Echo(pixels), folder, read_number, **options), 100)


class Line(Probe):
    """A walk from the middle of 9 cells: left, stay or right. Either end terminates, and step 12 truncates."""

    action_space, width = gym.spaces.Discrete(3, start=-1), 9

    def reset(self, *, seed=None, options=None):
        self.place, self.t = 4, 0
        return self.show(*np.eye(9)[4]), {}

    def step(self, action):
        self.place, self.t = self.place + action, self.t + 1
        return self.show(*np.eye(9)[self.place]), 1.0, self.place in (0, 8), self.t == 12, {}


class Labelled(Walk):
    """Reports labels that follow from the last action. Env 0 gives `level` as an int, which is a trap."""

    drop_at = None

    def step(self, action):
        *rest, _ = super().step(action)
        level = 0 if self.run_state["env_index"] == 0 else 0.5 + action
        info = {"moved": bool(action), "level": level, "map": np.eye(4, dtype=int) * (1 + int(action)), "name": "text"}
        return *rest, {} if self.steps == self.drop_at else info


class Ledge(Probe):
    """Pays nothing. Any action but the safe one ends the episode, as does step 6."""

    safe = 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.show(0, 0), {}

    def step(self, action):
        self.t += 1
        return self.show(0, 0), 0.0, action != self.safe, self.t == 6, {}


class Lottery(Probe):
    """One step, which pays 4 with a chance of a quarter and else 0."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(0, 0), {}

    def step(self, action):
        return self.show(0, 0), 4.0 * (self.np_random.random() < 0.25), True, False, {}


class Choice(Lottery):
    """One step, which pays 1 plus the action."""

    def step(self, action):
        return self.show(0, 0), 1.0 + action, True, False, {}


class Halved(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2
