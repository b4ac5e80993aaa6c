"""The user's own modules and files: importing them, and finding all that one of them is made of."""

import ast
import importlib
import importlib.util
import re
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json

PREFIX = "user_env_"  # of the module that a file becomes
NETWORKS = ("encoder", "network")  # each of these settings has one text, and the others a list
CALLS = ("wrappers", "eval_wrappers", "callbacks", *NETWORKS)  # the settings that name code as file.py:Name(arguments)
HOME = Path(__file__).resolve().parents[2]  # a clone, or where dqn-vec is installed
OURS = ("dqn_vec.py", "dqn_vec_atari.py", "dqn_vec_runtime", "dqn_vec_extras")


def import_source(source: str, setting: str) -> types.ModuleType:
    """A module or a .py file. Errors in its own code keep their traceback."""
    if source.lower().endswith(".py"):
        return import_file(Path(source).expanduser().resolve(), setting)
    if not all(source.split(".")):
        raise UserError(f"{setting}: {source!r} is no module's whole name; give that, or a path that ends in .py")
    look_in_working_folder()
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise  # a missing import inside the user's module
        raise UserError(f"{setting}: there is no module named {source!r}") from None


def look_in_working_folder() -> None:
    """An installed command does not do so by itself."""
    if "" not in sys.path:
        sys.path.append("")


def import_file(path: Path, setting: str) -> types.ModuleType:
    name = PREFIX + re.sub(r"\W", "_", str(path))
    if name not in sys.modules:
        if not path.is_file():
            raise UserError(f"{setting}: there is no file {path}")
        sys.path.append(str(path.parent))  # the file may import its neighbours
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def raised_by_a_library(error: BaseException) -> bool:
    """With no line of the user's in between. Then a traceback would not help."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return all(is_library(Path(frame.f_code.co_filename)) for frame in frames)


def raised_by_gymnasium(error: Exception) -> bool:
    """Or by the runtime, in its last line."""
    frame = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("gymnasium", "dqn_vec_runtime")


def split_spec(spec: str) -> tuple[str, str]:
    """The source, if any, and the name in an --env-id or a wrapper's text."""
    head = spec.strip().partition("(")[0] if spec.strip().endswith(")") else spec  # only a wrapper has arguments
    source, _, name = head.rpartition(":")
    return source, name


def is_ours(path: Path) -> bool:
    path = path.resolve()
    return any(path.is_relative_to(HOME / name) for name in OURS)


def is_library(path: Path) -> bool:
    """Is it Python's, an installed package's or ours?"""
    return lies_in_a_library(path.resolve())


@lru_cache(maxsize=1024)
def lies_in_a_library(path: Path) -> bool:
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    return is_installed or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) or is_ours(path)


def module_files(root: Path, module: str) -> list[Path]:
    """What importing the module runs, if it lies under `root`."""
    parts = [part for part in module.split(".") if part]
    steps = [root.joinpath(*parts[: count + 1]) for count in range(len(parts))]
    files = (file for step in steps for file in (step / "__init__.py", step.with_name(f"{step.name}.py")))
    return list(filter(Path.is_file, files))


def import_root(module: str) -> Path | None:
    """The folder from which the module would be imported. Nothing of it is run."""
    look_in_working_folder()
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(module.partition(".")[0]):
            places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
            roots = [Path(place).resolve().parent for place in places]  # folders with no __init__.py may share a name
            return max(roots, key=lambda root: bool(module_files(root, module)), default=None)
    return None


@lru_cache(maxsize=256)
def imports_in(code: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module's, after the number of dots before it."""
    found = []
    with suppress(SyntaxError, ValueError, RecursionError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                found += [(0, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                found += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
    return found


def imported_files(file: Path, root: Path) -> Iterator[Path]:
    for dots, name in imports_in(file.read_bytes()):
        yield from module_files(file.parents[:dots][-1] if dots else root, name)


def with_local_imports(path: Path, root: Path | None = None) -> list[Path]:
    """The file, and the user's own modules in `root`, or else beside it, that it imports in turn."""
    files = [path.resolve()]
    for file in files:  # which grows
        for found in imported_files(file, root or files[0].parent):
            if found not in files and not is_library(found):
                files.append(found)
    return files


def user_sources(spec: str) -> list[Path]:
    """The user's own files behind an --env-id or a wrapper's text, starting with the one that it names."""
    source, _ = split_spec(spec)
    if source.lower().endswith(".py"):
        path = Path(source).expanduser()
        return with_local_imports(path) if path.is_file() and not is_library(path) else []
    root = import_root(source) if source and source != "__main__" else None
    files = [file for file in reversed(module_files(root, source)) if not is_library(file)] if root else []
    return list(dict.fromkeys(found for file in files for found in with_local_imports(file, root)))


def calls_in(settings: Json) -> dict[str, list[str]]:
    """The texts of each of CALLS that has any."""
    given = {name: settings[name] for name in CALLS if settings.get(name)}
    return {name: [value] if isinstance(value, str) else list(value) for name, value in given.items()}


def with_each_call(settings: Json, change: Callable[[str, str], str]) -> Json:
    """Those settings, with each text put through `change(name, text)`."""
    changed: Json = {}
    for name, texts in calls_in(settings).items():
        texts = [change(name, text) for text in texts]
        changed[name] = texts[0] if isinstance(settings[name], str) else type(settings[name])(texts)
    return changed


def code_specs(settings: Json) -> list[str]:
    """All that may name code of the user's."""
    return [settings["env_id"], *(text for texts in calls_in(settings).values() for text in texts)]


def split_file(spec: str) -> tuple[Path | None, str]:
    """The file and the rest of `path/to/file.py:Name`. Anything else has no file, and is all rest."""
    match = re.fullmatch(r"(.*?\.py):(.*)", spec, re.IGNORECASE | re.DOTALL)
    if match and (path := Path(match[1]).expanduser()).is_file():
        return path, match[2]
    return None, spec


def named_files(script: str, settings: Json) -> list[Path]:
    """The files that a run names by their paths: its script, its env, its wrappers and so on."""
    specs = [f"{script}:main", *code_specs(settings)]
    return [path for path, _ in map(split_file, specs) if path]


def user_files(script: str, settings: Json) -> list[Path]:
    """Those, and all of the user's own modules that the run imports through them or by name."""
    files = [path.resolve() for path in named_files(script, settings)]
    for spec in [*code_specs(settings), *([f"{script}:main"] if script.endswith(".py") else [])]:
        files += user_sources(spec)
    return list(dict.fromkeys(files))


def code_of(path: Path) -> str:
    """A form of the file's code in which comments and layout play no part."""
    return without_comments(path.read_bytes())


@lru_cache(maxsize=256)
def without_comments(code: bytes) -> str:
    try:
        return ast.unparse(ast.parse(code))
    except (SyntaxError, ValueError, RecursionError):
        return repr(code)


def instructions_of(code: types.CodeType) -> tuple:
    """What a function does, whichever lines it stands on."""
    constants = [instructions_of(part) if isinstance(part, types.CodeType) else part for part in code.co_consts]
    ordered = [sorted(part, key=repr) if isinstance(part, frozenset) else part for part in constants]
    return code.co_code, code.co_names, ordered
