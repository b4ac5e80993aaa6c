"""A first episode on small batches that are thrown away: does the env keep to its mode, and can it be saved?"""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.seeds import preserved_globals, seed_globals
from dqn_vec_runtime.envs.batched.modes import WrongMode, refuse_mode
from dqn_vec_runtime.envs.batched.stepping import Stepper, Transitions, View
from dqn_vec_runtime.envs.resuming.snapshots import Snapshots

SEED = 1000
SAVED_AT = 3  # the step before which the env is saved
MOST_STEPS = 600  # in which to see an episode end
AFTER_THE_END = 8  # steps


class Verdict(NamedTuple):
    follows_seed: bool = True
    can_be_saved: bool = False


class Take(NamedTuple):
    moments: dict[int, np.ndarray]  # by step, a row for each env
    first_end: int | None
    snapshot: tuple[Json, View] | None


def step_once(stepper: Stepper, step: int, other_void_actions: bool) -> Transitions:
    """With the same actions in each take. Drawing from the global generators is not taken for ignoring a seed."""
    view = stepper.view
    scores = np.random.default_rng(step).random((stepper.count, len(stepper.actions))) + 1
    if other_void_actions and view.void is not None:
        scores[view.void] = 3 - scores[view.void]
    seed_globals(step)
    return stepper.step(stepper.actions.best(scores, view.mask))


def play(stepper: Stepper, other_void_actions: bool = False, snapshot: tuple[Json, View] | None = None) -> Take:
    seed_globals(SEED)
    stepper.reset(SEED)
    snapshots = Snapshots(stepper.env)
    if snapshot:
        snapshots.restore(snapshot[0])
        stepper.view = snapshot[1]
    moments, first_end, stuck = {}, None, np.ones(stepper.count, bool)
    for step in range(SAVED_AT if snapshot else 0, MOST_STEPS):
        if step == SAVED_AT and not snapshot:
            snapshot = (snapshots.take(), stepper.view)
        result = step_once(stepper, step, other_void_actions)
        done, obs = result.terminated | result.truncated, stepper.view.obs.reshape(stepper.count, -1)
        moments[step] = np.column_stack([obs[:, :: 1 + obs.shape[1] // 1000], result.rewards, done])
        if first_end is None and done.any():
            first_end = step
        if first_end is not None:
            stuck &= done & (obs == result.next_obs.reshape(obs.shape)).all(1)
            if step == first_end + AFTER_THE_END:
                if first_end > SAVED_AT and stuck.any():  # an env whose episodes all have one step may look so
                    refuse_mode(stepper.mode, stepper.env_id, "an env that had ended was not reset")
                break
    return Take(moments, first_end, snapshot)


def first_difference(first: Take, second: Take) -> int | None:
    shared = sorted(first.moments.keys() & second.moments.keys())
    return next((step for step in shared if not np.array_equal(first.moments[step], second.moments[step])), None)


def find_out(build: Callable[[], Stepper], env_id: str) -> Verdict:
    def take(other_void_actions: bool = False, snapshot: tuple[Json, View] | None = None) -> Take:
        stepper = build()
        with closing(stepper.env):
            return play(stepper, other_void_actions, snapshot)

    first = take()
    parting = first_difference(first, take(other_void_actions=True))
    if parting is not None and first_difference(first, take()) is not None:
        return Verdict(follows_seed=False)
    if parting is not None:
        refuse_mode(AutoresetMode.NEXT_STEP, env_id, "the step after an episode's end heeded its action")
    try:
        return Verdict(can_be_saved=first_difference(first, take(snapshot=first.snapshot)) is None)
    except WrongMode:  # it had kept to its mode, so this only shows that some of its state lies elsewhere
        return Verdict()


def rehearse_batch(build: Callable[[], Stepper], env_id: str) -> Verdict:
    with preserved_globals():
        try:
            return find_out(build, env_id)
        except WrongMode:
            raise
        except Exception:  # if the env fails, so will the run, and there it gets its step and its checkpoint
            return Verdict()
