"""What differs between a stored run and the new one, besides their results."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from dqn_vec_extras.check.stored_run import StoredRun
from dqn_vec_runtime import Json
from dqn_vec_runtime.public.runs import changes_since, identities_of_run, read_record
from dqn_vec_runtime.public.settings import code_of, mask_value

NAMES = {
    "git_commit": "the code: the commit",
    "code_digest": "the code: the digest of the runtime and the recipe",
    "device": "the device",
    "cpu": "the CPU",
    "torch_threads": "the threads: their number",
    "portable": "--portable",
}
GROUPS = {"versions": "the version of {}", "kernels": "the code that {} picks for this CPU"}


def changed_values(then: Json, now: Json) -> Iterator[tuple[str, str]]:
    for key in then:
        if key in now and then[key] != now[key]:
            yield key, f"was {then[key]}, and is now {now[key]}"


def changed_origin(then: Json, now: Json) -> Iterator[str]:
    for key, change in changed_values(then, {key: now[key] for key in NAMES if key in now}):
        yield f"{NAMES[key]} {change}"
    for group, name in GROUPS.items():
        for key, change in changed_values(then.get(group) or {}, now.get(group) or {}):
            yield f"{name.format(key)} {change}"


def copies_of_code(run_dir: Path) -> dict[str, list[Path]]:
    """The copies that a run has kept, in all its stages, of the script and of each env and wrapper."""
    copies: dict[str, list[Path]] = {}
    for stage in read_record(run_dir).get("history", []):
        for key, files in stage.get("sources", {}).items():
            copies.setdefault(key, []).extend(run_dir / file["copy"] for file in files)
    return copies


def changed_code(stored_dir: Path, new_dir: Path) -> Iterator[str]:
    now = {code_of(copy) for copies in copies_of_code(new_dir).values() for copy in copies}
    for key, copies in copies_of_code(stored_dir).items():
        for copy in dict.fromkeys(copies):
            if copy.is_file() and code_of(copy) not in now:
                yield f"the code: {'the script' if key == 'script' else key} is not as in the run's copy, {copy}"


def changed_data(stored_dir: Path, new_dir: Path) -> Iterator[str]:
    for now in identities_of_run(new_dir)[-1:]:
        for name in changes_since(stored_dir, now):
            if name in read_record(new_dir)["history"][-1]["data"]:
                yield f"the data: {name}"


def differences(stored: StoredRun, new_dir: Path, origin: Json, flags: list[str]) -> list[str]:
    typed = [f"the flags on the command line: {shlex.join(mask_value(flags))}"] if flags else []
    made_from = [*changed_code(stored.dir, new_dir), *changed_data(stored.dir, new_dir)]
    return [*typed, *made_from, *changed_origin(stored.summary, origin)]


def advice(stored: StoredRun, origin: Json, found: list[str]) -> list[str]:
    then, lines = stored.summary, []
    if "cpu" not in then:
        why = "is of an earlier release, or of a script that ran alone" if then else "has not finished"
        lines.append(f"The run {why}, so its CPU and threads are not known.")
    if origin.get("reproducible") is False:
        lines.append("The env plays other episodes for the same seed, or its state cannot be restored on a resume.")
    elif then.get("reproducible") is False:
        lines.append("The run's summary says that it is not reproducible: its env or a resume of it was not exact.")
    if then.get("torch_threads", origin.get("torch_threads")) != origin.get("torch_threads"):
        lines.append(f"To use the run's threads, add: -- --torch-threads {then['torch_threads']}")
    if not stored.settings.get("portable") and then.get("cpu") != origin.get("cpu"):
        lines.append("Only a run with --portable is the same on another kind of CPU.")
    if not (found or lines):
        lines.append("A file that its env opens by itself may have changed.")
        lines.append("Or something draws numbers that --seed does not decide, which `check --script` tests for.")
    return lines
