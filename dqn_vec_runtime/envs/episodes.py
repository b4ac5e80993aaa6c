"""Starting each episode from a known state, so that replaying its actions rebuilds an env without pickling it."""

import json
import pickle
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.envs.checked import boundary_of, drifting_layers, run_state_of
from dqn_vec_runtime.envs.spaces import fits_in_bytes
from dqn_vec_runtime.envs.workers import in_worker
from dqn_vec_runtime.envs.wrappers import layers_of
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Json

LETTER = "dqn_vec_letter"


class Start(NamedTuple):
    """All that an episode depends on, besides the run's seed and its actions."""

    episode: int  # its number, which gives its seed
    run_state: str = "{}"  # as JSON
    emulator: str | None = None  # as JSON: ALE's state and the env's generator
    is_complete: bool = True  # false if the env was seen to depend on more


class SavedEpisode(NamedTuple):
    start: Start
    actions: list[int]
    obs: np.ndarray  # what they led to


class Letter(NamedTuple):
    """An env's info on its way through a vector env, which batches only what all envs give in the same form."""

    info: Json
    start: Start | None = None  # if an episode has just begun
    rebuilt_rewards: float | None = None  # if a saved episode was rebuilt: the sum of its rewards


def is_picklable(value: Any) -> bool:
    with suppress(Exception):
        return bool(pickle.dumps(value))
    return False


def shows_bytes(env: gym.Env) -> bool:
    """Can the replay keep what this env shows the agent as uint8? An edit to `encode` may have made that untrue."""
    space = boundary_of(env).observation_space
    if not (env.observation_space.dtype == np.float32 and fits_in_bytes(space)):
        return False
    with suppress(Exception):  # not every `encode` takes a made-up observation
        space = pickle.loads(pickle.dumps(space))  # sampling must not touch the env's own generator
        space.seed(0)
        shown = np.array([env.get_wrapper_attr("encode")(space.sample()) for _ in range(8)])
        return bool((shown == shown.clip(0, 255).round()).all())
    return False


class RebuildableEnv(gym.Wrapper):
    """Goes round what a script's `make_env` gives, whose `next_episode` it reads and, on a resume, sets."""

    def __init__(self, env: gym.Env, is_training: bool) -> None:
        super().__init__(env)
        self.boundary = boundary_of(env)
        self.is_training = is_training
        self.saved: SavedEpisode | None = None  # set on resume, for the next reset
        self.drifts = bool(drifting_layers(env))
        self.in_worker = in_worker()
        self.counter = next(layer for layer in layers_of(env) if hasattr(layer, "next_episode"))
        self.first_episode = self.counter.next_episode
        self.remembers = bool(run_state_of(env))
        if is_training and self.boundary.index == 0 and shows_bytes(env):
            self.metadata = env.metadata | {"obs_dtype": np.uint8}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, self.post(Letter(info))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        saved, self.saved = self.saved, None
        obs, letter = self.rebuild(saved) if saved else self.begin(seed, options)
        return obs, self.post(letter)

    def post(self, letter: Letter) -> Json:
        if self.in_worker:
            letter = letter._replace(info={key: value for key, value in letter.info.items() if is_picklable(value)})
        return {LETTER: letter}

    def begin(self, seed: int | None = None, options: Any = None) -> tuple[Any, Letter]:
        """A reset. After a lost life it begins no new episode."""
        start = self.describe_start()
        obs, info = self.env.reset(seed=seed, options=options)
        is_new = self.counter.next_episode != start.episode
        return obs, Letter(info, start if is_new else None)

    def describe_start(self) -> Start:
        episode = self.counter.next_episode
        text, is_json = self.describe_run_state() if self.remembers else ("{}", True)
        emulator = None
        ale = getattr(self.unwrapped, "ale", None)
        if self.is_training and episode != self.first_episode and hasattr(ale, "cloneState"):
            snapshot = ale.cloneState(include_rng=True).serialize().hex()  # type: ignore[union-attr]
            emulator = json.dumps([snapshot, self.np_random.bit_generator.state])
        return Start(episode, text, emulator, is_json and not self.drifts)

    def describe_run_state(self) -> tuple[str, bool]:
        """As JSON, and whether that gives it back as it is."""
        run_state = run_state_of(self.env)
        try:
            text = json.dumps(run_state)
        except TypeError as error:
            raise UserError(f"{self.boundary.name} has a run_state that is not JSON ({error})") from None
        return text, json.loads(text) == run_state

    def restore_start(self, start: Start) -> None:
        self.counter.next_episode = start.episode
        run_state_of(self.env).update(json.loads(start.run_state))
        if start.emulator:
            import ale_py

            snapshot, generator = json.loads(start.emulator)
            self.get_wrapper_attr("ale").restoreState(ale_py.ALEState(bytes.fromhex(snapshot)))
            self.np_random.bit_generator.state = generator

    def rebuild(self, saved: SavedEpisode) -> tuple[Any, Letter]:
        """Play the saved episode again. If it goes otherwise this time, a fresh one begins."""
        self.restore_start(saved.start)
        obs, first = self.begin()
        info, rewards = first.info, 0.0
        for action in saved.actions:
            if self.boundary.uses_masks and not info["action_mask"][action]:
                return self.begin()
            obs, reward, terminated, truncated, info = self.env.step(action)
            rewards += float(reward)
            if terminated or truncated:
                obs, letter = self.begin()
                if letter.start:
                    return obs, letter
                info = letter.info
        if not np.array_equal(obs, saved.obs):
            return self.begin()
        return obs, Letter(info, first.start, rewards)
