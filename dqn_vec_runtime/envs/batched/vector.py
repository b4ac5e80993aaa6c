"""A batched env as the vector env that a script trains on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.interface import AnyScript, Json, Settings
from dqn_vec_runtime.base.seeds import TRAIN_EPISODES, derive_seed, seeded_globals
from dqn_vec_runtime.envs.batched.arrays import Misfit
from dqn_vec_runtime.envs.batched.episodes import Episodes
from dqn_vec_runtime.envs.batched.loading import load_batch
from dqn_vec_runtime.envs.batched.pool import GAME_OVER, Pool
from dqn_vec_runtime.envs.batched.reading import Reader
from dqn_vec_runtime.envs.batched.rehearsal import Verdict, rehearse_batch
from dqn_vec_runtime.envs.batched.single import time_limit_of
from dqn_vec_runtime.envs.batched.stepping import Stepper, Transitions, View
from dqn_vec_runtime.envs.checking.backstage import rehearse_for
from dqn_vec_runtime.envs.checking.masks import KEY
from dqn_vec_runtime.envs.checking.rehearsal import Findings
from dqn_vec_runtime.envs.resuming.freezing import NotPlain
from dqn_vec_runtime.envs.resuming.snapshots import Snapshots, owners_of
from dqn_vec_runtime.envs.resuming.walking import put_back, values_in
from dqn_vec_runtime.envs.stepping.vector import GuardedVector, Rebuilt, check_legal

REHEARSED_ENVS = 4
COUNTED_HERE = ("episode", "_episode")  # keys of an info by which a script would count a batch's episodes again


def guard_batch(make: Callable, args: Settings, script: AnyScript) -> "GuardedBatch":
    """`make` is the script's `make_env`."""

    def build(num_envs: int) -> Stepper:
        with seeded_globals(args.seed):  # an env that draws its layout as it is built is then the same every time
            return Stepper(load_batch(args, num_envs, is_training=True), reader, args.env_id)

    with seeded_globals(args.seed):
        reader = Reader(partial(make, args, 0, 1, "training", None), args, script)
    findings, verdict = Findings(has_masks=reader.boundary.uses_masks), Verdict()
    if args.vector_env == "native":
        verdict = rehearse_batch(partial(build, min(args.num_envs, REHEARSED_ENVS)), args.env_id)
        factories: list[Any] = [partial(make, args, index, 2, "scoring", None) for index in range(2)]
        findings = rehearse_for(factories, args.seed, args.env_id, is_async=False, together=True)
        findings = findings._replace(has_masks=reader.boundary.uses_masks, follows_seed=verdict.follows_seed)
    if args.capture_video:
        tell(f"note: with --vector-env {args.vector_env}, --capture-video covers evaluation only")
    stepper = build(args.num_envs)
    pool = stepper.env.unwrapped
    is_game = isinstance(pool, Pool) and pool.is_game
    if isinstance(pool, Pool) and is_game and script.frames:
        for option, value in {"frame_skip": script.frames.skip, "noop_max": script.frames.noop_max}.items():
            if option not in args.env_kwargs and getattr(pool.config, option) != value:
                raise UserError(f"EnvPool does not know of the script's {option}; give it in --env-kwargs too")
    return GuardedBatch(stepper, args, findings, verdict.can_be_saved, is_game)


def without_episodes(info: Any) -> Json:
    return {key: value for key, value in info.items() if key not in COUNTED_HERE} if isinstance(info, dict) else {}


def as_tensor(array: np.ndarray | None) -> torch.Tensor | None:
    return None if array is None else torch.tensor(array)


