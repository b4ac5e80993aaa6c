"""A policy for the env as it is without --wrappers. The wrappers themselves do the work, round a stand-in for it."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from dqn_vec_runtime.agents.batches import check_same_count, flags_of, one_each, split
from dqn_vec_runtime.base.errors import UserError, briefly
from dqn_vec_runtime.base.interface import Json, Settings
from dqn_vec_runtime.base.secrets import mask_text
from dqn_vec_runtime.base.seeds import seeded_globals
from dqn_vec_runtime.envs.checking.actions import MAX_JOINT_ACTIONS, Actions, Branches, sizes_of
from dqn_vec_runtime.envs.checking.masks import KEY, MaskFinder
from dqn_vec_runtime.envs.loading.building import KEEPING_OBSERVATIONS, load_env
from dqn_vec_runtime.envs.loading.taps import tapped
from dqn_vec_runtime.envs.loading.wrappers import layers_of, wrap
from dqn_vec_runtime.envs.spaces import conform, describe_space

if TYPE_CHECKING:
    from dqn_vec_runtime.agents.policy import Policy

TRIAL_STEPS = 200


class OutOfReach(Exception):
    """A wrapper needs more than the observations and the actions."""


class StandIn(gym.Env):
    """Shows the observation that it is handed. A wrapper may read the real env's attributes only as it is built, since
    they would not follow the observations later."""

    def __init__(self, real: gym.Env) -> None:
        self.real: gym.Env | None = real
        self.observation_space, self.action_space = real.observation_space, real.action_space
        self.spec, self.metadata, self.render_mode = real.spec, real.metadata, real.render_mode
        self.handed: list[Any] = []
        self.reward = 0.0

    def __getattr__(self, name: str) -> Any:
        if real := vars(self).get("real"):
            return real.get_wrapper_attr(name)
        if "real" not in vars(self):  # it is being copied
            raise AttributeError(name)
        raise OutOfReach(f"it reads the env's {name}")

    def take(self) -> Any:
        if not self.handed:
            raise OutOfReach("it takes several of the env's steps at once")
        return self.handed.pop()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        return self.take(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Json]:
        return self.take(), self.reward, False, False, {}

    def render(self) -> Any:
        if self.real:
            return self.real.render()
        raise OutOfReach("it draws the env")


class Translator:
    """One env's wrappers, with all that they keep of its episode."""

    def __init__(self, real: gym.Env, wrappers: Sequence[str]) -> None:
        self.stand_in = StandIn(real)
        self.env = wrapped(self.stand_in, wrappers)
        self.stand_in.real = None
        self.action: Any = None  # the newest of the episode, in the wrappers' terms

    def observation(self, raw: Any) -> Any:
        self.stand_in.handed = [copy.deepcopy(raw)]  # a frame stack keeps it, and the caller may reuse its array
        obs = self.env.reset()[0] if self.action is None else self.env.step(self.action)[0]
        if self.stand_in.handed:
            raise OutOfReach("it skips some of the env's steps")
        return obs

    def raw_action(self, action: Any) -> Any:
        self.action = action
        for layer in layers_of(self.env):
            if isinstance(layer, gym.ActionWrapper):
                action = layer.action(action)
        return action


def wrapped(env: gym.Env, wrappers: Sequence[str]) -> gym.Env:
    for text in wrappers:
        env = wrap(env, text)
        if isinstance(env, KEEPING_OBSERVATIONS):  # as in training
            tapped(env.env).copies_obs = True
    return env


class Witness(gym.Wrapper):
    """Under the real wrappers, it keeps what the env last got and gave."""

    steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        obs, info = self.env.reset(seed=seed)
        self.obs = copy.deepcopy(obs)
        return obs, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.steps += 1
        self.action, self.obs = action, copy.deepcopy(result[0])
        return result


def changes_observations_or_actions(args: Settings) -> bool:
    """Do the run's --wrappers, in some steps of random play?"""
    with seeded_globals(args.seed), closing(load_env(args.env_id, args.env_kwargs)) as real:
        witness = Witness(real)
        env = wrapped(witness, args.wrappers)
        if describe_space(env.observation_space) != describe_space(real.observation_space):
            return True
        if env.action_space != real.action_space:
            return True
        obs, info = env.reset(seed=0)
        has_masks = args.action_masks is not False
        random_action = random_player(env, has_masks, np.random.default_rng(0))
        for _ in range(TRIAL_STEPS):
            if not data_equivalence(obs, witness.obs, exact=True):
                return True
            action = random_action(obs, info)
            steps = witness.steps
            obs, _, terminated, truncated, info = env.step(action)
            if witness.steps != steps + 1 or not np.array_equal(action, witness.action):
                return True
            if terminated or truncated:
                obs, info = env.reset()
    return False


