"""A training run as a unit of work: its settings, its folder, and running it in a local process."""

import hashlib
import importlib
import itertools
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dqn_vec_extras._common.earlier_defaults import left_open
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import write_text
from dqn_vec_extras._running.fingerprints import fingerprint
from dqn_vec_extras._running.forking import process_context
from dqn_vec_runtime import Flags, Json, UserError, flag
from dqn_vec_runtime.public.runs import MODULES, Identity, changes_since, identity_of
from dqn_vec_runtime.public.settings import FROM_A_GRID, SENDING, calls_in, settings_of
from dqn_vec_runtime.public.system import file_name, spare_the_collector, starter, write_json

STAMP = "user_code.txt"
EDITED = "your code or data changed after the command began; repeat it"


def defaults_for(script: str, flags: list[str]) -> Any:
    """The script's default settings. Rainbow has two sets, and the flags decide between them."""
    module = load_script(script)
    return type(module.parse_args(flags, module.Args))()


@dataclass
class Job:
    script: str
    settings: dict[str, Any]
    folder: Path
    user_code: str  # the fingerprint of the user's own code and data, if the run names any
    defaults: dict[str, Any]  # the script's
    identity: Identity  # of its code and data
    public_text: tuple[str, ...] = ()  # in its env's arguments, since a grid gave it
    launcher: tuple[str, ...] = ()  # a module and its first arguments; its `main` then gets the script and the flags

    @property
    def finished(self) -> bool:
        return (self.folder / "summary.json").exists()

    @property
    def device(self) -> str:
        """The one that it asks for. With "cuda" it may still get the CPU, where there is no GPU."""
        return self.settings["device"] or ("cuda" if self.settings["cuda"] else "cpu")

    @property
    def is_outdated(self) -> bool:
        """Whether it would now run other code or data than its folder is named for."""
        return fingerprint(self.script, self.settings) != self.user_code

    def flags(self, folder: str, **changes: Any) -> list[str]:
        """What starts or resumes this job, when its files are in `folder`."""
        typed = typed_flags(self.settings | changes)
        if (self.folder / "config.json").exists():
            return ["--resume", folder, *typed]
        write_json(self.folder / "job.json", self.settings)
        if self.public_text:
            write_json(self.folder / FROM_A_GRID, {"text": self.public_text})
        if self.user_code:  # so that a report keeps runs of different code apart
            write_text(self.folder / STAMP, self.user_code)
        return ["--config", f"{folder}/job.json", "--run-dir", folder, *typed]

    def last_words(self) -> str:
        with suppress(OSError, IndexError):
            return (self.folder / "log.txt").read_text(errors="replace").strip().splitlines()[-1]
        return "no output"


def typed_flags(settings: dict[str, Any]) -> list[str]:
    """For the settings that run code or send a run somewhere, which a script does not take from a file."""
    flags = ["--env-id", settings["env_id"]]
    for name, texts in calls_in(settings).items():
        flags += [flag(name), *texts]
    return flags + [flag(name) for name in SENDING if settings.get(name)]


def holds_another_experiment(folder: Path, settings: dict[str, Any], identity: Identity) -> bool:
    if holds_other_settings(folder, settings):
        return True
    with suppress(UserError):  # its record is damaged, which its resume will say
        return bool(changes_since(folder, identity))
    return False


def holds_other_settings(folder: Path, settings: dict[str, Any]) -> bool:
    path = folder / "config.json"
    try:
        saved = json.loads((path if path.exists() else folder / "job.json").read_bytes())
        same = left_open(settings)  # what version 0.1 stored for them
        return any(saved.get(name, value) not in (value, same.get(name, value)) for name, value in settings.items())
    except FileNotFoundError:
        return False
    except (OSError, ValueError, AttributeError):
        return os.path.exists(folder)  # if --output itself is unusable, no other name in it would do better


