"""Rejecting settings that cannot work, alone or together."""

import importlib.util
import operator
import re
from pathlib import Path
from typing import Any

from dqn_vec_runtime.base.devices import CPU, check_room, free_bytes
from dqn_vec_runtime.base.errors import UserError, flag
from dqn_vec_runtime.base.interface import BATCHED, Settings
from dqn_vec_runtime.base.user_code import calls_in
from dqn_vec_runtime.settings.rules import Range, rules_of
from dqn_vec_runtime.settings.wrapper_text import parse_wrapper

MAX_WEIGHTS, MAX_WORKERS, MAX_NAME_BYTES = 10**9, 2048, 200
LEAST_TRANSITION_BYTES = 14  # an action, a reward and two flags
ACTIVATION_BYTES, LARGEST_GPU = 12, 1e11  # a float32 for each of two networks, and its gradient
OWN_FIGURES = {"return", "returns", "capped", "episodic_return"}


def check_settings(args: Settings) -> None:
    check_ranges(args)
    if args.declared.frames:
        check_shift(args)
    check_sizes(args)
    check_names(args)
    check_optional_features(args)


def check_ranges(args: Settings) -> None:
    defaults = type(args)()
    for name, rule in rules_of(args).items():
        value = getattr(args, name)
        default = getattr(defaults, name)
        is_unsigned = type(default) in (int, float) and default >= 0
        allowed = rule.range or (Range() if is_unsigned else None)
        if value is None or allowed is None:
            continue
        for number in value if isinstance(value, tuple) else [value]:
            if number not in allowed:
                raise UserError(f"{flag(name)} {number} is out of range; use {allowed}")


def check_shift(args: Any) -> None:
    if args.random_shift >= args.frame_size:
        frame = f"a frame of --frame-size {args.frame_size}"
        raise UserError(f"--random-shift {args.random_shift} could move {frame} out of view; use less")


def check_sizes(args: Settings) -> None:
    weights = sum(map(operator.mul, args.hidden_sizes, args.hidden_sizes[1:]))
    if weights > MAX_WEIGHTS:
        raise UserError(f"--hidden-sizes asks for {weights:,} weights, over the limit of {MAX_WEIGHTS:,}")
    if args.vector_env == "async" and args.num_envs > MAX_WORKERS:
        raise UserError(f"--num-envs {args.num_envs} is over --vector-env async's limit of {MAX_WORKERS:,} processes")
    if args.buffer_size < (least := args.num_envs * args.n_step):
        steps = "one step" if args.n_step == 1 else f"--n-step {args.n_step} steps"
        cause = f"--buffer-size {args.buffer_size} holds less than {steps} of --num-envs {args.num_envs}"
        raise UserError(f"{cause}; use at least {least}")
    if args.vector_env in BATCHED and args.buffer_size < (least := 2 * args.num_envs):  # one may be all resets
        raise UserError(f"--buffer-size {args.buffer_size} must hold two steps of a batched env; use at least {least}")
    if args.buffer_size < args.batch_size:
        if not args.declared.steps_envs:
            raise UserError(f"--batch-size {args.batch_size} is over the limit of {args.buffer_size:,}; lower it")
        raise UserError(f"--buffer-size {args.buffer_size} is less than --batch-size {args.batch_size}; raise it")
    if not args.evaluate:
        check_room(args.buffer_size, args.buffer_size * LEAST_TRANSITION_BYTES)
        if (needed := args.batch_size * sum(args.hidden_sizes) * ACTIVATION_BYTES) > max(free_bytes(CPU), LARGEST_GPU):
            sizes = f"--batch-size {args.batch_size} with these --hidden-sizes"
            raise UserError(f"{sizes} needs {needed / 1e9:,.0f} GB for one update; lower one of them")


def check_names(args: Settings) -> None:
    if args.resume and args.run_dir and Path(args.resume).resolve() != Path(args.run_dir).resolve():
        raise UserError("--resume carries on in the run's own folder; drop --run-dir, or copy the folder first")
    if not (args.exp_name.isprintable() and args.exp_name.strip(". ")):
        raise UserError(f"--exp-name {args.exp_name!a} cannot name a file; use letters and digits, in UTF-8")
    if len(args.exp_name.encode()) > MAX_NAME_BYTES:
        raise UserError(f"--exp-name is longer than the limit of {MAX_NAME_BYTES} bytes")
    if args.save_best and args.exp_name == "best":
        raise UserError("--exp-name best gives the last model the file name that --save-best needs; use another")
    if taken := OWN_FIGURES & set(args.log_info):
        raise UserError(f"--log-info {min(taken)} would overwrite one of the run's own figures; rename that key")
    for name, texts in calls_in(vars(args)).items():
        for text in texts:
            parse_wrapper(text, option=flag(name))


def require(option: str, package: str, *helpers: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise UserError(f"{option} needs {package}: pip install {' '.join([package, *helpers])}")


def check_optional_features(args: Settings) -> None:
    if args.vector_env == "envpool":
        require("--vector-env envpool", "envpool")
    if args.capture_video:
        require("--capture-video", "moviepy", "pygame-ce")  # the second draws most of Gymnasium's envs
    if args.track and not args.evaluate:
        require("--track", "wandb")
    if args.upload_model and not args.evaluate:
        require("--upload-model", "huggingface_hub")
        check_repo_name(repo_name(args.hf_entity, args.env_id, args.exp_name, args.seed))


def repo_name(entity: str, env_id: str, exp_name: str, seed: int) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{env_id.rpartition(':')[2]}-{exp_name}-seed{seed}")
    return f"{entity}/{name}" if entity else name


def check_repo_name(name: str) -> None:
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError as error:
        raise UserError(f"--upload-model: {error} Change --exp-name or --hf-entity") from None
