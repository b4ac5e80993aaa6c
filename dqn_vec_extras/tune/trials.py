"""The record of a search: its trials, and the file from which it carries on."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dqn_vec_extras._common.writing import write_text
from dqn_vec_extras.report.folders import read_object
from dqn_vec_extras.tune.space import Params
from dqn_vec_runtime import UserError, flag, tell
from dqn_vec_runtime.public.runs import locked
from dqn_vec_runtime.public.settings import masked

SEARCH_VERSION = 2  # 2 added `is_earlier`, masks secrets, and has another fingerprint of the user's code


def was_killed(failure: str) -> bool:
    """By a signal or the loss of its Ray worker, neither of which says anything about its settings."""
    status = re.match(r"exit code (-?\d+)", failure)
    return not 0 <= int(status[1]) <= 128 if status else failure.startswith("Ray: ")


@dataclass
class Trial:
    number: int
    params: Params  # none for trial 0, which runs the settings as the user gave them
    state: Literal["unfinished", "complete", "pruned", "failed"] = "unfinished"
    curves: list[list[float]] = field(default_factory=list)  # each seed's evaluations
    cut_short: bool = False  # its first seed was pruned in mid-run
    failure: str = ""

    def score(self, seeds: int | None = None) -> float:
        """The mean of its first seeds' last evaluations."""
        return float(np.mean([curve[-1] for curve in self.curves[:seeds]]))

    def merit(self, seeds: int | None = None) -> tuple[float, float]:
        """Between equal scores, as at an env's ceiling, the quicker learner wins."""
        return self.score(seeds), float(np.mean([np.mean(curve) for curve in self.curves[:seeds]]))


@dataclass
class Search:
    task: dict[str, Any]  # all that must stay the same for trials to be comparable
    trials: list[Trial] = field(default_factory=list)
    seconds: float = 0.0
    final_trial: int | None = None  # whose runs are in final/tuned
    is_earlier: bool = False  # begun by version 0.1, whose defaults it keeps

    def having(self, state: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == state]

    def best(self) -> Trial | None:
        return max(self.having("complete"), key=Trial.merit, default=None)

    def describe(self) -> str:
        counts = (f"{len(self.having(state))} {state}" for state in ("complete", "pruned", "failed", "unfinished"))
        return f"{len(self.trials)} trials in {self.seconds / 60:.1f} minutes: {', '.join(counts)}"

    def save(self, path: Path) -> None:
        head: dict[str, Any] = {"format_version": SEARCH_VERSION} | asdict(self)
        trials = ",\n".join(map(json.dumps, head.pop("trials")))
        write_text(path, f'{json.dumps(head)[:-1]},\n"trials": [\n{trials}]}}\n')


@contextmanager
def sole_user(folder: Path) -> Iterator[None]:
    """Keep a second search out of the folder, and say how to carry on if this one is stopped."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / "trials").exists() and not (folder / "trials.csv").exists():
                raise FileExistsError("it has a trials folder that no search made")
            stack.enter_context(locked(folder))
        except OSError as error:
            raise UserError(f"cannot use {folder} as --output: {error}") from None
        except UserError:
            raise UserError(f"another search is still running in --output {folder}") from None
        try:
            yield
        except KeyboardInterrupt:
            tell("stopped; repeat the command to carry on")
            raise


def read_search(path: Path) -> Search:
    try:
        saved = read_object(path, SEARCH_VERSION)
        trials = [Trial(**trial) for trial in saved["trials"]]
        task = masked(dict(saved["task"]))
        return Search(task, trials, float(saved["seconds"]), saved["final_trial"], saved.get("is_earlier", True))
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"cannot carry on from {path} ({type(error).__name__}: {error}); use a new --output") from None


def open_search(path: Path, task: dict[str, Any], earlier_fingerprint: str) -> Search:
    """The search that is saved there, or a new one."""
    search = read_search(path) if path.exists() else Search(task)
    if search.is_earlier and search.task.get("user_code") == earlier_fingerprint:
        search.task["user_code"] = task["user_code"]
    for name in sorted(task.keys() | search.task.keys()):
        if search.task.get(name) != task.get(name):
            before = search.task.get(name, "its default")
            changed = "your code or data" if name == "user_code" else f"{flag(name)} (it had {before})"
            raise UserError(f"{path.parent} holds a search that differs in {changed}; use a new --output")
    return search
