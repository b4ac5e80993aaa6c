"""One method on all its tasks and seeds. Each run's outcome is kept, so that repeating the command goes on."""

import hashlib
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tyro

from benchmarks.general import players
from benchmarks.general.methods import OUR_METHODS
from benchmarks.general.tasks import TASKS, TUNED_ON
from dqn_vec_extras._common.writing import update_results, write_text
from dqn_vec_runtime.public.settings import find_config, parse_flags
from dqn_vec_runtime.public.system import file_name


@dataclass
class Options:
    method: tyro.conf.Positional[str]
    """random, good, dqn, ppo, zoo, or one of benchmarks/general/methods.py"""
    runs: Path
    results: Path
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    only_tuned_on: bool = False
    workers: int = int(os.environ.get("WORKERS", 2))


def outcome_of(method: str, name: str, seed: int) -> players.Outcome:
    task = TASKS[name]
    if method in OUR_METHODS:
        return players.ours(task, seed, OUR_METHODS[method])
    if method in ("random", "good"):
        return players.random_player(task, seed) if method == "random" else players.good_player(task, seed)
    return players.stable_baselines(task, seed, method)


def kept_outcome(folder: Path, method: str, name: str, seed: int) -> dict[str, float]:
    preset = find_config("general").read_text() if "config" in OUR_METHODS.get(method, {}) else ""
    made_from = hashlib.sha256(repr([TASKS[name].settings(), OUR_METHODS.get(method), preset]).encode()).hexdigest()
    path = folder / file_name(method) / file_name(f"{name}-{seed}-{made_from[:8]}.json")
    if not path.exists():
        write_text(path, json.dumps(outcome_of(method, name, seed)._asdict()))
        print(f"{method}, {name}, seed {seed}: {path.read_text()}", flush=True)
    return json.loads(path.read_text())


def main() -> None:
    options = parse_flags(Options, None)
    names = list(TUNED_ON if options.only_tuned_on else TASKS)
    if options.method == "zoo":
        names = [name for name in names if TASKS[name].env_id in players.ZOO]
    work = partial(kept_outcome, options.runs, options.method)
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("fork")) as pool:
        pending = {name: [pool.submit(work, name, seed) for seed in options.seeds] for name in names}
        outcomes = {name: [run.result() for run in runs] for name, runs in pending.items()}
    figures = {
        name: {"scores": [run["score"] for run in runs], "seconds": [round(run["seconds"], 2) for run in runs]}
        for name, runs in outcomes.items()
    }
    update_results(options.results / "general.json", {options.method: figures})


if __name__ == "__main__":
    main()
