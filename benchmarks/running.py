"""Running a suite's parts, and noting beside what they leave where it came from."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.suite import Command, Part, Suite, Sweep
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.running.jobs import SCRIPTS
from dqn_vec_runtime.errors import UserError

ORIGIN = "origin.json"
DIRTY = "-dirty"  # as `git describe` marks it, and so a run's summary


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


def shell(suite: Suite, part: Part) -> None:
    command = suite.spell(part.command, part)
    print(f"== {part.name}: {command}", flush=True)
    process = subprocess.Popen(["bash", "-euo", "pipefail", "-c", command])
    try:
        process.wait()
    finally:
        code = process.wait()  # Ctrl-C reaches it too, and its runs need a moment to save
    if code:
        raise UserError(f"{part.name} ended with exit code {code}; mend the cause above, and repeat the command")


def single_run(suite: Suite, sweep: Sweep) -> str:
    """The command for one of its runs, but for the seed."""
    program = f"-m {SCRIPTS[sweep.script]}" if sweep.script in SCRIPTS else sweep.script
    return suite.spell(f"{sweep.environment} python {program} {sweep.flags}".strip(), sweep)


def run_sweep(suite: Suite, sweep: Sweep) -> None:
    folder = suite.folder(sweep)
    done_before = {path.parent for path in folder.glob("*/summary.json") if read_origin(path.parent)}
    commit = commit_here()
    try:
        shell(suite, sweep)
    finally:
        for run in {path.parent for path in folder.glob("*/job.json")} - done_before:
            note_origin(run, commit, single_run(suite, sweep))


def run_command(suite: Suite, part: Command) -> None:
    folder = suite.folder(part)
    shutil.rmtree(folder, ignore_errors=True)  # or an earlier attempt's figures would pass for this one's
    folder.mkdir(parents=True)
    commit = commit_here()
    shell(suite, part)
    note_origin(folder, commit, suite.spell(part.command, part))


def run_suite(suite: Suite, patterns: list[str]) -> None:
    parts = suite.choose(patterns)
    if obstacle := suite.obstacle():
        print(obstacle)
        return
    if commit_here().endswith(DIRTY):
        print("note: this tree has uncommitted changes, so what runs now cannot be published", flush=True)
    for part in parts:
        if isinstance(part, Sweep):
            run_sweep(suite, part)
        else:
            run_command(suite, part)
