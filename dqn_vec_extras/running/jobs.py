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
from multiprocessing.connection import wait
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from dqn_vec_extras.common.writing import write_text
from dqn_vec_extras.running.user_code import user_files
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.files import file_name, write_json
from dqn_vec_runtime.settings.values import settings_of

LIBRARIES = ("gymnasium", "torch._dynamo", "torch.utils.tensorboard", "tyro")  # imported once, not by every run
SCRIPTS = {name: name for name in ("dqn_vec", "dqn_vec_atari")}
SCRIPTS |= {name: f"dqn_vec_extras.{name}" for name in ("rainbow", "gail", "self_imitation", "peers")}


def load_script(script: str) -> ModuleType:
    """One of SCRIPTS, or a user's own copy of a script."""
    path = Path(script)
    if script in SCRIPTS:
        return importlib.import_module(SCRIPTS[script])
    if path.suffix != ".py" or not path.is_file():
        raise UserError(f"--script {script} is neither a .py file nor one of {', '.join(SCRIPTS)}")
    sys.path.insert(0, str(path.resolve().parent))
    module = importlib.import_module(path.stem)
    if not path.samefile(str(module.__file__)):
        raise UserError(f"--script {script} has the name of the module {module.__file__}; rename it")
    if missing := [name for name in ("Args", "parse_args", "checked", "main") if not hasattr(module, name)]:
        raise UserError(f"--script {script} has no {missing[0]}; it should be a copy of one of the two scripts")
    return module


def defaults_for(script: str, flags: list[str]) -> Any:
    """The script's default settings. Rainbow has two sets, and the flags decide between them."""
    module = load_script(script)
    return type(module.parse_args(flags, module.Args))()


@dataclass
class Job:
    script: str
    settings: dict[str, Any]
    folder: Path
    user_code: str  # a hash of the user's own files, if the run names any
    launcher: tuple[str, ...] = ()  # a module and its first arguments; its `main` then gets the script and the flags

    @property
    def finished(self) -> bool:
        return (self.folder / "summary.json").exists()

    def flags(self, folder: str) -> list[str]:
        """What starts or resumes this job, when its files are in `folder`."""
        if (self.folder / "config.json").exists():
            return ["--resume", folder]
        write_json(self.folder / "job.json", self.settings)
        if self.user_code:  # so that a report keeps runs of different code apart
            write_text(self.folder / "user_code.txt", self.user_code)
        return ["--config", f"{folder}/job.json", "--run-dir", folder]

    def last_words(self) -> str:
        with suppress(OSError, IndexError):
            return (self.folder / "log.txt").read_text(errors="replace").strip().splitlines()[-1]
        return "no output"


def holds_other_settings(folder: Path, settings: dict[str, Any]) -> bool:
    try:
        saved = json.loads((folder / "config.json").read_bytes())
        return any(saved.get(name, value) != value for name, value in settings.items())
    except FileNotFoundError:
        return False
    except (OSError, ValueError, AttributeError):
        return os.path.exists(folder)  # if --output itself is unusable, no other name in it would do better


def plan_job(script: str, flags: list[str], output: Path) -> Job:
    """The folder's name follows from the settings and the user's code, so changing either makes it another run."""
    module = load_script(script)
    args = module.checked(module.parse_args(flags, module.Args))
    if args.run_dir or args.resume or args.evaluate:
        raise UserError("a sweep chooses and resumes the run folders itself; drop --run-dir, --resume and --evaluate")
    settings, defaults = settings_of(args), settings_of(type(args)())
    chosen = {name: value for name, value in settings.items() if value != defaults[name]}
    code = b"".join(path.read_bytes() for path in user_files(script, settings))
    digest = hashlib.sha256(json.dumps([Path(script).stem, chosen], sort_keys=True).encode() + code)
    name = file_name(f"{args.env_id.rpartition(':')[2]}__{args.exp_name}__{args.seed}__{digest.hexdigest()[:8]}")
    folders = (output / (f"{name}-{number}" if number else name) for number in itertools.count())
    folder = next(folder for folder in folders if not holds_other_settings(folder, settings))
    return Job(script, settings, folder, hashlib.sha256(code).hexdigest()[:8] if code else "")


def process_context(preload: list[str]) -> Any:
    """Where it is safe, new processes fork from one that has imported these modules, and start at once."""
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(preload)
    return context


def run_here(script: str, flags: list[str], log: Path, cpus: int, launcher: tuple[str, ...] = ()) -> None:
    """The body of a job's process."""

    def stop_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    torch.set_num_threads(cpus)
    multiprocessing.set_start_method(None, force=True)  # async envs start their workers as they would outside a sweep
    program = ["-m", SCRIPTS[script]] if script in SCRIPTS else [script]
    sys.orig_argv, sys.argv = [sys.executable, *program], [script]  # for the resume command that a run prints
    if launcher:
        importlib.import_module(launcher[0]).main([*launcher[1:], script, *flags])
    else:
        load_script(script).main(flags)


def run_locally(jobs: list[Job], workers: int, cpus_per_run: int) -> Iterator[tuple[Job, str | None]]:
    """Yields each job as it ends, with the reason if it failed. The caller may append to `jobs` meanwhile."""
    compiles = any(job.settings["compile"] for job in jobs)
    scripts = {SCRIPTS.get(job.script, "dqn_vec") for job in jobs}
    context = process_context([*LIBRARIES, *scripts, *["dqn_vec_extras.running.warm_compiler"] * compiles])
    started, running = 0, dict[Any, tuple[Any, Job]]()
    try:
        while started < len(jobs) or running:
            while started < len(jobs) and len(running) < workers:
                job, started = jobs[started], started + 1
                work = (job.script, job.flags(str(job.folder)), job.folder / "log.txt", cpus_per_run, job.launcher)
                process = context.Process(target=run_here, args=work)
                process.start()
                running[process.sentinel] = process, job
            for sentinel in wait(list(running)):
                process, job = running.pop(sentinel)
                process.join()
                ended_well = process.exitcode == 0 and job.finished
                yield job, None if ended_well else f"exit code {process.exitcode}: {job.last_words()}"
    finally:
        for process, _ in running.values():
            process.terminate()  # each saves a checkpoint
        for process, _ in running.values():
            process.join()
