"""The one place where chosen settings are laid over stored ones, for the command line and Python alike."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_vec_runtime.base.errors import UserError, flag, tell
from dqn_vec_runtime.base.interface import BATCHED, AnyArgs, Json, Settings
from dqn_vec_runtime.base.secrets import masked
from dqn_vec_runtime.base.stale_code import forget_edited, refuse_stale
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.base.user_code import CALLS, code_specs, user_sources, with_each_call
from dqn_vec_runtime.folder import stored
from dqn_vec_runtime.folder.record import read_record
from dqn_vec_runtime.settings import configs, idle
from dqn_vec_runtime.settings.data import check_same_identity
from dqn_vec_runtime.settings.rules import SENDING, Role, names_with
from dqn_vec_runtime.settings.trust import Stored
from dqn_vec_runtime.settings.values import (
    FOR_A_BATCH,
    NamedFactory,
    as_json,
    laid_over,
    named,
    settings_of,
    values_of,
    with_types,
)

AFRESH = ("num_envs", "seed", "buffer_size")  # fixed on resume, but no part of the env or the network
PATHS = ("resume", "init_from", "evaluate", "config", "run_dir")


class Layers:
    """Settings from the defaults up. `origins` has the run folder, or None, that each stored one came from."""

    def __init__(self, defaults: Settings) -> None:
        self.values = values_of(defaults)
        self.origins: dict[str, Path | None] = {}

    def add(self, layer: dict[str, Any]) -> None:
        env_id = self.values["env_id"]
        is_same_env = stored.is_same_setting("env_id", layer.get("env_id", env_id), env_id)
        for name in ("env_kwargs", "eval_env_kwargs"):
            if layer.get(name) and is_same_env:  # an empty object clears them
                layer = layer | {name: laid_over(self.values[name], layer[name])}
        self.values |= layer
        for name in layer:
            self.origins.pop(name, None)

    def add_stored(self, layer: dict[str, Any], run_dir: Path | None, may_send: bool = False) -> None:
        self.add({name: value for name, value in layer.items() if may_send or name not in SENDING})
        self.origins |= dict.fromkeys(layer, run_dir)


def run_to_resume(resume: str | None, auto_resume: bool, run_dir: str | None) -> str | None:
    if auto_resume and not (run_dir or resume):
        raise UserError("--auto-resume needs --run-dir, the folder in which to start the run or carry it on")
    if auto_resume and run_dir and stored.holds_a_run(run_dir):
        return resume or run_dir
    if resume and not stored.holds_a_run(resume):
        raise UserError(f"--resume {resume} has no config.json, or an empty one; give the folder of a run")
    return resume


def is_same(first: Any, second: Any) -> bool:
    """An array or a table in `env_kwargs` has no one truth value."""
    return as_json(first) == as_json(second)


def chosen_settings(args: Settings, defaults: Settings) -> dict[str, Any]:
    values = values_of(args)
    if isinstance(values["env_id"], gym.vector.VectorEnv):
        raise UserError(f"--env-id is one object, and evaluation needs envs of its own. {FOR_A_BATCH}")
    if isinstance(values["env_id"], gym.Env):
        way = f"give its class, {type(values['env_id'].unwrapped).__name__}, or a function that makes one"
        raise UserError(f"--env-id is one env object, and a run needs several of its own; {way}")
    if callable(values["env_id"]):
        values["env_id"] = named(values["env_id"])
    values = with_types(values, defaults)
    for name in PATHS:
        if values[name] is not None and not values[name].strip():
            raise UserError(f"{flag(name)} is empty, as from a shell variable that is not set; give a path, or drop it")
    if values["evaluate"] and (values["resume"] or values["auto_resume"]):
        raise UserError("--resume trains and --evaluate does not; give one of them")
    usual = values_of(defaults)
    return {name: value for name, value in values.items() if name in args.chosen or not is_same(value, usual[name])}


def add_earlier_run(layers: Layers, values: dict[str, Any], defaults: Settings, fixed: tuple[str, ...]) -> Json:
    """Returns that run's settings."""
    if values["resume"]:
        run_dir = Path(values["resume"])
        if not (saved := stored.settings_of_run(run_dir)):
            raise UserError(f"--resume {run_dir} holds no settings of dqn-vec's that can be read")
        earlier = configs.as_config(saved, run_dir / "config.json", defaults)
        layers.add_stored(earlier, run_dir, may_send=read_record(run_dir).get("folder") == str(run_dir.resolve()))
    elif weights := values["evaluate"] or values["init_from"]:
        earlier = configs.trained_with(weights, defaults)
        if values["evaluate"]:  # a run is scored on the machine at hand, and recorded only on request
            kept = earlier | {"device": None, "capture_video": False}
            kept.pop("callbacks", None)  # which only training calls
        else:  # the same env and network
            kept = {name: value for name, value in earlier.items() if name in fixed and name not in AFRESH}
            if earlier.get("vector_env") in BATCHED and values["env_id"] in (defaults.env_id, earlier["env_id"]):
                kept["vector_env"] = earlier["vector_env"]  # which says how to read that --env-id
        layers.add_stored(kept, stored.folder_of(weights) if stored.holds_a_run(stored.folder_of(weights)) else None)
    else:
        return {}
    return earlier


def add_config(layers: Layers, path: Path, defaults: Settings) -> tuple[Json, bool]:
    """Returns its settings, and whether the user has written them: it is no preset, and no program's output."""
    saved = stored.read_settings(path)
    config = configs.as_config(saved, path, defaults)
    is_written = "format_version" in saved
    if path.resolve().is_relative_to(configs.PRESETS.resolve()):
        layers.add(config)
        return config, False
    has_run_files = any(path.parent.glob("events.out.tfevents.*")) or (path.parent / "summary.json").exists()
    is_runs = has_run_files or (path.name == "config.json" and (is_written or any(path.parent.glob("*_model"))))
    layers.add_stored(config, path.parent if is_runs else None)
    return config, not is_written


