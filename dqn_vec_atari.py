# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "gymnasium>=1.4,<2", "numpy>=2", "tensorboard>=2.20", "torch>=2.11,<2.14", "tyro>=1.0.17,<2",
#     "ale-py>=0.12.1,<0.13", "opencv-python-headless>=4.10", "stable-baselines3>=2.9,<3",
# ]
# ///
# SPDX-License-Identifier: MIT
"""Atari DQN for any number of vectorized envs: --num-envs changes the speed and nothing about the schedule.

The algorithm is `train`, at the bottom, and `Agent.loss`. Lengths and frequencies count all envs' transitions.
"""

import copy
import difflib
import errno
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import io
import itertools
import json
import math
import multiprocessing
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import zipfile
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args, get_origin

import ale_py
import cv2
import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, FireResetEnv, MaxAndSkipEnv, NoopResetEnv
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.utils.tensorboard import SummaryWriter

# ---- Settings ----------------------------------------------------------------------------------------------------


def parse_count(text: str) -> int:
    """A whole number, also when written as 1e6."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise ValueError(f"{text!r} is not a whole number")


def flag_parser(metavar: str, parse: Callable[[str], Any]) -> Any:
    return tyro.constructors.PrimitiveConstructorSpec(
        1, metavar, lambda words: parse(words[0]), lambda _: True, lambda value: [json.dumps(value)]
    )


Count = Annotated[int, flag_parser("INT", parse_count)]
Json = Annotated[dict[str, Any], flag_parser("JSON", json.loads)]


@dataclass
class Args:
    """Atari DQN for any number of vectorized envs. Every step count is in transitions, summed over all envs."""

    exp_name: str = Path(__file__).stem
    """names the run folder and the model file"""
    seed: Count = 1
    """decides the weights, exploration, sampling and every env's episodes"""
    torch_deterministic: bool = True
    """restrict cuDNN to deterministic kernels"""
    cuda: bool = True
    """use CUDA when it is there"""
    device: str | None = None
    """cpu, cuda, cuda:1 or mps; overrides --cuda"""
    torch_threads: Count = 0
    """CPU threads for torch; 0 lets torch choose"""
    compile: bool = False
    """compile the whole update, as a CUDA graph on a GPU"""
    precision: Literal["fp32", "bf16"] = "fp32"
    """number format of the network's arithmetic; weights and Adam stay in float32"""

    env_id: str = "BreakoutNoFrameskip-v4"
    """a Gymnasium id, module:Id-v0, or path/to/file.py:ClassOrFactory"""
    env_kwargs: Json = field(default_factory=dict)
    """the env's constructor arguments, as a JSON object"""
    num_envs: Count = 8
    """envs stepped together"""
    vector_env: Literal["sync", "async", "ale"] = "sync"
    """step the envs in this process, in one process each, or on ALE's own threads"""
    frame_size: Count = 84
    """side of the grey frames, at least 36"""
    clip_rewards: bool = True
    """learn from the sign of each reward; logged returns are never clipped"""

    total_timesteps: Count = 10_000_000
    """length of the run"""
    learning_rate: float = 1e-4
    """Adam's step size"""
    buffer_size: Count = 1_000_000
    """transitions kept for replay, over all envs"""
    gamma: float = 0.99
    """discount per step"""
    tau: float = 1.0
    """how far a sync moves the target network; 1 copies"""
    target_network_frequency: Count = 1_000
    """transitions between target syncs"""
    batch_size: Count = 32
    """transitions in one update"""
    start_e: float = 1.0
    """epsilon at the start"""
    end_e: float = 0.01
    """epsilon once it has fallen"""
    exploration_fraction: float = 0.1
    """share of the run over which epsilon falls"""
    learning_starts: Count = 80_000
    """transitions before updates and syncs begin"""
    train_frequency: Count = 4
    """transitions between updates"""

    gradient_steps: Count = 1
    """updates made at each --train-frequency boundary"""
    n_step: Count = 1
    """rewards summed before a target bootstraps"""
    double_dqn: bool = False
    """the online network picks the action that the target network values"""
    hidden_sizes: tuple[int, ...] = (512,)
    """widths of the fully connected hidden layers"""
    layer_norm: bool = False
    """LayerNorm in each fully connected hidden layer"""
    anneal_lr: bool = False
    """lower the learning rate linearly to 0"""
    normalize_obs: bool = False
    """scale observations by their running mean and variance"""
    huber: bool = False
    """Huber loss in place of the squared error"""
    max_grad_norm: float = 0.0
    """clip the gradient to this norm; 0 does not clip"""

    log_frequency: Count = 1_000
    """transitions between logs of loss and speed; 0 for none"""
    eval_frequency: Count = 0
    """transitions between evaluations; 0 evaluates at the end only"""
    eval_episodes: Count = 10
    """episodes in an evaluation"""
    eval_epsilon: float = 0.01
    """chance of a random action in evaluation"""
    eval_max_steps: Count = 27_000
    """steps after which an evaluation episode is cut off"""
    checkpoint_frequency: Count = 100_000
    """transitions between checkpoints; 0 saves only when the run ends or stops"""
    keep_checkpoints: Count = 2
    """how many of the newest checkpoints to keep"""
    save_model: bool = False
    """write {exp_name}.cleanrl_model into the run folder"""
    capture_video: bool = False
    """record the first env into videos/{run_name}"""
    track: bool = False
    """mirror the logs to Weights & Biases"""
    wandb_project_name: str = "cleanRL"
    """W&B project"""
    wandb_entity: str | None = None
    """W&B user or team"""
    upload_model: bool = False
    """save the model and upload it to the Hugging Face Hub"""
    hf_entity: str = ""
    """Hub user or organisation"""

    config: str | None = None
    """a JSON file, such as presets/NAME.json or a run's config.json; typed flags win"""
    run_dir: str | None = None
    """this run's folder, by default runs/{env_id}__{exp_name}__{seed}__{time}"""
    resume: str | None = None
    """carry on the run in this folder, with its settings"""
    evaluate: str | None = None
    """score a run folder, a checkpoint or a .cleanrl_model, without training"""
    files_read: tyro.conf.Suppress[bool] = False  # whether the files named above are already merged in


FORMAT_VERSION = 1  # of config.json, summary.json and checkpoints
NOT_SAVED = ("config", "run_dir", "resume", "evaluate", "files_read")
FIXED_ON_RESUME = ("env_id", "env_kwargs", "num_envs", "seed", "buffer_size", "hidden_sizes", "layer_norm",
                   "normalize_obs", "frame_size", "clip_rewards")  # fmt: skip
AT_LEAST_ONE = ("num_envs", "total_timesteps", "buffer_size", "target_network_frequency", "batch_size", "n_step",
                "train_frequency", "gradient_steps", "eval_episodes", "eval_max_steps", "keep_checkpoints")  # fmt: skip
AT_MOST_ONE = ("gamma", "tau", "start_e", "end_e", "eval_epsilon")
CPU = torch.device("cpu")
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False,
                        "maximize": False}  # fmt: skip
FRAME_STACK, FRAME_SKIP, NOOP_MAX = 4, 4, 30
PIECE_BYTES = 2**25  # of the files that hold a checkpoint's frames
AnyArgs = TypeVar("AnyArgs", bound=Args)
T = TypeVar("T")


class UserError(Exception):
    """Something the user can put right, reported in one line without a traceback."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def tell(message: str) -> None:
    """Print a note or warning, over the progress bar if there is one."""
    print(("\r\033[K" if sys.stderr.isatty() else "") + message, file=sys.stderr, flush=True)


def settings_of(args: Args) -> dict[str, Any]:
    """What config.json holds, as plain JSON values."""
    return json.loads(json.dumps({name: value for name, value in asdict(args).items() if name not in NOT_SAVED}))


def like_default(value: Any, default: Any) -> Any:
    """`value` in the type of the setting's default, or a ValueError."""
    if type(default) is int:
        return parse_count(str(value))
    if type(default) is float:
        return float(str(value))
    if type(default) is tuple and isinstance(value, list):
        return tuple(parse_count(str(item)) for item in value)
    if type(value) is type(default) or (default is None and type(value) in (str, int, float)):
        return value
    raise ValueError(f"{json.dumps(value)} is not of the same kind as the default, {json.dumps(default)}")


def check_choice(args: Args, name: str, value: Any) -> None:
    kind = next(setting.type for setting in fields(args) if setting.name == name)
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise UserError(f"{flag(name)} {value!r} is not one of {', '.join(get_args(kind))}")


