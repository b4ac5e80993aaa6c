"""What callbacks keep, and what they change of the run, as a part of each checkpoint."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from dqn_vec_runtime import Json, UserError
from dqn_vec_runtime.public.runs import AddedState
from dqn_vec_runtime.public.settings import settings_of


class CallbackState:
    def __init__(self, callbacks: Sequence[Any], run: Any, envs: Any, agent: Any, replay: Any) -> None:
        self.names = [type(callback).__name__ for callback in callbacks]
        self.args = run.args
        self.params = agent.params
        self.first_settings = settings_of(run.args)
        saved_elsewhere = [run, run.args, envs, envs.vector, replay]
        saved_elsewhere += [agent, agent.q_network, agent.online, agent.target_network, agent.optimizer]
        self.added = AddedState({"callbacks.": SimpleNamespace(items=list(callbacks))}, saved_elsewhere, is_wary=True)
        self.has_started = False
        self.loaded: Json | None = None  # if the same callbacks had started before this resume
        self.is_exact = True

    def state_dict(self) -> Json:
        changed = [name for name, value in settings_of(self.args).items() if value != self.first_settings[name]]
        return self.added.state_dict() | {
            "names": self.names,
            "has_started": self.has_started,
            "settings": {name: getattr(self.args, name) for name in changed},
            "learning": [param.requires_grad for param in self.params],
        }

    def load_state_dict(self, state: Json) -> None:
        if state["names"] != self.names:
            self.accept_loss(f"the run had the callbacks {state['names']}, and these are {self.names}")
        elif state["has_started"]:
            self.loaded = state
            self.apply(state)

    def apply(self, state: Json) -> list[str]:
        """Returns the names of what has no place to go back to."""
        vars(self.args).update(state["settings"])
        for param, is_learning in zip(self.params, state["learning"], strict=True):
            param.requires_grad_(is_learning)
        return self.added.load_state_dict(state)

    def load_again(self) -> None:
        """What `on_start` has just set up for a new run gives way to the checkpoint."""
        if self.loaded and (lost := self.loaded["lost"] + self.apply(self.loaded)):
            self.accept_loss(f"the checkpoint could not hold {', '.join(lost)}")

    def accept_loss(self, cause: str) -> None:
        if not self.args.inexact_resume:
            raise UserError(f"--resume: {cause}; add --inexact-resume to go on without that state")
        self.is_exact = False
