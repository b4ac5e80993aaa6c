"""A batch that is evaluated as a batch. Its rows may differ, so each of them plays as many episodes as any other."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dqn_vec_runtime.base.interface import AnyScript, Json, Purpose, Settings
from dqn_vec_runtime.base.seeds import derive_seed, seeded_globals
from dqn_vec_runtime.envs.batched.arrays import Misfit
from dqn_vec_runtime.envs.batched.loading import load_batch
from dqn_vec_runtime.envs.batched.reading import Reader
from dqn_vec_runtime.envs.batched.stepping import Stepper
from dqn_vec_runtime.envs.batched.vector import GuardedBatch
from dqn_vec_runtime.envs.checking.rehearsal import Findings
from dqn_vec_runtime.folder.migrations import has_own_batch

EPISODE_STREAMS = {"scoring": 1, "choosing": 5}  # the scripts' numbers for them


def plays_whole_batch(args: Settings) -> bool:
    return (
        args.eval_whole_batch
        and args.num_envs > 1
        and has_own_batch({"vector_env": args.vector_env, "env_id": args.env_id})
    )


def guard_scored_batch(make: Callable, args: Settings, purpose: Purpose, script: AnyScript) -> "ScoredBatch":
    with seeded_globals(getattr(make, "run_seed", args.seed)):
        reader = Reader(partial(make, args, 0, 1, purpose, None), args, script)
    with seeded_globals(getattr(make, "run_seed", args.seed)):
        stepper = Stepper(load_batch(args, args.num_envs, is_training=False), reader, args.env_id)
    return ScoredBatch(stepper, args, purpose)


class ScoredBatch(GuardedBatch):
    """It reports each episode to the script. A row cannot be cut off by itself, so one that reaches the cap is counted
    there, and plays on."""

    def __init__(self, stepper: Stepper, args: Settings, purpose: Purpose) -> None:
        findings = Findings(has_masks=stepper.reader.boundary.uses_masks)
        super().__init__(stepper, args, findings, can_be_saved=False, is_game=False)
        self.purpose = purpose
        self.was_capped = np.zeros(self.num_envs, bool)  # so the row's episode has not begun at a reset

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, Json]:
        try:
            info = self.stepper.reset(derive_seed(self.seed, EPISODE_STREAMS[self.purpose], 0))
        except Misfit as misfit:
            raise self.explained(misfit) from None
        return self.stepper.view.obs, self.for_the_script(info)

    def end_episodes(self, done: np.ndarray) -> Json:
        episodes = self.episodes
        is_capped = (episodes.lengths >= self.stepper.reader.cap) & ~done
        ended = done | is_capped
        if not ended.any():
            return {}
        report = {"r": episodes.returns.copy(), "l": episodes.lengths.copy(), "capped": is_capped | self.was_capped}
        self.was_capped = (self.was_capped | is_capped) & ~done
        for env in np.flatnonzero(ended).tolist():
            self.figures.add(env, episodes.figures_of(env))
        episodes.end(np.flatnonzero(ended), self.tally)
        return {"episode": report, "_episode": ended}
