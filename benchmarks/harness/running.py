"""Running a suite's parts, and noting beside what they leave where it came from."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from benchmarks.suite import Command, Suite, Sweep
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.runs import MODULES

ORIGIN = "origin.json"
DIRTY = "-dirty"  # as `git describe` marks it, and so a run's summary
SECONDS_BETWEEN_LOOKS = 10


def git(*words: str) -> str:
    return subprocess.run(["git", *words], capture_output=True, text=True).stdout.strip()


def commit_here() -> str:
    """A new file counts as a change too, because it may be a preset or a suite. Empty outside a clone."""
    if not shutil.which("git"):
        return ""
    return git("rev-parse", "--verify", "--quiet", "HEAD") + (DIRTY if git("status", "--porcelain") else "")


def read_origin(folder: Path) -> dict[str, str]:
    return json.loads((folder / ORIGIN).read_bytes()) if (folder / ORIGIN).exists() else {}


def note_origin(folder: Path, commit: str, command: str) -> None:
    if read_origin(folder).get("commit", "").endswith(DIRTY):
        return  # resuming it in a clean tree does not undo its first steps
    origin = {"commit": commit, "hardware": describe_hardware(), "command": command}
    (folder / ORIGIN).write_text(json.dumps(origin, indent=2))


def shell(name: str, command: str, meanwhile: Callable[[], None] = lambda: None) -> None:
    print(f"== {name}: {command}", flush=True)
    process = subprocess.Popen(["bash", "-euo", "pipefail", "-c", command])
    try:
        while process.poll() is None:
            meanwhile()
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_BETWEEN_LOOKS)
    finally:
        code = process.wait()  # Ctrl-C reaches it too, and its runs need a moment to save
    if code:
        raise UserError(f"{name} ended with exit code {code}; mend the cause above, and repeat the command")


def single_run(suite: Suite, sweep: Sweep) -> str:
    """The command for one of its runs, but for the seed."""
    program = f"-m {MODULES[sweep.script]}" if sweep.script in MODULES else sweep.script
    env = f"--env-id {shlex.quote(sweep.env_id)}" if sweep.env_id else ""
    return suite.spell(f"{sweep.environment} python {program} {sweep.flags} {env}".strip(), sweep)


def run_sweeps(suite: Suite, sweeps: list[Sweep]) -> None:
    """One, or several that run side by side. A run can be published while the others go on."""
    first = sweeps[0]
    noted = {path.parent for path in suite.folder(first).glob("*/summary.json") if read_origin(path.parent)}
    command = first.command_for([sweep.env_id for sweep in sweeps if sweep.env_id])
    commit = commit_here()

    def note_new_runs() -> None:
        for sweep in sweeps:
            for run in set(suite.runs_of(sweep)) - noted:
                note_origin(run, commit, single_run(suite, sweep))
                noted.add(run)

    try:
        shell(" ".join(sweep.name for sweep in sweeps), suite.spell(command, first), note_new_runs)
    finally:
        note_new_runs()


def run_command(suite: Suite, part: Command) -> None:
    folder = suite.folder(part)
    shutil.rmtree(folder, ignore_errors=True)  # or an earlier attempt's figures would pass for this one's
    folder.mkdir(parents=True)
    commit = commit_here()
    command = suite.spell(part.command, part)
    shell(part.name, command)
    note_origin(folder, commit, command)


def run_suite(suite: Suite, patterns: list[str]) -> None:
    parts = suite.choose(patterns)
    if obstacle := suite.obstacle():
        print(obstacle)
        return
    if commit_here().endswith(DIRTY):
        print("note: this tree has uncommitted changes, so what runs now cannot be published", flush=True)
    while parts:
        part = parts.pop(0)
        if isinstance(part, Sweep):
            sweeps = [part]
            while parts and part.runs_with(parts[0]):
                sweeps.append(cast(Sweep, parts.pop(0)))
            run_sweeps(suite, sweeps)
        else:
            run_command(suite, part)