class RawPolicy:
    """`raw(obs)` takes the observation from under the wrappers, or a batch, and gives the action for that env.
    Each call is the next step of an episode, until `reset()`."""

    def __init__(self, policy: "Policy") -> None:
        self.policy, self.wrappers = policy, policy.args.wrappers
        self.translators: list[Translator] = []
        self.real: gym.Env = policy.reader
        if self.wrappers:
            with seeded_globals(policy.args.seed):
                self.check_wrappers()

    def check_wrappers(self) -> None:
        """Adding one at a time finds the first that is in the way."""
        args = self.policy.args
        for count, text in enumerate(self.wrappers, 1):
            with closing(load_env(args.env_id, args.env_kwargs)) as self.real:
                try:
                    try_out(self.real, self.wrappers[:count], self.policy.reader.boundary.uses_masks)
                except Exception as error:
                    cause = error if isinstance(error, OutOfReach) else f"it raised {error!r}"
                    way = "use the policy itself, on what the wrappers give"
                    problem = f"--wrappers {mask_text(text)} cannot work from raw observations alone"
                    raise UserError(f"{problem}: {cause}; {way}") from error

    def reset(self, ended: Any = None) -> None:
        """As the policy's."""
        self.policy.reset(ended)
        if ended is None:
            self.translators = []
        elif self.translators:
            for row in np.flatnonzero(flags_of(ended, len(self.translators))):
                self.translators[row].action = None

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        if not self.wrappers:
            return self.policy(obs, mask)
        rows, is_batch = split(self.real.observation_space, obs)
        masks = one_each(mask, len(rows), "masks") if is_batch else [mask]
        masks = [self.checked_mask(row, mask) for row, mask in zip(rows, masks, strict=True)]
        rows = [self.checked(row) for row in rows]  # all is checked before any wrapper's state moves
        self.translators = self.translators or [Translator(self.real, self.wrappers) for _ in rows]
        check_same_count(len(self.translators), len(rows))
        try:
            seen = [translator.observation(row) for translator, row in zip(self.translators, rows, strict=True)]
            choices = zip(self.translators, self.policy.choose(seen, masks), strict=True)
            actions = [translator.raw_action(choice) for translator, choice in choices]
        except OutOfReach as error:  # in a state that the trial did not meet
            names = mask_text(" ".join(self.wrappers))
            raise UserError(f"one of --wrappers {names} cannot work from raw observations alone: {error}") from error
        return np.array(actions) if is_batch else actions[0]

    def checked(self, obs: Any) -> Any:
        space = self.real.observation_space
        try:
            conform(space, obs)
        except (ValueError, TypeError, LookupError):
            raise UserError(f"{briefly(obs)} is no raw observation; those are of {space}") from None
        return np.asarray(obs, space.dtype).reshape(space.shape) if isinstance(space, gym.spaces.Box) else obs

    def checked_mask(self, obs: Any, mask: Any) -> Any:
        boundary = self.policy.reader.boundary
        if mask is None and boundary.masks.in_obs and not boundary.masks.tap:
            return None  # the wrappers give it
        if mask is None and boundary.masks.tap and isinstance(obs, dict):
            mask = obs.get(KEY) if boundary.uses_masks else None
        self.policy.legal(None, mask)
        return mask


def try_out(real: gym.Env, wrappers: Sequence[str], uses_masks: bool) -> None:
    """Play at random, and raise OutOfReach where the stand-in's wrappers do not do what the real env's do."""
    rng = np.random.default_rng(0)
    witness = Witness(real)
    env = wrapped(witness, wrappers)
    random_action = random_player(env, uses_masks, rng)
    translator = Translator(real, wrappers)
    ended = True
    for step in range(TRIAL_STEPS):
        if ended:
            (obs, info), translator.action = env.reset(seed=step), None
        translator.stand_in.reward = rng.normal(0, 10)  # so that a wrapper that shows the reward is found out
        if not data_equivalence(translator.observation(witness.obs), obs, exact=True):
            raise OutOfReach("what it gives depends on more, such as the reward, the info or chance")
        action = random_action(obs, info)
        expected = translator.raw_action(action)
        obs, _, terminated, truncated, info = env.step(action)
        if not np.array_equal(expected, witness.action):
            raise OutOfReach("it changes actions in another way than by a fixed rule in its action()")
        ended = terminated or truncated


def random_player(env: gym.Env, uses_masks: bool, rng: np.random.Generator) -> Callable[[Any, Json], Any]:
    """Under a later wrapper, the actions may still be continuous, and there may be no mask yet."""
    env.action_space.seed(0)
    if not uses_masks or isinstance(env.action_space, gym.spaces.Box):
        return lambda obs, info: env.action_space.sample()
    is_large = math.prod(sizes_of(env.action_space, "")) > MAX_JOINT_ACTIONS  # so the run had --branching
    actions = (Branches if is_large else Actions)(env.action_space, "")
    finder = MaskFinder(env, actions)

    def play(obs: Any, info: Json) -> Any:
        mask = finder.find(obs, info)
        return actions.own(actions.random(rng, None if mask is None else actions.legal(mask)))

    return play