def read_config(path: Path, defaults: Args) -> dict[str, Any]:
    def by_name(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for index, (key, _) in enumerate(pairs) if key in dict(pairs[:index])]:
            raise ValueError(f"{repeated[0]!r} is given twice")
        return dict(pairs)

    try:
        saved = json.loads(path.read_bytes(), object_pairs_hook=by_name)  # given bytes, json handles BOMs and UTF-16
        if not isinstance(saved, dict):
            raise ValueError('expected a JSON object such as {"gamma": 0.99}')
        saved = by_name([(key.strip(" -").lower().replace("-", "_"), value) for key, value in saved.items()])
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the settings in {path}: {error}") from None
    if (version := saved.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UserError(f"{path} has format_version {version!r}; this script reads {FORMAT_VERSION}")
    known = settings_of(defaults)
    for name, value in saved.items():
        if name not in known:
            hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
            raise UserError(f"{path}: {name!r} is not a setting that this script reads from a file{hint}")
        try:
            saved[name] = like_default(value, getattr(defaults, name))
            check_choice(defaults, name, value)
        except ValueError as error:
            raise UserError(f"{path}: {flag(name)}: {error}") from None
    return saved


def saved_settings(args: Args) -> dict[str, Any]:
    """The settings in the files that --resume, --evaluate and --config name."""
    if args.resume and args.evaluate:
        raise UserError("--resume trains and --evaluate does not; give one of them")
    paths = []
    if args.resume:
        paths.append(Path(args.resume, "config.json"))
        if not paths[0].is_file():
            raise UserError(f"--resume {args.resume} has no config.json; give the folder of a run")
    if args.evaluate:
        folder = Path(args.evaluate) if Path(args.evaluate).is_dir() else Path(args.evaluate).parent
        folder = folder.parent if folder.name == "checkpoints" else folder
        if Path(args.evaluate).exists():  # CleanRL's folders have no config.json, and any folder may have another's
            paths += [path for path in folder.glob("config.json") if b'"format_version"' in path.read_bytes()]
    if args.config:
        paths.append(Path(args.config))
    saved = {name: value for path in paths for name, value in read_config(path, type(args)()).items()}
    # A run is scored on the machine at hand, and recorded only on request.
    return saved | {"device": None, "capture_video": False} if args.evaluate else saved


def parse_flags(options_class: type[T], argv: list[str] | None, **more: Any) -> T:
    """tyro's parser, with its complaints cut to one line."""
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            return tyro.cli(options_class, args=argv, **more)
    except SystemExit as stop:
        if not stop.code:
            raise
        # tyro draws a box, whose first paragraph holds the cause.
        box = re.sub(r"\x1b\[[\d;]*m", "", complaint.getvalue()).partition("\n")[2]
        raise UserError(box.partition("──")[0].replace("│", "").strip(" \n╰") + " (see --help)") from None


def parse_args(argv: list[str] | None = None, args_class: type[AnyArgs] = Args) -> AnyArgs:  # type: ignore[assignment]
    """The command line's settings. Typed flags win over files, and files over defaults."""
    args = parse_flags(args_class, argv)
    if saved := saved_settings(args):
        args = parse_flags(args_class, argv, default=args_class(**saved))
    return replace(args, files_read=True)


def checked(args: AnyArgs) -> AnyArgs:
    """Complete settings that can work, or a UserError before anything has started."""
    defaults = asdict(type(args)())
    if not args.files_read:  # built in Python, where a value other than the default counts as typed
        typed = {name: value for name, value in asdict(args).items() if value != defaults[name]}
        args = replace(type(args)(**saved_settings(args) | typed), files_read=True)
    for name, value in asdict(args).items():
        check_choice(args, name, value)
        if type(defaults[name]) in (int, float):
            try:
                args = replace(args, **{name: (value := like_default(value, defaults[name]))})  # 1e6, or numpy's
            except ValueError as error:
                raise UserError(f"{flag(name)}: {error}") from None
        low, high = int(name in AT_LEAST_ONE), 1 if name in AT_MOST_ONE else math.inf
        is_unsigned = type(defaults[name]) in (int, float) and defaults[name] >= 0
        if is_unsigned and not (low <= value <= high and abs(value) < 2**63):
            allowed = f"from {low} to 1" if high == 1 else f"a finite number of at least {low}"
            raise UserError(f"{flag(name)} {value} is out of range; use {allowed}")
    if args.frame_size < 36:
        raise UserError(f"--frame-size {args.frame_size} is too small for the convolutions; use at least 36")
    if args.tau == 0:
        raise UserError("--tau 0 would never move the target network; use more than 0, up to 1")
    if min(args.hidden_sizes, default=1) < 1:
        raise UserError(f"--hidden-sizes {' '.join(map(str, args.hidden_sizes))} has an empty layer; use at least 1")
    if not isinstance(args.env_kwargs, dict):
        raise UserError(f"--env-kwargs {json.dumps(args.env_kwargs)} is not a JSON object such as '{{\"size\": 4}}'")
    if args.buffer_size < (least := args.num_envs * args.n_step):
        steps = "one step" if args.n_step == 1 else f"--n-step {args.n_step} steps"
        raise UserError(f"--buffer-size {args.buffer_size} holds less than {steps} of --num-envs {args.num_envs}; "
                        f"use at least {least}")  # fmt: skip
    if args.buffer_size < args.batch_size:
        raise UserError(f"--buffer-size {args.buffer_size} is less than --batch-size {args.batch_size}; raise it")
    if args.resume and args.run_dir and Path(args.resume).resolve() != Path(args.run_dir).resolve():
        raise UserError("--resume carries on in the run's own folder; drop --run-dir, or copy the folder first")
    for name, package in [("capture_video", "moviepy"), ("track", "wandb"), ("upload_model", "huggingface_hub")]:
        trains_only = args.evaluate and name != "capture_video"
        if getattr(args, name) and not trains_only and importlib.util.find_spec(package) is None:
            more = " pygame-ce" if name == "capture_video" else ""  # which draws most of Gymnasium's envs
            raise UserError(f"{flag(name)} needs {package}: pip install {package}{more}")
    return args


def choose_device(args: Args) -> torch.device:
    name = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    present = ["cpu"] + ["mps"] * torch.backends.mps.is_available() + ["cuda"] * torch.cuda.is_available()
    present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in present:
        raise UserError(f"--device {name} is not available; this machine has {', '.join(present)}")
    if args.precision == "bf16" and name == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2":
        tell("warning: this CPU has no bfloat16 arithmetic, so --precision bf16 is slower than fp32")
    return torch.device(name)


# Random streams. Each comes from (--seed, its number), so that none overlaps another or a neighbouring seed's.
TRAIN_EPISODES, EVAL_EPISODES, EXPLORATION, EVAL_EXPLORATION, SAMPLING = range(5)


def derive_seed(seed: int, *stream: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0]) >> 1  # any env takes 31 bits


# ---- Envs --------------------------------------------------------------------------------------------------------


def find_env(env_id: str) -> str | gym.envs.registration.EnvSpec:
    """What `gym.make` needs for --env-id, after importing the file or module that it names."""
    source, _, name = env_id.rpartition(":")
    if source.lower().endswith(".py"):
        path = Path(source).expanduser().resolve()
        if not path.is_file():
            raise UserError(f"--env-id {env_id}: there is no file {path}")
        module_name = "user_env_" + re.sub(r"\W", "_", str(path))
        if module_name not in sys.modules:
            sys.path.append(str(path.parent))  # the file may import its neighbours
            loader = importlib.machinery.SourceFileLoader(module_name, str(path))
            spec = importlib.util.spec_from_file_location(module_name, path, loader=loader)
            sys.modules[module_name] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
            try:
                loader.exec_module(sys.modules[module_name])
            except BaseException:
                del sys.modules[module_name]
                raise
        if callable(factory := getattr(sys.modules[module_name], name, None)):
            return gym.envs.registration.EnvSpec(name, factory)
        if name not in gym.registry:
            raise UserError(f"--env-id {env_id}: {path.name} has no class or function named {name!r}")
    elif name.lower().endswith(".py"):
        raise UserError(f"--env-id {env_id} names no class; use {env_id}:ClassName")
    elif source:
        if "" not in sys.path:
            sys.path.append("")  # an installed command does not look in the working folder by itself
        try:
            importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise  # a missing import inside the user's module
            raise UserError(f"--env-id {env_id}: there is no module named {source!r}") from None
    return name


def load_env(args: Args, video_dir: Path | None, **kwargs: Any) -> gym.Env:
    """The env that --env-id names. Errors raised by its own code keep their traceback."""
    kwargs |= args.env_kwargs | ({"render_mode": "rgb_array"} if video_dir else {})
    try:
        spec = find_env(args.env_id)
        if not isinstance(spec, str) and callable(spec.entry_point):
            try:
                own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
                inspect.signature(spec.entry_point).bind(**own)
            except TypeError as error:
                culprit = "--capture-video" if "render_mode" in str(error) else "--env-kwargs"
                raise UserError(f"{culprit} does not fit {args.env_id}: {error}") from None
        env = gym.make(spec, disable_env_checker=True, **kwargs)
    except gym.error.Error as error:
        raise UserError(f"--env-id {args.env_id}: {error}") from None
    except TypeError as error:
        if unknown := [key for key in kwargs if f"unexpected keyword argument {key!r}" in str(error)]:
            raise UserError(f"--env-kwargs: {args.env_id} takes no argument {unknown[0]!r}") from None
        raise
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise UserError(f"--env-id {args.env_id} has actions {env.action_space}; DQN needs Discrete ones")
    if video_dir:
        if env.render_mode != "rgb_array":
            raise UserError(f"--capture-video needs render_mode 'rgb_array', which {args.env_id} does not offer")
        earlier = len(list(video_dir.glob("*.mp4")))  # a resumed run must not overwrite them
        prefix = f"rl-video-{earlier}" if earlier else "rl-video"
        env = gym.wrappers.RecordVideo(env, str(video_dir), name_prefix=prefix)
    return env


class Episode(NamedTuple):
    score: float
    length: int
    capped: bool  # cut off by --eval-max-steps


