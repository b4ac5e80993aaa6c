"""The search's loop: keep the workers busy with trials, seed by seed, until the budget is spent."""

import json
import math
import shutil
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from dqn_vec_extras._running.jobs import EDITED, Job
from dqn_vec_extras._running.workers import Workers
from dqn_vec_extras.report.spreadsheets import write_csv
from dqn_vec_extras.tune import pruning
from dqn_vec_extras.tune.sampling import suggest
from dqn_vec_extras.tune.scores import SUMMARY_KEYS, TITLES, scores_in
from dqn_vec_extras.tune.space import Params, flags_of
from dqn_vec_extras.tune.task import FIRST_SEARCH_SEED, Task
from dqn_vec_extras.tune.trials import Search, Trial, was_killed
from dqn_vec_runtime import UserError, say

HOPELESS = 6  # failures without one score, after which the fault is not in the settings
REDRAWS = 50
RESTARTS = 2  # of a run that is killed


class Searcher:
    def __init__(self, task: Task, search: Search, workers: Workers, seconds: float, trials: float) -> None:
        self.task, self.search, self.workers = task, search, workers
        self.most_seconds, self.most_trials = seconds, trials
        self.jobs: list[Job] = []
        self.running: dict[Path, Trial] = {}  # by the folder of its current run
        self.kills: Counter[Path] = Counter()

    def run(self) -> Trial:
        """Returns the best trial."""
        self.origin = time.monotonic() - self.search.seconds
        bar = tqdm(total=100, disable=None, bar_format="{percentage:3.0f}%|{bar}| {desc}")
        try:
            self.top_up()
            self.show(bar)
            with closing(self.workers.run(self.jobs)) as results:
                for job, failure in results:
                    self.record(self.running.pop(job.folder), job, failure)
                    self.top_up()
                    self.show(bar)
        finally:
            bar.close()
            self.save()
        if best := self.search.best():
            return best
        if not self.has_a_score():  # so that the mended command starts afresh
            (self.task.output / "search.json").unlink()
        raise UserError(f"no trial ran to its end; the first failed with {self.search.having('failed')[0].failure}")

    def has_a_score(self) -> bool:
        return any(trial.curves for trial in self.search.trials)

    def show(self, bar: tqdm) -> None:
        spent = max(self.search.seconds / self.most_seconds, len(self.search.trials) / self.most_trials)
        best = self.search.best()
        bar.n = min(100, 100 * spent)
        bar.set_description_str(self.search.describe() + (f"; trial {best.number} leads" if best else ""))

    def save(self) -> None:
        self.search.seconds = time.monotonic() - self.origin
        self.search.save(self.task.output / "search.json")
        rows = [
            {"trial": trial.number, "state": trial.state, "seeds": len(trial.curves),
             "search_score": trial.score() if trial.curves else None, **trial.params, "failure": trial.failure}
            for trial in self.search.trials
        ]  # fmt: skip
        write_csv(self.task.output / "trials.csv", rows)

    def top_up(self) -> None:
        """Give each free worker a run: an unfinished trial's next seed, or else a new trial's first."""
        in_time = time.monotonic() - self.origin < self.most_seconds or not self.search.trials
        while len(self.running) < self.workers.count and (in_time or not self.search.best()):
            if len(self.search.having("failed")) >= HOPELESS and not self.has_a_score():
                break
            waiting = [trial for trial in self.search.having("unfinished") if trial not in self.running.values()]
            if waiting:
                self.start(waiting[0])
            elif not (in_time and len(self.search.trials) < self.most_trials and self.add_trial()):
                break
        self.save()

    def add_trial(self) -> bool:
        """False when a small space is used up."""
        trials = self.search.trials
        params = self.untried_params() if trials else {}
        if params is None:
            return False
        trials.append(Trial(len(trials), params))
        shutil.rmtree(self.task.output / self.folder_of(trials[-1]), ignore_errors=True)  # of a search with no score
        return True

    def untried_params(self) -> Params | None:
        """The sampler keeps proposing a small space's best values, so a repeat is redrawn at random."""
        space = self.task.space
        trials = self.search.trials
        tried = [flags_of(space, trial.params) for trial in trials]
        guess = self.task.guess if len(trials) == 1 else {}
        for attempt in range(REDRAWS):
            params = suggest(space, [] if attempt else trials, len(trials) * REDRAWS + attempt, guess)
            if flags_of(space, params) not in tried:
                return params
        return None

    def folder_of(self, trial: Trial) -> Path:
        return Path("trials", f"trial-{trial.number}")

    def start(self, trial: Trial) -> None:
        if self.task.start.is_outdated:
            raise UserError("your code or data changed during the search; undo that, or use a new --output")
        seed = FIRST_SEARCH_SEED + len(trial.curves)
        folder = self.folder_of(trial)
        try:
            job = self.task.job(trial.params, seed, folder, "--exp-name", folder.name)
        except UserError as error:  # values that do not go together
            self.end(trial, "failed", str(error))
            return
        if job.finished:  # just as the search was stopped
            self.record(trial, job, None)
            return
        if not trial.curves and (bars := pruning.bars(self.search, self.task.eval_frequency, self.task.total)):
            job = replace(job, launcher=(pruning.__name__, self.task.score, json.dumps(bars)))
        self.running[job.folder] = trial
        self.jobs.append(job)

    def record(self, trial: Trial, job: Job, failure: str | None) -> None:
        if failure == EDITED:  # `start` says so
            return
        if failure and was_killed(failure) and self.kills[job.folder] < RESTARTS:
            self.kills[job.folder] += 1
            say(f"trial {trial.number} was killed, and carries on")
            return
        shutil.rmtree(job.folder / "checkpoints", ignore_errors=True)  # hundreds of replays would fill a disk
        if failure:
            self.end(trial, "failed", f"{failure} ({job.folder / 'log.txt'})")
            return
        summary = json.loads((job.folder / "summary.json").read_bytes())
        final = summary.get(SUMMARY_KEYS[self.task.score])
        if final is None or not math.isfinite(final):
            self.end(trial, "failed", f"its {TITLES[self.task.score].lower()} was {final}")
            return
        periodic = [score for step, score in scores_in(job.folder, self.task.score) if step < summary["global_step"]]
        trial.curves.append([*periodic, final])
        trial.cut_short = summary["global_step"] < self.task.total
        if len(trial.curves) == self.task.seeds and not trial.cut_short:
            self.end(trial, "complete")
        elif trial.cut_short or not pruning.deserves_another_seed(self.search, trial):
            self.end(trial, "pruned")

    def end(self, trial: Trial, state: Literal["complete", "pruned", "failed"], failure: str = "") -> None:
        trial.state, trial.failure = state, failure
        if failure:
            say(f"trial {trial.number} failed: {failure}")
            return
        extent = "in mid-run" if trial.cut_short else f"after {len(trial.curves)} of {self.task.seeds} seeds"
        leads = ", the best so far" if trial is self.search.best() else ""
        say(f"trial {trial.number} {state} {extent}: {trial.score():.4g}{leads}")
