"""Settings in files: reading one, and finding those that a run has stored."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from dqn_vec_runtime.base.errors import DamagedFile, UserError
from dqn_vec_runtime.base.files import FORMAT_VERSION, MAX_JSON_BYTES, parse_json, unique_keys
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.user_code import NETWORKS
from dqn_vec_runtime.folder import sb3
from dqn_vec_runtime.folder.foreign import is_sb3_model, refuse_as_model, refuse_as_settings
from dqn_vec_runtime.folder.migrations import (
    as_they_took_effect,
    has_batch_masks,
    lacked_inner_masks,
    with_earlier_behaviour,
)
from dqn_vec_runtime.folder.record import read_record
from dqn_vec_runtime.folder.tensors import list_checkpoints, read_tensors

EXPECTED = 'expected a JSON object such as {"gamma": 0.99}'


def read_settings(path: Path) -> Json:
    """Any of our JSON objects, with its `format_version` if it has one."""
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_JSON_BYTES + 1)
        if not text.strip():
            raise ValueError(f"it is empty; {EXPECTED}")
        if not isinstance(saved := parse_json(text), dict):
            raise ValueError(EXPECTED)
        saved = unique_keys([(key.strip(" -").lower().replace("-", "_"), value) for key, value in saved.items()])
    except json.JSONDecodeError as error:
        refuse_as_settings(path)
        is_comment = error.doc[error.pos :].startswith(("#", "/"))
        cause = f"line {error.lineno} has a comment, which JSON does not allow" if is_comment else str(error)
        raise UserError(f"cannot read the settings in {path}: {cause}") from None
    except (OSError, ValueError) as error:
        refuse_as_settings(path)
        raise UserError(f"cannot read the settings in {path}: {error}") from None
    if (version := saved.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UserError(f"{path} has format_version {version!r}; this script reads {FORMAT_VERSION}")
    return saved


def without_version(saved: Json) -> Json:
    return {name: value for name, value in saved.items() if name != "format_version"}


def holds_a_run(folder: str | Path) -> bool:
    config = Path(folder, "config.json")  # empty if the start of a run was cut short
    has_config = config.is_file() and config.stat().st_size > 0
    return has_config or Path(folder, "record.json").is_file() or bool(list_checkpoints(Path(folder)))


def folder_of(weights: str | Path) -> Path:
    """The run folder that a run folder, a checkpoint or a model would belong to."""
    folder = Path(weights) if Path(weights).is_dir() else Path(weights).parent
    return folder.parent if folder.name == "checkpoints" else folder


def settings_in_checkpoint(path: Path) -> Json:
    checkpoint = read_tensors(path)
    if not isinstance(settings := checkpoint.get("settings"), dict):
        return {}
    return with_earlier_behaviour(
        as_they_took_effect(settings) if checkpoint.get("format_version", 1) < 3 else settings
    )


MAY_MOVE = {"env_id", "wrappers", "callbacks", *NETWORKS}  # the settings that name files of code


def without_folders(specs: Any) -> list[str]:
    specs = specs if isinstance(specs, list | tuple) else [specs]
    return [re.sub(r"^.*?([^/\\]*\.py:)", r"\1", str(spec), count=1, flags=re.IGNORECASE) for spec in specs]


def is_same_setting(name: str, first: Any, second: Any) -> bool:
    if name in MAY_MOVE:
        return without_folders(first) == without_folders(second)
    return first == second


def differences(first: Json, second: Json) -> list[str]:
    """Among the settings that both have."""
    return [name for name in first if name in second and not is_same_setting(name, first[name], second[name])]


def settings_of_run(run_dir: Path) -> Json:
    """With which today's programs do what the run did."""
    settings = settings_as_stored(run_dir)
    if lacked_inner_masks(settings) and not used_masks(run_dir):
        settings["action_masks"] = False
    return with_earlier_behaviour(settings)


def used_masks(run_dir: Path) -> bool:
    """Of a run with a batched env."""
    with suppress(UserError, LookupError):
        return bool(read_settings(run_dir / "summary.json")["used_masks"])
    with suppress(UserError, LookupError):
        return has_batch_masks(read_tensors(list_checkpoints(run_dir)[-1]))
    return True


def settings_as_stored(run_dir: Path) -> Json:
    """Those of its record, or else of its newest whole checkpoint, or else of its config.json, if that is ours."""
    path, record = run_dir / "config.json", read_record(run_dir)
    has_config = path.is_file() and path.stat().st_size > 0
    if record:
        stages = [stage["settings"] for stage in record["history"]]
        config = without_version(read_settings(path)) if has_config else stages[-1]
        # A kill may have come between writing the two files.
        if all(differences(config, stage) or config.keys() != stage.keys() for stage in stages[-2:]):
            name = [*differences(config, stages[-1]), *sorted(config.keys() ^ stages[-1].keys())][0]
            raise UserError(f"{path} has been changed, in {name!r}; undo that or delete the file, and pass the flag")
        # Files that have moved, as from a Ray worker, are where the config says.
        return stages[-1] | {name: config[name] for name in MAY_MOVE & config.keys()}
    for checkpoint in reversed(list_checkpoints(run_dir)):
        with suppress(DamagedFile):
            if settings := settings_in_checkpoint(checkpoint):
                config = read_settings(path) if has_config else {}
                moved = MAY_MOVE & config.keys() - set(differences(config, settings))
                return settings | {name: config[name] for name in moved}
    # CleanRL's folders have no config.json, and any folder may have another program's.
    try:
        config = read_settings(path) if has_config else {}
    except UserError:
        if (run_dir / "summary.json").exists() or any(run_dir.glob("*tfevents*")):
            raise
        return {}
    return {"action_masks": False} | without_version(config) if "format_version" in config else {}


def settings_near(weights: str | Path) -> Json:
    """Those of the run that a folder, a checkpoint or a model belongs to, or none."""
    path = Path(weights)
    if not path.exists():
        return {}
    if is_sb3_model(path):  # which belongs to no run of ours, wherever it lies
        return sb3.settings_for(sb3.read_model(path))
    refuse_as_model(path)
    settings = settings_of_run(folder_of(path))
    if not settings and path.is_file() and path.suffix == ".pt":  # a checkpoint that has left its folder
        return settings_in_checkpoint(path)
    if not settings and (folder_of(path) / "summary.json").exists() and any(folder_of(path).glob("*tfevents*")):
        raise UserError(f"the run in {folder_of(path)} has lost its settings; move its model out, and name its env")
    return settings
