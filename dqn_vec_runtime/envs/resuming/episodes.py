"""Starting each episode from a known state, so that replaying its actions rebuilds an env without pickling it."""

import json
import pickle
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.processes import in_worker
from dqn_vec_runtime.envs.checking.boundary import Ending, boundary_of, run_state_of, seeded_layer
from dqn_vec_runtime.envs.loading.building import limit_of
from dqn_vec_runtime.envs.loading.wrappers import layers_of
from dqn_vec_runtime.envs.resuming.attributes import Attributes
from dqn_vec_runtime.envs.resuming.freezing import thaw
from dqn_vec_runtime.envs.spaces import example_of, fits_in_bytes

LETTER = "dqn_vec_letter"
FIGURES = "dqn_vec_figures"  # in the info of an episode's end, as far as the guard round the vector env


class Start(NamedTuple):
    """All that an episode depends on, besides the run's seed and its actions."""

    episode: int  # its number, which gives its seed
    run_state: str = "{}"  # as JSON
    emulator: str | None = None  # as JSON: ALE's state and the env's generator
    is_complete: bool = True  # false if the env was seen to depend on more
    attributes: list[tuple] | None = None  # what has changed in the env since its first reset
    first_seed: int | None = None  # of that reset
    seeds_once: bool = False
    unsaved: tuple[str, ...] = ()  # the names of attributes that are why it is not complete
    lost: tuple[str, ...] = ()  # those of them on which later episodes are known to depend


class Order(NamedTuple):
    """A method that was called on an env from outside, or an attribute that was set."""

    steps: int  # that its episode had made by then
    name: str
    frozen: Any  # the arguments, or the value
    is_call: bool


class SavedEpisode(NamedTuple):
    start: Start
    actions: list[int]
    obs: np.ndarray  # what they led to
    accepts_new_data: bool
    orders: list[Order]
    attributes: list[tuple]  # at the checkpoint, if anything outside the env may have changed them


class Letter(NamedTuple):
    """An env's info on its way through a vector env, which batches only what all envs give in the same form."""

    info: Json
    start: Start | None = None  # if an episode has just begun
    rebuilt_rewards: float | None = None  # if a saved episode was rebuilt: the sum of its rewards
    is_exact: bool = True  # false if the env says that it could not carry on as it was
    earnings: float = 0.0  # the env's own rewards in this step


def is_picklable(value: Any) -> bool:
    with suppress(Exception):
        return bool(pickle.dumps(value))
    return False


def encoded_example(env: gym.Env) -> np.ndarray | None:
    with suppress(Exception):  # not every `encode` takes a made-up observation
        return np.array(env.get_wrapper_attr("encode")(example_of(boundary_of(env).observation_space)))
    return None


def shows_bytes(env: gym.Env, example: np.ndarray | None) -> bool:
    """Can the replay keep what this env shows the agent as uint8? An edit to `encode` may have made that untrue."""
    if example is None or not fits_in_bytes(boundary_of(env).observation_space):
        return False
    return bool((example == example.clip(0, 255).round()).all())


