"""The user's callbacks: objects with any of `on_start`, `on_step`, `on_episode`, `on_evaluation` and `on_end`."""

import difflib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import dqn_vec
import dqn_vec_atari
from dqn_vec import Episode
from dqn_vec_runtime import Json, OnEvaluation, UserError, briefly
from dqn_vec_runtime.public.envs import guard_of
from dqn_vec_runtime.public.runs import AddedState

EVENTS = ("on_start", "on_step", "on_episode", "on_evaluation", "on_end")

if TYPE_CHECKING:
    from dqn_vec import Run as AnyRun
else:
    AnyRun = object


def check_callback(callback: Any) -> None:
    if isinstance(callback, type):
        raise UserError(f"the callback {callback.__name__} is a class; give an object of it, {callback.__name__}()")
    if not any(hasattr(callback, event) for event in EVENTS):
        raise UserError(f"the callback {briefly(callback)} has none of {', '.join(EVENTS)}")
    for name in dir(callback):
        close = difflib.get_close_matches(name, EVENTS, 1, cutoff=0.7) if name.startswith("on_") else []
        if close and name not in EVENTS and callable(getattr(callback, name)):
            raise UserError(
                f"the callback {type(callback).__name__}'s {name} is never called; did you mean {close[0]}?"
            )


class CallbackState:
    """Their attributes, or what their own `state_dict` gives, as a part of each checkpoint."""

    def __init__(self, callbacks: Sequence[Any], known: list[Any], may_be_inexact: bool) -> None:
        self.names = [type(callback).__name__ for callback in callbacks]
        self.added = AddedState({"callbacks.": SimpleNamespace(items=list(callbacks))}, known, is_wary=True)
        self.may_be_inexact = may_be_inexact
        self.loaded: Json | None = None
        self.is_exact = True

    def state_dict(self) -> Json:
        return self.added.state_dict() | {"names": self.names}

    def load_state_dict(self, state: Json) -> None:
        if state["names"] != self.names:
            self.accept_loss(f"the run had the callbacks {state['names']}, and these are {self.names}")
            return
        self.loaded = state
        self.added.load_state_dict(state)

    def load_again(self) -> None:
        """What `on_start` has just set up for a new run gives way to the checkpoint."""
        if self.loaded and (lost := self.loaded["lost"] + self.added.load_state_dict(self.loaded)):
            self.accept_loss(f"the checkpoint could not hold {', '.join(lost)}")

    def accept_loss(self, cause: str) -> None:
        if not self.may_be_inexact:
            raise UserError(f"--resume: {cause}; add --inexact-resume to go on without that state")
        self.is_exact = False


class WithCallbacks(AnyRun):
    """A script's `Run` that calls them. A run with none is not of this class, and pays nothing."""

    def __init__(self, args: Any, on_evaluation: OnEvaluation | None, callbacks: Sequence[Any]) -> None:
        for callback in callbacks:
            check_callback(callback)
        self.callbacks = callbacks
        self.methods = {name: [getattr(one, name) for one in callbacks if hasattr(one, name)] for name in EVENTS}
        self.own_on_evaluation = on_evaluation
        self.finished: dict[int, Episode] = {}
        super().__init__(args, self.evaluated if self.methods["on_evaluation"] else on_evaluation)

    def call(self, event: str, *arguments: Any) -> None:
        for method in self.methods[event]:
            method(self, *arguments)

    def stop(self) -> None:
        """End the run after this step, with its model, evaluation and summary."""
        self.stopped = True

    def start(self, envs: Any, agent: Any, replay: Any, **more_parts: Any) -> None:
        self.vector = guard_of(envs.vector)
        self.vector.is_steered = True
        known = [self, self.args, envs, envs.vector, agent, agent.q_network, agent.target_network, replay]
        state = CallbackState(self.callbacks, [*known, agent.optimizer], self.args.inexact_resume)
        super().start(envs, agent, replay, callbacks=state, **more_parts)
        self.call("on_start")
        state.load_again()

    def advance(self, step: Any) -> int:
        batched = zip(*(column.tolist() for column in self.vector.tally.uncounted), strict=True)
        self.finished = step.finished | {env: Episode(score, length, False) for env, score, length in batched}
        return super().advance(step)

    def commit(self) -> None:
        """The step is whole by now, and a checkpoint of it will hold what the callbacks have done."""
        for env, episode in self.finished.items():
            self.call("on_episode", env, episode)
        self.call("on_step")
        super().commit()

    def evaluated(self, step: int, result: Json) -> bool:
        self.call("on_evaluation", result)
        return bool(self.own_on_evaluation and self.own_on_evaluation(step, result)) or self.stopped

    def finish(self, **more: Any) -> Json:
        if self.global_step < self.args.total_timesteps:
            more |= {"stopped_step": self.global_step, "stopped_seconds": self.seconds}
        self.summary = super().finish(**more)
        self.call("on_end")
        return self.summary


class Run(WithCallbacks, dqn_vec.Run):
    pass


class AtariRun(WithCallbacks, dqn_vec_atari.Run):  # type: ignore[misc]
    pass
