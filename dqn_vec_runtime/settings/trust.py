"""A stored file is data. It can have an env or the user's own network built, and cannot run other code."""

import inspect
import sys
from pathlib import Path
from typing import Any, get_type_hints

import gymnasium as gym

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.secrets import mask_text
from dqn_vec_runtime.base.user_code import import_root, import_source, is_library, split_spec, user_sources
from dqn_vec_runtime.folder.record import Source, is_recorded_code, sources_of

ENVS = (gym.Env, gym.vector.VectorEnv)


class Stored:
    """An --env-id, a wrapper, a network or a callback that nobody typed."""

    def __init__(self, spec: str, option: str, run_dir: Path | None) -> None:
        self.spec, self.option, self.run_dir = spec, option, run_dir

    def refuse(self, cause: str, way: str = "") -> UserError:
        shown = mask_text(self.spec)
        return UserError(f"the stored {self.option} {shown} {cause}; to use it, pass {self.option} yourself{way}")

    def vetted(self) -> str:
        """The same, or with its file's own path where the working folder has another file of that name."""
        if self.run_dir:
            self.find_recorded_code(sources_of(self.run_dir, self.spec))
            if any(file.is_relative_to(self.run_dir.resolve()) for file in user_sources(self.spec)):
                raise self.refuse("is code that came in the run's folder")
        self.check_kind()
        return self.spec

    def find_recorded_code(self, recorded: list[Source]) -> None:
        if not recorded:
            return
        source, _ = split_spec(self.spec)
        is_file = source.lower().endswith(".py")
        candidates = [self.spec, self.spec.replace(source, str(recorded[0].path), 1)] if is_file else [self.spec]
        for spec in candidates:
            if is_recorded_code(spec, recorded):
                self.spec = spec
                return
        found = any(map(user_sources, candidates))
        cause = "is not the code that the run had" if found else "is not to be found"
        raise self.refuse(cause, f". The run's own copy is {recorded[0].copy}")

    def check_kind(self) -> None:
        source, name = split_spec(self.spec)
        is_wrapper = self.option.endswith("wrappers")
        if not (source := source or ("gymnasium.wrappers" if is_wrapper else "")):
            return  # a registered id
        if source.lower().endswith(".py"):
            if is_library(Path(source).expanduser()):
                raise self.refuse("is a library's file")
        elif source != "__main__":
            parts = source.split(".")
            if parts[0] in sys.stdlib_module_names or "__main__" in parts:
                raise self.refuse("names no env")
            if not (import_root(source) or source in sys.modules):
                return  # building it says so
        target = getattr(import_source(source, f"{self.option} {mask_text(self.spec)}"), name, None)
        if not (is_wrapper or self.option == "--env-id"):
            if callable(target) and not is_safe_part(target):
                raise self.refuse("is a library's code")
        elif callable(target) and not builds_an_env(target):
            raise self.refuse("is a library's function, and no env or wrapper class")


def is_safe_part(target: Any) -> bool:
    """A network or a callback that the user has written, or one of SB3's features extractors."""
    module = str(getattr(target, "__module__", ""))
    if module == "stable_baselines3.common.torch_layers":
        return isinstance(target, type)
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or (file is not None and not is_library(Path(file)))


def builds_an_env(target: Any) -> bool:
    """An env's or a wrapper's class, anything that the user has written, or a function of ours that gives an env."""
    if isinstance(target, type) and issubclass(target, ENVS):
        return True
    while hasattr(target, "func"):  # a partial
        target = target.func
    target = inspect.unwrap(target)
    module = str(getattr(target, "__module__", ""))
    if module.startswith("dqn_vec_extras.") and inspect.isfunction(target):
        result = get_type_hints(target).get("return")
        return isinstance(result, type) and issubclass(result, ENVS)
    if isinstance(target, type):
        return issubclass(target, ENVS)
    return inspect.isfunction(target) and not is_library(Path(target.__code__.co_filename)) and not is_frozen(target)


def is_frozen(function: Any) -> bool:
    """As parts of Python's own library are, which then have no file."""
    return function.__code__.co_filename.startswith("<frozen")
