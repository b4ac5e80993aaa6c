"""Comparing a run, as it trains, with all that a stored one kept of the same steps."""

from pathlib import Path
from typing import Any, NamedTuple

from dqn_vec_extras.check.stored_run import StoredRun, logged_values
from dqn_vec_runtime import Json, UserError
from dqn_vec_runtime.public.runs import Weights, copy_weights, first_difference, read_weights

FIRST_LOOK = 1000  # Reading the logs takes time, so each look at them comes after twice as many steps.


class Parting(NamedTuple):
    step: int
    evidence: str


def describe_weights(then: Weights, now: Weights, name: str) -> str:
    if name not in then or name not in now or then[name].shape != now[name].shape:
        return f"the networks do not have the same {name}"
    return f"{name} differs by up to {(then[name].double() - now[name].double()).abs().max():.3g}"


class Comparison:
    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored
        self.logged = logged_values(stored.dir)
        self.files_due = stored.weight_files()
        self.partings: list[Parting] = []
        self.warnings: list[str] = []
        self.next_look = FIRST_LOOK
        self.same_values = 0
        self.same_weights: list[int] = []  # the steps
        self.same_evaluation = False

    def last_step(self) -> int:
        """The last of which the stored run has anything."""
        steps = [step for step, _ in self.files_due] + [entry.step for entry in self.logged[-1:]]
        return self.stored.summary.get("global_step") or max(steps, default=0)

    def look(self, run: Any) -> None:
        while self.files_due and self.files_due[0][0] <= run.global_step:
            step, path = self.files_due.pop(0)
            if step == run.global_step:  # with a typed --num-envs, there may be no such step
                self.compare_weights(step, path, copy_weights(run.agent.q_network))
        if run.global_step >= self.next_look:
            self.next_look = 2 * run.global_step
            run.writer.flush()
            self.compare_logs(run.dir, run.global_step)

    def compare_weights(self, step: int, path: Path, now: Weights) -> None:
        try:
            then = read_weights(path)
        except UserError as error:
            self.warnings.append(f"warning: not compared, since {error}")
            return
        if name := first_difference(dict(then), now):
            self.partings.append(Parting(step, f"in the weights of {path.name}, {describe_weights(then, now, name)}"))
        else:
            self.same_weights.append(step)

    def compare_logs(self, run_dir: Path, step: int) -> None:
        """Each stored value has to come again. One that only the new run has may have been lost to a kill."""
        values: dict[str, dict[int, list[float]]] = {}
        for entry in logged_values(run_dir):
            values.setdefault(entry.tag, {}).setdefault(entry.step, []).append(entry.value)
        self.same_values = 0
        for entry in self.logged:
            if entry.step > step or entry.tag not in values:
                continue
            now = values[entry.tag].get(entry.step, [])
            if repr(entry.value) not in map(repr, now):  # as text, so that a NaN equals itself
                outcome = f"is now {now[-1]:.9g}" if now else "now has no value there"
                self.partings.append(Parting(entry.step, f"{entry.tag} was {entry.value:.9g}, and {outcome}"))
                return
            self.same_values += 1

    def compare_ends(self, summary: Json) -> None:
        """With the summary of a new run that has finished."""
        step, then = summary["global_step"], self.stored.summary
        if step < self.last_step():
            self.partings.append(Parting(step, f"the new run ends there, and the stored one at {self.last_step():,}"))
        elif "eval_returns" in then:
            self.same_evaluation = then["eval_returns"] == summary["eval_returns"]
            if not self.same_evaluation:
                scores = f"had a mean of {then.get('eval_return')}, and now have {summary['eval_return']}"
                self.partings.append(Parting(step, f"the last evaluation's episodes {scores}"))

    def first_parting(self) -> Parting | None:
        return min(self.partings, key=lambda parting: parting.step, default=None)

    def what_agrees(self) -> list[str]:
        found = [f"{self.same_values:,} logged values"] if self.same_values else []
        if steps := sorted(set(self.same_weights)):
            before = f" and at {len(steps) - 1} before it" if len(steps) > 1 else ""
            found.append(f"the weights at step {steps[-1]:,}{before}")
        return found + (["the last evaluation"] if self.same_evaluation else [])
