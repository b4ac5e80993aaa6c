"""A few first steps on copies that are thrown away, to see what an env does with seeds and what its copies share."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.seeds import global_random_state, preserved_globals, seed_globals
from dqn_vec_runtime.envs.checking.boundary import boundary_of, run_state_of
from dqn_vec_runtime.envs.loading.arguments import acts_like_an_env
from dqn_vec_runtime.envs.loading.wrappers import layers_of, package_of

Factory = Callable[[], gym.Env]
STEPS = 8  # of the one longer episode; the others have one
STARTS = 5  # episodes with other seeds
FOLLOWERS = 4  # resets with no seed, after one with a seed
MOST_SEEDS = 24  # that must all show the same before an env is said to restart on a seed


class Findings(NamedTuple):
    has_masks: bool = True
    follows_seed: bool = True  # new copies play the same episodes for the same seeds
    restarts_on_seed: bool = False  # any seed sends it back to its first level, or the start of its data
    remembers: bool = False  # an episode depends on those before it, and not through a `run_state`
    is_shared: bool = False  # one copy's steps change another's
    normalizes: bool = False  # its observations, by statistics that are not saved with the model
    draws_when_built: bool = False  # from the global generators, or seeds them
    is_whole: bool = True  # the env did not fail before the rehearsal's end


def global_generators() -> list[Any]:
    state = global_random_state()
    return [state["python"], state["numpy"], state["torch"].numpy().tobytes()]


class Player:
    """Plays one copy. It seeds the global generators before each call, so that drawing from them is not taken for
    ignoring a seed, or for sharing."""

    def __init__(self, factory: Factory, run_seed: int, seeds_spaces: bool) -> None:
        seed_globals(run_seed)
        before = global_generators()
        self.env = factory()
        self.drew = before != global_generators()
        self.boundary = boundary_of(self.env)
        self.boundary.speaks = False
        self.seeds_spaces = seeds_spaces
        run_state_of(self.env)["rehearsal"] = True
        for layer in layers_of(self.env):
            if isinstance(layer, gym.wrappers.RecordVideo):
                layer.episode_trigger = None

    def seed_what_all_share(self, seed: int) -> None:
        seed_globals(seed)
        if self.seeds_spaces:  # a class's spaces are all its objects', and sampling them is only a source of chance
            self.env.unwrapped.observation_space.seed(seed)
            self.env.unwrapped.action_space.seed(seed)

    def close(self) -> None:
        self.env.close()

    def moments(self, number: int, steps: int, seeded: bool = True, draws: int = 0) -> Iterator[np.ndarray]:
        """All that the env shows, pays and says at its reset and in each step, until it ends."""
        seed, picks = 1000 + 7919 * number + number**2, np.random.default_rng(0)
        self.seed_what_all_share(seed + draws)
        obs, info = self.boundary.reset(seed=seed if seeded else None)
        yield self.flat(obs, 0.0, False)
        for step in range(1, 1 + steps):
            action = self.boundary.actions.random(picks, info["action_mask"] if self.boundary.uses_masks else None)
            self.seed_what_all_share(seed + draws + step)
            obs, reward, terminated, truncated, info = self.boundary.step(action)
            yield self.flat(obs, reward, terminated or truncated)
            if terminated or truncated:
                return

    def flat(self, obs: Any, reward: float, done: bool) -> np.ndarray:
        return np.append(np.asarray(gym.spaces.flatten(self.boundary.observation_space, obs)), [reward, done])

    def play(self, number: int, steps: int = 1, seeded: bool = True, draws: int = 0) -> np.ndarray:
        return np.concatenate(list(self.moments(number, steps, seeded, draws)))

    def opening(self) -> list[np.ndarray]:
        return [self.play(0, STEPS), *(self.play(number) for number in range(1, 1 + STARTS))]


def same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def seed_only_seeds(player: Player) -> bool:
    """Does passing a seed do nothing but seed `np_random`, as in most envs?"""
    seeded = player.play(0)
    seed = player.boundary.unwrapped.np_random_seed
    for _ in range(FOLLOWERS):
        player.boundary.unwrapped.np_random = np.random.default_rng(max(seed, 0))
        if not same(player.play(0, seeded=False), seeded):
            return False
    return True


def restarts_on_seed(player: Player) -> bool:
    """Is there a value that is the same after every seed, and mostly another in the unseeded resets that follow?"""
    first = player.play(0)
    constant, moved = np.ones(len(first), bool), np.zeros((FOLLOWERS, len(first)))
    for count in range(1, 1 + MOST_SEEDS):
        constant &= player.play(count) == first
        for follower in range(FOLLOWERS + count % 2):  # a varying number, or a plain cycle could keep in step
            differs = player.play(count, seeded=False, draws=100 * (1 + follower)) != first
            if follower < FOLLOWERS:
                moved[follower] += differs
        least = count / 2 if count == MOST_SEEDS else count // 3
        if not (constant & (moved.max(0) >= least)).any():
            return False
    return True


def keeps_statistics(layer: gym.Env) -> bool:
    return hasattr(layer, "obs_rms") and getattr(layer, "update_running_mean", False)


def inner_envs(player: Player) -> set[int]:
    return {id(value) for value in vars(player.env.unwrapped).values() if acts_like_an_env(value)}


def disturb_each_other(first: Player, second: Player, alone: np.ndarray | None) -> bool:
    """`alone` is what the first copy plays by itself, if that is always the same."""
    if first.env.unwrapped is second.env.unwrapped:
        return True
    if alone is None:
        return bool(inner_envs(first) & inner_envs(second))
    beside, other = [], second.moments(1, STEPS)
    for moment in first.moments(0, STEPS):
        beside.append(moment)
        next(other, None)
    return not same(np.concatenate(beside), alone)


def find_out(factories: list[Factory], run_seed: int, found: dict[str, bool]) -> None:
    """Only one copy is open at a time, unless a second factory is given."""

    def copy(index: int = 0, seeds_spaces: bool = False) -> closing[Player]:
        return closing(Player(factories[index], run_seed, seeds_spaces))

    with copy() as player:
        layers = layers_of(player.boundary)
        found["draws_when_built"] = player.drew
        found["normalizes"] = any(map(keeps_statistics, layers))
        if package_of(layers[-1]) == "ale_py" or getattr(layers[-1], "is_known", False):  # to behave; slow to seed
            player.boundary.reset()
            found["has_masks"] = player.boundary.uses_masks
            return
        opening = player.opening()
        found["has_masks"] = player.boundary.uses_masks
        again = player.play(0, STEPS // 2)
        forgets = same(again, opening[0][: len(again)]) or bool(run_state_of(player.boundary))
    with copy() as player:
        found["follows_seed"] = all(map(same, player.opening(), opening))
        found["remembers"] = found["follows_seed"] and not forgets
        is_usual = seed_only_seeds(player)
    if len(factories) > 1:
        with copy(0, seeds_spaces=True) as player:
            alone = player.play(0, STEPS) if found["follows_seed"] else None
        with copy(0, seeds_spaces=True) as first, copy(1) as second:
            found["is_shared"] = disturb_each_other(first, second, alone)
    if not is_usual:
        with copy() as player:
            found["restarts_on_seed"] = restarts_on_seed(player)


def rehearse(factories: list[Factory], run_seed: int) -> Findings:
    """In this process."""
    found = {"is_whole": False}
    # If the env fails, so will the run, and there it gets its step, its message and its checkpoint.
    with preserved_globals(), suppress(Exception):
        find_out(factories, run_seed, found)
        found["is_whole"] = True
    return Findings(**found)