def yield_to_typed_env(values: dict[str, Any], chosen: dict[str, Any]) -> None:
    """With --evaluate, what is typed for the env wins over what the run kept for its evaluations."""
    env_id = chosen.get("env_id", values["env_id"])
    if not stored.is_same_setting("env_id", env_id, values["env_id"]):
        values.update(eval_env_kwargs={}, eval_wrappers=None)
    if "env_kwargs" in chosen:
        values["env_kwargs"] = laid_over(values["env_kwargs"], values["eval_env_kwargs"])
        values["eval_env_kwargs"] = {}
    if "wrappers" in chosen:
        values["eval_wrappers"] = None


def with_stored_settings(args: AnyArgs, fixed: tuple[str, ...], script_folder: Path) -> AnyArgs:
    """Chosen settings win over --config's, those over an earlier run's, and those over the defaults."""
    args_class: Any = type(args)
    defaults = args_class()
    chosen = chosen_settings(args, defaults)
    given = values_of(defaults) | chosen
    given["resume"] = run_to_resume(given["resume"], given["auto_resume"], given["run_dir"])

    layers = Layers(defaults)
    earlier = add_earlier_run(layers, given, defaults, fixed)
    config: Json = {}
    is_users = False
    if given["config"]:
        config, is_users = add_config(layers, configs.find_config(os.fspath(given["config"]), script_folder), defaults)
    if given["evaluate"]:
        yield_to_typed_env(layers.values, chosen)
    layers.add(chosen)
    values = layers.values | {"resume": given["resume"]}
    values["chosen"] = args.chosen | chosen.keys()
    values["configured"] = frozenset(config if is_users else ())

    for name in SENDING:
        was_on = config.get(name) or (given["resume"] and earlier.get(name))
        if was_on and not values[name] and name not in chosen:
            tell(f"note: a file cannot turn on {flag(name)}; pass it on the command line")
    if given["evaluate"]:
        idle.refuse_training_flags(given, earlier, defaults)
    if given["resume"] and given["init_from"] not in (None, earlier.get("init_from")):
        raise UserError("--init-from has no effect with --resume, which has the run's own weights; drop one of them")
    asked = {name for name in chosen if not is_same(chosen[name], earlier.get(name))}  # more than the run has
    idle_names = idle.settle_idle(values, defaults, asked, earlier if given["resume"] else {})
    vet_code(values, layers.origins)

    all_chosen = values.pop("chosen")
    if not (given["auto_resume"] and given["resume"]):
        return args_class(chosen=all_chosen, caller=args.caller, **values)
    # The command is only being repeated, so what it types is no consent to other code or data.
    merged = args_class(chosen=(all_chosen - chosen.keys()) | asked, caller=args.caller, **values)
    check_same_job(merged, {*chosen, *config}, idle_names, fixed)
    return merged


def load_code_anew(values: dict[str, Any]) -> None:
    for spec in code_specs(values):
        if isinstance(spec, NamedFactory):
            refuse_stale(user_sources(spec), spec.factory)
        else:
            forget_edited(user_sources(spec))


def vet_code(values: dict[str, Any], origins: dict[str, Path | None]) -> None:
    load_code_anew(values)
    specs = code_specs(values)
    for path, value in leaves({name: values.get(name) for name in ("env_kwargs", "eval_env_kwargs", *CALLS)}):
        if isinstance(value, str) and "<not-saved:" in value:
            raise UserError(f"the stored settings lack the value of {path}, which was not saved; give it again")
    if "env_id" in origins:
        values["env_id"] = Stored(values["env_id"], "--env-id", origins["env_id"]).vetted()
    untyped = {name: values[name] for name in origins}
    values |= with_each_call(untyped, lambda name, text: Stored(text, flag(name), origins[name]).vetted())
    if code_specs(values) != specs:  # a stored file was found in another place
        load_code_anew(values)


def check_same_job(args: Settings, given: set[str], idle_names: set[str], fixed: tuple[str, ...]) -> None:
    """--auto-resume repeats one command. A folder that another command has filled is not this one's run."""
    run_dir = Path(str(args.resume))
    wanted = settings_of(args)
    saved = stored.settings_of_run(run_dir)
    shaping = names_with(args, Role.SHAPES)
    if (given & shaping) - {"init_from"} and (record := read_record(run_dir)):
        first = record["history"][0]["settings"]  # what this command leaves unset would have been the default
        inherited = fixed if args.init_from else ()
        for name, default in settings_of(type(args)()).items():
            if name in first and name not in (*given, *inherited, *idle_names):
                wanted[name] = default
                saved[name] = first[name]
    names = [name for name in wanted if name in shaping]
    check_unchanged(wanted, saved, wanted, names, run_dir, "with --auto-resume")
    check_same_identity(run_dir, args, "with --auto-resume")


def check_unchanged(wanted: Json, saved: Json, defaults: Json, names: Iterable[str], folder: Path, when: str) -> None:
    saved = defaults | saved  # an older run lacks the newer flags
    for name in names:
        if name not in saved:
            raise UserError(f"--resume {folder} has no {flag(name)}; resume it with the program that started it")
        if not stored.is_same_setting(name, saved[name], wanted[name]):
            before, now = masked(saved)[name], masked(wanted)[name]
            raise UserError(f"{flag(name)} cannot change from {before} to {now} {when}; drop it, or start a new run")
