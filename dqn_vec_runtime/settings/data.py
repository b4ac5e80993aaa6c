"""The data that a run's settings name or hold: files, folders, arrays and tables."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_runtime.base.contents import path_digest, stamps_in, value_digest
from dqn_vec_runtime.base.errors import UserError, flag, tell
from dqn_vec_runtime.base.interface import AnyScript, Settings
from dqn_vec_runtime.base.secrets import ENV_KWARGS
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.base.user_code import calls_in, split_spec
from dqn_vec_runtime.folder.identity import PROGRAM, Identity, changes_since, code_identity, code_name, note_outputs
from dqn_vec_runtime.folder.makers import maker_for
from dqn_vec_runtime.folder.record import read_record
from dqn_vec_runtime.folder.weights import read_weights
from dqn_vec_runtime.settings.rules import rules_of
from dqn_vec_runtime.settings.values import NamedFactory, settings_of
from dqn_vec_runtime.settings.wrapper_text import parse_wrapper

PLAIN = (str, int, float, type(None), np.generic)


def arguments_of(args: Settings) -> dict[str, Any]:
    """Every value that may be data, by a name for messages."""
    found = {flag(name): getattr(args, name) for name, rule in rules_of(args).items() if rule.names_data}
    for name in ENV_KWARGS:
        found |= {f"{flag(name)} {path}": value for path, value in leaves(getattr(args, name))}
    for name, texts in calls_in(vars(args)).items():
        for call in map(parse_wrapper, texts):
            given = leaves(dict(enumerate(call.values)) | call.keywords)
            found |= {f"{flag(name)} {call.name}.{path}": value for path, value in given}
    if isinstance(args.env_id, NamedFactory) and isinstance(factory := args.env_id.factory, partial):
        given = leaves(dict(enumerate(factory.args)) | factory.keywords)
        found |= {f"--env-id {path}": value for path, value in given}
    return found


def as_data_path(value: Any) -> Path | None:
    """A folder that holds the working folder is a place, and no data set."""
    if not (isinstance(value, str | os.PathLike) and str(value).strip()):
        return None
    path = Path(os.path.expanduser(value))
    if os.path.isfile(path) or (os.path.isdir(path) and not Path.cwd().is_relative_to(path.resolve())):
        return path
    return None


def data_paths(args: Settings) -> dict[str, Path]:
    paths = {name: as_data_path(value) for name, value in arguments_of(args).items()}
    return {f"the files of {name}": path for name, path in paths.items() if path}


def data_identity(args: Settings) -> Identity:
    identity = {name: path_digest(path) for name, path in data_paths(args).items()}
    for name, value in arguments_of(args).items():
        if not isinstance(value, PLAIN) and not as_data_path(value):
            identity[f"the object in {name}"] = value_digest(value)
    if isinstance(args.env_id, NamedFactory) and not is_named_in_a_file(args.env_id):
        identity["the object in --env-id"] = value_digest(args.env_id.factory)
    if args.init_from and not args.resume and os.path.exists(args.init_from):
        identity["the weights of --init-from"] = value_digest(read_weights(Path(args.init_from)))
    return identity


def is_named_in_a_file(env_id: NamedFactory) -> bool:
    """Then the run has a copy of its code. It has none of a partial, a closure, or a class in a notebook."""
    source, name = split_spec(env_id)
    return source != "__main__" and getattr(sys.modules.get(source), name, None) is env_id.factory


def program_file(args: Settings, script: AnyScript) -> Path:
    return Path(maker_for(script, type(args)).file or script.path)


def identity_of(args: Settings) -> Identity:
    return code_identity(program_file(args, args.declared), settings_of(args)) | data_identity(args)


def check_same_identity(run_dir: Path, args: Settings, when: str) -> None:
    """For a command that is only being repeated, so that what it types is no consent to other code or data."""
    for name in changes_since(run_dir, identity_of(args)):
        if name != PROGRAM:
            copy = own_copy_of(run_dir, name)
            way = f"the run's own is {copy}. Use that" if copy else "put back what the run had"
            raise UserError(f"{name} cannot change {when}; {way}, or start a new run")


def own_copy_of(run_dir: Path, name: str) -> Path | None:
    sources = read_record(run_dir)["history"][-1]["sources"]
    return next((run_dir / files[0]["copy"] for key, files in sources.items() if code_name(key) == name), None)


def check_resumed_data(run_dir: Path, args: Settings, now: Identity) -> None:
    """Typing the flag that names a file is consent to its new contents. An object has to be given in any case."""
    typed = {flag(name) for name in args.chosen}
    if "--env-id" in typed:
        typed.add("--env-kwargs")
    for name in changes_since(run_dir, now):
        is_typed = name.startswith("the files of") and not typed.isdisjoint(name.split())
        if not (is_typed or args.inexact_resume):
            way = "put back what the run had, or add --inexact-resume to go on with the new data"
            raise UserError(f"the run in {run_dir} trained on other data: {name} changed; {way}")


class Outputs:
    """An env's argument may name a place that the env writes to. One that changes during the run is taken for that."""

    PATIENCE = 100  # times as long as a look took

    def __init__(self, args: Settings) -> None:
        declared = {f"the files of {flag(name)}" for name, rule in rules_of(args).items() if rule.names_data}
        self.paths = {name: path for name, path in data_paths(args).items() if name not in declared}
        self.stamps = {name: stamps_in(path) for name, path in self.paths.items()}
        self.next_look = 0.0

    def look(self, run_dir: Path, is_last: bool = False) -> None:
        began = time.monotonic()
        if began < self.next_look and not is_last:
            return
        changed = [name for name, stamps in self.stamps.items() if stamps_in(self.paths[name]) != stamps]
        self.next_look = began + self.PATIENCE * (time.monotonic() - began)
        for name in changed:
            del self.stamps[name]
            tell(f"note: {name} changed during the run, so they count as its output and not as its data")
        if changed:
            note_outputs(run_dir, changed)
