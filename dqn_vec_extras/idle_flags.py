"""A recipe's settings that have no effect, where `Args.NEEDS` cannot say so."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import dqn_vec
from dqn_vec_runtime.errors import UserError, flag
from dqn_vec_runtime.interface import AnyArgs, Json, Settings
from dqn_vec_runtime.settings.stored import PRESETS, find_config, read_settings, settings_of_run
from dqn_vec_runtime.settings.values import settings_of


def config_of(args: Settings) -> tuple[Json, bool]:
    """What --config holds, and whether it is the user's own: no preset, and not written by a program."""
    if not args.config:
        return {}, False
    path = find_config(str(args.config), Path(dqn_vec.__file__).parent)
    config = read_settings(path)
    return config, not ("format_version" in config or path.resolve().is_relative_to(PRESETS.resolve()))


def changed(args: Settings, names: Iterable[str]) -> list[str]:
    defaults = type(args)()
    return [name for name in names if getattr(args, name) != getattr(defaults, name)]


def at_defaults(args: AnyArgs, names: Iterable[str]) -> AnyArgs:
    defaults = type(args)()
    return replace(args, **{name: getattr(defaults, name) for name in names})


def refuse_idle(args: Settings, names: Iterable[str], switch: str, why: str) -> None:
    """`switch` is the setting that leaves these without effect. Typing it overrules a config's."""
    config, is_own = config_of(args)
    asked = args.chosen.union(config) if is_own and switch not in args.chosen else args.chosen
    earlier = settings_of_run(Path(args.resume)) if args.resume else {}
    for name in changed(args, names):
        if name in asked and settings_of(args)[name] != earlier.get(name):
            raise UserError(f"{flag(name)} has no effect {why}; drop it")


def without_idle(args: AnyArgs, names: Iterable[str], switch: str, why: str) -> AnyArgs:
    """Refuse one that was asked for, and keep the others out of a new run's record."""
    refuse_idle(args, names, switch, why)
    return args if args.resume else at_defaults(args, changed(args, names))


def as_first_started(args: AnyArgs, checked: Callable[[AnyArgs], AnyArgs]) -> AnyArgs:
    """--auto-resume compares the settings with the run's, so it must leave out of a config what the start did."""
    if not (args.auto_resume and args.config) or args.resume:
        return args
    first, defaults = settings_of(checked(replace(args, auto_resume=False))), settings_of(type(args)())
    config, _ = config_of(args)
    return at_defaults(args, [name for name in config.keys() & first if config[name] != first[name] == defaults[name]])
