"""A setting is used, or rejected."""

from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dqn_vec_runtime.base.errors import IdleSetting, flag, tell
from dqn_vec_runtime.base.interface import Json, Settings
from dqn_vec_runtime.folder.stored import settings_of_run
from dqn_vec_runtime.settings.rules import FRACTION, Idle, idle_rules_of, rules_of
from dqn_vec_runtime.settings.values import as_json, settings_of


def reject_if_asked_for(idle: Idle, name: str, typed: Collection[str], args: Any) -> None:
    """`typed` are the chosen settings that differ from an earlier run's."""
    is_configured = name in args.configured and idle.switch not in args.chosen and idle.in_a_config == "rejected"
    if name in typed or is_configured:
        way = "drop it" if idle.when else "add that, or drop it"
        raise IdleSetting(f"{flag(name)} has no effect {idle.why}; {way}")


def settle_idle(values: Json, defaults: Settings, typed: Collection[str], resumed: Json) -> set[str]:
    """Put idle settings back, and return their names. `resumed` has the settings of a run that goes on."""
    found: set[str] = set()
    for idle in idle_rules_of(defaults):
        args = SimpleNamespace(**values)
        if not idle.holds(args):
            continue
        found.update(idle.names)
        usual = {name: resumed.get(name, getattr(defaults, name)) for name in idle.names}
        changed = [
            name for name in idle.names if as_json(values[name]) not in as_json([usual[name], getattr(defaults, name)])
        ]
        for name in changed:
            reject_if_asked_for(idle, name, typed, args)
            values[name] = usual[name]
        if changed and idle.in_a_config == "noted":
            tell(f"note: the run goes without {' and '.join(map(flag, changed))}, which have no effect {idle.why}")
    if "start_e" in typed:
        check_start_epsilon(values, defaults)
    return found


def is_idle(args: Settings, name: str) -> bool:
    return any(name in idle.names and idle.holds(args) for idle in idle_rules_of(args))


def refuse_idle(args: Settings, names: tuple[str, ...], switch: str, why: str) -> None:
    """For settings that turn out to be idle only once the env is known. The arguments are those of an `Idle`."""
    idle = Idle(names, switch, why, when=lambda _: True)
    defaults = settings_of(type(args)())
    settings = settings_of(args)
    resumed = settings_of_run(Path(args.resume)) if args.resume else {}
    for name in names:
        if settings[name] not in (defaults[name], resumed.get(name)):
            reject_if_asked_for(idle, name, args.chosen, args)


def check_start_epsilon(values: Json, defaults: Settings) -> None:
    start = values["start_e"]
    end = values["end_e"]
    if start in (end, defaults.start_e) or start not in FRACTION or end not in FRACTION:
        return
    if start < end or values["exploration_fraction"] == 0:
        cause = f"--end-e {end} is higher" if start < end else "--exploration-fraction is 0"
        raise IdleSetting(f"--start-e {start} has no effect, since {cause}; change that too, or drop it")


def refuse_training_flags(values: Json, stored: Json, defaults: Settings) -> None:
    """With --evaluate. A flag that only repeats the run's own setting does no harm."""
    for name, rule in rules_of(defaults).items():
        if rule.only_trains and values[name] not in (getattr(defaults, name), stored.get(name)):
            raise IdleSetting(f"{flag(name)} has no effect with --evaluate, which does not train; drop it")
