"""The user's own files that a run names: its script, its env and its wrappers."""

import re
from pathlib import Path
from typing import Any

import dqn_vec_runtime
from dqn_vec_runtime.errors import UserError


def split_file(spec: str) -> tuple[Path | None, str]:
    """The file and the name of `path/to/file.py:Name`. Anything else has no file, and is all name."""
    match = re.fullmatch(r"(.*?\.py):(.*)", spec, re.IGNORECASE | re.DOTALL)
    if match and (path := Path(match[1]).expanduser()).is_file():
        return path, match[2]
    return None, spec


def user_files(script: str, settings: dict[str, Any]) -> list[Path]:
    specs = [f"{script}:main", settings["env_id"], *settings.get("wrappers", ())]
    return [path for path, _ in map(split_file, specs) if path]


def shipped_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that name files, for a Ray worker. There the files lie in the working folder."""

    def shipped(spec: str) -> str:
        path, name = split_file(spec)
        return f"{path.name}:{name}" if path else spec

    changes: dict[str, Any] = {"env_id": shipped(settings["env_id"])}
    if settings.get("wrappers"):
        changes["wrappers"] = [shipped(wrapper) for wrapper in settings["wrappers"]]
    return changes


def own_files() -> dict[str, Path]:
    """The two scripts and the two packages, with the presets, by their paths in a clone."""
    extras = Path(__file__).parents[1]
    files = {name: extras.parent / name for name in ("dqn_vec.py", "dqn_vec_atari.py")}
    for package in (extras, Path(dqn_vec_runtime.__file__).parent):
        for path in [*package.rglob("*.py"), *package.glob("presets/*.json")]:
            files[path.relative_to(package.parent).as_posix()] = path
    return files


def code_files(script: str, settings: dict[str, Any]) -> dict[str, Path]:
    """What a Ray worker needs, by its path there: dqn-vec, and the user's files with the .py files beside them."""
    named: dict[str, Path] = {}
    for path in user_files(script, settings):
        if not path.samefile(other := named.setdefault(path.name, path)):
            raise UserError(f"{other} and {path} would be the same file on a Ray worker; rename one")
    beside = {path.name: path for file in named.values() for path in file.parent.glob("*.py")}
    return own_files() | beside | named