def folder_for(script: str, settings: Json, defaults: Json, code: bytes, output: Path, identity: Identity) -> Path:
    """Its name follows from the settings and the user's code. A namesake with another identity gets a number."""
    chosen = {name: value for name, value in settings.items() if value != defaults[name]}
    digest = hashlib.sha256(json.dumps([Path(script).stem, chosen], sort_keys=True).encode() + code).hexdigest()
    env_name = settings["env_id"].rpartition(":")[2]
    name = file_name(f"{env_name}__{settings['exp_name']}__{settings['seed']}__{digest[:8]}")
    folders = (output / (f"{name}-{number}" if number else name) for number in itertools.count())
    return next(folder for folder in folders if not holds_another_experiment(folder, settings, identity))


def plan_job(script: str, flags: list[str], output: Path) -> Job:
    module = load_script(script)
    args = module.checked(module.parse_args(flags, module.Args))
    if args.run_dir or args.resume or args.evaluate:
        raise UserError("a sweep chooses and resumes the run folders itself; drop --run-dir, --resume and --evaluate")
    settings = settings_of(args)
    defaults = settings_of(type(args)())
    code = fingerprint(script, settings)
    has_runtime = isinstance(args, Flags)
    identity = identity_of(args) if has_runtime else {}  # an old copy of a script may run alone
    folder = folder_for(script, settings, defaults, code.encode(), output, identity)
    return Job(script, settings, folder, code, defaults, identity)


def stop_when_closed(lifeline: Connection) -> None:
    """The tool closes its end to stop this run, and the system does if the tool dies.

    The run signals itself, because on Windows a signal from another process ends it with no checkpoint.
    """
    wait([lifeline])
    if hasattr(signal, "pthread_kill"):  # which also wakes a main thread that is waiting for an env
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


def run_here(job: Job, flags: list[str], cpus: int, lifeline: Connection) -> None:
    """The body of a job's process."""
    threading.Thread(target=stop_when_closed, args=[lifeline], name="dqn_vec lifeline", daemon=True).start()
    with open(job.folder / "log.txt", "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if job.device == "cpu":  # or Adam's first step would take GPU memory for a CUDA context
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Windows takes an empty value to mean unset
    spare_the_collector()
    torch.set_num_threads(cpus)
    multiprocessing.set_start_method(None, force=True)  # async envs start their workers as they would outside a sweep
    program = ["-m", MODULES[job.script]] if job.script in MODULES else [job.script]
    sys.orig_argv = [sys.executable, *program]  # these two make the resume command that a run prints
    sys.argv = [job.script]
    if job.launcher:
        importlib.import_module(job.launcher[0]).main([*job.launcher[1:], job.script, *flags])
    else:
        load_script(job.script).main(flags)


def failure_of(job: Job, exit_code: int) -> str | None:
    return None if exit_code == 0 and job.finished else f"exit code {exit_code}: {job.last_words()}"


class Running(NamedTuple):
    job: Job
    process: Any
    lifeline: Connection  # closing it makes the run save a checkpoint and stop


def start(job: Job, context: Any, cpus: int) -> Running:
    its_end, our_end = context.Pipe(duplex=False)
    with its_end:
        flags = job.flags(str(job.folder))
        start_process = starter(job.settings.get("portable", False))
        process = start_process(context, run_here, job, flags, cpus, its_end)
    return Running(job, process, our_end)


def run_locally(jobs: list[Job], workers: int, cpus_per_run: int) -> Iterator[tuple[Job, str | None]]:
    """Yields each job as it ends, with the reason if it failed. The caller may append to `jobs` meanwhile."""
    context = process_context()
    started = 0
    running: dict[Any, Running] = {}  # by the sentinel of its process
    try:
        while started < len(jobs) or running:
            while started < len(jobs) and len(running) < workers:
                job = jobs[started]
                started += 1
                if job.is_outdated:
                    yield job, EDITED
                    continue
                run = start(job, context, cpus_per_run)
                running[run.process.sentinel] = run
            for sentinel in wait(list(running)) if running else ():
                job, process, lifeline = running.pop(sentinel)
                process.join()
                lifeline.close()
                yield job, failure_of(job, process.exitcode)
    finally:
        for run in running.values():
            run.lifeline.close()
        for run in running.values():
            run.process.join()
