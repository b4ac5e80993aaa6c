"""A run's folder: claiming it, and telling how to come back to it."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from dqn_vec_runtime.agents.scoring import describe_evaluation
from dqn_vec_runtime.base.errors import UserError, flag, say
from dqn_vec_runtime.base.files import file_name, write_json
from dqn_vec_runtime.base.interface import Caller, Json, Settings
from dqn_vec_runtime.base.secrets import mask_text
from dqn_vec_runtime.base.user_code import calls_in, with_each_call
from dqn_vec_runtime.folder.stored import holds_a_run, read_settings, settings_of_run, without_version
from dqn_vec_runtime.runs.evaluations import reached
from dqn_vec_runtime.settings.data import check_same_identity
from dqn_vec_runtime.settings.merging import check_unchanged
from dqn_vec_runtime.settings.rules import INCIDENTAL
from dqn_vec_runtime.settings.trust import Stored
from dqn_vec_runtime.settings.values import NamedFactory, settings_of


def make_folder(wanted: str | None, name: str) -> Path:
    """The folder that was asked for, or else a new one."""
    stamp = int(time.time())
    while True:
        run_dir = Path(wanted or f"runs/{name}__{stamp}")
        try:
            run_dir.mkdir(parents=True, exist_ok=bool(wanted))
            return run_dir
        except OSError as error:
            if wanted or not isinstance(error, FileExistsError):
                raise UserError(f"cannot use {run_dir} as --run-dir: {error.strerror}") from None
            stamp += 1


def claim_run_dir(wanted: str | None, settings: Json) -> Path:
    """A folder that no other run has, with these settings in it."""
    name = f"{settings['env_id'].rpartition(':')[2]}__{settings['exp_name']}__{settings['seed']}"
    run_dir = make_folder(wanted, file_name(name))
    with locked(run_dir):
        if holds_a_run(run_dir):
            raise UserError(f"--run-dir {run_dir} already holds a run; use --resume, --auto-resume or another folder")
        write_json(run_dir / "config.json", settings)
    return run_dir


def give_up_run_dir(run_dir: Path) -> None:
    """Of a run that never began."""
    with suppress(OSError):
        for name in ("config.json", ".lock"):
            (run_dir / name).unlink(missing_ok=True)
        run_dir.rmdir()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep others out of a live run. The system drops the lock however this process ends."""
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"{folder} holds a run, and another process is still running it") from None
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror}; copy it to where you can") from None
    try:
        yield
    finally:
        lock.release()


def how_to_resume(args: Settings, run_dir: Path, script_path: Path) -> str:
    if args.caller is Caller.PYTHON:
        factory = f", env_id={args.env_id.rpartition(':')[2]}" if isinstance(args.env_id, NamedFactory) else ""
        return f"train({type(args).__name__}(resume={str(run_dir)!r}{factory}))"
    program = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if sys.argv[0] in ("-c", "-", ""):
        recipe = type(args).__module__.rpartition(".")[0]  # the package, if the settings are a recipe's
        file = getattr(sys.modules.get(type(args).__module__), "__file__", script_path)
        program = [sys.executable, "-m", recipe] if recipe else [sys.executable, str(file)]
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([*program, "--resume", str(run_dir), *flags_to_repeat(args)])


def flags_to_repeat(args: Settings) -> list[str]:
    """What a resume would not take from a file."""
    words = []
    with suppress(UserError):
        Stored(args.env_id, "--env-id", None).vetted()
        with_each_call(vars(args), lambda name, text: Stored(text, flag(name), None).vetted())
        return []
    for name, texts in calls_in(vars(args)).items():
        words += [flag(name), *map(mask_text, texts)]
    return ["--env-id", args.env_id, *words]


def finished_summary(args: Settings) -> Json | None:
    """The summary of the run that --auto-resume found, if that has nothing left to do."""
    run_dir = Path(str(args.resume))
    if not (run_dir / "summary.json").exists():
        return None
    summary = without_version(read_settings(run_dir / "summary.json"))
    is_over = summary.get("stopped_by_callback") or reached(args.stop_return, summary.get("stopped_return"))
    if summary["global_step"] < args.total_timesteps and not is_over:
        return None
    check_finished_run(args, run_dir)
    say(f"the run in {run_dir} is finished: {describe_evaluation(summary)}")
    return summary


def check_finished_run(args: Settings, run_dir: Path) -> None:
    """No step is left for another setting to hold for, so it would only be recorded."""
    wanted = settings_of(args)
    names = [name for name in wanted if name not in INCIDENTAL]
    when = "in a run that has no step left to make (--evaluate scores it anew)"
    check_unchanged(wanted, settings_of_run(run_dir), wanted, names, run_dir, when)
    check_same_identity(run_dir, args, when)
