"""The best settings on seeds that the search never saw. The search's own score is flattered by the choosing."""

import itertools
import json
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras._running.workers import Workers
from dqn_vec_extras.report.intervals import describe, describe_difference, digits_for
from dqn_vec_extras.report.tables import list_values
from dqn_vec_extras.tune.scores import SUMMARY_KEYS, TITLES
from dqn_vec_extras.tune.space import Params
from dqn_vec_extras.tune.task import Task
from dqn_vec_extras.tune.trials import Search, Trial

Scores = dict[str, list[float | None]]  # of "tuned" and "untuned", by seed; None where the run failed


def set_aside_stale_runs(task: Task, search: Search, best: Trial) -> None:
    """When a longer search has found another winner, or the runs are those of another search."""
    stale = task.output / ("final" if search.final_trial is None else "final/tuned")
    if search.final_trial != best.number and stale.exists():
        places = (task.output / f"earlier-final-{number}" for number in itertools.count(1))
        stale.rename(next(place for place in places if not place.exists()))
    search.final_trial = best.number
    search.save(task.output / "search.json")


def run_final(task: Task, workers: Workers, contenders: dict[str, Params], seeds: int) -> Scores:
    jobs = {
        name: [task.job(params, seed, Path("final", name), "--exp-name", name) for seed in range(1, seeds + 1)]
        for name, params in contenders.items()
    }
    due = [job for runs in jobs.values() for job in runs if not job.finished]
    with closing(workers.run(due)) as results:
        for job, failure in tqdm(results, "fresh seeds", len(due), unit="run", disable=None):
            tqdm.write(f"failed: {job.folder}: {failure}" if failure else f"done: {job.folder}")
    key = SUMMARY_KEYS[task.score]
    return {
        name: [json.loads((job.folder / "summary.json").read_bytes())[key] if job.finished else None for job in runs]
        for name, runs in jobs.items()
    }


def describe_scores(scores: Scores, kind: str, untuned: str = "untuned") -> str:
    """A failed seed leaves no mean, since the mean of the others would flatter."""
    rows = [[name, describe(values, digits=digits_for(values)), list_values(values)] for name, values in scores.items()]
    if "untuned" in scores:
        rows[-1][0] = untuned
        rows.append(["difference", describe_difference(scores["tuned"], scores["untuned"]), ""])
    return markdown_table(["On fresh seeds", f"{TITLES[kind]} (95% interval)", "By seed"], rows)
