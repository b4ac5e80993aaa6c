"""Train over envs, seeds and flags. Repeating the command skips finished runs and resumes broken ones."""

import itertools
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dqn_vec_extras.common.machine import usable_cpus
from dqn_vec_extras.common.options import at_least
from dqn_vec_extras.running.cluster import run_on_ray
from dqn_vec_extras.running.command_line import run_tool
from dqn_vec_extras.running.jobs import Job, defaults_for, plan_job, run_locally
from dqn_vec_extras.running.memory import runs_that_fit
from dqn_vec_runtime.errors import UserError, flag, say


@dataclass
class Options:
    """Train over envs, seeds and flags. Flags after `--` go to every run."""

    output: Path = Path("runs/sweep")
    """holds one folder for each run"""
    script: str = "dqn_vec"
    """dqn_vec, dqn_vec_atari, rainbow, gail, self_imitation, peers, or the path of your copy of a script"""
    env_ids: tuple[str, ...] = ()
    """envs to run; unset, the script's or the preset's own"""
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    """seeds to run"""
    grid: tuple[str, ...] = ()
    """flags to vary, in every combination: num-envs=1,8 double-dqn=true,false 'hidden-sizes=64 64,256'"""
    workers: int = 0
    """local runs at a time; 0 fills the CPUs, as far as the runs fit in the host's and the GPU's memory"""
    ray_address: str | None = None
    """run on this Ray cluster: HOST:PORT, ray://HOST:PORT, auto, or local to start one on this machine"""
    cpus_per_run: int = 1
    """CPUs reserved for each run"""
    gpus_per_run: float = 0
    """GPUs reserved for each run on Ray; may be a fraction; with 0, a run sees none"""


def split_values(text: str) -> Iterator[str]:
    """Split at the commas that are outside JSON's brackets and strings."""
    depth = start = 0
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|[][{},]', text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "," and depth == 0:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()


def parse_axis(axis: str, defaults: Any) -> list[list[str]]:
    """The flags for each value of NAME=A,B."""
    name, equals, text = axis.partition("=")
    name = name.strip("-").replace("-", "_")
    values = list(split_values(text))
    if not equals or not hasattr(defaults, name):
        raise UserError(f"--grid {axis}: expected a flag of the script and its values, such as num-envs=1,8")
    if name == "seed":
        raise UserError(f"--grid {axis}: give seeds with --seeds")
    if isinstance(getattr(defaults, name), bool):
        if not {value.lower() for value in values} <= {"true", "false"}:
            raise UserError(f"--grid {axis}: {flag(name)} is a switch; use true and false")
        return [[flag(name if value.lower() == "true" else f"no_{name}")] for value in values]
    several = isinstance(getattr(defaults, name), tuple)
    return [[flag(name), *(value.split() if several else [value])] for value in values]


def plan(options: Options, flags: list[str]) -> list[Job]:
    """Every run of the sweep, seed by seed, so that a partial sweep already covers the grid."""
    env_flags = [["--env-id", env_id] for env_id in options.env_ids] or [[]]
    defaults = defaults_for(options.script, [*flags, *env_flags[0]])
    if any(word.partition("=")[0] == "--seed" for word in flags):
        raise UserError("--seed would be the same in every run; give --seeds before the --")
    axes = [
        [["--seed", str(seed)] for seed in options.seeds],
        env_flags,
        *(parse_axis(axis, defaults) for axis in options.grid),
    ]
    lines = ([*flags, *itertools.chain(*choice)] for choice in itertools.product(*axes))
    jobs = (plan_job(options.script, line, options.output) for line in lines)
    return list({job.folder: job for job in jobs}.values())


def sweep(options: Options, flags: list[str]) -> dict[Path, str | None]:
    """Run what is not finished. Returns each run's folder, with the reason where it failed."""
    at_least(0, options, "workers", "gpus_per_run")
    at_least(1, options, "cpus_per_run")
    if options.gpus_per_run and not options.ray_address:
        raise UserError("--gpus-per-run needs --ray-address; local runs share the GPU that the script chooses")
    jobs = plan(options, flags)
    due = [job for job in jobs if not job.finished]
    print(f"{len(jobs)} runs in {options.output}: {len(jobs) - len(due)} finished, {len(due)} to do", flush=True)
    outcomes: dict[Path, str | None] = {job.folder: None for job in jobs}
    if not due:
        return outcomes
    results: Any
    if options.ray_address:
        results = run_on_ray(due, options.ray_address, options.cpus_per_run, options.gpus_per_run)
    else:
        workers = options.workers or max(1, min(usable_cpus() // options.cpus_per_run, runs_that_fit(due)))
        results = run_locally(due, workers, options.cpus_per_run)
    with closing(results):
        for job, failure in tqdm(results, total=len(due), unit="run", disable=None):
            outcomes[job.folder] = failure
            say(f"failed: {job.folder}: {failure}" if failure else f"done: {job.folder}")
    return outcomes


def main(argv: list[str] | None = None) -> None:
    outcomes = run_tool(sweep, Options, argv)
    if failed := sum(map(bool, outcomes.values())):
        sys.exit(f"{failed} of {len(outcomes)} runs failed; see log.txt in their folders, and repeat the command")


if __name__ == "__main__":
    main()
