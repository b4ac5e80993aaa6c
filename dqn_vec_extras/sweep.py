"""Train over envs, seeds and flags. Repeating the command skips finished runs and resumes broken ones."""

import itertools
import json
import math
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._running.axes import Axis, joined
from dqn_vec_extras._running.command_line import run_tool
from dqn_vec_extras._running.earlier_sweeps import in_earlier_folders
from dqn_vec_extras._running.jobs import Job, defaults_for, plan_job
from dqn_vec_extras._running.workers import Workers
from dqn_vec_runtime import UserError, flag, say
from dqn_vec_runtime.public.settings import ENV_KWARGS, text_in, typed_names

MAX_RUNS = 10_000


@dataclass
class Options:
    """Train over envs, seeds and flags. Flags after `--` go to every run."""

    output: Path = Path("runs/sweep")
    """holds one folder for each run"""
    script: str = "dqn_vec"
    """dqn_vec, dqn_vec_atari, a recipe such as rainbow, peers, or the path of your copy of a script"""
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


def parse_grid(options: Options, flags: list[str], defaults: Any) -> list[Axis]:
    given = typed_names(flags)
    if "seed" in given:
        raise UserError("--seed would be the same in every run; give --seeds before the --")
    if options.env_ids and "env_id" in given:
        raise UserError("--env-ids would replace the --env-id after the --; give one of them")
    given |= {"env_id"} if options.env_ids else set()
    grid = [Axis("--grid", word, defaults) for word in options.grid]
    for axis in grid:
        if axis.name == "seed":
            axis.refuse("give seeds with --seeds")
        if axis.name in given:
            axis.refuse(f"{flag(axis.name)} is given twice; put all its values in one word, as in n-step=1,3")
        given.add(axis.name)
    return grid


def plan(options: Options, flags: list[str]) -> list[Job]:
    """Every run of the sweep, seed by seed, so that a partial sweep already covers the grid."""
    env_flags = [["--env-id", env_id] for env_id in options.env_ids] or [[]]
    defaults = defaults_for(options.script, [*flags, *env_flags[0]])
    grid = parse_grid(options, flags, defaults)
    axes = {"seed": [["--seed", str(seed)] for seed in options.seeds], "env_id": env_flags}
    axes |= {axis.name: list(axis.choices().values()) for axis in grid}
    if (runs := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(f"--seeds, --env-ids and --grid make {runs:,} runs; give fewer values, for up to {MAX_RUNS:,}")
    choices = (dict(zip(axes, choice, strict=True)) for choice in itertools.product(*axes.values()))
    jobs = [plan_job(options.script, [*flags, *joined(choice, defaults)], options.output) for choice in choices]
    in_grid = [json.loads(value) for axis in grid if axis.name in ENV_KWARGS for value in axis.values]
    jobs = [replace(job, public_text=tuple(sorted(text_in(in_grid)))) for job in jobs]
    return in_earlier_folders(list({job.folder: job for job in jobs}.values()), options.output)


def sweep(options: Options, flags: list[str]) -> dict[Path, str | None]:
    """Run what is not finished. Returns each run's folder, with the reason where it failed."""
    at_least(0, options, "workers", "gpus_per_run")
    at_least(1, options, "cpus_per_run")
    workers = Workers(options.workers, options.ray_address, options.cpus_per_run, options.gpus_per_run)
    jobs = plan(options, flags)
    due = [job for job in jobs if not job.finished]
    print(f"{len(jobs)} runs in {options.output}: {len(jobs) - len(due)} finished, {len(due)} to do", flush=True)
    outcomes: dict[Path, str | None] = {job.folder: None for job in jobs}
    if not due:
        return outcomes
    with closing(workers.run(due)) as results:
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
