"""The one place where chosen settings are laid over stored ones, for the command line and Python alike."""

import os
import re
from pathlib import Path
from typing import Any

from dqn_vec_runtime.errors import UserError, flag
from dqn_vec_runtime.interface import AnyArgs, Json, Settings
from dqn_vec_runtime.settings.stored import find_config, holds_a_run, read_config, trained_with
from dqn_vec_runtime.settings.values import named, values_of, with_types

AFRESH = ("num_envs", "seed", "buffer_size")  # fixed on resume, but no part of the env or the network


def run_to_resume(resume: str | None, auto_resume: bool, run_dir: str | None) -> str | None:
    if auto_resume and not (run_dir or resume):
        raise UserError("--auto-resume needs --run-dir, the folder in which to start the run or carry it on")
    if auto_resume and run_dir and holds_a_run(run_dir):
        return resume or run_dir
    if resume and not holds_a_run(resume):
        raise UserError(f"--resume {resume} has no config.json, or an empty one; give the folder of a run")
    return resume


def settings_of_earlier_run(values: dict[str, Any], defaults: Settings, fixed: tuple[str, ...]) -> dict[str, Any]:
    if values["resume"]:
        return read_config(Path(values["resume"], "config.json"), defaults)
    if values["evaluate"]:  # a run is scored on the machine at hand, and recorded only on request
        return trained_with(values["evaluate"], defaults) | {"device": None, "capture_video": False}
    if values["init_from"]:  # the same env and network
        earlier = trained_with(values["init_from"], defaults)
        return {name: value for name, value in earlier.items() if name in fixed and name not in AFRESH}
    return {}


def with_stored_settings(args: AnyArgs, fixed: tuple[str, ...], script_folder: Path) -> AnyArgs:
    """Chosen settings win over --config's, those over an earlier run's, and those over the defaults."""
    args_class: Any = type(args)
    defaults = args_class()
    values = values_of(args)
    if callable(values["env_id"]):
        values["env_id"] = named(values["env_id"])
    values = with_types(values, defaults)
    chosen = args.chosen | {name for name, value in values.items() if value != getattr(defaults, name)}

    if values["evaluate"] and (values["resume"] or values["auto_resume"]):
        raise UserError("--resume trains and --evaluate does not; give one of them")
    values["resume"] = run_to_resume(values["resume"], values["auto_resume"], values["run_dir"])
    stored = settings_of_earlier_run(values, defaults, fixed)
    if values["config"]:
        stored |= read_config(find_config(os.fspath(values["config"]), script_folder), defaults)
    values |= {name: value for name, value in stored.items() if name not in chosen}
    return args_class(chosen=chosen, **values)


def without_folders(sources: str | list[str]) -> list[str]:
    return [re.sub(r"^[^(]*[/\\]", "", source) for source in ([sources] if isinstance(sources, str) else sources)]


def check_unchanged(wanted: Json, saved: Json, defaults: Json, fixed: tuple[str, ...], folder: str | Path) -> None:
    saved = defaults | saved  # an older run lacks the newer flags
    for name in fixed:
        if name not in saved:
            raise UserError(f"--resume {folder} has no {flag(name)}; resume it with the program that started it")
        moved = name in ("env_id", "wrappers") and without_folders(saved[name]) == without_folders(wanted[name])
        if saved[name] != wanted[name] and not moved:
            change = f"{flag(name)} cannot change from {saved[name]} to {wanted[name]} on --resume"
            raise UserError(f"{change}; drop it, or start a new run")
