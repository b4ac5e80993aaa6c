"""Carrying on a sweep of version 0.1, whose folders were named after other defaults and the named files' bytes."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dqn_vec_extras._common.earlier_defaults import earlier_defaults, left_open
from dqn_vec_extras._common.writing import write_text
from dqn_vec_extras._running.fingerprints import short_hash
from dqn_vec_extras._running.jobs import STAMP, Job, folder_for, plan_job, typed_flags
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.settings import named_files
from dqn_vec_runtime.public.system import write_json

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


def without_idle_settings(script: str, folder: Path) -> dict[str, Any]:
    """An earlier run's settings, if it recorded some that had no effect and that now go back to their defaults."""
    saved = stored_in(folder / "config.json")
    if saved.pop("format_version", None) and not (folder / "record.json").exists():
        with suppress(UserError, KeyError):
            flags = ["--config", str(folder / "config.json"), *typed_flags(saved)]
            settings = plan_job(script, flags, folder.parent).settings
            return settings if settings != saved else {}
    return {}


def earlier_folder(job: Job, settings_in: Callable[[str, Path], dict[str, Any]]) -> Path | None:
    def has_its_code(folder: Path) -> bool:
        return (folder / "job.json").exists() and stamp_of(folder) in (earlier_fingerprint(job), job.user_code)

    output = job.folder.parent
    settings = job.settings | left_open(job.settings)
    folder = folder_for(job.script, settings, job.defaults | earlier_defaults(settings), bytes_named(job), output, {})
    if has_its_code(folder):
        return folder
    namesakes = sorted(output.glob(job.folder.name.rpartition("__")[0] + "__*"))
    return next((it for it in namesakes if settings_in(job.script, it) == settings and has_its_code(it)), None)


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
    settings_in = cache(without_idle_settings)
    found = {}
    placed = []
    for job in jobs:
        name = job.folder.name
        if not job.folder.exists() and name not in known and (folder := earlier_folder(job, settings_in)):
            found[name] = folder.name
        folder_name = found.get(name) or known.get(name) or name
        placed.append(replace(job, folder=output / Path(folder_name).name))
    if found:
        write_json(output / ADOPTED, known | found)
    for job in {job.user_code: job for job in jobs if job.user_code}.values():
        restamp(output, job)
    return placed
