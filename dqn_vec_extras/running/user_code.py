"""The user's own files that a run names: its script, its env and its wrappers, with the modules that they import."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dqn_vec_runtime
from dqn_vec_runtime.envs.sources import user_sources, with_local_imports
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.settings.values import WRAPPERS, code_specs


def split_file(spec: str) -> tuple[Path | None, str]:
    """The file and the name of `path/to/file.py:Name`. Anything else has no file, and is all name."""
    match = re.fullmatch(r"(.*?\.py):(.*)", spec, re.IGNORECASE | re.DOTALL)
    if match and (path := Path(match[1]).expanduser()).is_file():
        return path, match[2]
    return None, spec


def named_files(script: str, settings: dict[str, Any]) -> list[Path]:
    specs = [f"{script}:main", *code_specs(settings)]
    return [path for path, _ in map(split_file, specs) if path]


def is_ours(path: Path) -> bool:
    """In a clone, dqn-vec's files are as local as the user's."""
    extras = Path(__file__).resolve().parents[1]
    packages = (extras, Path(dqn_vec_runtime.__file__).resolve().parent)
    return path in (extras.parent / "dqn_vec.py", extras.parent / "dqn_vec_atari.py") or any(
        path.is_relative_to(package) for package in packages
    )


def user_files(script: str, settings: dict[str, Any]) -> list[Path]:
    named = [path.resolve() for path in named_files(script, settings)]
    reached = [path for spec in code_specs(settings) for path in user_sources(spec)]
    if script.endswith(".py"):
        reached += with_local_imports(Path(script))
    imported = [path.resolve() for path in reached if not is_ours(path.resolve())]
    return list(dict.fromkeys(named + imported))


def shipped_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that name files, for a Ray worker. There the files lie in the working folder."""

    def shipped(spec: str) -> str:
        path, name = split_file(spec)
        return f"{path.name}:{name}" if path else spec

    changes: dict[str, Any] = {"env_id": shipped(settings["env_id"])}
    for name in filter(settings.get, WRAPPERS):
        changes[name] = [shipped(wrapper) for wrapper in settings[name]]
    return changes


def own_files() -> dict[str, Path]:
    """The two scripts and the two packages, with the presets, by their paths in a clone."""
    extras = Path(__file__).parents[1]
    files = {name: extras.parent / name for name in ("dqn_vec.py", "dqn_vec_atari.py")}
    for package in (extras, Path(dqn_vec_runtime.__file__).parent):
        for path in [*package.rglob("*.py"), *package.glob("presets/*.json")]:
            files[path.relative_to(package.parent).as_posix()] = path
    return files


def places_on_a_worker(script: str, settings: dict[str, Any]) -> Iterator[tuple[str, Path]]:
    """A named file lies at the top, and a module at each path by which it can be imported here."""
    named = named_files(script, settings)
    yield from ((path.name, path) for path in named)
    roots = {Path(folder).resolve() for folder in ["", *sys.path]} | {path.resolve().parent for path in named}
    for path in user_files(script, settings):
        if not any(map(path.samefile, named)):
            yield from ((path.relative_to(root).as_posix(), path) for root in roots if path.is_relative_to(root))
        elif path.is_relative_to(Path.cwd().resolve()):  # another of the files may import it as a module
            yield path.relative_to(Path.cwd().resolve()).as_posix(), path


def code_files(script: str, settings: dict[str, Any]) -> dict[str, Path]:
    """What a Ray worker needs, by its path there: dqn-vec, and the user's files with the .py files beside them."""
    needed: dict[str, Path] = {}
    for place, path in places_on_a_worker(script, settings):
        if not path.samefile(other := needed.setdefault(place, path)) and place != "__init__.py":
            raise UserError(f"{other} and {path} would be the same file on a Ray worker; rename one")
    beside = {path.name: path for file in named_files(script, settings) for path in file.parent.glob("*.py")}
    return own_files() | beside | needed
