"""Settings in files: configs, presets, and the config.json of a run."""

import difflib
import os
import textwrap
from pathlib import Path
from typing import Any

from dqn_vec_runtime.checkpoints.files import list_checkpoints, read_tensors
from dqn_vec_runtime.errors import UserError, flag, tell
from dqn_vec_runtime.files import FORMAT_VERSION, MAX_JSON_BYTES, parse_json, unique_keys
from dqn_vec_runtime.interface import Json, Settings
from dqn_vec_runtime.settings.values import settings_of, with_types

PRESETS = Path(__file__).parents[1] / "presets"


def read_settings(path: Path) -> Json:
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_JSON_BYTES + 1)
        if not text and (checkpoints := list_checkpoints(path.parent)):  # they hold the settings too
            return read_tensors(checkpoints[-1])["settings"]
        if not isinstance(saved := parse_json(text), dict):
            raise ValueError('expected a JSON object such as {"gamma": 0.99}')
        saved = unique_keys([(key.strip(" -").lower().replace("-", "_"), value) for key, value in saved.items()])
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the settings in {path}: {error}") from None
    if (version := saved.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UserError(f"{path} has format_version {version!r}; this script reads {FORMAT_VERSION}")
    return saved


def read_config(path: Path, defaults: Settings) -> dict[str, Any]:
    saved, known = read_settings(path), settings_of(defaults)
    for name in saved:
        if name not in known:
            hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
            raise UserError(f"{path}: {name!r} is not a setting that this script reads from a file{hint}")
    return with_types(saved, defaults, f"{path}: ")


def find_config(name: str, script_folder: Path | None = None) -> Path:
    """A file, or else a preset: one in presets/ beside the script, or one of ours."""
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    folders = [PRESETS, script_folder / "presets"] if script_folder else [PRESETS]
    presets = {path.stem: path for folder in folders for path in folder.glob("*.json")}
    if preset := presets.get(name.lower().removeprefix("presets/").removesuffix(".json")):
        return preset
    raise UserError(f"--config {name} is neither a file nor a preset ({', '.join(sorted(presets))})")


def holds_a_run(folder: str | Path) -> bool:
    config = Path(folder, "config.json")  # empty if the start of a run was cut short
    return config.is_file() and bool(config.stat().st_size or list_checkpoints(Path(folder)))


def folder_of(weights: str | Path) -> Path:
    """The run folder that a run folder, a checkpoint or a model would belong to."""
    folder = Path(weights) if Path(weights).is_dir() else Path(weights).parent
    return folder.parent if folder.name == "checkpoints" else folder


def settings_near(weights: str | Path) -> Json:
    """Those of the run that a folder, a checkpoint or a model belongs to, or none."""
    path = folder_of(weights) / "config.json"
    # CleanRL's folders have no config.json, and any folder may have another program's.
    is_ours = Path(weights).exists() and path.is_file() and b'"format_version"' in path.read_bytes()
    return read_settings(path) if is_ours else {}


def trained_with(weights: str | Path, defaults: Settings) -> dict[str, Any]:
    """`settings_near`, as far as `defaults` has them."""
    saved, known = settings_near(weights), settings_of(defaults)
    path = folder_of(weights) / "config.json"
    if saved and ("frame_size" in saved) != ("frame_size" in known):
        other = "dqn_vec_atari.py" if "frame_size" in saved else "dqn_vec.py"
        raise UserError(f"{weights} was trained by {other}; use that script")
    if unknown := [flag(name) for name in saved if name not in known]:
        tell(f"note: {path} is another program's; ignoring its {textwrap.shorten(' '.join(unknown), 60)}")
    return with_types({name: saved[name] for name in saved if name in known}, defaults, f"{path}: ")
