"""The boundary between a script and the runtime, as types, so that mypy can hold both sides to it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

Purpose = Literal["training", "scoring", "choosing"]
Json = dict[str, Any]
Make = Callable[..., gym.Env]  # takes (args, index, num_envs, purpose, video_dir)
OnEvaluation = Callable[[int, Json], Any]  # takes the step and the result, and may return true to end the run
Stacker = Callable[[np.ndarray | None, np.ndarray, np.ndarray], np.ndarray]  # takes (stacks, frames, is_first)
T = TypeVar("T")
BATCHED = ("native", "envpool")  # the values of --vector-env with which --env-id names a whole batch


class Caller(Enum):
    """Where a run's settings come from."""

    PYTHON = auto()
    COMMAND_LINE = auto()  # so advice can be given as a command
    OWN_COMMAND_LINE = auto()  # that of this process, which --portable may start again


class Reading(NamedTuple):
    """How an agent reads its env, where that is not as the scripts' does."""

    has_encoders: bool = False  # its network takes the images out of a flat observation again
    keeps_mask: bool = False  # a mask that is part of the observation stays there for the network to see
    branches: bool = False  # it has outputs for each part of an action, and not for each combination


class Settings(Protocol):
    """The fields of a script's `Args` that the runtime reads. A script may have any others."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    declared: ClassVar["AnyScript"]
    chosen: frozenset[str]
    configured: frozenset[str]
    caller: Caller
    exp_name: str
    seed: int
    torch_deterministic: bool
    cuda: bool
    device: str | None
    torch_threads: int
    env_id: str
    env_kwargs: Json
    num_envs: int
    action_masks: bool | None
    total_timesteps: int
    learning_rate: float
    buffer_size: int
    tau: float
    target_network_frequency: int
    batch_size: int
    start_e: float
    end_e: float
    exploration_fraction: float
    reward_scale: float
    learning_starts: int
    train_frequency: int
    n_step: int
    action_gap: float
    hidden_sizes: tuple[int, ...]
    anneal_lr: bool
    normalize_obs: bool
    huber: bool
    huber_delta: float
    log_frequency: int
    eval_episodes: int
    eval_epsilon: float
    eval_max_steps: int | None
    run_dir: str | None
    capture_video: bool
    track: bool
    wandb_project_name: str
    wandb_entity: str | None
    config: str | None
    evaluate: str | None
    compile: bool
    fast_path: bool
    portable: bool
    wrappers: tuple[str, ...]
    eval_env_kwargs: Json
    eval_wrappers: tuple[str, ...] | None
    log_info: tuple[str, ...]
    eval_frequency: int
    stop_return: float | None
    save_best: bool
    checkpoint_frequency: int
    keep_checkpoints: int
    resume: str | None
    auto_resume: bool
    inexact_resume: bool
    eval_whole_batch: bool
    init_from: str | None
    upload_model: bool
    hf_entity: str

    @property
    def vector_env(self) -> str: ...
    @property
    def reading(self) -> Reading: ...


class Part(Protocol):
    """Anything whose state a checkpoint holds."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


class Agent(Part, Protocol):
    device: torch.device
    rng: np.random.Generator
    last_actions: np.ndarray
    steps_to_hold: np.ndarray
    is_pretrained: bool
    metrics: dict[str, Tensor]

    @property
    def args(self) -> Settings: ...
    @property
    def q_network(self) -> nn.Module: ...
    @property
    def target_network(self) -> nn.Module: ...
    @property
    def params(self) -> Sequence[nn.Parameter]: ...
    @property
    def optimizer(self) -> torch.optim.Optimizer: ...
    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]: ...
    def gradient_step(self, batch: Any) -> dict[str, Tensor]: ...
    def q_values(self, obs: Tensor) -> Tensor: ...
    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray: ...


class Replay(Part, Protocol):
    """If its state has a `ring`, that is saved in pieces; any other replay is saved whole in each checkpoint."""

    num_envs: int
    capacity: int
    slots: int
    oldest: int
    added: int

    def gather(self, ids: np.ndarray) -> Any: ...
    def truncate(self, envs: np.ndarray) -> None: ...