class Game(gym.Wrapper):
    """Sits under the Atari wrappers, where every screen and raw reward passes, and keeps the whole game's record."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score, self.length = 0.0, 0  # `length` counts the agent's steps
        self.over, self.capped = True, False
        self.finished: Episode | None = None
        self.screens: deque[np.ndarray] = deque(maxlen=2)

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        screen, reward, terminated, truncated, info = self.env.step(action)
        self.screens.append(screen)
        self.score += float(reward)
        self.over = terminated or truncated
        return screen, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if self.length:  # a game that ended during its opening no-ops was never played
            self.finished = Episode(self.score, self.length, self.capped)
        screen, info = self.env.reset(seed=seed, options=options)
        self.screens.extend([screen, screen])
        self.score, self.length, self.over, self.capped = 0.0, 0, False, False
        return screen, info


def add_atari_wrappers(env: gym.Env) -> gym.Env:
    meanings = env.get_wrapper_attr("get_action_meanings")()
    if meanings[0] == "NOOP":
        env = NoopResetEnv(env, noop_max=NOOP_MAX)
    env = EpisodicLifeEnv(MaxAndSkipEnv(env, skip=FRAME_SKIP))
    return FireResetEnv(env) if meanings[1:2] == ["FIRE"] and len(meanings) >= 3 else env


class SeededEnv(gym.Wrapper):
    """Starts each game from a known state, so that replaying its actions rebuilds the env without pickling it.

    An env that remembers things between episodes keeps them in a dict attribute `run_state`, as JSON values. That
    dict is told the env's place in the run, and is part of the known state.
    """

    def __init__(self, env: gym.Env, args: Args, index: int, num_envs: int, evaluation: bool) -> None:
        space, shape = env.observation_space, env.observation_space.shape or ()
        if space.dtype != np.uint8 or not (len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})):
            raise UserError(f"--env-id {args.env_id} has observations {space}; this script needs grey or RGB uint8 "
                            "images, and dqn_vec.py takes the rest")  # fmt: skip
        if getattr(env.unwrapped, "_frameskip", 1) != 1:
            raise UserError(f"--env-id {args.env_id} skips frames, and so do the wrappers; give it frameskip=1")
        self.game, self.is_atari = Game(env), hasattr(env.unwrapped, "ale")  # other pixel envs are left as they are
        super().__init__(add_atari_wrappers(self.game) if self.is_atari else self.game)
        self.seed_stream = (args.seed, EVAL_EPISODES if evaluation else TRAIN_EPISODES)
        self.next_episode, self.num_envs = index, num_envs  # env i plays episodes i, i + num_envs, ...
        self.run_state = env.get_wrapper_attr("run_state") if env.has_wrapper_attr("run_state") else {}
        self.run_state.update(seed=args.seed, env_index=index, num_envs=num_envs, evaluation=evaluation)
        self.saved: dict[str, Any] | None = None  # set on resume, for the next reset
        self.first_action = int(env.action_space.start)  # type: ignore[attr-defined]
        self.action_space = gym.spaces.Discrete(env.action_space.n)  # type: ignore[attr-defined]
        self.cap = args.eval_max_steps if evaluation else math.inf
        self.observation_space = gym.spaces.Box(0, 255, (args.frame_size, args.frame_size), np.uint8)
        self.size, self.clip_rewards = (args.frame_size, args.frame_size), args.clip_rewards
        # Seeding an emulator reloads its ROM, so in training later games start from a snapshot of it instead.
        self.emulator = env.unwrapped.ale if isinstance(env.unwrapped, ale_py.AtariEnv) and not evaluation else None

    def encode(self, screen: np.ndarray) -> np.ndarray:
        """One small grey frame. `Envs` and the replay do the stacking."""
        if screen.ndim == 3:
            screen = screen if screen.shape[2] in (1, 3) else screen.transpose(1, 2, 0)
            screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.shape[2] == 3 else screen[:, :, 0]
        return cv2.resize(screen, self.size, interpolation=cv2.INTER_AREA)

    def true_frame(self) -> np.ndarray:
        """The frame as it is now. Where a game ends in mid-skip or during a reset, the wrappers return a stale one."""
        return self.encode(np.maximum(*self.game.screens) if self.is_atari else self.game.screens[-1])

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        screen, reward, terminated, truncated, info = self.env.step(int(action) + self.first_action)
        self.game.length += 1
        frame = self.true_frame() if self.game.over else self.encode(screen)
        if self.game.length >= self.cap and not self.game.over:
            truncated = self.game.capped = self.game.over = True
        if self.clip_rewards and math.isfinite(reward):  # `Envs` reports the others
            reward = np.sign(float(reward))
        return frame, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        saved, self.saved = self.saved, None
        if saved:
            return self.rebuild(**saved)
        start, seed = None, None
        if self.game.over:  # otherwise a life was lost, and the game goes on
            snapshot = None
            if self.emulator and self.next_episode >= self.num_envs:
                state = self.emulator.cloneState(include_rng=True).serialize()
                snapshot = [state.hex(), self.np_random.bit_generator.state]
            else:
                seed = derive_seed(*self.seed_stream, self.next_episode)
            start = json.dumps([self.next_episode, self.run_state, snapshot])
            self.next_episode += self.num_envs
            self.set_wrapper_attr("was_real_done", True, force=False)  # or EpisodicLifeEnv would play on
        info = self.env.reset(seed=seed)[1]
        report, self.game.finished = Report(start, self.game.finished), None
        return self.true_frame(), info | {"report": report}

    def rebuild(self, start: str, actions: list[int], expected: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        self.next_episode, run_state, snapshot = json.loads(start)
        self.run_state.update(run_state)
        if snapshot and self.emulator:
            self.emulator.restoreState(ale_py.ALEState(bytes.fromhex(snapshot[0])))
            self.np_random.bit_generator.state = snapshot[1]
        frame, info = self.reset()
        for action in actions:
            frame, _, terminated, truncated, _ = self.step(action)
            if self.game.over:
                break
            if terminated or truncated:
                frame = self.reset()[0]
        if self.game.over or not np.array_equal(frame, expected):
            self.game.over, self.game.length = True, 0
            return self.reset()
        return frame, info


class Report(NamedTuple):
    """What a reset tells the main process."""

    start: str | None  # the known state of the episode that begins
    finished: Episode | None


def prepare_worker() -> None:
    """Ctrl-C reaches the whole process group, but the main process decides when its workers stop."""
    if multiprocessing.current_process().name.startswith("Worker<"):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def ale_settings(env_id: str) -> dict[str, Any] | None:
    """The registered arguments of one of ALE's ids, or None for another env."""
    name = env_id.rpartition(":")[2]
    for spec in reversed(gym.registry.values()):
        if spec.entry_point == "ale_py.env:AtariEnv" and name in (spec.id, spec.id.rpartition("-v")[0]):
            return spec.kwargs
    return None


def make_env(args: Args, index: int, num_envs: int, evaluation: bool, video_dir: Path | None) -> gym.Env:
    prepare_worker()
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # also makes a spawned worker import ALE's ids
    cv2.setNumThreads(0)  # frames are too small to share out
    # Only the wrappers skip frames, whatever the id. Grey screens are cheaper to pool and resize than RGB ones.
    kwargs = {"frameskip": 1, "obs_type": "grayscale"} if ale_settings(args.env_id) else {}
    return SeededEnv(load_env(args, video_dir, **kwargs), args, index, num_envs, evaluation)


class NativeEnvs:
    """ALE's threaded vector env, made to answer as a SyncVectorEnv of SeededEnvs does."""

    OPTIONS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")

    def __init__(self, args: Args) -> None:
        if (settings := ale_settings(args.env_id)) is None:
            raise UserError(f"--vector-env ale runs only ALE's games, and --env-id {args.env_id} is not one")
        if unknown := [key for key in args.env_kwargs if key not in self.OPTIONS]:
            raise UserError(f"--env-kwargs: --vector-env ale takes {', '.join(self.OPTIONS)}, and not {unknown[0]!r}")
        if args.capture_video:
            tell("note: --vector-env ale cannot render, so --capture-video records the final evaluation only")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        options = {key: settings[key] for key in self.OPTIONS} | args.env_kwargs
        self.vector = ale_py.AtariVectorEnv(
            settings["game"], args.num_envs, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP, stack_num=1,
            img_height=args.frame_size, img_width=args.frame_size, frameskip=FRAME_SKIP, noop_max=NOOP_MAX,
            life_loss_info=True, reward_clipping=False, **options,  # the raw score is reported nowhere else
        )  # fmt: skip
        self.single_observation_space = gym.spaces.Box(0, 255, (args.frame_size, args.frame_size), np.uint8)
        self.single_action_space, self.close = self.vector.single_action_space, self.vector.close
        self.args, self.games = args, np.arange(args.num_envs)  # the number of each env's game

    def set_attr(self, _name: str, saved: list[dict[str, Any]]) -> None:
        """These emulators cannot be restored, so a resumed run goes on with the next games."""
        self.games = np.array([json.loads(env["start"])[0] for env in saved]) + self.args.num_envs
        tell("note: --vector-env ale cannot restore running games, so fresh ones start")

    def start(self, env: int) -> str:
        return json.dumps([int(self.games[env]), {}, None])

    def reset(self) -> tuple[np.ndarray, dict[str, Any]]:
        seeds = [derive_seed(self.args.seed, TRAIN_EPISODES, game) for game in self.games.tolist()]
        frames, info = self.vector.reset(seed=np.array(seeds, np.int32))
        self.scores, self.lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
        self.frame_numbers = info["episode_frame_number"]
        return frames[:, 0], info | {"report": [Report(self.start(env), None) for env in range(len(seeds))]}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        frames, rewards, terminated, truncated, info = self.vector.step(actions)
        self.scores += rewards
        self.lengths += 1
        reports, final_frames = [Report(None, None)] * len(frames), list(frames[:, 0])
        # A lost life is reported as an end too, but there the frame count goes on rising.
        game_over = (terminated | truncated) & (info["episode_frame_number"] <= self.frame_numbers)
        for env in game_over.nonzero()[0].tolist():
            self.games[env] += self.args.num_envs
            reports[env] = Report(self.start(env), Episode(float(self.scores[env]), int(self.lengths[env]), False))
            final_frames[env], self.scores[env], self.lengths[env] = info["final_obs"][env, 0], 0, 0
        self.frame_numbers = info["episode_frame_number"]
        rewards = np.sign(rewards) if self.args.clip_rewards else rewards
        return frames[:, 0], rewards, terminated, truncated, info | {"report": reports, "final_obs": final_frames}


