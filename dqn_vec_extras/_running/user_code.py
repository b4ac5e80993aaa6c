"""The files that a run needs on a Ray worker, and the settings that name them there."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.settings import HOME, named_files, split_file, user_files, with_each_call


def shipped_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that name files, for a Ray worker. There the files lie in the working folder."""

    def shipped(spec: str) -> str:
        path, name = split_file(spec)
        return f"{path.name}:{name}" if path else spec

    return {"env_id": shipped(settings["env_id"])} | with_each_call(settings, lambda _, text: shipped(text))


def own_files() -> dict[str, Path]:
    """The two scripts and the two packages, with the presets, by their paths in a clone."""
    patterns = ["dqn_vec.py", "dqn_vec_atari.py", "dqn_vec_runtime/presets/*.json"]
    patterns += ["dqn_vec_runtime/shipped.txt", "dqn_vec_runtime/**/*.py", "dqn_vec_extras/**/*.py"]
    return {path.relative_to(HOME).as_posix(): path for pattern in patterns for path in HOME.glob(pattern)}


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
