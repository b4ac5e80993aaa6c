"""--resume, --evaluate and `load_policy` of a run that another program made. Ours are found, and a user's is named."""

import importlib
import os
from pathlib import Path
from typing import Any, NoReturn

from dqn_vec_runtime.base.errors import UserError, flag
from dqn_vec_runtime.base.interface import Settings
from dqn_vec_runtime.folder.makers import MODULES, Maker, maker_for, maker_of
from dqn_vec_runtime.folder.record import sources_of
from dqn_vec_runtime.folder.stored import folder_of
from dqn_vec_runtime.settings.merging import chosen_settings
from dqn_vec_runtime.settings.values import values_of


def class_in(module: Any, reads_frames: bool) -> Any:
    """A program's settings. One that builds on either script has a class for each."""
    return getattr(module, "AtariArgs", module.Args) if reads_frames else module.Args


def declared_class(maker: Maker) -> Any:
    try:
        module = importlib.import_module(MODULES[str(maker.name)])
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("dqn_vec"):
            raise
        raise UserError(f"the run was made by {maker.command()}, which is not here; install dqn-vec") from None
    return class_in(module, maker.reads_frames)


def refuse_users_run(weights: str | Path, maker: Maker, way: str) -> NoReturn:
    sources = sources_of(folder_of(weights), "script")
    copies = f". The run has a copy of it, {sources[0].copy}" if sources else ""
    raise UserError(f"{weights} was made by {maker.file}, whose edits only it knows; {way}{copies}")


def class_for_run(own: Maker, own_class: type, resume: Any, evaluate: Any) -> Any:
    """The settings of the program that has to open this run. A user's program opens whatever it is given."""
    weights = resume or evaluate
    if not own.is_ours or not isinstance(weights, str | os.PathLike) or not os.path.exists(weights):
        return own_class
    maker = maker_of(Path(weights))
    if maker is None:
        return own_class
    if maker.name is None or (resume and not maker.is_ours):
        refuse_users_run(Path(weights), maker, "use that program")
    is_own = (maker.name, maker.reads_frames) == (own.name, own.reads_frames)
    return own_class if is_own else declared_class(maker)


def check_same_program(own: Maker, run_dir: str) -> None:
    """--auto-resume repeats one command, so it hands nothing over."""
    maker = maker_of(run_dir) if os.path.isdir(run_dir) else None
    if maker and own.is_ours and maker != own:
        raise UserError(f"--run-dir {run_dir} holds a run of {maker.command()}; use that, or another folder")


def converted(args: Settings, args_class: Any) -> Any:
    """The chosen settings, in another program's class."""
    if type(args) is args_class:
        return args
    chosen = chosen_settings(args, type(args)())
    if unknown := sorted(chosen.keys() - values_of(args_class()).keys()):
        program = maker_for(args_class.declared, args_class).command()
        raise UserError(f"{flag(unknown[0])} is no flag of {program}, which this run is for; drop it")
    return args_class(**chosen, chosen=args.chosen, caller=args.caller)
