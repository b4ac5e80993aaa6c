"""Carrying on a sweep of version 0.1, whose folders were named after other defaults and the named files' bytes."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dqn_vec_extras.common.earlier_defaults import earlier_defaults, left_open
from dqn_vec_extras.common.writing import write_text
from dqn_vec_extras.running.fingerprints import short_hash
from dqn_vec_extras.running.jobs import STAMP, Job, folder_for
from dqn_vec_extras.running.user_code import named_files
from dqn_vec_runtime.files import write_json

ADOPTED = "earlier_folders.json"  # by the name that each would get now. A comment's edit would lose the way to them


def bytes_named(job: Job) -> bytes:
    return b"".join(path.read_bytes() for path in named_files(job.script, job.settings))


def earlier_fingerprint(job: Job) -> str:
    return short_hash(bytes_named(job))


def stamp_of(folder: Path) -> str:
    return (folder / STAMP).read_text() if (folder / STAMP).exists() else ""


def stored_in(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def earlier_folder(job: Job) -> Path | None:
    settings = job.settings | left_open(job.settings)
    defaults = job.defaults | earlier_defaults(settings)
    folder = folder_for(job.script, settings, defaults, bytes_named(job), job.folder.parent)
    is_its_own = (folder / "job.json").exists() and stamp_of(folder) in (earlier_fingerprint(job), job.user_code)
    return folder if is_its_own else None


def inputs_of(settings: dict[str, Any]) -> list[Any]:
    named = [settings.get(name) or None for name in ("env_id", "wrappers", "init_from", "demos")]
    return [*named, settings.get("env_kwargs", {}).get("scenarios")]


def restamp(output: Path, job: Job) -> None:
    """All earlier runs of this job's code, so that a report keeps them in one row with later seeds."""
    earlier = earlier_fingerprint(job)
    for path in output.glob("*/job.json"):
        if stamp_of(path.parent) == earlier and inputs_of(stored_in(path)) == inputs_of(job.settings):
            write_text(path.parent / STAMP, job.user_code)


def in_earlier_folders(jobs: list[Job], output: Path) -> list[Job]:
    """The jobs, each in the folder that version 0.1 gave it, if there is one."""
    known = stored_in(output / ADOPTED)
    found = {}
    placed = []
    for job in jobs:
        name = job.folder.name
        if not job.folder.exists() and name not in known and (folder := earlier_folder(job)):
            found[name] = folder.name
        folder_name = found.get(name) or known.get(name) or name
        placed.append(replace(job, folder=output / Path(folder_name).name))
    if found:
        write_json(output / ADOPTED, known | found)
    for job in {job.user_code: job for job in jobs if job.user_code}.values():
        restamp(output, job)
    return placed