def make_vector_env(args: Args, factories: list[Callable[[], gym.Env]], evaluation: bool) -> Any:
    if args.vector_env == "ale" and not evaluation:  # evaluation needs seeded games and a screen
        return NativeEnvs(args)
    backend = gym.vector.AsyncVectorEnv if args.vector_env == "async" else gym.vector.SyncVectorEnv
    # The default mode spends a step on each reset, and that step is no transition.
    return backend(factories, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class Step(NamedTuple):
    """One transition of each env. Its observations are single frames, not stacks."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_obs: np.ndarray  # where an episode ended, its final observation and not the next one's first
    terminated: np.ndarray
    done: np.ndarray  # terminated or truncated
    finished: dict[int, Episode]  # by env
    info: dict[str, Any]


class Envs:
    """A vector env that yields whole transitions, and keeps here, safe from a crashing env, what rebuilds it."""

    obs: np.ndarray  # what to act on next

    def __init__(
        self, args: Args, video_dir: Path | None = None, evaluation: bool = False, make: Callable = make_env
    ) -> None:
        self.args, self.make, self.evaluation = args, make, evaluation
        self.num_envs = n = min(args.num_envs, args.eval_episodes) if evaluation else args.num_envs
        factories: list = [partial(make, args, i, n, evaluation, video_dir if i == 0 else None) for i in range(n)]
        self.vector = make_vector_env(args, factories, evaluation)
        self.workers = getattr(self.vector, "processes", [])
        self.obs_shape = (FRAME_STACK, *self.vector.single_observation_space.shape)
        self.obs = np.zeros((n, *self.obs_shape), np.uint8)
        self.num_actions = int(self.vector.single_action_space.n)
        self.steps = 0
        self.waiting = False  # inside a call to the envs, or one failed

    def ask(self, method: Callable, *arguments: Any) -> Any:
        self.waiting = True
        try:
            return method(*arguments)
        except (EOFError, ConnectionError):
            if self.workers:
                raise UserError(f"an env's worker process died after step {self.steps}") from None
            raise

    def reset(self) -> None:
        obs, info = self.ask(self.vector.reset)
        self.waiting = False
        self.check_finite(self.steps, observation=obs)
        self.show(obs, np.ones(self.num_envs, bool))
        self.starts = [report.start for report in info["report"]]
        self.actions: list[list[int]] = [[] for _ in self.starts]  # since each env's start

    def show(self, obs: np.ndarray, is_first: np.ndarray) -> None:
        """Push the newest frames onto the stacks. An episode's first frame fills its whole stack."""
        self.latest, self.obs = obs, np.concatenate([self.obs[:, 1:], obs[:, None]], axis=1)
        self.obs[is_first] = obs[is_first, None]

    def step(self, actions: np.ndarray) -> Step:
        obs, rewards, terminated, truncated, info = self.ask(self.vector.step, actions)
        done, next_obs = terminated | truncated, obs
        ended = done.nonzero()[0].tolist()
        if ended:
            next_obs = obs.copy()
            next_obs[ended] = [info["final_obs"][env] for env in ended]
            self.check_finite(self.steps + self.num_envs, observation=obs)
        self.check_finite(self.steps + self.num_envs, observation=next_obs, reward=rewards)
        self.waiting = False
        step = Step(self.latest, actions, rewards, next_obs, terminated, done, {}, info)
        for log, action in zip(self.actions, actions.tolist(), strict=True):
            log.append(action)
        for env in ended:
            start, finished = info["report"][env]
            if start:
                self.starts[env], self.actions[env] = start, []
            if finished:
                step.finished[env] = finished
        self.steps += self.num_envs
        self.show(obs, done)
        return step

    def check_finite(self, step: int, **arrays: np.ndarray) -> None:
        for name, values in arrays.items():
            if np.count_nonzero(np.isfinite(values)) < values.size:
                env = int(np.argwhere(~np.isfinite(values))[0, 0])
                when = f"{'evaluation ' * self.evaluation}step {max(0, step - self.num_envs + env + 1)}"
                raise UserError(f"env {env} of {self.args.env_id} gave a NaN or infinite {name} at {when}")

    def state_dict(self) -> dict[str, Any]:
        actions = [torch.tensor(log, dtype=torch.int32) for log in self.actions]
        arrays = {"obs": torch.tensor(self.obs), "latest": torch.tensor(self.latest)}
        return {"steps": self.steps, "starts": self.starts, "actions": actions} | arrays

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray:
        """Rebuild the running episodes. Returns which envs had to start a fresh one."""
        logs = [log.tolist() for log in state["actions"]]
        saved = zip(state["starts"], logs, state["latest"].numpy(), strict=True)
        episodes = [{"start": start, "actions": log, "expected": obs} for start, log, obs in saved]
        self.ask(self.vector.set_attr, "saved", episodes)
        self.steps = state["steps"]
        self.reset()
        fresh = np.array([not new or new != old for new, old in zip(self.starts, state["starts"], strict=True)])
        for env in np.flatnonzero(~fresh):
            self.obs[env], self.actions[env] = state["obs"][env].numpy(), logs[env]
        return fresh

    def close(self) -> None:
        if not (self.workers and self.waiting):  # after a failed call, asking workers to close would hang
            with suppress(EOFError, ConnectionError):
                self.vector.close()
        for worker in self.workers:
            worker.kill()
            worker.join()
        self.vector.closed = True


# ---- Network -----------------------------------------------------------------------------------------------------


class RunningNorm(nn.Module):
    """Scales inputs by the mean and variance of all that it was shown. Being buffers, both travel with the model."""

    mean: Tensor
    var: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...], min_var: float) -> None:
        super().__init__()
        self.min_var = min_var
        self.register_buffer("mean", torch.zeros(1, *shape))
        self.register_buffer("var", torch.ones(1, *shape))
        self.register_buffer("count", torch.zeros(()))

    def observe(self, x: Tensor) -> None:
        share = len(x) / self.count.add_(len(x))
        delta = x - self.mean
        shift = delta.mean(0, keepdim=True) * share
        self.var.lerp_(delta.square_().mean(0, keepdim=True), share).sub_(shift.square()).clamp_(min=0)
        self.mean.add_(shift)

    def forward(self, x: Tensor) -> Tensor:
        # The clip keeps a feature that has hardly varied yet from swamping the others.
        return ((x - self.mean) * (self.var + self.min_var).rsqrt()).clamp(-10, 10)


def dense_layers(args: Args, inputs: int, outputs: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in args.hidden_sizes:
        layers += [nn.Linear(inputs, width), *([nn.LayerNorm(width)] if args.layer_norm else []), nn.ReLU(inplace=True)]
        inputs = width
    return [*layers, nn.Linear(inputs, outputs)]


class QNetwork(nn.Module):
    def __init__(self, args: Args, obs_shape: tuple[int, ...], num_actions: int) -> None:
        super().__init__()
        self.num_actions, self.bf16 = num_actions, args.precision == "bf16"
        self.norm = RunningNorm(obs_shape, min_var=25.0**2) if args.normalize_obs else None  # in grey levels
        side = ((obs_shape[1] - 8) // 4 - 3) // 2 - 1  # of the last convolution's output: 7 for 84
        self.network = nn.Sequential(
            nn.Conv2d(obs_shape[0], 32, 8, stride=4), nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, stride=2), nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3, stride=1), nn.ReLU(inplace=True),
            nn.Flatten(), *dense_layers(args, 64 * side * side, num_actions),
        )  # fmt: skip
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def scale(self, obs: Tensor) -> Tensor:
        pixels = torch.stack(obs.unbind(1), -1).permute(0, 3, 1, 2).float()  # the quick way to channels_last
        return self.norm(pixels) if self.norm else pixels.div_(255)

    def forward(self, obs: Tensor) -> Tensor:
        with torch.autocast(obs.device.type, torch.bfloat16, enabled=self.bf16):
            return self.network(self.scale(obs)).float()


# ---- Replay ------------------------------------------------------------------------------------------------------


class Batch(NamedTuple):
    obs: Tensor
    actions: Tensor
    returns: Tensor  # the discounted sum of up to n rewards
    next_obs: Tensor  # the observation after the last of them
    discounts: Tensor  # the weight of its value: gamma ** steps, or 0 after termination


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = math.inf
    with suppress(AttributeError, ValueError, OSError):  # each line that this system supports narrows the answer
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        free = 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))  # a container's limit
    return free


def place_replay(size: int, needed: int, device: torch.device) -> torch.device:
    """Where a buffer of `needed` bytes goes: on the device if that leaves room to train, else in host memory."""
    if device.type == "cuda" and needed < 0.8 * free_bytes(device):
        return device
    if needed > (free := free_bytes(CPU)):
        raise UserError(f"--buffer-size {size} needs {needed:,} bytes ({needed / 1e9:.1f} GB) and {free:,} bytes "
                        f"({free / 1e9:.1f} GB) are available; lower it")  # fmt: skip
    return CPU


def allocate(shape: tuple[int, ...], dtype: type, device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))  # unlike torch, numpy takes memory only as it is written
    return torch.zeros(shape, dtype=getattr(torch, dtype.__name__), device=device)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device == CPU else tensor.to(device, non_blocking=device.type == "cuda")


def put(array: Tensor, slots: slice, values: np.ndarray) -> None:
    if array.is_cpu:
        array.numpy()[slots] = values  # numpy's indexing has a fraction of torch's overhead
    else:
        array[slots] = send(values, array.device)


def take(array: Tensor, slots: np.ndarray) -> Tensor:
    return torch.from_numpy(array.numpy().take(slots, 0)) if array.is_cpu else array[send(slots, array.device)]


