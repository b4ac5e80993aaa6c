"""The program that a tool is to run: the one that --script names, or the one that made a run."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from dqn_vec_runtime import AnyScript, Flags, Policy, Support, UserError
from dqn_vec_runtime.public.runs import MODULES, class_in, command_for, maker_of, refuse_users_run


def load_script(script: str) -> ModuleType:
    """One of MODULES, or a user's own copy of a script."""
    path = Path(script)
    if script in MODULES:
        return importlib.import_module(MODULES[script])
    if path.suffix != ".py" or not path.is_file():
        raise UserError(f"--script {script} is neither a .py file nor one of {', '.join(MODULES)}")
    if (folder := str(path.resolve().parent)) not in sys.path[:1]:
        sys.path.insert(0, folder)
    module = importlib.import_module(path.stem)
    if not path.samefile(str(module.__file__)):
        raise UserError(f"--script {script} has the name of the module {module.__file__}; rename it")
    if missing := [name for name in ("Args", "parse_args", "checked", "main") if not hasattr(module, name)]:
        raise UserError(f"--script {script} has no {missing[0]}; it should be a copy of one of the two scripts")
    return module


@dataclass
class RunsProgram:
    """The program that opens a run."""

    name: str  # as --script takes it
    module: Any
    args_class: Any

    @property
    def script(self) -> AnyScript:
        return self.args_class.declared

    @property
    def command(self) -> str:
        return command_for(self.name)

    def settings_for(self, weights: str | Path, **overrides: Any) -> Any:
        return Support(self.script).completed(self.args_class(evaluate=str(weights), **overrides))

    def load_policy(self, weights: str | Path, **overrides: Any) -> Policy:
        return Support(self.script).policy_of(self.settings_for(weights, **overrides))


def open_run(weights: str | Path, script: str | None) -> RunsProgram:
    """`script` is what was typed as --script. A model that belongs to no run is opened by dqn_vec.py."""
    maker = maker_of(weights)
    if script is None and maker and maker.name is None:
        refuse_users_run(weights, maker, f"add --script {maker.file}")
    name = script or (maker.name if maker else None) or "dqn_vec"
    module = load_script(name)
    if not issubclass(module.Args, Flags):
        raise UserError(f"--script {name} does not use dqn_vec_runtime; make your edits in a copy of today's script")
    return RunsProgram(name, module, class_in(module, bool(maker and maker.reads_frames)))
