"""Which program made a run."""

import sys
from pathlib import Path
from typing import NamedTuple

from dqn_vec_runtime.base.interface import AnyScript
from dqn_vec_runtime.base.user_code import HOME, is_ours
from dqn_vec_runtime.folder.foreign import is_sb3_model
from dqn_vec_runtime.folder.record import read_record, sources_of
from dqn_vec_runtime.folder.stored import folder_of, settings_near

SCRIPTS = ("dqn_vec", "dqn_vec_atari")
RECIPES = ("train", "rainbow", "gail", "self_imitation", "multi_input", "recurrent", "offline", "peers")
MODULES = {name: name for name in SCRIPTS} | {name: f"dqn_vec_extras.{name}" for name in RECIPES}
# For the runs that name no program: those of earlier releases, and of a script that ran alone.
ONLY_IN = {
    "hindsight": "train",
    "demo_reuse": "gail",
    "cql_weight": "offline",
    "munchausen_temperature": "rainbow",
    "elite_fraction": "self_imitation",
    "image_channels": "multi_input",
    "burn_in": "recurrent",
    "peer": "peers",
    "frame_size": "dqn_vec_atari",
}


class Maker(NamedTuple):
    """A user's recipe that only adds flags to a program of ours has both a name and a file."""

    name: str | None  # of the program of ours that plays its agent, if one does
    file: str | None  # of the user's own program
    reads_frames: bool

    @property
    def is_ours(self) -> bool:
        return self.file is None

    def command(self) -> str:
        return command_for(self.file or str(self.name))


def command_for(program: str) -> str:
    """For a message. `program` is the name of one of ours, or a user's file."""
    if program in RECIPES:
        return f"dqn-vec {program}"
    return f"{program}.py" if program in SCRIPTS else program


def file_of(args_class: type, script: AnyScript) -> Path:
    """Where the class is defined. In a notebook, there is no such file."""
    if args_class.__module__ == script.make_envs.__module__:  # the script's own, which may run as __main__
        return script.path
    return Path(getattr(sys.modules.get(args_class.__module__), "__file__", None) or args_class.__qualname__)


def our_name_for(file: Path) -> str | None:
    """An unedited copy of a script counts as that script."""
    if is_ours(file):
        return Path(file.resolve().relative_to(HOME).parts[:2][-1]).stem
    originals = [HOME / f"{name}.py" for name in SCRIPTS if (HOME / f"{name}.py").is_file()]
    return next((path.stem for path in originals if file.is_file() and file.read_bytes() == path.read_bytes()), None)


def maker_for(script: AnyScript, args_class: type) -> Maker:
    """The program that has made this declaration, and has these settings."""
    file = file_of(args_class, script)
    name = our_name_for(file_of(script.args_class, script)) if our_name_for(script.path) else None
    is_wholly_ours = name in MODULES and our_name_for(file)
    users_file = script.path if our_name_for(file) else file
    return Maker(name, None if is_wholly_ours else str(users_file.resolve()), script.frames is not None)


def maker_of(weights: str | Path) -> Maker | None:
    """Of a run folder, a checkpoint or a model. None if it belongs to no run of dqn-vec's."""
    if is_sb3_model(Path(weights)) or not (settings := settings_near(weights)):
        return None
    run_dir = folder_of(weights)
    recorded = read_record(run_dir).get("program")
    if isinstance(recorded, dict):
        name = recorded.get("name") if recorded.get("name") in list(MODULES) else None
        file = recorded.get("file") or (None if name else "a program that this release does not have")
        return Maker(name, file and str(file), bool(recorded.get("reads_frames")))
    reads_frames = "frame_size" in settings
    for source in sources_of(run_dir, "script")[:1]:
        if source.path.stem not in SCRIPTS:
            return Maker(None, str(source.path), reads_frames)
    name = next((name for setting, name in ONLY_IN.items() if setting in settings), "dqn_vec")
    return Maker(name, None, reads_frames)