class GuardedBatch(GuardedVector):
    """It tells the script of the episodes' ends as whole arrays, and counts the episodes itself."""

    def __init__(self, stepper: Stepper, args: Settings, findings: Findings, can_be_saved: bool, is_game: bool) -> None:
        super().__init__(stepper.env, args.env_id, "training", args.action_masks is not False, findings)
        reader = stepper.reader
        self.stepper, self.seed, self.can_be_saved = stepper, args.seed, can_be_saved
        self.clips = is_game if reader.clips is None else reader.clips
        self.metadata |= reader.metadata | {"time_limit": None if is_game else time_limit_of(stepper.env)}
        self.single_observation_space = reader.observation_space
        self.single_action_space = stepper.actions.outputs()
        self.episodes = Episodes(self.num_envs, args.log_info)
        self.workers = []  # if it has any, they are its own business
        self.is_whole = True  # no step has been broken off
        self.saved: Json | None = None  # set on resume, for the next reset

    def explained(self, misfit: Misfit) -> UserError:
        who = self.env_id if misfit.row is None else f"env {misfit.row} of {self.env_id}"
        return UserError(f"{self.when(misfit.row or 0)}, {who} gave {misfit}")

    def for_the_script(self, info: Json) -> Json:
        view = self.stepper.view
        info = without_episodes(info) | {KEY: view.mask}
        if view.void is not None:
            info["dqn_vec_void"] = view.void
        return info

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, Json]:
        try:
            info = self.stepper.reset(derive_seed(self.seed, TRAIN_EPISODES, 0))
            self.snapshots = None if isinstance(self.env.unwrapped, Pool) else Snapshots(self.env)
            if self.saved and not self.restore(self.saved):
                self.saved = None
                info = self.stepper.reset(derive_seed(self.seed, TRAIN_EPISODES, self.steps))
        except Misfit as misfit:
            raise self.explained(misfit) from None
        return self.stepper.view.obs, self.for_the_script(info)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Json]:
        """A signal waits for it, since the env's state is in the env alone."""
        _, mask, void = self.stepper.view
        if mask is not None:
            check_legal(actions, mask)
        self.is_whole = False
        try:
            result = self.stepper.step(actions)
            reports = self.count(result, void)
        except Misfit as misfit:
            raise self.explained(misfit) from None
        self.steps += self.num_envs
        self.is_whole = True
        rewards = np.sign(result.rewards) if self.clips else result.rewards
        terminated = result.terminated if void is None else result.terminated | void  # so nothing reaches across it
        final_info = without_episodes(result.info.get("final_info", {})) | {KEY: result.next_mask} | reports
        info = self.for_the_script(result.info) | {"final_obs": result.next_obs, "final_info": final_info}
        return self.stepper.view.obs, rewards, terminated, result.truncated, info

    def call(self, name: str, *arguments: Any) -> Any:
        """The batch is one object, whose state is saved whole."""
        batch = self.env.unwrapped
        return batch.call(name, *arguments) if hasattr(batch, "call") else getattr(batch, name)(*arguments)

    def set_attr(self, name: str, values: Any) -> None:
        if hasattr(batch := self.env.unwrapped, "set_attr"):  # as Gymnasium's own vectors of envs have
            return batch.set_attr(name, values)
        if not hasattr(batch, name):
            raise UserError(f"set_attr: {self.env_id} has no attribute {name!r}")
        setattr(batch, name, values)

    def get_attr(self, name: str) -> Any:
        batch = self.env.unwrapped
        return batch.get_attr(name) if hasattr(batch, "get_attr") else getattr(batch, name)

    @contextmanager
    def undone(self) -> Iterator[None]:
        snapshot = self.state_dict()["snapshot"]
        values = [(owner, dict(values_in(owner))) for owner in owners_of(self.env).values()] if snapshot else []
        yield
        for owner, before in values:  # a snapshot leaves out what is as it was at first
            for name, value in before.items():
                put_back(owner, name, value, in_place=False)
        if self.snapshots and snapshot:
            self.snapshots.restore(snapshot)

    def count(self, result: Transitions, void: np.ndarray | None) -> Json:
        episodes, done = self.episodes, result.terminated | result.truncated
        episodes.returns += result.own_rewards
        episodes.lengths += 1 if void is None else ~void
        voids = 0 if void is None else int(np.count_nonzero(void))
        self.tally.add_rewards(float(result.own_rewards.sum()), self.num_envs - voids)
        if episodes.figures:
            episodes.note_figures(result.info, ~done)
            episodes.note_figures(result.final_info, done)
        return self.end_episodes(result.info.get(GAME_OVER, done))

    def end_episodes(self, done: np.ndarray) -> Json:
        """Returns what the script is told of them, which in training is nothing."""
        if len(ended := done.nonzero()[0]):
            self.episodes.end(ended, self.tally)
        return {}

    # ---- Saving and rebuilding

    def state_dict(self) -> Json:
        snapshot = None
        if self.snapshots:
            with suppress(NotPlain):
                snapshot = self.snapshots.take()
        view = list(map(as_tensor, self.stepper.view))
        return {
            "steps": self.steps,
            "snapshot": snapshot,
            "is_whole": self.is_whole,
            "lost": self.lost_names(),
            "view": view,
            "episodes": self.episodes.state_dict(),
        }

    def lost_names(self) -> list[str]:
        return self.snapshots.lost if self.snapshots else []

    def restore(self, state: Json) -> bool:
        """Returns whether its episodes go on. If they cannot, it still gets back what it has, such as a curriculum."""
        if not self.snapshots or state["snapshot"] is None:
            return False
        try:
            self.snapshots.restore(state["snapshot"])
        except (LookupError, TypeError, ValueError):
            return False
        if not (self.can_be_saved and state["is_whole"]):
            return False
        self.stepper.view = View(*(None if part is None else part.numpy() for part in state["view"]))  # type: ignore
        self.episodes.load_state_dict(state["episodes"])
        return True

    def rebuild(self, state: Json, reset: Callable[[], None], accepts_new_data: bool) -> Rebuilt:
        self.saved, self.steps = state, state["steps"]
        reset()
        is_exact, self.saved = self.saved is not None, None
        warning = f"{self.env_id}'s state could not be saved; its episodes are closed as truncated and fresh ones start"
        return Rebuilt(np.full(self.num_envs, not is_exact), is_exact, None if is_exact else warning, state["lost"])