class Envs(Protocol):
    vector: Any
    obs: np.ndarray
    num_actions: int
    mask_size: int

    @property
    def make(self) -> Make: ...
    @property
    def obs_shape(self) -> tuple[int, ...]: ...
    def reset(self) -> None: ...
    def close(self) -> None: ...


class Episode(Protocol):
    @property
    def score(self) -> float: ...
    @property
    def capped(self) -> bool: ...


class Run(Protocol):
    on_evaluation: OnEvaluation | None
    device: torch.device
    global_step: int
    learned_until: int
    episodes: int
    seconds: float
    clock: float
    recent_returns: deque[float]
    stopped: bool
    bar: Any

    @property
    def args(self) -> Settings: ...
    @property
    def envs(self) -> Envs: ...
    @property
    def agent(self) -> Agent: ...
    @property
    def replay(self) -> Replay: ...
    @property
    def is_over(self) -> bool: ...
    @property
    def epsilon(self) -> float: ...
    def log(self, step: int, values: dict[str, float]) -> None: ...
    def enter_context(self, manager: AbstractContextManager[T], /) -> T: ...


AnyArgs = TypeVar("AnyArgs", bound=Settings)
AnyEnvs = TypeVar("AnyEnvs", bound=Envs)
AnyAgent = TypeVar("AnyAgent", bound=Agent)
AnyEpisode = TypeVar("AnyEpisode", bound=Episode)
OwnArgs = TypeVar("OwnArgs", bound=Settings, contravariant=True)
OwnRun = TypeVar("OwnRun", bound=Run, contravariant=True)


class Frames(NamedTuple):
    """How a script that learns from screens prepares them."""

    stack: Stacker
    skip: int
    noop_max: int


@dataclass(frozen=True)
class Script(Generic[AnyArgs, AnyEnvs, AnyAgent, AnyEpisode]):
    """How a program declares itself. It is all that the runtime knows of one."""

    path: Path
    args_class: type[AnyArgs]
    fixed_on_resume: tuple[str, ...]
    make_env: Callable[[AnyArgs, int, int, Purpose, Path | None], gym.Env]
    make_envs: Callable[[AnyArgs, Path | None, Purpose, Make], AnyEnvs]
    make_agent: Callable[[AnyArgs, AnyEnvs], AnyAgent]
    evaluate: Callable[[AnyArgs, AnyAgent, Path | None, Purpose, Make], list[AnyEpisode]]
    env_layers: tuple[type, ...] = ()  # the wrappers of `make_env` whose work a batched env does on whole arrays
    frames: Frames | None = None
    finish_settings: Callable[[Any], Any] | None = None  # a recipe's own checks; it returns the settings to use
    steps_envs: bool = True  # in training

    def for_recipe(self, args_class: type, **changes: Any) -> "AnyScript":
        """The declaration of a program that builds on this one."""
        return replace(self, args_class=args_class, **changes)

    @property
    def stack_frames(self) -> Stacker | None:
        return self.frames.stack if self.frames else None


AnyScript = Script[Any, Any, Any, Any]


class Supervisor(Protocol):
    """What a script's `Run` calls, in this order."""

    dir: Path

    def start(self, more_parts: dict[str, Any]) -> SummaryWriter: ...
    def commit(self) -> None: ...
    def save(self) -> None: ...
    def conclude(self, summary: Json, video_dir: Path | None) -> Json: ...


class Seam(Protocol[OwnArgs, OwnRun]):
    """What the rest of a script calls. Both its own `Support` and the runtime's have these."""

    def parse_args(self, argv: list[str] | None = None, args_class: type[OwnArgs] = ...) -> Any: ...
    def checked(self, args: OwnArgs) -> Any: ...
    def without_training(self, args: OwnArgs, make: Make = ..., on_evaluation: Any = ...) -> Json | None: ...
    def load_policy(self, path: str | Path, **settings: Any) -> Any: ...
    def load_env(self, args: OwnArgs, video_dir: Path | None, **kwargs: Any) -> gym.Env: ...
    def check_env(self, env: gym.Env, args: OwnArgs, index: int, num_envs: int, purpose: Purpose) -> gym.Env: ...
    def vectorize(self, build: Callable, factories: list[Any], args: OwnArgs, purpose: Purpose) -> Any: ...
    def supervise(self, run: OwnRun, /) -> Supervisor: ...
