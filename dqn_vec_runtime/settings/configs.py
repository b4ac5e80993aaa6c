"""Stored settings as those of one program: --config, the presets, and an earlier run's."""

import difflib
import os
import textwrap
from pathlib import Path
from typing import Any

from dqn_vec_runtime.base.errors import UserError, flag, tell
from dqn_vec_runtime.base.interface import Json, Settings
from dqn_vec_runtime.folder.foreign import is_sb3_model
from dqn_vec_runtime.folder.makers import maker_of
from dqn_vec_runtime.folder.stored import folder_of, settings_near, without_version
from dqn_vec_runtime.settings.values import settings_of, with_types

PRESETS = Path(__file__).parents[1] / "presets"


def as_config(saved: Json, path: Path, defaults: Settings) -> dict[str, Any]:
    """All of `saved`, which came from `path`, must be settings of this program."""
    saved, known = without_version(saved), settings_of(defaults)
    for name in saved:
        if name not in known:
            hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
            hint = hint or "; if it belongs to `dqn-vec train` or a recipe, run that"
            raise UserError(f"{path}: {name!r} is not a setting that this script reads from a file{hint}")
    return with_types(saved, defaults, f"{path}: ")


def find_presets(script_folder: Path | None) -> dict[str, Path]:
    folders = [PRESETS, script_folder / "presets"] if script_folder else [PRESETS]
    return {path.stem: path for folder in folders for path in folder.glob("*.json")}


def find_config(name: str, script_folder: Path | None = None) -> Path:
    """A file, or else a preset: one in presets/ beside the script, or one of ours."""
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    presets = find_presets(script_folder)
    if preset := presets.get(name.lower().removeprefix("presets/").removesuffix(".json")):
        return preset
    raise UserError(f"--config {name} is neither a file nor a preset ({', '.join(sorted(presets))})")


def trained_with(weights: str | Path, defaults: Settings) -> dict[str, Any]:
    """The settings of the run that these weights belong to, as far as the program with these defaults has them."""
    saved = settings_near(weights)
    known = settings_of(defaults)
    path = folder_of(weights) / "config.json"
    reads_frames = defaults.declared.frames is not None
    if reads_frames and is_sb3_model(Path(weights)):
        raise UserError(f"{weights} is an SB3 DQN with an MLP policy; use dqn_vec.py")
    if (maker := maker_of(weights)) and maker.reads_frames != reads_frames:
        raise UserError(f"{weights} was trained by {maker.command()}; use that")
    unknown = [flag(name) for name in saved if name not in known]
    if unknown and not (maker and maker.is_ours):  # our recipes' own flags are no cause for doubt
        tell(f"note: {path} is another program's; ignoring its {textwrap.shorten(' '.join(unknown), 60)}")
    return with_types({name: saved[name] for name in saved if name in known}, defaults, f"{path}: ")
