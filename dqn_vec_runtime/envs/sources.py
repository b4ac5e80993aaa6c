"""Importing the user's own modules and files."""

import importlib
import re
import sys
import traceback
import types
from contextlib import suppress
from pathlib import Path

from dqn_vec_runtime.errors import UserError

PREFIX = "user_env_"  # of the module that a file becomes


def import_source(source: str, setting: str) -> types.ModuleType:
    """A module or a .py file. Errors in its own code keep their traceback."""
    if source.lower().endswith(".py"):
        return import_file(Path(source).expanduser().resolve(), setting)
    if "" not in sys.path:
        sys.path.append("")  # an installed command does not look in the working folder by itself
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise  # a missing import inside the user's module
        raise UserError(f"{setting}: there is no module named {source!r}") from None


def import_file(path: Path, setting: str) -> types.ModuleType:
    name = PREFIX + re.sub(r"\W", "_", str(path))
    if name not in sys.modules:
        if not path.is_file():
            raise UserError(f"{setting}: there is no file {path}")
        sys.path.append(str(path.parent))  # the file may import its neighbours
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update(__file__=str(path), __source__=path.read_bytes())
        try:
            exec(compile(module.__source__, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def forget_edited_files() -> None:
    """Called before a run and not during it, so that one run never mixes two versions of an env."""
    for name, module in list(sys.modules.items()):
        with suppress(OSError):
            if name.startswith(PREFIX) and Path(str(module.__file__)).read_bytes() != vars(module).get("__source__"):
                del sys.modules[name]


def raised_by_gymnasium(error: Exception) -> bool:
    """Or by the runtime. Then no line of the user's is to blame, and a traceback would not help."""
    frame = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("gymnasium", "dqn_vec_runtime")
