"""The user's callbacks: objects with any of `on_start`, `on_step`, `on_episode`, `on_evaluation` and `on_end`."""

import copy
import difflib
import inspect
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dqn_vec
import dqn_vec_atari
from dqn_vec import Episode
from dqn_vec_extras.train.callback_state import CallbackState
from dqn_vec_runtime import Json, OnEvaluation, UserError, briefly
from dqn_vec_runtime.public.envs import guard_of
from dqn_vec_runtime.public.system import preserved_globals

EVENTS = {
    "on_start": ["run"],
    "on_step": ["run"],
    "on_episode": ["run", "env", "episode"],
    "on_evaluation": ["run", "result"],
    "on_end": ["run"],
}

if TYPE_CHECKING:
    from dqn_vec import Run as AnyRun
else:
    AnyRun = object


def takes(method: Any, arguments: list[str]) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True


def check_callback(callback: Any) -> None:
    if isinstance(callback, type):
        raise UserError(f"the callback {callback.__name__} is a class; give an object of it, {callback.__name__}()")
    if not any(hasattr(callback, event) for event in EVENTS):
        raise UserError(f"the callback {briefly(callback)} has none of {', '.join(EVENTS)}")
    for event, arguments in EVENTS.items():
        if hasattr(callback, event) and not takes(getattr(callback, event), arguments):
            cause = f"the callback {type(callback).__name__}'s {event} must take ({', '.join(['self', *arguments])})"
            raise UserError(f"{cause}; one that was written for SB3 has to be adapted")
    for name in dir(callback):
        close = difflib.get_close_matches(name, EVENTS, 1, cutoff=0.7) if name.startswith("on_") else []
        if close and name not in EVENTS and callable(getattr(callback, name)):
            raise UserError(
                f"the callback {type(callback).__name__}'s {name} is never called; did you mean {close[0]}?"
            )


class WithCallbacks(AnyRun):
    """A script's `Run` that calls them. A run with none is not of this class, and pays nothing."""

    def __init__(self, args: Any, on_evaluation: OnEvaluation | None, callbacks: Sequence[Any]) -> None:
        for callback in callbacks:
            check_callback(callback)
        self.callbacks = callbacks
        self.methods = {name: [getattr(one, name) for one in callbacks if hasattr(one, name)] for name in EVENTS}
        self.own_on_evaluation = on_evaluation
        self.was_told_to_stop = False
        self.finished: dict[int, Episode] = {}
        super().__init__(args, self.evaluated if self.methods["on_evaluation"] else on_evaluation)

    def call(self, event: str, *arguments: Any) -> None:
        if not self.methods[event]:
            return
        self.rates = self.read_rates()
        for method in self.methods[event]:
            method(self, *arguments)
        self.follow_learning_rate()

    def stop(self) -> None:
        """End the run after this step, with its model, evaluation and summary."""
        self.stopped = True
        self.was_told_to_stop = True

    def start(self, envs: Any, agent: Any, replay: Any, **more_parts: Any) -> None:
        self.vector = guard_of(envs.vector)
        self.vector.is_steered = True
        state = CallbackState(self.callbacks, self, envs, agent, replay)
        super().start(envs, agent, replay, callbacks=state, **more_parts)
        state.has_started = True
        if not state.loaded:
            self.call("on_start")
        elif self.methods["on_start"]:
            self.start_again(state)

    def start_again(self, state: CallbackState) -> None:
        """On a resume, `on_start` may open its files, but the run goes on from where it was."""
        before = copy.deepcopy(self.agent.state_dict())
        with self.vector.undone(), preserved_globals():
            self.call("on_start")
        self.agent.load_state_dict(before)
        state.load_again()

    def read_rates(self) -> tuple[float, float]:
        """The learning rate of the settings, and that of the optimizer."""
        return self.args.learning_rate, float(self.agent.optimizer.param_groups[0]["lr"])

    def follow_learning_rate(self) -> None:
        """A callback may have changed either, and the updates and the checkpoints go by `agent.lr` alone."""
        group = self.agent.optimizer.param_groups[0]
        setting, optimizers = self.read_rates()
        if optimizers != self.rates[1] and self.args.anneal_lr:
            way = "set run.args.learning_rate in its place, or add --no-anneal-lr"
            raise UserError(f"a callback changed the optimizer's rate, which --anneal-lr sets at each update; {way}")
        if (setting, optimizers) != self.rates or group["lr"] is not self.agent.lr:
            group["lr"] = self.agent.lr.fill_(optimizers if setting == self.rates[0] else setting)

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
        self.seconds = self.seconds or time.perf_counter() - self.clock  # if `on_start` has stopped it
        if self.was_told_to_stop:
            more |= {"stopped_step": self.global_step, "stopped_seconds": self.seconds, "stopped_by_callback": True}
        self.summary = super().finish(**more)
        self.call("on_end")
        return self.summary


class Run(WithCallbacks, dqn_vec.Run):
    pass


class AtariRun(WithCallbacks, dqn_vec_atari.Run):  # type: ignore[misc]
    pass
