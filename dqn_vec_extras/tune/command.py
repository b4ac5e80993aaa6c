"""The command: its options, the search, and then the final runs."""

import json
import math
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn_vec_extras._common.general import GENERAL
from dqn_vec_extras._common.options import at_least, require
from dqn_vec_extras._running.command_line import run_tool
from dqn_vec_extras._running.earlier_sweeps import earlier_fingerprint, restamp
from dqn_vec_extras._running.jobs import Job
from dqn_vec_extras._running.workers import Workers
from dqn_vec_extras.tune.final_runs import Scores, describe_scores, run_final, set_aside_stale_runs
from dqn_vec_extras.tune.scores import Score
from dqn_vec_extras.tune.searching import Searcher
from dqn_vec_extras.tune.space import flags_of
from dqn_vec_extras.tune.task import FIRST_SEARCH_SEED, Task
from dqn_vec_extras.tune.trials import open_search, read_search, sole_user
from dqn_vec_runtime import UserError, flag, tell
from dqn_vec_runtime.public.runs import changes_since
from dqn_vec_runtime.public.settings import SENDING, calls_in, masked
from dqn_vec_runtime.public.system import write_json

DEFAULT_MINUTES = 15


@dataclass
class Options:
    """Search for good settings. Flags after `--`, such as --env-id and --total-timesteps, go to every run."""

    output: Path = Path("runs/tune")
    """holds the search, its runs and best.json"""
    minutes: float | None = None
    """total time for the search, counted across resumes and without the final runs; 15 unless --trials is given"""
    trials: int | None = None
    """the most trials to make"""
    space: tuple[str, ...] = ()
    """what to search in place of the default space: n-step=1,3 gamma=0.9..0.99 learning-rate=1e-4..1e-2:log"""
    general: bool = True
    """search around --config general, unless the runs have a --config or --init-from; else around the defaults"""
    score: Score = "eval"
    """what to maximise: the final evaluation, or for a task that never ends, the reward at the end of training"""
    seeds_per_trial: int = 3
    """seeds of a trial that is not pruned"""
    final_seeds: int = 10
    """fresh seeds on which the best settings are scored"""
    compare: bool = True
    """score the untuned settings on the same fresh seeds"""
    script: str = "dqn_vec"
    """dqn_vec, dqn_vec_atari, train, a recipe such as gail, or the path of your copy of a script"""
    workers: int = 0
    """runs at a time; 0 fills this machine or the Ray cluster"""
    ray_address: str | None = None
    """run on this Ray cluster, as in a sweep"""
    cpus_per_run: int = 1
    """CPUs reserved for each run"""
    gpus_per_run: float = 0
    """GPUs reserved for each run on Ray; may be a fraction"""


def budget_of(options: Options) -> tuple[float, float]:
    """The most seconds, and the most trials."""
    if options.trials is not None:
        at_least(1, options, "trials")
    if options.minutes is None:
        return (math.inf, options.trials) if options.trials else (60 * DEFAULT_MINUTES, math.inf)
    if not 0 < options.minutes < math.inf:
        raise UserError(f"--minutes {options.minutes} is out of range; use more than 0")
    return 60 * options.minutes, options.trials or math.inf


def how_to_train(config: Path, settings: dict[str, Any]) -> str:
    """With what a config cannot give: code to run, the secrets that it leaves out, and places to send to."""
    words = ["--config", str(config)]
    shown = masked(settings)
    if ":" in settings["env_id"]:
        words += ["--env-id", shown["env_id"]]
    for name, texts in calls_in(shown).items():
        if shown[name] != settings[name] or any(":" in text for text in texts):
            words += [flag(name), *texts]
    for name in filter(settings.get, ("env_kwargs", "eval_env_kwargs")):
        if secrets := {key: value for key, value in shown[name].items() if value != settings[name][key]}:
            words += [flag(name), json.dumps(secrets)]
    words += [flag(name) for name in SENDING if settings[name]]
    return shlex.join(words) + ("" if shown == settings else ", with your secrets filled in")


def check_same_code_and_data(output: Path, start: Job) -> None:
    for summary in sorted(output.glob("trials/*/*/summary.json"))[:1]:
        if changed := changes_since(summary.parent, start.identity):
            raise UserError(f"{output} holds a search that differs in {changed[0]}; use a new --output")


def tune(options: Options, flags: list[str]) -> Scores:
    """Search, write best.json, and return the scores on fresh seeds."""
    at_least(0, options, "workers", "gpus_per_run")
    at_least(1, options, "cpus_per_run", "seeds_per_trial", "final_seeds")
    if options.final_seeds >= FIRST_SEARCH_SEED:
        raise UserError(f"--final-seeds {options.final_seeds} would reach the search's; use under {FIRST_SEARCH_SEED}")
    budget = budget_of(options)
    for package in ("optuna", "scipy"):
        require(package, "tune")
    state = options.output / "search.json"
    saved = read_search(state) if state.exists() else None
    is_earlier = saved is not None and saved.is_earlier
    general = options.general and (saved is None or "general" in saved.task)  # a search goes on as it began
    seeds = options.seeds_per_trial
    task = Task(options.script, flags, options.space, seeds, options.output, is_earlier, options.score, general)
    settings = task.start.settings
    if options.score != "eval" and (settings.get("eval_env_kwargs") or settings.get("eval_wrappers") is not None):
        tell("note: --score reward_per_step is earned in training; drop it to tune on the evaluation env")
    workers = Workers(options.workers, options.ray_address, options.cpus_per_run, options.gpus_per_run)
    workers.fill([task.start])
    with sole_user(options.output):
        search = open_search(state, task.identity(), earlier_fingerprint(task.start))
        check_same_code_and_data(options.output, task.start)
        if is_earlier and task.start.user_code:
            for name in ("tuned", "untuned"):
                restamp(options.output / "final" / name, task.start)
        around = f" around --config {GENERAL}," if task.is_around_general else ""
        print(f"tuning {settings['env_id']}{around} for {task.total:,} steps a run, {workers.count} runs at a time, "
              f"from trial {len(search.trials)}\nspace: {shlex.join(task.words)}", flush=True)  # fmt: skip
        best = Searcher(task, search, workers, *budget).run()
        write_json(config := options.output / "best.json", task.settings(best.params))
        chosen = shlex.join(flags_of(task.space, best.params)) or "the settings as you gave them"
        print(f"{search.describe()}\nbest: trial {best.number}, {chosen}", flush=True)
        set_aside_stale_runs(task, search, best)
        contenders = {"tuned": best.params}
        if options.compare and best.params:
            contenders["untuned"] = {}
        scores = run_final(task, workers, contenders, options.final_seeds)
    untuned = f"untuned: --config {GENERAL}" if task.is_around_general else "untuned"
    print(f"\n{describe_scores(scores, options.score, untuned)}")
    print(f"train with: {how_to_train(config, task.plan(best.params).settings)}")
    return scores


def main(argv: list[str] | None = None) -> None:
    scores = run_tool(tune, Options, argv)
    if failed := sum(values.count(None) for values in scores.values()):
        sys.exit(f"{failed} of the final runs failed; see log.txt in their folders, and repeat the command")
