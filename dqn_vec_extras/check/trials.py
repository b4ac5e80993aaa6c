"""The runs of `check --script`, each in a process of its own, so that none inherits another's state."""

import math
import multiprocessing
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._running.forking import process_context
from dqn_vec_extras.check import probe
from dqn_vec_extras.check.snapshots import digest, snapshot
from dqn_vec_runtime import Json, UserError
from dqn_vec_runtime.public.runs import SeenEnough, preserved_modes, watched
from dqn_vec_runtime.public.settings import calls_in, is_library, settings_of
from dqn_vec_runtime.public.system import ChildDied, call_in_child, configured_torch, pinned, preserved_globals, starter

T = TypeVar("T")
KEPT_OBSERVATIONS = 16
UPDATES_BETWEEN_LOOKS, TRUE_LOOKS, RESTING_LOOKS = 24, 3, 10


class Broke(Exception):
    """The script raised an error, or its process died."""


@dataclass
class Outcome:
    step: int = 0
    summary: Json = field(default_factory=dict)  # empty if the run was stopped
    weights: str = ""  # their digest at the end
    state: dict[str, str] = field(default_factory=dict)  # a snapshot at the step that was asked for
    reads_frames: bool = False
    obs: np.ndarray | None = None  # those of the last step
    q_values: np.ndarray | None = None  # and what the trained agent made of them


def describe(error: Exception) -> str:
    """With the last line of the user's own that it passed through."""
    if isinstance(error, UserError):
        return " ".join(str(error).split())
    frames = traceback.extract_tb(error.__traceback__)
    last = ([frame for frame in frames if not is_library(Path(frame.filename))] or frames)[-1]
    message = " ".join(str(error).split())[:300]
    return f"{type(error).__name__} in {last.name}, at {last.filename}:{last.lineno}: {message}"


def result_or_failure(task: Callable[[], T]) -> T | Broke:
    try:
        return task()
    except Exception as error:
        return Broke(describe(error))


def in_a_process(task: Callable[..., T], *arguments: Any, is_portable: bool = False, is_fresh: bool = False) -> T:
    """A fresh interpreter is slower to start than a fork, but orders its sets of strings another way."""
    context = multiprocessing.get_context("spawn") if is_fresh else process_context()
    guarded = partial(result_or_failure, partial(task, *arguments))
    try:
        result = call_in_child(guarded, context, is_silent=True, start=starter(is_portable))
    except ChildDied as death:
        raise Broke(str(death)) from None
    if isinstance(result, Broke):
        raise result
    return result


def q_values_of(agent: Any, obs: np.ndarray) -> np.ndarray:
    """As in an evaluation, and leaving no trace."""
    with preserved_modes(agent.q_network), preserved_globals():
        agent.q_network.eval()
        q_values = type(agent).q_values(agent, torch.from_numpy(obs).to(agent.device))  # never the compiled one
        return q_values.float().cpu().numpy()


class ProbeWatcher:
    """Stops a run on the probe once its values have been true for a while, or have come to rest elsewhere."""

    def __init__(self) -> None:
        self.examples: dict[probe.State, np.ndarray] = {}  # each state as the script encodes it
        self.looks: list[np.ndarray] = []  # the examples' Q-values
        self.updates = 0

    def __call__(self, run: Any) -> None:
        if len(self.examples) < len(probe.State):
            states = run.envs.vector.unwrapped.get_attr("state")
            self.examples.update(zip(states, run.envs.obs.copy(), strict=True))
        elif run.agent.updates >= self.updates + UPDATES_BETWEEN_LOOKS:
            self.updates = run.agent.updates
            self.looks.append(q_values_of(run.agent, np.stack(list(self.examples.values()))))
            if not self.fault() or self.is_at_rest():
                raise SeenEnough
        if run.is_over:
            raise SeenEnough

    def fault(self) -> str | None:
        if len(self.looks) < TRUE_LOOKS:
            return "next to nothing was learned. Look at `learn`, and at `self.updates` in Agent.update"
        faults = (probe.fault_in(dict(zip(self.examples, look, strict=True))) for look in self.looks[-TRUE_LOOKS:])
        return next(filter(None, faults), None)

    def is_at_rest(self) -> bool:
        values = np.array(self.looks[-RESTING_LOOKS:]).max(2)
        return len(values) == RESTING_LOOKS and np.ptp(values, axis=0).max() < probe.TOLERANCE / 5


@dataclass
class Program:
    """A script with the user's flags. Its methods are the tasks."""

    script: str
    flags: list[str]

    def args(self, changes: Json) -> Any:
        module = load_script(self.script)
        return replace(module.checked(module.parse_args(self.flags, module.Args)), config=None, **changes)

    def settings(self) -> Json:
        module = load_script(self.script)
        if not hasattr(getattr(module, "support", None), "script") and hasattr(module, "Support"):
            raise UserError(f"{self.script} no longer uses dqn_vec_runtime; restore the `if` after its class Support")
        return settings_of(self.args({}))

    def train(self, changes: Json, look_at: int = -1, stop_at: float = math.inf, seconds: float = math.inf) -> Outcome:
        outcome = Outcome()

        def watch(run: Any) -> None:
            outcome.step = run.global_step
            if run.global_step == look_at:
                outcome.state = snapshot(run)
            if run.is_over:
                outcome.reads_frames = run.args.declared.frames is not None
                outcome.weights = digest(run.agent.q_network)
                outcome.obs = run.envs.obs[:KEPT_OBSERVATIONS].copy()
                outcome.q_values = q_values_of(run.agent, outcome.obs)
            elif run.global_step >= stop_at or run.seconds > seconds:
                raise SeenEnough

        with watched(watch):
            outcome.summary = load_script(self.script).train(self.args(changes))
        if not outcome.step:
            raise UserError("its loop never calls run.commit(), which checkpoints and evaluations need")
        return outcome

    def load(self, run_dir: str, obs: np.ndarray) -> tuple[np.ndarray, list[float]]:
        """What `load_policy`'s agent makes of these observations, and the returns that --evaluate gives."""
        module, args = load_script(self.script), self.args({})
        typed = {
            name: getattr(args, name) for name in ("env_id", *calls_in(vars(args)), "device") if name != "callbacks"
        }
        returns = module.train(type(args)(evaluate=run_dir, **typed))["eval_returns"]
        with configured_torch(args.seed, args.torch_threads), pinned(args):
            return q_values_of(module.load_policy(run_dir, **typed).agent, obs), returns

    def learn_probe(self, changes: Json) -> tuple[int, str | None]:
        """Returns the updates made, and what is wrong if the true values were not learned."""
        watcher = ProbeWatcher()
        with watched(watcher):
            load_script(self.script).train(self.args(changes))
        return watcher.updates, watcher.fault()