def describe_env(env: gym.Env) -> Json:
    """For the metadata of a vector of such envs."""
    boundary, example = boundary_of(env), encoded_example(env)
    limits = [layer for layer in layers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    return {
        "obs_dtype": np.uint8 if shows_bytes(env, example) else np.float32,
        "observation_space": boundary.observation_space,
        "action_space": boundary.actions.space,
        "own_spaces": boundary.describe_spaces(),
        "example_obs": example,
        "time_limit": min(map(limit_of, limits), default=None),
    }


class RebuildableEnv(gym.Wrapper):
    """Goes round what a script's `make_env` gives, whose `next_episode` it reads and, on a resume, sets."""

    def __init__(self, env: gym.Env, is_training: bool) -> None:
        super().__init__(env)
        self.boundary = boundary_of(env)
        self.is_training = is_training
        self.saved: SavedEpisode | None = None  # set on resume, for the next reset
        self.attributes: Attributes | None = None  # from the first reset on
        self.in_worker = in_worker()
        self.counter = seeded_layer(env)
        self.first_episode = self.counter.next_episode
        self.remembers = bool(run_state_of(env))
        if self.boundary.index == 0:  # a vector env has its first env's metadata
            self.metadata = env.metadata | describe_env(env)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = self.completed(info, self.boundary.ending())
        return obs, reward, terminated, truncated, self.post(Letter(info, earnings=self.boundary.take_earnings()))

    def completed(self, info: Json, ending: Ending) -> Json:
        """If the script reports an episode in this info, it gets the env's own return, and --log-info's figures."""
        episode = info.get("episode")
        if not (isinstance(episode, dict) and "capped" in episode):
            return info
        if self.boundary.taps:
            info = info | {"episode": episode | {"r": ending.score}}
        return info | {FIGURES: ending.figures} if self.boundary.log_keys else info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        saved, self.saved = self.saved, None
        obs, letter = self.rebuild(saved) if saved else self.begin(seed, options)
        if saved:
            self.boundary.take_earnings()  # those steps have been counted
        return obs, self.post(letter)

    def post(self, letter: Letter) -> Json:
        if self.in_worker:
            letter = letter._replace(info={key: value for key, value in letter.info.items() if is_picklable(value)})
        return {LETTER: letter}

    def begin(self, seed: int | None = None, options: Any = None) -> tuple[Any, Letter]:
        """A reset. After a lost life it begins no new episode."""
        start = self.describe_start()
        obs, info = self.env.reset(seed=seed, options=options)
        if self.attributes:
            self.attributes.note_progress()
            if self.attributes.lost:
                start = self.with_losses(start)
        elif self.is_training:
            self.attributes = Attributes(self.boundary.env)
        is_new = self.counter.next_episode != start.episode
        return obs, Letter(self.completed(info, self.boundary.earlier_ending), start if is_new else None)

    def describe_start(self) -> Start:
        episode = self.counter.next_episode
        text, is_json = self.describe_run_state() if self.remembers else ("{}", True)
        emulator = None
        ale = getattr(self.unwrapped, "ale", None)
        if self.is_training and episode != self.first_episode and hasattr(ale, "cloneState"):
            snapshot = ale.cloneState(include_rng=True).serialize().hex()  # type: ignore[union-attr]
            emulator = json.dumps([snapshot, self.np_random.bit_generator.state])
        changes = self.attributes.changes() if self.attributes else None
        start = Start(episode, text, emulator, is_json, changes, self.boundary.first_seed, self.boundary.seeds_once)
        return self.with_losses(start)

    def with_losses(self, start: Start) -> Start:
        if not (self.attributes and (unsaved := self.attributes.unsaved | self.attributes.lost)):
            return start
        return start._replace(
            is_complete=False, unsaved=tuple(sorted(unsaved)), lost=tuple(sorted(self.attributes.lost))
        )

    def describe_run_state(self) -> tuple[str, bool]:
        """As JSON, and whether that gives it back as it is."""
        run_state = run_state_of(self.env)
        try:
            text = json.dumps(run_state)
        except TypeError as error:
            raise UserError(f"{self.boundary.name} has a run_state that is not JSON ({error})") from None
        return text, json.loads(text) == run_state

    def restore_attributes(self, start: Start) -> None:
        """After a reset like the env's first, in which it sets up whatever it needs."""
        env = self.boundary.env
        unfilmed = env.env if isinstance(env, gym.wrappers.RecordVideo) else env
        unfilmed.reset(seed=start.first_seed)
        self.boundary.first_seed = start.first_seed
        self.boundary.was_seeded = True
        self.attributes = Attributes(env)
        self.attributes.unsaved.update(start.unsaved)
        try:
            self.attributes.restore(start.attributes or [])
        except (LookupError, TypeError, ValueError, AttributeError):  # it is built otherwise now
            self.attributes.unsaved.add("its attributes")

    def restore_emulator(self, text: str) -> None:
        import ale_py

        snapshot, generator = json.loads(text)
        # ALE's snapshots have no version. If this one does not load, the game goes otherwise, and a fresh one begins.
        with suppress(Exception):
            self.get_wrapper_attr("ale").restoreState(ale_py.ALEState(bytes.fromhex(snapshot)))
        self.np_random.bit_generator.state = generator

    def begin_again(self, saved: SavedEpisode) -> tuple[Any, Letter]:
        start = saved.start
        self.counter.next_episode = start.episode
        self.boundary.seeds_once = start.seeds_once
        if start.attributes is not None:
            self.restore_attributes(start)
        run_state_of(self.env).update(json.loads(start.run_state), accept_new_data=saved.accepts_new_data)
        if start.emulator:
            self.restore_emulator(start.emulator)
        obs, letter = self.begin()
        run_state = run_state_of(self.env)
        run_state.pop("accept_new_data", None)
        is_exact = run_state.pop("is_exact", True) and not (self.attributes and self.attributes.unsaved)
        return obs, letter._replace(is_exact=is_exact)

    def rebuild(self, saved: SavedEpisode) -> tuple[Any, Letter]:
        """Play the saved episode again. If it goes otherwise this time, a fresh one begins."""
        obs, first = self.begin_again(saved)
        info, rewards = first.info, 0.0
        orders = deque(saved.orders)
        for steps, action in enumerate(saved.actions):
            self.obey(orders, steps)
            if self.boundary.uses_masks and not info["action_mask"][action].all():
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
        self.obey(orders, len(saved.actions))
        if self.attributes and saved.attributes:
            self.attributes.go_back_to(saved.attributes)
        return obs, Letter(info, first.start, rewards, first.is_exact)

    def obey(self, orders: deque[Order], steps: int) -> None:
        while orders and orders[0].steps == steps:
            order = orders.popleft()
            if not order.is_call:
                self.set_wrapper_attr(order.name, thaw(order.frozen))
            elif callable(method := self.get_wrapper_attr(order.name)):
                method(*thaw(order.frozen))

    def present_attributes(self) -> list[tuple]:
        return self.attributes.present() if self.attributes else []

    def restore_present_attributes(self, of_each_env: Sequence[list[tuple]]) -> None:
        if self.attributes:
            self.attributes.go_back_to(of_each_env[self.boundary.index])