class ReplayBuffer:
    """The newest transitions. Env e's at vector step t has the id t * num_envs + e, and lies in slot id % slots.

    Each frame is stored once, in the slot of the transition that acts on it, and stacks are put together at sampling.
    Frames live on the device if they fit. The few bytes that decide which of them to fetch stay on the host, so
    sampling never waits for a GPU and draws the same batches on every device.
    """

    def __init__(self, args: Args, obs_shape: tuple[int, ...], device: torch.device) -> None:
        self.args, self.num_envs, self.device = args, args.num_envs, device
        self.stack, *frame_shape = obs_shape
        self.capacity = args.buffer_size // args.num_envs * args.num_envs
        # Extra rows hold the frames before the oldest transition, and the one after the newest.
        self.slots = self.capacity + self.stack * args.num_envs
        self.nbytes = self.slots * (math.prod(frame_shape) + 15)
        self.storage = place_replay(args.buffer_size, self.nbytes, device)
        self.frames = allocate((self.slots, *frame_shape), np.uint8, self.storage)
        self.bulk = {"frames": self.frames}  # arrays too large to repeat in each checkpoint
        # The frame after a truncation is not in the ring, where the next episode's first one follows.
        self.final_frames: OrderedDict[int, Tensor] = OrderedDict()  # by the id of the episode's last transition
        self.ages = np.zeros(self.slots, np.uint8)  # earlier frames of the same episode, as far as a stack reaches
        self.actions = np.zeros(self.slots, np.int64)
        self.rewards = np.zeros(self.slots, np.float32)
        self.terminated = np.zeros(self.slots, bool)
        self.done = np.zeros(self.slots, bool)
        self.added = self.saved_until = 0
        self.rng = np.random.default_rng(derive_seed(args.seed, SAMPLING))

    def row(self, first_id: int) -> slice:
        """The slots of one vector step."""
        return slice(first_id % self.slots, first_id % self.slots + self.num_envs)

    def add(self, step: Step) -> None:
        before, row, after = (self.row(self.added + rows * self.num_envs) for rows in (-1, 0, 1))
        self.frames[row], self.frames[after] = torch.from_numpy(step.obs), torch.from_numpy(step.next_obs)
        if self.added:
            self.ages[row] = np.where(self.done[before], 0, np.minimum(self.ages[before] + 1, self.stack - 1))
        self.actions[row], self.rewards[row] = step.actions, step.rewards
        self.terminated[row], self.done[row] = step.terminated, step.done
        self.added += self.num_envs
        self.keep_final_frames(step.done & ~step.terminated)  # after a termination, no target needs the frame
        while self.final_frames and next(iter(self.final_frames)) < self.added - self.capacity:
            self.final_frames.popitem(last=False)

    def keep_final_frames(self, envs: np.ndarray) -> None:
        for env in envs.nonzero()[0].tolist():
            self.final_frames[self.added - self.num_envs + env] = self.frames[self.row(self.added)][env].clone()

    def truncate(self, envs: np.ndarray) -> None:
        """Close the running episodes of the envs in this mask."""
        newest = self.row(self.added - self.num_envs)
        self.keep_final_frames(envs & ~self.done[newest])
        self.done[newest] |= envs

    def draw(self, count: int) -> np.ndarray:
        return self.rng.integers(max(0, self.added - self.capacity), self.added, count)

    def look_ahead(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each transition: its n-step return, the discount after it, and the slot of its last step."""
        gamma, n, slots = np.float32(self.args.gamma), self.args.n_step, ids % self.slots
        returns, discounts = self.rewards[slots], gamma
        if n > 1:
            window = ids[:, None] + self.num_envs * np.arange(n)
            # A return stops at its episode's end, at the newest transition, or after n steps.
            stops = self.done[window % self.slots] | (window + self.num_envs >= self.added)
            stops[:, -1] = True
            last, powers = stops.argmax(1), gamma ** np.arange(n + 1, dtype=np.float32)
            returns = (self.rewards[window % self.slots] * powers[:n] * (np.arange(n) <= last[:, None])).sum(1)
            discounts, slots = powers[last + 1], (ids + self.num_envs * last) % self.slots
        # A time limit is not the end of the task, so only `terminated` stops the bootstrap.
        return returns, discounts * ~self.terminated[slots], slots

    def history(self, ids: np.ndarray) -> np.ndarray:
        """The ids of the frames in each transition's stack, oldest first."""
        steps_back = np.minimum(np.arange(self.stack)[::-1], self.ages[ids % self.slots, None])
        return ids[:, None] - self.num_envs * steps_back

    def gather(self, ids: np.ndarray) -> Batch:
        first, (returns, discounts, last) = ids % self.slots, self.look_ahead(ids)
        last_ids = ids + (last - first) % self.slots
        next_stacks = np.column_stack([self.history(last_ids)[:, 1:], last_ids + self.num_envs])
        wanted = np.stack([self.history(ids), next_stacks]) % self.slots
        frames = self.frames.index_select(0, send(wanted.ravel(), self.storage)).unflatten(0, wanted.shape)
        for index in np.flatnonzero(self.done[last] & ~self.terminated[last]):
            frames[1, index, -1] = self.final_frames[last_ids[index]]
        obs, next_obs = frames.to(self.device, non_blocking=self.device.type == "cuda")
        actions = send(self.actions[first], self.device)
        return Batch(obs, actions, send(returns, self.device), next_obs, send(discounts, self.device))

    def sample(self, batches: int) -> Iterator[Batch]:
        """Uniform batches for a burst of updates, fetched together (up to 32 at a time, to bound the memory)."""
        size = self.args.batch_size
        for left in range(batches, 0, -32):
            burst = self.gather(self.draw(min(left, 32) * size))
            if left == 1:
                yield burst
            else:
                yield from map(Batch._make, zip(*(tensor.split(size) for tensor in burst), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """All but `bulk`, which `save_frames` writes."""
        names = ("ages", "actions", "rewards", "terminated", "done")
        tensors = {name: torch.from_numpy(getattr(self, name)[: self.added]) for name in names}
        return {"added": self.added, "rng": self.rng.bit_generator.state, "arrays": tensors,
                "final_frames": self.final_frames}  # fmt: skip

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self.rng.bit_generator.state = state["added"], state["rng"]
        for name, saved in state["arrays"].items():
            torch.as_tensor(getattr(self, name))[: len(saved)] = saved
        finals = state["final_frames"].items()
        self.final_frames = OrderedDict((last_id, frame.to(self.storage, copy=True)) for last_id, frame in finals)


# ---- Schedule ----------------------------------------------------------------------------------------------------


def boundaries(previous: int, current: int, period: int) -> range:
    """The multiples of `period` in (previous, current]. A period of 0 has none."""
    return range((previous // period + 1) * period, current + 1, period) if period else range(0)


def learning_due(args: Args, previous: int, current: int) -> Iterator[tuple[list[int], bool]]:
    """What one env would have done in (previous, current], in order: (the steps of a burst of updates, then sync?)."""
    start, stop = max(previous, args.learning_starts), min(current, args.total_timesteps)
    syncs = boundaries(start, stop, args.target_network_frequency)
    for index, end in enumerate([*syncs, stop]):
        steps = boundaries(start, end, args.train_frequency)
        yield [step for step in steps for _ in range(args.gradient_steps)], index < len(syncs)
        start = end


def epsilon_at(args: Args, step: int) -> float:
    duration = args.exploration_fraction * args.total_timesteps
    if step >= duration:
        return args.end_e
    return max(args.end_e, args.start_e + (args.end_e - args.start_e) * step / duration)


def learning_rate_at(args: Args, step: int) -> float:
    if not args.anneal_lr:
        return args.learning_rate
    return args.learning_rate * (args.total_timesteps - step + 1) / (args.total_timesteps - args.learning_starts)


def explain_schedule(args: Args) -> None:
    """Say where the run cannot be exactly what was asked for."""
    n, total, notes = args.num_envs, args.total_timesteps, []
    if total % n:
        notes.append(f"--total-timesteps {total} ends at step {total + -total % n}, with no extra updates")
    if args.buffer_size % n:
        notes.append(f"--buffer-size {args.buffer_size} holds {args.buffer_size // n * n}")
    if n > 1 and n >= args.target_network_frequency:
        notes.append(f"one vector step spans a whole --target-network-frequency {args.target_network_frequency}")
    if notes:
        tell(f"note: with --num-envs {n}, " + "; ".join(notes))
    if not boundaries(args.learning_starts, total, args.train_frequency):
        tell(f"warning: this run never learns: no update falls between --learning-starts {args.learning_starts} "
             f"and --total-timesteps {total}")  # fmt: skip
    elif args.learning_rate == 0:
        tell("warning: this run never learns: --learning-rate is 0")
    elif not boundaries(args.learning_starts, total, args.target_network_frequency):
        tell(f"warning: with --target-network-frequency {args.target_network_frequency} the target never syncs")


# ---- Update ------------------------------------------------------------------------------------------------------


class Agent:
    """The two networks, Adam's state, and the learning rule."""

    def __init__(self, args: Args, q_network: QNetwork, device: torch.device) -> None:
        self.args, self.device = args, device
        self.q_network = q_network.to(device)
        self.target_network = copy.deepcopy(self.q_network).requires_grad_(False)
        self.params: list[Tensor] = list(self.q_network.parameters())
        self.exp_avgs = [torch.zeros_like(param) for param in self.params]
        self.exp_avg_sqs = [torch.zeros_like(param) for param in self.params]
        self.adam_count = torch.zeros((), device=device)
        self.lr = torch.tensor(args.learning_rate, device=device)  # a tensor, so that annealing never recompiles
        self.rng = np.random.default_rng(derive_seed(args.seed, EXPLORATION))
        self.updates = self.target_syncs = 0
        self.metrics: dict[str, Tensor] = {}  # of the latest update, left on the device until they are logged
        self.run_update = self.gradient_step

    def act(self, obs: np.ndarray, epsilon: float, rng: np.random.Generator | None = None) -> np.ndarray:
        """Epsilon-greedy actions. Each env tosses its own coin."""
        coins, picks = (rng or self.rng).random((2, len(obs)))
        explores, random_actions = coins < epsilon, (picks * self.q_network.num_actions).astype(np.int64)
        if np.count_nonzero(explores) == len(obs):
            return random_actions
        with torch.inference_mode():
            greedy = self.q_network(send(obs, self.device)).cpu().numpy().argmax(1)
        return np.where(explores, random_actions, greedy)

    def observe(self, obs: np.ndarray) -> None:
        if self.q_network.norm:
            self.q_network.norm.observe(send(obs, self.device))

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            next_q = self.target_network(batch.next_obs)
            if self.args.double_dqn:
                next_value = next_q.gather(1, self.q_network(batch.next_obs).argmax(1, keepdim=True)).squeeze(1)
            else:
                next_value = next_q.amax(1)
            target = batch.returns + batch.discounts * next_value
        q = self.q_network(batch.obs).gather(1, batch.actions.unsqueeze(1)).squeeze(1)
        loss = F.huber_loss(q, target) if self.args.huber else F.mse_loss(q, target)
        return loss, {"losses/td_loss": loss.detach(), "losses/q_values": q.detach()}

    def gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        """One whole update. It never reads a value back from the device, so it compiles to a single graph."""
        loss, metrics = self.loss(batch)
        grads = list(torch.autograd.grad(loss, self.params))
        if self.args.max_grad_norm:
            scale = (self.args.max_grad_norm / (nn.utils.get_total_norm(grads) + 1e-6)).clamp(max=1)
            grads = [grad * scale for grad in grads]
        self.adam_step(grads)
        return metrics

    def adam_step(self, grads: list[Tensor]) -> None:
        """torch's Adam, without torch.optim.Adam's bookkeeping, which costs more than a small network's arithmetic."""
        params, averages = self.params, (self.exp_avgs, self.exp_avg_sqs)
        if torch.compiler.is_compiling():  # the compiler does its own fusing
            with torch.no_grad():
                counts = [self.adam_count.clone() for _ in params]
                adam(params, grads, *averages, [], counts, lr=self.lr, foreach=False, capturable=True, **ADAM)
            self.adam_count.add_(1)
        else:  # the fused kernel walks memory in order, so each gradient must be laid out like its parameter
            grads = [g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
                     for g, p in zip(grads, params, strict=True)]  # fmt: skip
            counts = [self.adam_count.add_(1)] * len(params)
            torch._fused_adam_(params, grads, *averages, [], counts, lr=self.lr, **ADAM)

    def update(self, batch: Batch, step: int) -> None:
        if self.args.anneal_lr:
            self.lr.fill_(learning_rate_at(self.args, step))
        self.metrics = self.run_update(batch)
        self.updates += 1

    def sync_target(self) -> None:
        online = self.q_network.state_dict()
        for name, target in self.target_network.state_dict().items():
            if target.is_floating_point():  # batch norm, for one, also keeps a count
                target.lerp_(online[name], self.args.tau)
        self.target_syncs += 1

    def compile(self, example: Batch) -> None:
        """Compile `gradient_step` now, on a throwaway batch. If this machine cannot, training goes on uncompiled."""
        before = copy.deepcopy(self.state_dict())
        torch.compiler.reset()  # or the ninth run in one process would hit the recompile limit
        for tensor in [self.lr, self.adam_count, *self.exp_avgs, *self.exp_avg_sqs]:
            torch._dynamo.mark_static_address(tensor)  # a CUDA graph may change only tensors that stay in place
        options: dict = {"triton.cudagraphs": True} if self.device.type == "cuda" else {"cpp_wrapper": True}
        # Shapes and code stay fixed in a run, so a call checks only that the plain Python values still hold.
        options["guard_filter_fn"] = lambda guards: [g.guard_type in ("EQUALS_MATCH", "CONSTANT_MATCH") for g in guards]
        options["size_asserts"] = False
        compiled = torch.compile(self.gradient_step, fullgraph=True, dynamic=False, options=options)
        try:
            torch._dynamo.config.trace_autograd_ops = True
            for _ in range(3):  # a CUDA graph is warmed up, then recorded, then replayed
                compiled(example)
            self.run_update = compiled
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            tell(f"warning: --compile needs a working C++ compiler (Triton on a GPU); training uncompiled: {cause}")
        self.load_state_dict(before)

    def state_dict(self) -> dict[str, Any]:
        return {
            "q_network": self.q_network.state_dict(),
            "target_network": self.target_network.state_dict(),
            "optimizer": [self.adam_count, *self.exp_avgs, *self.exp_avg_sqs],
            "counts": [self.updates, self.target_syncs],
            "metrics": self.metrics,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.q_network.load_state_dict(state["q_network"])
        self.target_network.load_state_dict(state["target_network"])
        for tensor, saved in zip(self.state_dict()["optimizer"], state["optimizer"], strict=True):
            tensor.copy_(saved)
        self.updates, self.target_syncs = state["counts"]
        self.metrics = {tag: value.clone() for tag, value in state["metrics"].items()}
        self.rng.bit_generator.state = state["rng"]


# ---- Evaluation --------------------------------------------------------------------------------------------------


def global_random_state() -> dict[str, Any]:
    """The process-wide generators. Nothing here draws from them after start-up, but a user's env or network may."""
    kind, keys, *rest = np.random.get_state()
    return {"python": random.getstate(), "numpy": (kind, list(map(int, keys)), *rest), "torch": torch.get_rng_state()}


def set_global_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].clone())


def evaluate(args: Args, agent: Agent, video_dir: Path | None = None, make: Callable = make_env) -> dict[str, Any]:
    """Play the same --eval-episodes seeded episodes every time, leaving no trace in the training."""
    random_state = global_random_state()
    rng = np.random.default_rng(derive_seed(args.seed, EVAL_EXPLORATION))
    episodes: dict[int, Episode] = {}
    with ExitStack() as stack:
        stack.callback(set_global_random_state, random_state)
        envs = stack.enter_context(closing(Envs(args, video_dir, evaluation=True, make=make)))
        envs.reset()
        # Each env owes fixed episodes. Taking the first ones to finish would favour short episodes.
        playing = list(range(envs.num_envs))
        while len(episodes) < args.eval_episodes:
            for env, episode in envs.step(agent.act(envs.obs, args.eval_epsilon, rng)).finished.items():
                if playing[env] < args.eval_episodes:
                    episodes[playing[env]] = episode
                playing[env] += envs.num_envs
    returns = [episodes[number].score for number in range(args.eval_episodes)]
    capped = sum(episode.capped for episode in episodes.values())
    if capped:
        tell(f"note: {capped} of {len(returns)} evaluation episodes were capped at "
             f"--eval-max-steps {args.eval_max_steps}")  # fmt: skip
    return {"eval_return": float(np.mean(returns)), "eval_returns": returns, "eval_capped": capped}


def describe_evaluation(result: dict[str, Any]) -> str:
    returns = result["eval_returns"]
    return f"eval_return={result['eval_return']:.2f} (std {np.std(returns):.2f} over {len(returns)} episodes)"


def read_weights(path: Path) -> dict[str, Tensor]:
    """The Q-network in a .cleanrl_model, a checkpoint, or a run folder's newest whole checkpoint."""
    if path.is_dir():
        for candidate in [*reversed(list_checkpoints(path)), *sorted(path.glob("*.cleanrl_model"))]:
            try:
                return read_weights(candidate)
            except DamagedFile as error:
                tell(f"warning: {error}")
        raise UserError(f"--evaluate {path} holds no whole checkpoint or .cleanrl_model")
    weights = read_tensors(path)
    weights = weights["agent"]["q_network"] if "agent" in weights else weights
    if "network.0.weight" not in weights or not all(isinstance(value, Tensor) for value in weights.values()):
        raise UserError(f"--evaluate {path} is not a DQN model: it has no network.0.weight")
    return weights


def load_agent(args: Args, make: Callable = make_env) -> Agent:
    """The agent that --evaluate names. A bare model has no settings, so its weights give the network's shape."""
    weights = read_weights(Path(str(args.evaluate)))
    layers = {name: value for name, value in weights.items() if re.fullmatch(r"network\.\d+\.weight", name)}
    args = replace(args, normalize_obs="norm.mean" in weights)
    guessed = replace(
        args,
        hidden_sizes=tuple(len(layer) for layer in layers.values() if layer.ndim == 2)[:-1],
        layer_norm=any(layer.ndim == 1 for layer in layers.values()),
    )
    with closing(Envs(replace(args, num_envs=1, vector_env="sync"), evaluation=True, make=make)) as envs:
        for settings in (args, guessed):
            q_network = QNetwork(settings, envs.obs_shape, envs.num_actions)
            with suppress(KeyError, RuntimeError):  # other weights, such as a prediction head's, are ignored
                q_network.load_state_dict({name: weights[name] for name in q_network.state_dict()})
                if layers.keys() <= q_network.state_dict().keys():
                    break
        else:
            raise UserError(f"--evaluate {args.evaluate} does not fit the observations and actions of --env-id "
                            f"{args.env_id}; name the env that it was trained on")  # fmt: skip
    return Agent(settings, q_network, choose_device(args))


def evaluate_saved(args: Args, make: Callable = make_env) -> dict[str, Any]:
    args = checked(args)
    path = Path(str(args.evaluate)).resolve()
    video_dir = Path("videos", f"{(path if path.is_dir() else path.parent).name}-eval") if args.capture_video else None
    with configured_torch(args):
        result = evaluate(args, load_agent(args, make), video_dir, make)
    print(describe_evaluation(result))
    return result


# ---- Checkpoints -------------------------------------------------------------------------------------------------


class DamagedFile(UserError):
    """A file that cannot be trusted. An older one may still serve."""


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """`path` gets all that `write` writes, or stays as it was."""
    temporary = path.with_name(path.name + ".tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except (OSError, RuntimeError) as error:  # torch.save wraps the system's error in a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(f"cannot write {path}: {cause}; the earlier files are unchanged") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_json(path: Path, values: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION} | values, indent=2) + "\n"
    write_atomically(path, lambda file: file.write(text.encode()))


def read_tensors(path: Path) -> dict[str, Any]:
    """A checkpoint or model. Only tensors and plain data are accepted, so the file cannot run code."""
    if not path.exists():
        raise UserError(f"there is no file or folder {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch itself ignores the checksums
                raise ValueError
        contents = dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except Exception as error:  # damage shows as almost any kind
        raise DamagedFile(f"{path} is damaged, or holds more than tensors ({type(error).__name__})") from None
    if (version := contents.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UserError(f"{path} has format_version {version!r}; this script reads {FORMAT_VERSION}")
    return contents


def check_loadable(name: str, state: Any) -> None:
    """Find out at the start, and not at a resume, that `read_tensors` would refuse this state."""
    torch.save(state, file := io.BytesIO())
    try:
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except Exception:
        raise UserError(f"{name}.state_dict() may hold only tensors and plain Python data, not numpy's types") from None


def list_checkpoints(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run_dir.glob("checkpoints/step_" + "[0-9]" * 12 + ".pt"))


def save_frames(replay: ReplayBuffer, folder: Path) -> dict[str, Any]:
    """Write the ring in small pieces, each of them once: checkpoints share them. Returns what `load_frames` needs."""

    def piece(start: int, stop: int) -> dict[str, Any]:
        slots = send(np.arange(start, stop) % replay.slots, replay.storage)
        return {"first_id": start, "bulk": {name: array[slots].cpu() for name, array in replay.bulk.items()}}

    size = max(1, replay.slots // max(16, replay.nbytes // PIECE_BYTES))
    head = replay.added + replay.num_envs
    oldest = max(0, head - replay.slots)
    ends = boundaries(oldest, replay.added, size)
    for end in ends:
        if end > replay.saved_until:
            write_atomically(folder / f"frames_{end:012d}.pt", partial(torch.save, piece(max(oldest, end - size), end)))
            replay.saved_until = end
    return {"ends": list(ends), "newest": piece(ends[-1] if ends else oldest, head)}


def load_frames(replay: ReplayBuffer, folder: Path, saved: dict[str, Any]) -> None:
    paths = [folder / f"frames_{end:012d}.pt" for end in saved["ends"]]
    if missing := [path for path in paths if not path.exists()]:
        raise DamagedFile(f"{missing[0]} is missing")
    for piece in itertools.chain(map(read_tensors, paths), [saved["newest"]]):
        for name, array in piece["bulk"].items():
            slots = (piece["first_id"] + np.arange(len(array))) % replay.slots
            replay.bulk[name][send(slots, replay.storage)] = array.to(replay.storage)
    replay.saved_until = max(saved["ends"], default=0)  # later pieces may be of a future that was abandoned


def prune_frames(replay: ReplayBuffer, folder: Path, oldest_step: int) -> None:
    """Delete the pieces that had left the ring by that step."""
    for path in folder.glob("frames_" + "[0-9]" * 12 + ".pt"):
        if int(path.stem[-12:]) <= oldest_step + replay.num_envs - replay.slots:
            path.unlink()


def check_resumable(args: Args, checkpoint: dict[str, Any], envs: Envs, fixed: tuple[str, ...]) -> None:
    saved, wanted = checkpoint["settings"], settings_of(args)
    for name in fixed:
        if name not in saved:
            raise UserError(f"--resume {args.resume} has no {flag(name)}; resume it with the program that started it")
        moved = name == "env_id" and Path(saved[name]).name == Path(wanted[name]).name  # the same file, elsewhere
        if saved[name] != wanted[name] and not moved:
            raise UserError(f"{flag(name)} cannot change from {saved[name]} to {wanted[name]} on --resume; "
                            "drop it, or start a new run")  # fmt: skip
    if checkpoint["spaces"] != [*envs.obs_shape, envs.num_actions]:
        raise UserError(f"--env-id {args.env_id} no longer has the observations and actions of the saved run")
    step = checkpoint["counters"]["global_step"]
    if args.total_timesteps != saved["total_timesteps"] and args.total_timesteps <= step:
        raise UserError(f"--total-timesteps {args.total_timesteps} is not past the {step} steps already made")
    if args.total_timesteps != saved["total_timesteps"]:
        tell(f"note: the schedules follow the new --total-timesteps, so epsilon is now {epsilon_at(args, step):.3f}")


# ---- The run: its folder, logs and signals -----------------------------------------------------------------------


@contextmanager
def configured_torch(args: Args) -> Iterator[None]:
    random.seed(args.seed)
    np.random.seed(args.seed % 2**32)
    torch.manual_seed(args.seed)
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = not args.torch_deterministic
    threads = torch.get_num_threads()
    torch.set_num_threads(args.torch_threads or threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into denormals, which halve its speed
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text)


def claim_run_dir(args: Args) -> Path:
    """A folder that no other run has. Creating config.json, which only one process can do, is the claim."""
    name, stamp = file_name(f"{args.env_id.rpartition(':')[2]}__{args.exp_name}__{args.seed}"), int(time.time())
    while True:
        run_dir = Path(args.run_dir or f"runs/{name}__{stamp}")
        try:
            run_dir.mkdir(parents=True, exist_ok=True)
            (run_dir / "config.json").touch(exist_ok=False)
            write_json(run_dir / "config.json", settings_of(args))
            return run_dir
        except OSError as error:
            if not (run_dir / "config.json").exists():
                raise UserError(f"cannot use {run_dir} as --run-dir: {error}") from None
            if args.run_dir:
                raise UserError(f"--run-dir {run_dir} already holds a run; use --resume or another folder") from None
            stamp += 1


@contextmanager
def locked(run_dir: Path) -> Iterator[None]:
    """Keep a second process from resuming a live run. The system drops the lock however this process ends."""
    with open(run_dir / ".lock", "w") as file:
        with suppress(ImportError, OSError):  # Windows and some network disks have no such locks
            import fcntl

            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise UserError(f"--resume {run_dir}: another process is still running it") from None
        yield


def provenance() -> dict[str, Any]:
    versions: dict[str, str] = {"python": sys.version.split()[0]}
    for package in ("torch", "gymnasium", "numpy", "tyro", "tensorboard", "stable-baselines3", "ale-py"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    commit = None
    with suppress(OSError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()
    return {"versions": versions, "git_commit": commit or None}


def upload_model(args: Args, run_dir: Path, summary: dict[str, Any]) -> None:
    from huggingface_hub import HfApi

    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{args.env_id.rpartition(':')[2]}-{args.exp_name}-seed{args.seed}")
    card = (
        "---\ntags:\n- deep-reinforcement-learning\n- reinforcement-learning\n---\n\n# A DQN agent trained by dqn-vec"
        f"\n\n{describe_evaluation(summary)}\n\n{textwrap.indent(json.dumps(settings_of(args), indent=2), '    ')}\n"
    )
    write_atomically(run_dir / "README.md", lambda file: file.write(card.encode()))
    try:
        repo = HfApi().create_repo(f"{args.hf_entity}/{name}" if args.hf_entity else name, exist_ok=True)
        files = ["README.md", "config.json", "summary.json", "*.cleanrl_model", "events.out.tfevents.*"]
        HfApi().upload_folder(repo_id=repo.repo_id, folder_path=run_dir, allow_patterns=files)
    except Exception as error:
        raise UserError(f"--upload-model failed: {error}. The run is safe; retry with --resume {run_dir}") from None
    print(f"uploaded to {repo}")


class Stopped(KeyboardInterrupt):
    """SIGINT or SIGTERM ended the run. The argument is the signal's number."""


class Run:
    """What surrounds the training loop: seeding, the step count, the folder, logs, checkpoints and signals."""

    fixed_on_resume: tuple[str, ...] = FIXED_ON_RESUME
    COUNTERS = ("global_step", "learned_until", "episodes", "seconds", "evaluated_at", "wandb_id")

    def __init__(self, args: Args) -> None:
        self.args, self.device = args, choose_device(args)
        self.global_step = self.learned_until = self.episodes = 0
        self.seconds = self.compile_seconds = 0.0  # `seconds` is training alone, without compiling and evaluating
        self.evaluated_at, self.wandb_id = -1, os.urandom(4).hex()
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.started = self.unsaved = False  # `unsaved`: steps were made since the last checkpoint
        self.mid_step = False  # between `advance` and `report`, when the state is not fit to save
        self.interruptible = True  # a signal may stop the run at once
        self.signal = 0
        self.drawn_at = 0.0

    def __enter__(self) -> Self:
        self.dir = Path(self.args.resume) if self.args.resume else claim_run_dir(self.args)
        self.name = self.dir.resolve().name
        self.video_dir = Path("videos", self.name) if self.args.capture_video else None
        self.cleanup = ExitStack()
        self.cleanup.enter_context(locked(self.dir))
        self.cleanup.enter_context(configured_torch(self.args))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.cleanup.callback(signal.signal, number, signal.signal(number, self.on_signal))
        return self

    def on_signal(self, number: int, _frame: object) -> None:
        """Stop at once where that leaves nothing half done, and otherwise when this vector step is complete."""
        first, self.signal = not self.signal, number
        if first and (self.interruptible or self.envs.waiting):
            raise Stopped(number)

    def start(self, envs: Envs, agent: Agent, replay: ReplayBuffer, **more_parts: Any) -> None:
        """Begin or resume. Checkpoints hold the `state_dict()` of every part given here."""
        self.envs, self.agent, self.replay = envs, agent, replay
        self.parts: dict[str, Any] = {"agent": agent, "replay": replay} | more_parts
        for name, part in more_parts.items():
            check_loadable(name, part.state_dict())
        if not (self.args.resume and self.restore()):
            envs.reset()
        explain_schedule(self.args)
        print(f"{self.args.env_id} x {envs.num_envs} on {self.device}, from step {self.global_step}; "
              f"replay {replay.nbytes / 1e6:,.1f} MB on {replay.storage}; folder {self.dir}", flush=True)  # fmt: skip
        if self.args.compile:
            began = time.perf_counter()
            agent.compile(self.example_batch())
            self.compile_seconds = time.perf_counter() - began
            print(f"--compile warm-up: {self.compile_seconds:.1f} s", flush=True)
        write_json(self.dir / "config.json", settings_of(self.args))
        if (summary := self.dir / "summary.json").exists():  # only a finished run has one
            self.evaluated_at = self.global_step  # its last evaluation was logged after its last checkpoint
            if self.global_step < self.args.total_timesteps:
                summary.unlink()
        self.open_logs()
        self.exploration_state = agent.rng.bit_generator.state
        self.started, self.interruptible, self.shows_bar = True, False, sys.stdout.isatty()
        self.origin = time.perf_counter() - self.seconds
        due = boundaries(max(0, self.global_step - envs.num_envs), self.global_step, self.args.eval_frequency)
        if due and self.evaluated_at < self.global_step < self.args.total_timesteps:
            self.evaluate()  # the run was stopped in the middle of this one

    def example_batch(self) -> Any:
        return self.replay.gather(np.full(self.args.batch_size, max(0, self.replay.added - 1)))

    def restore(self) -> bool:
        """Load the newest whole checkpoint. A run that was killed before its first one starts again."""
        damaged = []
        for path in reversed(list_checkpoints(self.dir)):
            try:
                checkpoint = read_tensors(path)
                check_resumable(self.args, checkpoint, self.envs, self.fixed_on_resume)
                self.load(checkpoint)
                break
            except DamagedFile as error:
                tell(f"warning: {error}; trying the checkpoint before")
                damaged.append(path)
        else:
            if damaged:
                raise UserError(f"--resume {self.dir}: no whole checkpoint is left, the oldest being {damaged[-1]}")
            return False
        for path in damaged:  # or pruning would keep them in place of whole ones
            path.replace(path.with_suffix(".damaged"))
        vars(self).update({name: checkpoint["counters"][name] for name in self.COUNTERS})
        self.recent_returns.extend(checkpoint["recent_returns"])
        fresh = self.envs.load_state_dict(checkpoint["envs"])
        if fresh.any():
            self.replay.truncate(fresh)
            tell(f"warning: {fresh.sum()} of {len(fresh)} envs could not be rebuilt from a seed and actions; their "
                 "episodes are closed as truncated and fresh ones start, so this run is not bit-exact")  # fmt: skip
        set_global_random_state(checkpoint["random"])
        return True

    def load(self, checkpoint: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(checkpoint[name])
        load_frames(self.replay, self.dir / "checkpoints", checkpoint["frames"])

    def checkpoint(self) -> None:
        self.unsaved = False  # if this attempt fails, so would another on the way out
        if not all(param.isfinite().all() for param in self.agent.params):
            raise UserError(f"the weights are NaN or infinite at step {self.global_step}; try a lower --learning-rate, "
                            "--huber or smaller rewards")  # fmt: skip
        self.writer.flush()  # a resumed run does not log these steps again
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "settings": settings_of(self.args),
            "spaces": [*self.envs.obs_shape, self.envs.num_actions],
            "counters": {name: getattr(self, name) for name in self.COUNTERS},
            "recent_returns": list(self.recent_returns),
            "random": global_random_state(),
            "envs": self.envs.state_dict(),
        } | {name: part.state_dict() for name, part in self.parts.items()}
        self.store(self.dir / "checkpoints" / f"step_{self.global_step:012d}.pt", checkpoint)

    def store(self, path: Path, checkpoint: dict[str, Any]) -> None:
        checkpoint["frames"] = save_frames(self.replay, path.parent)
        write_atomically(path, partial(torch.save, checkpoint))
        for old in [*list_checkpoints(self.dir)[: -self.args.keep_checkpoints], *path.parent.glob("*.tmp")]:
            old.unlink()
        prune_frames(self.replay, path.parent, oldest_step=int(list_checkpoints(self.dir)[0].stem[-12:]))

    def open_logs(self) -> None:
        if self.args.track:
            import wandb

            try:
                tracker = wandb.init(
                    project=self.args.wandb_project_name, entity=self.args.wandb_entity, name=self.name,
                    id=self.wandb_id, resume="allow", config=settings_of(self.args), sync_tensorboard=True,
                )  # fmt: skip
            except wandb.Error as error:
                raise UserError(f"--track: {error}") from None
            self.cleanup.callback(tracker.finish)
        if any(abs(time.time() - path.stat().st_mtime) < 1 for path in self.dir.glob("*tfevents*")):
            time.sleep(1)  # TensorBoard orders the files by the second in their names
        # purge_step hides what a killed run logged after its last checkpoint.
        self.writer = SummaryWriter(self.dir, purge_step=self.global_step and self.global_step + 1, max_queue=1000)
        self.cleanup.callback(self.writer.close)
        if self.global_step == 0:
            settings = json.dumps(settings_of(self.args), indent=2)
            self.writer.add_text("hyperparameters", textwrap.indent(settings, "    "), 0)  # a code block stays text

    def log(self, step: int, values: dict[str, float]) -> None:
        """Like `add_scalar` for each value, in one event: an event costs as much as a step of eight envs."""
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self.writer.file_writer.add_summary(summary, step)  # type: ignore[attr-defined]

    def advance(self, step: Step) -> int:
        """Count a vector step. Returns the step up to which updates and syncs have been made."""
        self.mid_step = self.unsaved = True
        for env, episode in step.finished.items():
            self.episodes += 1
            self.recent_returns.append(episode.score)
            values = {"charts/episodic_return": episode.score, "charts/episodic_length": episode.length}
            self.log(self.global_step + env + 1, values)  # its own step, as if the envs had taken turns
        self.global_step += self.args.num_envs
        return self.learned_until

    def report(self) -> None:
        """End a vector step: log, evaluate, save or stop, as is due."""
        args, now = self.args, time.perf_counter()
        previous, step = self.global_step - args.num_envs, self.global_step
        self.learned_until, self.seconds = min(step, args.total_timesteps), now - self.origin
        self.exploration_state, self.mid_step = self.agent.rng.bit_generator.state, False
        if boundaries(previous, step, args.log_frequency):
            values = {tag: value.mean().item() for tag, value in self.agent.metrics.items()}
            self.log(step, values | {"charts/SPS": step / self.seconds, "charts/epsilon": epsilon_at(args, step)})
            if not math.isfinite(sum(values.values())):
                self.checkpoint()  # refuses, with the reason, if the weights are lost
        tenths = boundaries(previous * 10, step * 10, args.total_timesteps)
        if (self.shows_bar and now > self.drawn_at + 0.2) or (not self.shows_bar and tenths):
            self.show_progress()
        if step < args.total_timesteps:  # `finish` does both at the end
            if boundaries(previous, step, args.eval_frequency):
                self.evaluate()
            if boundaries(previous, step, args.checkpoint_frequency):
                self.checkpoint()
        if self.signal:
            raise Stopped(self.signal)

    def show_progress(self) -> None:
        total, sps = self.args.total_timesteps, self.global_step / self.seconds
        minutes, seconds = divmod(round(max(0, total - self.global_step) / sps), 60)
        recent = f"{np.mean(self.recent_returns):.1f}" if self.recent_returns else "-"
        line = (f"{self.global_step}/{total} return {recent} epsilon {epsilon_at(self.args, self.global_step):.2f} "
                f"{sps:.0f} steps/s {minutes}:{seconds:02d} left")  # fmt: skip
        if self.shows_bar:
            columns = shutil.get_terminal_size().columns - 1
            width = max(5, min(40, columns - len(line) - 3))
            line = "\r" + f"[{'#' * (width * self.learned_until // total):<{width}}] {line}"[:columns] + "\033[K"
        print(line, end="" if self.shows_bar else "\n", flush=True)
        self.drawn_at = time.perf_counter()

    def evaluate(self, video_dir: Path | None = None) -> dict[str, Any]:
        began, self.interruptible = time.perf_counter(), True
        if self.signal:
            raise Stopped(self.signal)
        result = evaluate(self.args, self.agent, video_dir, self.envs.make)
        self.interruptible = False
        if self.evaluated_at != self.global_step:
            self.log(self.global_step, {"eval/episodic_return": result["eval_return"]})
            self.evaluated_at = self.global_step
        self.origin += time.perf_counter() - began
        return result

    def finish(self, **more: Any) -> dict[str, Any]:
        """Save, evaluate, and write the summary."""
        args = self.args
        if self.shows_bar:
            self.show_progress()
            print()
        if self.unsaved:
            self.checkpoint()  # first, so that nothing that follows can lose the run
        if args.save_model or args.upload_model:
            weights = {name: value.cpu().contiguous() for name, value in self.agent.q_network.state_dict().items()}
            write_atomically(self.dir / f"{file_name(args.exp_name)}.cleanrl_model", partial(torch.save, weights))
        summary = {
            "global_step": self.global_step,
            "updates": self.agent.updates,
            "target_syncs": self.agent.target_syncs,
            "episodes": self.episodes,
            "sps": self.global_step / self.seconds,
            "train_seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
            "compiled": self.agent.run_update != self.agent.gradient_step,
            "train_return": float(np.mean(self.recent_returns)) if self.recent_returns else None,
            **self.evaluate(self.video_dir and Path(f"{self.video_dir}-eval")),
            **more,
            "device": str(self.device),
            "run_dir": str(self.dir),
            **provenance(),
        }
        self.writer.flush()
        write_json(self.dir / "summary.json", summary)
        print(describe_evaluation(summary))
        print(*(f"{key}={summary[key]:.0f}" for key in ("global_step", "updates", "target_syncs", "episodes", "sps")))
        print(f"run folder: {self.dir}", flush=True)
        if args.upload_model:
            self.interruptible = True
            upload_model(args, self.dir, summary)
        return summary

    def __exit__(self, kind: type | None, error: BaseException | None, _traceback: object) -> None:
        """However the run ends early, save it if its state is whole, and say how to carry on."""
        with self.cleanup:
            if error and not self.started and not self.args.resume:  # nothing ran, so leave no folder behind
                with suppress(OSError):
                    (self.dir / "config.json").unlink()
                    (self.dir / ".lock").unlink()
                    self.dir.rmdir()
            elif error and self.started:
                self.interruptible = self.envs.waiting = False
                if self.unsaved and not self.mid_step:
                    self.agent.rng.bit_generator.state = self.exploration_state  # take back the unplayed coins
                    try:
                        self.checkpoint()
                    except (UserError, OSError) as failure:
                        tell(f"warning: no checkpoint of step {self.global_step}: {failure}")
                program = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
                tell(f"stopped at step {self.global_step}; carry on with: "
                     f"{shlex.join([*program, '--resume', str(self.dir)])}")  # fmt: skip
        if self.signal and isinstance(error, Exception):  # the signal reached the workers first
            raise Stopped(self.signal) from None


# ---- Train -------------------------------------------------------------------------------------------------------


def train(args: Args) -> dict[str, Any]:
    """Run DQN and return the summary."""
    args = checked(args)
    with Run(args) as run, closing(Envs(args, run.video_dir)) as envs:
        agent = Agent(args, QNetwork(args, envs.obs_shape, envs.num_actions), run.device)
        replay = ReplayBuffer(args, envs.obs_shape, run.device)
        run.start(envs, agent, replay)

        while run.global_step < args.total_timesteps:
            # Act and step.
            actions = agent.act(envs.obs, epsilon_at(args, run.global_step))
            step = envs.step(actions)
            previous = run.advance(step)  # adds num_envs to run.global_step

            # Store.
            replay.add(step)
            agent.observe(envs.obs)  # for --normalize-obs

            # Learn. One vector step may cross many boundaries, and each of them is owed its update or sync.
            for update_steps, sync_due in learning_due(args, previous, run.global_step):
                for update_step, batch in zip(update_steps, replay.sample(len(update_steps)), strict=True):
                    agent.update(batch, update_step)
                if sync_due:
                    agent.sync_target()

            # Mark this step as learned; log, evaluate, save.
            run.report()

        return run.finish()


@contextmanager
def plain_errors() -> Iterator[None]:
    """For command lines: what the user can put right ends the program with one line."""
    try:
        yield
    except (UserError, gym.error.DependencyNotInstalled) as error:
        tell("error: " + " ".join(str(error).split()))
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        tell(f"error: cannot write: {error}; the earlier checkpoints are unchanged")
        sys.exit(2)
    except KeyboardInterrupt as stop:
        sys.exit(128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT))


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        args = parse_args(argv, Args)
        if args.evaluate:
            evaluate_saved(args)
        else:
            train(args)


if __name__ == "__main__":
    main()
