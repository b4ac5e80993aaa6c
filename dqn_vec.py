# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "gymnasium>=1.4,<2", "numpy>=2", "tensorboard>=2.20", "torch>=2.11,<2.15", "tqdm>=4.66", "tyro>=1.0.17,<2",
# ]
# ///
# SPDX-License-Identifier: MIT
"""DQN for any number of vectorized envs: --num-envs changes the speed and nothing about the schedule.

Part 1 is the algorithm, and your edits go there. Part 2 runs it: flags, envs, evaluation, checkpoints and logs.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn

# ==== Part 1: the algorithm =======================================================================================


@dataclass
class Args:
    """DQN for any number of vectorized envs. Every step count is in transitions, summed over all envs."""

    exp_name: str = Path(__file__).stem
    """names the run folder and the model file"""
    seed: int = 1
    """decides the weights, exploration, sampling and every env's episodes"""
    torch_deterministic: bool = True
    """restrict cuDNN to deterministic kernels"""
    cuda: bool = True
    """use CUDA when it is there"""
    device: str | None = None
    """cpu, cuda, cuda:1 or mps; overrides --cuda"""
    torch_threads: int = 1
    """CPU threads for torch; 0 lets torch choose"""
    compile: bool = False
    """compile acting and the whole update, as CUDA graphs on a GPU"""

    env_id: str = "CartPole-v1"
    """a Gymnasium id, module:Id-v0, module:factory, or path/to/file.py:ClassOrFactory"""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """the env's constructor arguments, as a JSON object"""
    num_envs: int = 8
    """envs stepped together"""
    vector_env: Literal["sync", "async"] = "sync"
    """step the envs in this process, or in one process each"""
    wrappers: tuple[str, ...] = ()
    """put round each env, in order: 'DiscretizeAction(bins=5)', module:Name or file.py:Name"""
    action_masks: bool = False
    """play and value only the actions that the env's mask allows"""

    total_timesteps: int = 500_000
    """length of the run"""
    learning_rate: float = 2.5e-4
    """the optimizer's step size"""
    buffer_size: int = 10_000
    """transitions kept for replay, over all envs"""
    gamma: float = 0.99
    """discount per step"""
    tau: float = 1.0
    """how far a sync moves the target network; 1 copies"""
    target_network_frequency: int = 500
    """transitions between target syncs"""
    batch_size: int = 128
    """transitions in one update"""
    start_e: float = 1.0
    """epsilon at the start"""
    end_e: float = 0.05
    """epsilon once it has fallen"""
    exploration_fraction: float = 0.5
    """share of the run over which epsilon falls"""
    learning_starts: int = 10_000
    """transitions before updates and syncs begin"""
    train_frequency: int = 10
    """transitions between updates"""

    gradient_steps: int = 1
    """updates made at each --train-frequency boundary"""
    n_step: int = 1
    """rewards summed before a target bootstraps"""
    double_dqn: bool = False
    """the online network picks the action that the target network values"""
    action_gap: float = 0.0
    """lower each target by this share of its action's distance from the best one; not with masks"""
    conv_channels: tuple[int, ...] = ()
    """channels of 3x3 convolutions before the dense layers, for a 3-D Box"""
    hidden_sizes: tuple[int, ...] = (120, 84)
    """widths of the fully connected hidden layers"""
    layer_norm: bool = False
    """LayerNorm in each hidden layer, except Atari's convolutions"""
    anneal_lr: bool = False
    """lower the learning rate linearly to 0"""
    normalize_obs: bool = False
    """scale observations by their running mean and variance"""
    huber: bool = False
    """Huber loss in place of the squared error"""
    huber_delta: float = 1.0
    """with --huber, larger errors pull no harder than this one, so rare large rewards need more than 1"""
    max_grad_norm: float = 0.0
    """clip the gradient to this norm; 0 does not clip"""

    log_frequency: int = 1_000
    """transitions between logs of loss and speed; 0 for none"""
    log_info: tuple[str, ...] = ()
    """keys of the env's info whose last value in each episode is logged"""
    eval_frequency: int = 0
    """transitions between evaluations; 0 evaluates at the end only, unless the run chooses by them"""
    eval_episodes: int = 10
    """episodes in an evaluation"""
    eval_epsilon: float = 0.0
    """chance of a random action in evaluation"""
    eval_max_steps: int = 10_000
    """steps after which an evaluation episode is cut off"""
    stop_return: float | None = None
    """end the run at the first evaluation that reaches this return"""
    checkpoint_frequency: int = 50_000
    """transitions between checkpoints; 0 saves only when the run ends or stops"""
    keep_checkpoints: int = 3
    """how many of the newest checkpoints to keep"""
    save_model: bool = False
    """write {exp_name}.cleanrl_model into the run folder"""
    save_best: bool = False
    """keep the network of the best evaluation as best.cleanrl_model"""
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
    """a preset's name, or a JSON file such as a run's config.json; typed flags win"""
    init_from: str | None = None
    """start from the weights of a run folder, a checkpoint or a .cleanrl_model"""
    run_dir: str | None = None
    """this run's folder, by default runs/{env_id}__{exp_name}__{seed}__{time}"""
    resume: str | None = None
    """carry on the run in this folder, with its settings"""
    auto_resume: bool = False
    """start the run in --run-dir, carry it on, or say that it is finished"""
    evaluate: str | None = None
    """score a run folder, a checkpoint or a .cleanrl_model, without training"""

    origin: tyro.conf.Suppress[Any] = field(default=None, compare=False)  # no flag: which settings beat a file


# These shape what a checkpoint holds, so --resume refuses to change them. Add any flag of yours that does.
FIXED_ON_RESUME = ("env_id", "env_kwargs", "wrappers", "action_masks", "num_envs", "seed", "buffer_size",
                   "conv_channels", "hidden_sizes", "layer_norm", "normalize_obs")  # fmt: skip


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run DQN and return the summary. `on_evaluation(global_step, result)` may return true to end the run."""
    args = checked(args)
    if summary := without_training(args):
        return summary
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir)) as envs:
        agent = Agent(args, QNetwork(args, envs.obs_shape, envs.num_actions), run.device)
        replay = ReplayBuffer(args, envs.obs_shape, run.device, envs.mask_size, envs.obs_dtype)
        run.start(envs, agent, replay)
        learn(args, run, envs, agent, replay)
        return run.finish()


def learn(args: Args, run: "Run", envs: "Envs", agent: "Agent", replay: "ReplayBuffer") -> None:
    """The training loop. A recipe runs it with an agent and a replay of its own."""
    while not run.is_over:
        # Act and step.
        actions = agent.act(envs.obs, epsilon_at(args, run.global_step), mask=envs.mask)
        step = envs.step(actions)
        previous = run.advance(step)  # adds num_envs to run.global_step, and returns how far learning has got

        # Store.
        replay.add(step)
        agent.observe(envs.obs)

        # Learn. One vector step may cross many boundaries, and each of them is owed its update or sync.
        bursts = list(learning_due(args, previous, run.global_step))
        batches = replay.sample(sum(len(update_steps) for update_steps, _ in bursts))
        for update_steps, sync_due in bursts:
            for update_step in update_steps:
                batch = next(batches)
                td_errors = agent.update(batch, update_step)
                replay.learned(batch, td_errors)
            if sync_due:
                agent.sync_target()

        # Only now is the step whole, and fit for a checkpoint. This call also logs, evaluates and saves when due.
        run.commit()


# ---- Network -----------------------------------------------------------------------------------------------------


class QNetwork(nn.Module):
    def __init__(self, args: Args, obs_shape: tuple[int, ...], num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.norm = RunningNorm(obs_shape, min_var=1e-8) if args.normalize_obs else None
        layers: list[nn.Module] = []
        shape = obs_shape
        for channels in args.conv_channels:
            layers.append(nn.Conv2d(shape[0], channels, kernel_size=3))
            shape = (channels, shape[1] - 2, shape[2] - 2)
            layers += activation(args, shape)
        if layers:
            layers.append(nn.Flatten())
        self.network = nn.Sequential(*layers, *dense_layers(args, math.prod(shape), num_actions))

    def forward(self, obs: Tensor) -> Tensor:
        return self.network(self.norm(obs) if self.norm else obs)


def activation(args: Args, shape: tuple[int, ...]) -> list[nn.Module]:
    return [nn.LayerNorm(list(shape)), nn.ReLU(inplace=True)] if args.layer_norm else [nn.ReLU(inplace=True)]


def dense_layers(args: Args, inputs: int, outputs: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in args.hidden_sizes:
        layers += [nn.Linear(inputs, width), *activation(args, (width,))]
        inputs = width
    return [*layers, nn.Linear(inputs, outputs)]


# ---- Learning rule -----------------------------------------------------------------------------------------------


class Batch(NamedTuple):
    obs: Tensor
    actions: Tensor
    returns: Tensor  # the discounted sum of up to n rewards
    next_obs: Tensor  # the observation after the last of them
    discounts: Tensor  # the weight of its value: gamma ** steps, or 0 after termination
    next_mask: Tensor | None = None  # its legal actions, with --action-masks


def only_legal(q: Tensor, mask: Tensor | None) -> Tensor:
    return q if mask is None else q.where(mask, -math.inf)


class Agent:
    def __init__(self, args: Args, q_network: QNetwork, device: torch.device) -> None:
        self.args, self.device = args, device
        self.q_network = q_network.to(device)
        self.target_network = copy.deepcopy(self.q_network).requires_grad_(False)
        self.params = list(self.q_network.parameters())
        self.lr = torch.tensor(args.learning_rate, device=device)  # a tensor, so that a compiled update follows it
        # Any optimizer will do. For this one, `skip_bookkeeping` in part 2 takes a shorter way to the same step.
        self.optimizer = torch.optim.Adam(self.params, lr=self.lr, fused=True)
        self.rng = np.random.default_rng(derive_seed(args.seed, EXPLORATION))
        self.updates = self.target_syncs = 0
        self.metrics: dict[str, Tensor] = {}  # of the latest update; their means are logged

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            next_q = self.target_network(batch.next_obs)
            if self.args.double_dqn:
                best = only_legal(self.q_network(batch.next_obs), batch.next_mask).argmax(1, keepdim=True)
                next_value = next_q.gather(1, best).squeeze(1)
            else:
                next_value = only_legal(next_q, batch.next_mask).amax(1)
            target = batch.returns + batch.discounts * next_value
        q_values = self.q_network(batch.obs)
        q = q_values.gather(1, batch.actions.unsqueeze(1)).squeeze(1)
        if self.args.action_gap and not self.args.action_masks:
            # The best action keeps its value and leads by more, so that small errors do not unseat it.
            target = target - self.args.action_gap * (q_values.amax(1) - q).detach()
        loss = F.huber_loss(q, target, delta=self.args.huber_delta) if self.args.huber else F.mse_loss(q, target)
        q = q.detach()
        return loss, {"losses/td_loss": loss.detach(), "losses/q_values": q, "losses/td_errors": target - q}

    def gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        loss, metrics = self.loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        if self.args.max_grad_norm:
            nn.utils.clip_grad_norm_(self.params, self.args.max_grad_norm)
        self.optimizer.step()
        return metrics

    def update(self, batch: Batch, step: int) -> Tensor | None:
        """Make the update that is owed at this step. Returns the batch's TD errors."""
        if self.args.anneal_lr:
            self.lr.fill_(learning_rate_at(self.args, step))
        self.metrics = self.gradient_step(batch)
        self.updates += 1
        return self.metrics.get("losses/td_errors")

    def sync_target(self) -> None:
        online = self.q_network.state_dict()
        for name, target in self.target_network.state_dict().items():
            if target.is_floating_point():  # a layer may also keep a count
                target.lerp_(online[name], self.args.tau)
        self.target_syncs += 1

    def q_values(self, obs: Tensor) -> Tensor:
        with torch.no_grad():
            return self.q_network(obs)

    def act(
        self, obs: np.ndarray, epsilon: float, rng: np.random.Generator | None = None, mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Epsilon-greedy actions, among the legal ones. Each env tosses its own coin."""
        coins, picks = (rng or self.rng).random((2, len(obs)))
        if mask is None:
            random_actions = (picks * self.q_network.num_actions).astype(np.int64)
        else:  # the k-th legal action, for a random k
            random_actions = (mask.cumsum(1) > (picks * mask.sum(1))[:, None]).argmax(1)
        explores = coins < epsilon
        if np.count_nonzero(explores) == len(obs):
            return random_actions
        q = self.q_values(send(obs, self.device)).cpu().numpy()
        greedy_actions = (q if mask is None else np.where(mask, q, -np.inf)).argmax(1)
        return np.where(explores, random_actions, greedy_actions)

    def observe(self, obs: np.ndarray) -> None:
        if self.q_network.norm:
            self.q_network.norm.observe(send(obs, self.device))

    def compile(self, example: Any) -> None:
        compile_agent(self, example)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: both networks, the optimizer, the counts and `rng`. Add your own state here."""
        return agent_state(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_agent_state(self, state)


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


# ---- Replay ------------------------------------------------------------------------------------------------------


class ReplayBuffer:
    """The newest transitions. Env e's at vector step t has the id t * num_envs + e, and lies in slot id % slots.

    Observations live on the device if they fit. The few bytes that decide which of them to fetch stay on the host,
    so sampling never waits for a GPU and draws the same batches on every device.
    """

    def __init__(
        self, args: Args, obs_shape: tuple[int, ...], device: torch.device, mask_size: int = 0, dtype: Any = np.float32
    ) -> None:
        self.args, self.num_envs, self.device = args, args.num_envs, device
        self.capacity = self.slots = args.buffer_size // args.num_envs * args.num_envs
        obs_bytes = math.prod(obs_shape) * np.dtype(dtype).itemsize
        self.nbytes = self.slots * (2 * obs_bytes + mask_size + 14)  # 14 on the host
        layout = [(obs_shape, dtype), (obs_shape, dtype), ((mask_size,), np.bool_)]
        self.storage, (self.obs, self.next_obs, self.next_masks) = allocate_replay(self, layout)
        self.actions = np.zeros(self.slots, np.int64)
        self.rewards = np.zeros(self.slots, np.float32)
        self.terminated = np.zeros(self.slots, bool)
        self.done = np.zeros(self.slots, bool)
        self.added = self.lost_until = 0  # the ids before `lost_until` were in a damaged file
        self.rng = np.random.default_rng(derive_seed(args.seed, SAMPLING))

    def row(self, first_id: int) -> slice:
        """The slots of one vector step."""
        return slice(first_id % self.slots, first_id % self.slots + self.num_envs)

    def add(self, step: "Step") -> None:
        row = self.row(self.added)
        put(self.obs, row, step.obs)
        put(self.next_obs, row, step.next_obs)
        if step.next_mask is not None:
            put(self.next_masks, row, step.next_mask)
        self.actions[row], self.rewards[row] = step.actions, step.rewards
        self.terminated[row], self.done[row] = step.terminated, step.done
        self.added += self.num_envs

    def sample(self, batches: int) -> Iterator[Any]:
        """Uniform batches, fetched up to 32 at a time. The loop asks for each batch only after `learned` has been
        told of the one before, so a prioritized replay can draw each afresh."""
        for left in range(batches, 0, -32):
            yield from split_batch(self.gather(self.draw(min(left, 32) * self.args.batch_size)), self.args.batch_size)

    def learned(self, batch: Any, td_errors: Tensor | None) -> None:
        """Called after each update. Uniform sampling has no use for the errors."""

    def draw(self, count: int) -> np.ndarray:
        return self.rng.integers(max(self.lost_until, self.added - self.capacity), self.added, count)

    def look_ahead(self, ids: np.ndarray) -> tuple[Any, Any, Any]:
        """For each transition: its n-step return, the discount after it, and the slot of its last step."""
        gamma, n, slots = np.float32(self.args.gamma), self.args.n_step, ids % self.slots
        returns, discounts = self.rewards[slots], gamma
        if n > 1:
            window = ids[:, None] + self.num_envs * np.arange(n)
            ahead = window % self.slots
            # A return stops at its episode's end, at the newest transition, or after n steps.
            stops = self.done[ahead] | (window >= self.added - self.num_envs)
            stops[:, -1] = True
            last, powers = stops.argmax(1), gamma ** np.arange(n + 1, dtype=np.float32)
            returns = (self.rewards[ahead] * powers[:n] * (np.arange(n) <= last[:, None])).sum(1)
            discounts, slots = powers[last + 1], (ids + self.num_envs * last) % self.slots
        # A time limit is not the end of the task, so only `terminated` stops the bootstrap.
        return returns, discounts * ~self.terminated[slots], slots

    def gather(self, ids: np.ndarray) -> Batch:
        first: Any = ids % self.slots
        returns, discounts, last = self.look_ahead(ids)
        arrays = first, last, self.actions[first], returns, discounts
        first, last, actions, returns, discounts = send_together(arrays, self.storage)
        obs, next_obs = take(self.obs, first), take(self.next_obs, last)
        if obs.dtype != torch.float32:
            obs, next_obs = obs.float(), next_obs.float()
        next_mask = take(self.next_masks, last) if self.args.action_masks else None
        batch = Batch(obs, actions, returns, next_obs, discounts, next_mask)
        return batch if self.storage == self.device else move_batch(batch, self.device)

    def truncate(self, envs: np.ndarray) -> None:
        """Close the running episodes of the envs in this mask."""
        self.done[self.row(self.added - self.num_envs)] |= envs

    @property
    def bulk(self) -> dict[str, Tensor]:
        """What is too large to repeat in each checkpoint. Part 2 writes each slot of these once."""
        return {"obs": self.obs, "next_obs": self.next_obs, "next_masks": self.next_masks}

    def state_dict(self) -> dict[str, Any]:
        return replay_state(self, ("actions", "rewards", "terminated", "done"))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_replay_state(self, state)


# ---- Observations ------------------------------------------------------------------------------------------------


class Preprocess(gym.Wrapper):
    """What the agent sees of an env: float32, flat with discrete parts one-hot, or a grid with its channels first.

    `game` is the user's env, once its output is checked. Part 2's `SeededEnv` extends this class, and calls `encode`.
    """

    def __init__(self, game: "CheckedEnv", args: Args) -> None:
        super().__init__(game)
        self.space = game.observation_space
        self.axes: tuple[int, ...]
        shape, self.axes = grid_layout(game, args) if args.conv_channels else ((flat_size(game),), ())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape)
        self.is_box = isinstance(self.space, gym.spaces.Box)
        self.metadata = game.metadata | {"obs_dtype": np.uint8 if fits_in_bytes(self.space) else np.float32}

    def encode(self, obs: Any) -> np.ndarray:
        """A copy, because an env may reuse its array."""
        array = np.array(obs if self.is_box else gym.spaces.flatten(self.space, obs), np.float32)
        return array.transpose(self.axes) if self.axes else array.ravel()


def stack_frames(stacks: np.ndarray | None, newest: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """What to act on next. Only the Atari script stacks; here, use --wrappers 'FrameStackObservation(4)'."""
    return newest


def make_env(args: Args, index: int, num_envs: int, evaluation: bool, video_dir: Path | None) -> gym.Env:
    return SeededEnv(load_env(args, video_dir), args, index, num_envs, evaluation)


def make_vector_env(args: Args, factories: list[Callable[[], gym.Env]], evaluation: bool) -> Any:
    backend = AsyncVectorEnv if args.vector_env == "async" else SyncVectorEnv
    # The default mode spends a step on each reset, and that step is no transition.
    return backend(factories, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


# ==== Part 2: running it ==========================================================================================
# From here on, dqn_vec.py and dqn_vec_atari.py are the same, byte for byte.
# isort: split

import ast
import difflib
import errno
import importlib.metadata
import importlib.util
import inspect
import io
import itertools
import json
import multiprocessing
import operator
import os
import pickle
import random
import re
import shlex
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
import types
import warnings
import zipfile
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from dataclasses import fields, replace
from enum import Enum, auto
from functools import partial
from typing import IO, Self, TypeVar, Union, get_args, get_origin, get_type_hints

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils import _pytree as pytree
from torch.utils.hooks import RemovableHandle
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

# ---- Settings ----------------------------------------------------------------------------------------------------

# Something the user can put right, reported in one line without a traceback. Being Gymnasium's class, it is the
# same one in both scripts, in every copy of them, and in their worker processes.
UserError = gym.error.Error
Count = int  # as a flag, any int takes 1e6
Json = dict[str, Any]  # and this a JSON object
AnyArgs = TypeVar("AnyArgs", bound=Args)
T = TypeVar("T")
CPU = torch.device("cpu")
optim = importlib.import_module("torch.optim.optimizer")  # the package hides this name

FORMAT_VERSION, CHECKPOINT_VERSION = 1, 2  # the first is of config.json and summary.json
NOT_SAVED = ("config", "run_dir", "resume", "auto_resume", "evaluate", "origin", "files_read")
RANGES: dict[str, tuple[float, float]] = {  # any other number is at least 0, unless its default is negative
    **dict.fromkeys(("gamma", "tau", "start_e", "end_e", "eval_epsilon"), (0, 1)),
    **dict.fromkeys(("total_timesteps", "buffer_size", "batch_size", "eval_max_steps"), (1, math.inf)),
    **dict.fromkeys(("train_frequency", "target_network_frequency", "keep_checkpoints"), (1, math.inf)),
    **dict.fromkeys(("num_envs", "gradient_steps", "n_step", "hidden_sizes", "conv_channels"), (1, 100_000)),
    "eval_episodes": (1, 1_000_000),
    "frame_size": (36, 4096),
    "stop_return": (-math.inf, math.inf),
    "torch_threads": (0, 1024),
}
MAX_WEIGHTS, MAX_WORKERS, MAX_JOINT_ACTIONS, MAX_NAME_BYTES = 10**9, 2048, 10_000, 200
MAX_KEYS, MAX_DEPTH, MAX_JSON_BYTES = 10_000, 100, 2**24
# Random streams. Each comes from (--seed, its number), so that none overlaps another or a neighbouring seed's.
TRAIN_EPISODES, EVAL_EPISODES, EXPLORATION, EVAL_EXPLORATION, SAMPLING, VALIDATION_EPISODES, GLOBALS = range(7)


def derive_seed(seed: int, *stream: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0]) >> 1  # any env takes 31 bits


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def say(message: str, file: Any = None) -> None:
    """Print a line above the progress bar. A closed pipe or a lost terminal is no reason to lose a run."""
    file = file or sys.stdout
    try:
        tqdm.write(message, file, nolock=True)
        file.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def tell(message: str) -> None:
    say(message, sys.stderr)


def new_args(cls: type, *_: Any, **typed: Any) -> Any:
    """`Args.origin` lists the settings that its constructor was given, and is "files" or "flags" once the files are
    merged in. `dataclasses.replace` gives every setting, so it passes on the origin of the original."""
    args: Any = object.__new__(cls)
    args.origin = tuple(typed)
    return args


def set_origin(args: Args, origin: Any) -> None:
    if origin is not None:  # the field's default, which `__init__` sets after `new_args`
        vars(args)["origin"] = origin


Args.__new__ = new_args  # type: ignore
Args.origin = property(lambda args: vars(args)["origin"], set_origin)


class NamedFactory(str):
    """An env's class or factory given as `env_id`: a name wherever it is saved or shown."""

    factory: Callable[..., gym.Env]


def named(factory: Callable[..., gym.Env]) -> NamedFactory:
    # A partial gets a name that nothing has, or its function would later be found and made without its arguments.
    name = NamedFactory(f"{factory.__module__}:{getattr(factory, '__name__', 'your_factory')}")
    name.factory = factory
    return name


def settings_of(args: Args) -> dict[str, Any]:
    """What config.json holds, as plain JSON values."""
    return json.loads(json.dumps({f.name: getattr(args, f.name) for f in fields(args) if f.name not in NOT_SAVED}))


def parse_count(text: str) -> int:
    """A whole number, also when written as 1e6."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise ValueError(f"{text!r} is not a whole number")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_KEYS:
        raise ValueError(f"it has {len(pairs):,} keys in one object, over the limit of {MAX_KEYS:,}")
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def parse_json(text: str | bytes) -> Any:
    def depth(value: Any) -> int:
        parts = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, parts), default=0) if isinstance(value, dict | list) else 0

    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"it is over the limit of {MAX_JSON_BYTES:,} bytes")
    with suppress(RecursionError):
        value = json.loads(text, object_pairs_hook=unique_keys)  # given bytes, json handles BOMs and UTF-16
        if depth(value) <= MAX_DEPTH:
            return value
    raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}")


def as_type(value: Any, kind: Any) -> Any:
    """`value` as a setting of this type, or a ValueError. Types that no flag here has pass unchecked."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, types.UnionType):
        return value if type(value) in parts else as_type(value, parts[0])
    if kind in (int, float):
        return parse_count(str(value)) if kind is int else float(str(value))
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is bool and value in (0, 1):
        return bool(value)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(as_type(item, parts[0]) if parts[1:] == (...,) else item for item in value)
    if origin is Literal and value not in parts:
        raise ValueError(f"{value!r} is not one of {', '.join(map(str, parts))}")
    wanted = {bool: "true or false", str: "text", tuple: "a list", dict: "a JSON object such as '{\"size\": 4}'"}
    if origin in wanted and not isinstance(value, origin):
        raise ValueError(f"{textwrap.shorten(repr(value), 60)} is not {wanted[origin]}")
    return value


def typed_settings(values: dict[str, Any], defaults: Args, source: str = "") -> dict[str, Any]:
    kinds, converted = get_type_hints(type(defaults)), {}
    for name, value in values.items():
        try:
            converted[name] = value if value is getattr(defaults, name) else as_type(value, kinds[name])
        except ValueError as error:
            raise UserError(f"{source}{flag(name)}: {error}") from None
    return converted


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_JSON_BYTES + 1)
        if not text and (checkpoints := list_checkpoints(path.parent)):  # they hold the settings too
            return read_tensors(checkpoints[-1])["settings"]
        if not isinstance(saved := parse_json(text), dict):
            raise ValueError('expected a JSON object such as {"gamma": 0.99}')
        saved = unique_keys([(key.strip(" -").lower().replace("-", "_"), value) for key, value in saved.items()])
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the settings in {path}: {error}") from None
    if (version := saved.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UserError(f"{path} has format_version {version!r}; this script reads {FORMAT_VERSION}")
    return saved


def read_config(path: Path, defaults: Args) -> dict[str, Any]:
    saved, known = read_settings(path), settings_of(defaults)
    for name in (name for name in saved if name not in known):
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
        raise UserError(f"{path}: {name!r} is not a setting that this script reads from a file{hint}")
    return typed_settings(saved, defaults, f"{path}: ")


def find_config(name: str) -> Path:
    """A file, or else one of the presets that lie beside this script or were installed with it."""
    folders = [Path(__file__).parent / folder for folder in ("presets", "dqn_vec_extras/presets")]
    presets = {path.stem: path for folder in folders for path in folder.glob("*.json")}
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    if preset := presets.get(name.lower().removeprefix("presets/").removesuffix(".json")):
        return preset
    raise UserError(f"--config {name} is neither a file nor a preset ({', '.join(sorted(presets)) or 'none found'})")


def trained_with(weights: str | Path, defaults: Args) -> dict[str, Any]:
    """The settings of the run that a folder, checkpoint or model belongs to, as far as `defaults` has them."""
    folder = Path(weights) if Path(weights).is_dir() else Path(weights).parent
    path = (folder.parent if folder.name == "checkpoints" else folder) / "config.json"
    # CleanRL's folders have no config.json, and any folder may have another program's.
    if not (Path(weights).exists() and path.is_file() and b'"format_version"' in path.read_bytes()):
        return {}
    saved, known = read_settings(path), settings_of(defaults)
    if ("frame_size" in saved) != ("frame_size" in known):
        raise UserError(f"{weights} was trained by dqn_vec{'_atari' * ('frame_size' in saved)}.py; use that script")
    if unknown := [flag(name) for name in saved if name not in known]:
        tell(f"note: {path} is another program's; ignoring its {textwrap.shorten(' '.join(unknown), 60)}")
    return typed_settings({name: saved[name] for name in saved if name in known}, defaults, f"{path}: ")


def holds_a_run(folder: str | Path) -> bool:
    config = Path(folder, "config.json")  # empty if the start of a run was cut short
    return config.is_file() and bool(config.stat().st_size or list_checkpoints(Path(folder)))


def saved_settings(args: Args) -> dict[str, Any]:
    """The settings in the files that --init-from, --resume, --auto-resume, --evaluate and --config name."""
    defaults, saved, resume = type(args)(), {}, args.resume
    if args.evaluate and (args.resume or args.auto_resume):
        raise UserError("--resume trains and --evaluate does not; give one of them")
    if args.auto_resume and not (args.run_dir or args.resume):
        raise UserError("--auto-resume needs --run-dir, the folder in which to start the run or carry it on")
    if args.auto_resume and args.run_dir and holds_a_run(args.run_dir):
        resume = os.fspath(args.run_dir)
    if resume:
        if not holds_a_run(resume):
            raise UserError(f"--resume {resume} has no config.json, or an empty one; give the folder of a run")
        saved = read_config(Path(resume, "config.json"), defaults) | {"resume": resume}
    elif args.evaluate:  # a run is scored on the machine at hand, and recorded only on request
        saved = trained_with(args.evaluate, defaults) | {"device": None, "capture_video": False}
    elif args.init_from:  # the same env and network, unless they are typed
        earlier = trained_with(args.init_from, defaults)
        kept = set(FIXED_ON_RESUME) - {"num_envs", "seed", "buffer_size"}
        saved = {name: value for name, value in earlier.items() if name in kept}
    return saved | (read_config(find_config(os.fspath(args.config)), defaults) if args.config else {})


def flag_parser(kind: tyro.constructors.PrimitiveTypeInfo) -> Any:
    for wanted, metavar, parse in [(int, "INT", parse_count), (Json, "JSON", parse_json)]:
        if kind.type == wanted:
            return tyro.constructors.PrimitiveConstructorSpec(
                nargs=1,
                metavar=metavar,
                instance_from_str=partial(lambda parse, words: parse(words[0]), parse),
                is_instance=lambda value: isinstance(value, int | dict),
                str_from_instance=lambda value: [json.dumps(value)],
            )
    return None


def parse_flags(options_class: type[T], argv: list[str] | None, **more: Any) -> T:
    """tyro's parser, with its complaints cut to one line."""
    complaint, registry = io.StringIO(), tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(flag_parser)
    try:
        with redirect_stderr(complaint):
            return tyro.cli(options_class, args=argv, registry=registry, **more)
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
    return replace(args, origin="flags")


def checked(args: AnyArgs) -> AnyArgs:
    """Complete settings that can work, or a UserError before anything has started."""
    defaults = type(args)()
    values = {setting.name: getattr(args, setting.name) for setting in fields(args) if setting.name != "origin"}
    if callable(args.env_id):
        values["env_id"] = named(args.env_id)
    values = typed_settings(values, defaults)
    if not isinstance(args.origin, str):
        typed = {*args.origin, *(name for name in values if values[name] != getattr(defaults, name))}
        values |= {name: value for name, value in saved_settings(args).items() if name not in typed - {"resume"}}
    args = type(args)(**values, origin="flags" if args.origin == "flags" else "files")
    check_ranges(values, defaults)
    check_combinations(args)
    check_optional_features(args)
    forget_edited_files()
    return args


def check_ranges(values: dict[str, Any], defaults: Args) -> None:
    for name, value in values.items():
        is_unsigned = type(default := getattr(defaults, name)) in (int, float) and default >= 0
        if value is None or not (is_unsigned or name in RANGES):
            continue
        low, high = RANGES.get(name, (0, math.inf))
        for number in value if isinstance(value, tuple) else [value]:
            if not (low <= number <= high and abs(number) < 2**63):
                finite = "a finite number" + f" of at least {low}" * (low > -math.inf)
                raise UserError(f"{flag(name)} {number} is out of range; use "
                                + (f"from {low} to {high:,}" if high < math.inf else finite))  # fmt: skip


def check_combinations(args: Args) -> None:
    if args.tau == 0:
        raise UserError("--tau 0 would never move the target network; use more than 0, up to 1")
    if args.huber_delta == 0:
        raise UserError("--huber-delta 0 would make every loss 0; use more than 0")
    if args.action_gap >= 1:
        raise UserError(f"--action-gap {args.action_gap} would widen the gaps without end; use less than 1")
    if (weights := sum(map(operator.mul, args.hidden_sizes, args.hidden_sizes[1:]))) > MAX_WEIGHTS:
        raise UserError(f"--hidden-sizes asks for {weights:,} weights, over the limit of {MAX_WEIGHTS:,}")
    if args.vector_env == "async" and args.num_envs > MAX_WORKERS:
        raise UserError(f"--num-envs {args.num_envs} is over --vector-env async's limit of {MAX_WORKERS:,} processes")
    if args.buffer_size < (least := args.num_envs * args.n_step):
        steps = "one step" if args.n_step == 1 else f"--n-step {args.n_step} steps"
        raise UserError(f"--buffer-size {args.buffer_size} holds less than {steps} of --num-envs {args.num_envs}; "
                        f"use at least {least}")  # fmt: skip
    if args.buffer_size < args.batch_size:
        raise UserError(f"--buffer-size {args.buffer_size} is less than --batch-size {args.batch_size}; raise it")
    if args.resume and args.run_dir and Path(args.resume).resolve() != Path(args.run_dir).resolve():
        raise UserError("--resume carries on in the run's own folder; drop --run-dir, or copy the folder first")
    if len(args.exp_name.encode()) > MAX_NAME_BYTES:
        raise UserError(f"--exp-name is longer than the limit of {MAX_NAME_BYTES} bytes")
    if args.save_best and args.exp_name == "best":
        raise UserError("--exp-name best gives the last model the file name that --save-best needs; use another")
    if taken := {"return", "returns", "capped", "episodic_return"} & set(args.log_info):
        raise UserError(f"--log-info {min(taken)} would overwrite one of the run's own figures; rename that key")
    try:
        json.dumps(args.env_kwargs)
    except TypeError as error:
        raise UserError(f"--env-kwargs are saved as JSON ({error}); pass such values inside a factory") from None
    for wrapper in args.wrappers:
        parse_wrapper(wrapper)


def check_optional_features(args: Args) -> None:
    for name, package in [("capture_video", "moviepy"), ("track", "wandb"), ("upload_model", "huggingface_hub")]:
        trains_only = args.evaluate and name != "capture_video"
        if getattr(args, name) and not trains_only and importlib.util.find_spec(package) is None:
            more = " pygame-ce" if name == "capture_video" else ""  # which draws most of Gymnasium's envs
            raise UserError(f"{flag(name)} needs {package}: pip install {package}{more}")
    if args.upload_model and not args.evaluate:
        from huggingface_hub.utils import validate_repo_id

        try:
            validate_repo_id(hub_name(args))
        except ValueError as error:
            raise UserError(f"--upload-model: {error} Change --exp-name or --hf-entity") from None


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
    if args.action_gap and args.action_masks:
        tell("note: --action-gap is left out, since with --action-masks the highest value may be an illegal action's")
    if not boundaries(args.learning_starts, total, args.train_frequency):
        tell(f"warning: this run never learns: no update falls between --learning-starts {args.learning_starts} "
             f"and --total-timesteps {total}")  # fmt: skip
    elif args.learning_rate == 0:
        tell("warning: this run never learns: --learning-rate is 0")
    elif not boundaries(args.learning_starts, total, args.target_network_frequency):
        tell(f"warning: with --target-network-frequency {args.target_network_frequency} the target never syncs")


# ---- Loading envs ------------------------------------------------------------------------------------------------


def import_source(source: str, setting: str) -> types.ModuleType:
    """A user's module or .py file. Errors in its own code keep their traceback."""
    if not source.lower().endswith(".py"):
        if "" not in sys.path:
            sys.path.append("")  # an installed command does not look in the working folder by itself
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise  # a missing import inside the user's module
            raise UserError(f"{setting}: there is no module named {source!r}") from None
    path = Path(source).expanduser().resolve()
    name = "user_env_" + re.sub(r"\W", "_", str(path))
    if name not in sys.modules:
        if not path.is_file():
            raise UserError(f"{setting}: there is no file {path}")
        sys.path.append(str(path.parent))  # the file may import its neighbours
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update(__file__=str(path), __source__=path.read_bytes())
        try:
            exec(compile(module.__source__, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def forget_edited_files() -> None:
    """Called before a run and not during it, so that one run never mixes two versions of an env."""
    for name in [name for name in sys.modules if name.startswith("user_env_")]:
        with suppress(OSError):
            if Path(str(sys.modules[name].__file__)).read_bytes() != getattr(sys.modules[name], "__source__", None):
                del sys.modules[name]


def find_env(env_id: str) -> str | gym.envs.registration.EnvSpec:
    """What `gym.make` needs for --env-id, after importing the file or module that it names."""
    source, _, name = env_id.rpartition(":")
    if isinstance(env_id, NamedFactory):
        return gym.envs.registration.EnvSpec("Factory", env_id.factory)
    if name.lower().endswith(".py"):
        raise UserError(f"--env-id {env_id} names no class; use {env_id}:ClassName")
    factory = getattr(import_source(source, f"--env-id {env_id}"), name, None) if source else None
    is_file = source.lower().endswith(".py")
    if callable(factory) and (is_file or name not in gym.registry):
        return gym.envs.registration.EnvSpec(name, factory)
    if name not in gym.registry:
        if is_file or source == "__main__":
            raise UserError(f"--env-id {env_id}: {Path(source).name} has no class or function named {name!r}")
        with suppress(ImportError):
            importlib.import_module("ale_py")  # which registers Atari's ids
    return name


def parse_wrapper(text: str) -> tuple[str, str, list[Any], dict[Any, Any]]:
    """The source, name and arguments in `source:Name(arguments)`."""
    head, bracket, arguments = text.strip().partition("(")
    source, _, name = head.rpartition(":")
    try:
        call: Any = ast.parse(f"{name}({arguments if bracket else ')'}", mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return source or "gymnasium.wrappers", call.func.id, list(map(ast.literal_eval, call.args)), keywords
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        raise UserError(f"--wrappers {text}: expected a name with plain values as arguments, such as "
                        "'DiscretizeAction(bins=5)' or file.py:Name") from None  # fmt: skip


def raised_by_gymnasium(error: Exception) -> bool:
    """Or by this script. Then no line of the user's is to blame, and a traceback would not help."""
    frame = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("gymnasium", __name__)


def wrap(env: gym.Env, text: str) -> gym.Env:
    source, name, values, keywords = parse_wrapper(text)
    module = import_source(source, f"--wrappers {text}")
    if not callable(wrapper := getattr(module, name, None)):
        hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, dir(module), 1))
        raise UserError(f"--wrappers {text}: {source} has no {name!r}{hint}")
    try:
        return wrapper(env, *values, **keywords)
    except (AssertionError, TypeError, ValueError) as error:
        if raised_by_gymnasium(error):
            raise UserError(f"--wrappers {text} does not fit {env}: {error}") from None
        raise


def with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_tuples(part) for key, part in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def construct_env(args: Args, kwargs: dict[str, Any]) -> gym.Env:
    spec, own = find_env(args.env_id), {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    if not isinstance(spec, str) and callable(spec.entry_point):
        try:
            inspect.signature(spec.entry_point).bind(**own)
        except TypeError as error:
            culprit = "--capture-video" if "render_mode" in str(error) else "--env-kwargs"
            raise UserError(f"{culprit} does not fit {args.env_id}: {error}") from None
        spec.kwargs, kwargs = own, {"max_episode_steps": kwargs.get("max_episode_steps")}  # `own` may have an `id`
    spec = gym.registry.get(spec, spec) if isinstance(spec, str) else spec
    spec = spec if isinstance(spec, str) else replace(spec, order_enforce=False)  # envs are always reset first here
    try:
        return gym.make(spec, disable_env_checker=True, **kwargs)
    except UserError as error:
        raise UserError(f"--env-id {args.env_id}: {error}") from None
    except TypeError as error:
        if unknown := [key for key in own if f"unexpected keyword argument {key!r}" in str(error)]:
            raise UserError(f"--env-kwargs: {args.env_id} takes no argument {unknown[0]!r}") from None
        if "gymnasium.Env" in str(error):
            raise UserError(f"--env-id {args.env_id}: {error}") from None
        raise


def layers_of(env: gym.Env) -> list[Any]:
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


def load_env(args: Args, video_dir: Path | None, **kwargs: Any) -> gym.Env:
    """The env that --env-id names, in its --wrappers. Errors raised by its own code keep their traceback."""
    kwargs |= args.env_kwargs | ({"render_mode": "rgb_array"} if video_dir else {})
    try:
        env = construct_env(args, kwargs)
    except TypeError as error:
        if not re.search("tuple|list", str(error)) or with_tuples(kwargs) == kwargs:
            raise
        env = construct_env(args, with_tuples(kwargs))  # JSON has no way to write a tuple
    for wrapper in args.wrappers:
        env = wrap(env, wrapper)
    for layer in layers_of(env):  # Gymnasium's wrappers pass `options` on, even when there are none
        if list(inspect.signature(layer.reset).parameters) == ["seed"]:
            layer.reset = partial(lambda reset, seed=None, options=None: reset(seed=seed), layer.reset)
    joint_actions(env.action_space, args.env_id)
    if video_dir:
        if env.render_mode != "rgb_array":
            raise UserError(f"--capture-video needs render_mode 'rgb_array', which {args.env_id} does not offer")
        earlier = len(list(video_dir.glob("*.mp4")))  # a resumed run must not overwrite them
        prefix = f"rl-video-{earlier}" if earlier else "rl-video"
        env = gym.wrappers.RecordVideo(env, str(video_dir), name_prefix=prefix)
    return env


# ---- Spaces ------------------------------------------------------------------------------------------------------


def joint_actions(space: Any, env_id: str) -> Any:
    """The env's own action for each of the network's outputs."""
    if isinstance(space, gym.spaces.Discrete):
        return range(space.start, space.start + space.n)
    if not isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
        way = "'DiscretizeAction(bins=5)'" if isinstance(space, gym.spaces.Box) else "file.py:YourActionWrapper"
        raise UserError(f"--env-id {env_id} has actions {space}; DQN needs Discrete, MultiDiscrete or MultiBinary "
                        f"ones, so add --wrappers {way}")  # fmt: skip
    sizes = choice_sizes(space)
    if math.prod(sizes) > MAX_JOINT_ACTIONS:
        raise UserError(f"--env-id {env_id} has actions {space}, whose {math.prod(sizes):,} combinations are over the "
                        f"limit of {MAX_JOINT_ACTIONS:,}; offer fewer with --wrappers file.py:YourActionWrapper")
    choices = np.array(list(itertools.product(*map(range, sizes)))).reshape(-1, *space.shape)
    return (choices + getattr(space, "start", 0)).astype(space.dtype)


def choice_sizes(space: Any) -> list[int]:
    return np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().tolist()


def parts_of(space: gym.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """The spaces inside Dicts and Tuples, each with the keys that lead to it."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, part in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
            yield from parts_of(part, (*path, key))
    else:
        yield path, space


def fits_in_bytes(space: gym.Space) -> bool:
    one_hot = gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary
    return all(isinstance(part, one_hot) or part.dtype in (np.bool_, np.uint8) for _, part in parts_of(space))


def flat_size(game: "CheckedEnv") -> int:
    space, unfit = game.observation_space, []
    for path, part in parts_of(space):
        try:
            gym.spaces.flatdim(part)
        except (ValueError, NotImplementedError):
            unfit.append(path)
        if len(part.shape or ()) >= (2 if part.dtype == np.uint8 else 3) and math.prod(part.shape) > 4000:
            game.notes.append(f"note: images of shape {part.shape} are flattened for dense layers; for convolutions, "
                              "use --conv-channels 16 or dqn_vec_atari.py")  # fmt: skip
    if unfit:
        keys = space.keys() if isinstance(space, gym.spaces.Dict) else []
        keep = [key for key in keys if key not in [path[0] for path in unfit]]
        way = f'"FilterObservation({keep})"' if keep else "file.py:YourObservationWrapper"
        where = "".join(f" under {key!r}" for key in unfit[0])
        raise UserError(f"--env-id {game.env_id} has observations of no fixed size{where}; add --wrappers {way}")
    return gym.spaces.flatdim(space)


def grid_layout(game: "CheckedEnv", args: Args) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A grid's shape with its channels first, and the axes that put them there."""
    space, least = game.observation_space, 1 + 2 * len(getattr(args, "conv_channels", ()))
    if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) or len(space.shape) != 3:
        is_flat_grid = len(space.shape or ()) == 2
        way = f"'ReshapeObservation({(1, *space.shape)})'" if space.shape and is_flat_grid else (
            "file.py:YourObservationWrapper (for MiniGrid, minigrid.wrappers:ImgObsWrapper)")
        raise UserError(f"--conv-channels needs a 3-D Box, and {game.env_id} has {space}; add --wrappers {way}")
    first, middle, last = space.shape
    # The channels are the axis beside two equal sides, or else the shorter end.
    axes = (0, 1, 2) if first != middle and (middle == last or first < last) else (2, 0, 1)
    shape = tuple(space.shape[axis] for axis in axes)
    if middle not in (first, last):
        game.notes.append(f"note: --conv-channels reads {space.shape} as {shape[0]} channels of {shape[1]}x{shape[2]}")
    if min(shape[1:]) < least:
        raise UserError(f"--conv-channels needs sides of at least {least} for that many layers, and {game.env_id} has "
                        f"{shape[1]}x{shape[2]}; use fewer")  # fmt: skip
    return shape, axes


def conform(space: Any, obs: Any) -> Any:
    """`obs` as a member of the space, or an exception. A Box's bounds are not checked, since many envs exceed them."""
    if isinstance(space, gym.spaces.Dict):
        return {key: conform(part, obs[key]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(conform(part, value) for part, value in zip(space, obs, strict=True))
    if space.shape is None:
        fits = obs in space
    else:
        given = np.asarray(obs)
        obs = given.reshape(space.shape)
        fits = given.dtype.kind in "biufO" and (
            min(given.ndim, obs.ndim) < 2 or given.squeeze().shape == obs.squeeze().shape
        )
        if fits_in_bytes(space) and obs.dtype != space.dtype:
            fits, obs = fits and (obs.astype(space.dtype) == obs).all(), obs.astype(space.dtype)
        fits = fits and (isinstance(space, gym.spaces.Box) or obs in space)
    if not fits:
        raise ValueError
    return obs


# ---- Stepping envs -----------------------------------------------------------------------------------------------

REPORT = "dqn_vec_report"  # the key of what a reset tells the main process: (start, outcome, the last step's mask)
VALIDATION: Any = 2  # as `evaluation`: of episodes on which a network is chosen, and so never scored
SIGNATURES = {
    "reset": "reset(self, *, seed=None, options=None), which returns (obs, info)",
    "step": "step(self, action), which returns (obs, reward, terminated, truncated, info)",
}


class Episode(NamedTuple):
    score: float
    length: int
    capped: bool  # cut off by --eval-max-steps


class CheckedEnv(gym.Wrapper):
    """The one boundary to a user's env. Above it, actions count from 0, an observation fits its space, a reward is
    a finite float, an info is a dict, and a live state has a legal action. It also keeps the episode's record."""

    def __init__(self, env: gym.Env, args: Args, index: int) -> None:
        super().__init__(env)
        self.env_id, self.name = args.env_id, f"env {index} of {args.env_id}"
        self.uses_masks, self.log_keys = args.action_masks, args.log_info
        self.actions = joint_actions(env.action_space, args.env_id)
        self.action_space = gym.spaces.Discrete(len(self.actions))
        space: Any = env.observation_space
        self.mask_in_obs = isinstance(space, gym.spaces.Dict) and "action_mask" in space.keys()
        if self.uses_masks and self.mask_in_obs and len(space) > 1:
            rest = [(key, part) for key, part in space.items() if key != "action_mask"]
            self.observation_space = rest[0][1] if len(rest) == 1 else gym.spaces.Dict(rest)
        self.plain = (space.shape, space.dtype) if isinstance(space, gym.spaces.Box) else None
        self.notes: list[str] = []  # for the user, at the start of a run
        self.mask: np.ndarray | None = None
        self.latest: tuple = ()  # the observation and info as the env gave them
        self.outcome: tuple | None = None  # of an episode that has ended, until `SeededEnv` reports it
        self.begin()
        self.over = True

    def begin(self) -> None:
        self.score, self.length, self.over, self.capped = 0.0, 0, False, False  # `SeededEnv` counts the length
        self.logged: dict[str, float] = {}

    def own_action(self, index: Any) -> Any:
        return self.actions[index] if type(self.actions) is range else self.actions[index].copy()

    def index_of(self, action: Any) -> int:
        return int((np.reshape(self.actions, (len(self.actions), -1)) == np.ravel(action)).all(1).nonzero()[0][0])

    def read_obs(self, obs: Any) -> Any:
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self.plain:
            return obs
        space: Any = self.env.observation_space
        try:
            obs = conform(space, obs)
        except (ValueError, TypeError, LookupError):
            shape = f" of shape {obs.shape}" if isinstance(obs, np.ndarray) else ""
            raise UserError(f"{self.name} gave an observation {textwrap.shorten(repr(obs), 60)}{shape}, which does "
                            f"not fit its space {space}") from None  # fmt: skip
        if self.observation_space is not space and len(space) == 2:
            return next(part for key, part in obs.items() if key != "action_mask")
        return obs

    def offered_mask(self, obs: Any, info: dict[str, Any]) -> Any:
        if "action_mask" in info or self.mask_in_obs:
            return obs["action_mask"] if self.mask_in_obs else info["action_mask"]
        return self.env.get_wrapper_attr("action_masks")() if self.env.has_wrapper_attr("action_masks") else None

    def read_mask(self, offered: Any) -> np.ndarray:
        """One bool for each of the network's outputs."""
        if offered is None:
            raise UserError(f'{self.name} gave no mask for --action-masks in info["action_mask"], obs["action_mask"] '
                            "or action_masks()")  # fmt: skip
        mask = np.array(np.hstack(offered) if isinstance(offered, list | tuple) else offered, bool).ravel()
        sizes = [len(self.actions)] if type(self.actions) is range else choice_sizes(self.env.action_space)
        if len(sizes) > 1 and len(mask) == sum(sizes):  # each part's mask, end to end
            return np.all(np.meshgrid(*np.split(mask, np.cumsum(sizes)[:-1]), indexing="ij"), 0).ravel()
        if len(mask) != len(self.actions):
            raise UserError(f"{self.name} gave a mask of {len(mask)} values for its actions {self.env.action_space}")
        return mask

    def read_info(self, obs: Any, info: Any, terminated: bool) -> dict[str, Any]:
        info = info if isinstance(info, dict) else {}
        for key in self.log_keys:
            if info.get(key) is not None:
                self.logged[key] = self.number(info[key], f"info[{key!r}] for --log-info", finite=False)
        if self.uses_masks:  # nothing is valued after a termination, so any mask will do there
            mask = np.ones(len(self.actions), bool) if terminated else self.read_mask(self.offered_mask(obs, info))
            if not (self.over or mask.any()):
                raise UserError(f"{self.name} gave a mask with no legal action, though its episode has not ended")
            self.mask = mask
        return info

    def number(self, value: Any, meaning: str, finite: bool = True) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value if isinstance(value, int | float) else np.asarray(value).item())
            if not isinstance(value, str) and (abs(number) < 3.4e38 or not finite):
                return number
        raise UserError(f"{self.name} gave {textwrap.shorten(repr(value), 60)} as {meaning}; it must be one number"
                        + ", finite as a float32" * finite)  # fmt: skip

    def blame_signature(self, method: str, error: Exception) -> None:
        if re.search("unpack|argument", str(error)) and raised_by_gymnasium(error):
            raise UserError(f"{self.name} needs Gymnasium's {SIGNATURES[method]}; got: {error}") from None

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = self.actions[action] if type(self.actions) is range else self.own_action(action)
        try:
            given, reward, terminated, truncated, info = self.env.step(action)
        except (TypeError, ValueError) as error:
            self.blame_signature("step", error)
            raise
        obs = self.read_obs(given)  # each check begins with a quick test that a well-behaved env passes
        if not (type(reward) is float and abs(reward) < 3.4e38):
            reward = self.number(reward, "its reward")
        terminated, truncated = bool(terminated), bool(truncated)
        self.score += reward
        self.over, self.latest = terminated or truncated, (given, info)
        if self.uses_masks or self.log_keys or type(info) is not dict:
            info = self.read_info(given, info, terminated)
            if self.mask is not None and not self.mask.any():  # time ran out where no move is left: nothing follows
                terminated, self.mask = True, ~self.mask
        return obs, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self.length:  # an Atari game that ended during its opening no-ops was never played
            self.outcome = (self.score, self.length, self.capped, self.logged)
        self.begin()
        try:
            result = self.env.reset(seed=seed, options=options)
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
                raise TypeError("a result that does not unpack to those two")
        except (TypeError, ValueError) as error:
            self.blame_signature("reset", error)
            raise
        self.latest = tuple(result)
        return self.read_obs(result[0]), self.read_info(*result, terminated=False)


def in_worker() -> bool:
    return multiprocessing.current_process().name.startswith("Worker<")


def picklable(value: Any) -> bool:
    with suppress(Exception):
        return bool(pickle.dumps(value))
    return False


class SeededEnv(Preprocess):
    """Starts each episode from a known state, so that replaying its actions rebuilds the env without pickling it.

    An env that remembers things between episodes keeps them in a dict attribute `run_state`, as JSON values. That
    dict is told the env's place in the run, and is part of the known state.
    """

    def __init__(self, env: gym.Env, args: Args, index: int, num_envs: int, evaluation: bool) -> None:
        self.game = CheckedEnv(env, args, index)
        super().__init__(self.game, args)
        self.seed_stream = (args.seed, (TRAIN_EPISODES, EVAL_EPISODES, VALIDATION_EPISODES)[evaluation])
        self.next_episode, self.num_envs = index, num_envs  # env i plays episodes i, i + num_envs, ...
        self.is_training, self.in_worker, self.speaks = not evaluation, in_worker(), index == 0 and not evaluation
        self.cap = args.eval_max_steps if evaluation else math.inf
        self.first_action = self.game.actions[0] if type(self.game.actions) is range else 0
        self.life_lost = False  # on Atari, an end after which the same game goes on
        self.saved: dict[str, Any] | None = None  # set on resume, for the next reset
        layers = layers_of(env)
        self.keeper = next((layer for layer in layers if hasattr(layer, "run_state")), None)
        self.run_state.update(seed=args.seed, env_index=index, num_envs=num_envs, evaluation=bool(evaluation))
        self.run_state.update({"validation": True} if evaluation == VALIDATION else {})
        self.drifting = [layer for layer in layers if getattr(layer, "update_running_mean", False)]
        if evaluation and isinstance(env, gym.wrappers.RecordVideo):  # not of what is played while other envs finish
            is_due: Any = env.episode_trigger
            env.episode_trigger = lambda episode: episode * num_envs < args.eval_episodes and is_due(episode)

    @property
    def run_state(self) -> dict[str, Any]:
        return self.keeper.run_state if self.keeper else {}  # looked up anew, since an env may assign another dict

    @property
    def score(self) -> float:
        return self.game.score

    @property
    def finished(self) -> Episode | None:
        return Episode(self.game.score, self.game.length, self.game.capped) if self.game.over else None

    def sendable(self, info: dict[str, Any]) -> dict[str, Any]:
        if self.in_worker:
            info = {key: value for key, value in info.items() if picklable(value)}
        return info if self.game.mask is None else info | {"action_mask": self.game.mask}

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = super().step(action)
        game = self.game
        game.length += 1
        if game.length >= self.cap and not game.over:
            truncated = game.capped = game.over = True
        self.life_lost = terminated and not game.over
        if self.in_worker or game.uses_masks:
            info = self.sendable(info)
        return self.encode(obs), reward, terminated, truncated, info

    def describe_start(self, snapshot: Any) -> str:
        """The known state. Its last value says whether that is all that the episode depends on, as far as is seen."""
        try:
            is_json = not self.keeper or json.loads(json.dumps(self.run_state)) == self.run_state
        except TypeError as error:
            raise UserError(f"{self.game.name} has a run_state that is not JSON ({error})") from None
        return json.dumps([self.next_episode, self.run_state, snapshot, is_json and not self.drifting])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        saved, self.saved = self.saved, None
        if saved:
            return self.rebuild(**saved)
        start, final_mask = None, self.game.mask
        if not self.life_lost:
            is_later = self.is_training and self.next_episode >= self.num_envs
            snapshot = getattr(self, "emulator_state", None) if is_later else None
            if seed is None and not snapshot:
                seed = derive_seed(*self.seed_stream, self.next_episode)
            if self.in_worker:  # for envs that draw from `np.random` or `random`
                seed_globals(derive_seed(*self.seed_stream, self.next_episode, GLOBALS))
            start, self.game.over = self.describe_start(snapshot), True
            self.next_episode += self.num_envs
        obs, info = super().reset(seed=seed, options=options)
        outcome, self.game.outcome, self.life_lost = self.game.outcome, None, False
        if self.speaks:
            self.speak()
        return self.encode(obs), self.sendable(info) | {REPORT: (start, outcome, final_mask)}

    def speak(self) -> None:
        game, self.speaks = self.game, False
        offers_masks = game.mask_in_obs or "action_mask" in (game.latest[1] or {})
        if (offers_masks or game.has_wrapper_attr("action_masks")) and not game.uses_masks:
            tell(f"note: {game.env_id} offers action masks; add --action-masks to play only legal actions")
        for layer in self.drifting:
            way = "; drop it and use --normalize-obs" if hasattr(layer, "obs_rms") else ""
            tell(f"warning: the statistics of {type(layer).__name__} start empty in each evaluation and resume, and "
                 f"are not saved with the model{way}")  # fmt: skip
        for note in game.notes:
            tell(note)

    def rebuild(self, start: str, actions: list[int], expected: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Replay an episode. The report's outcome is the sum of its rewards, or None if a fresh one had to start."""
        self.next_episode, run_state, snapshot, *_ = json.loads(start) + [None]  # version 1 may have no snapshot
        self.run_state.update(run_state)
        if snapshot:
            self.emulator_state = snapshot
        (obs, info), rewards = self.reset(), 0.0
        start = info[REPORT][0]
        for action in actions:
            if self.game.over or not (self.game.mask is None or self.game.mask[action]):
                self.game.over = True
                break
            obs, reward, _, _, info = self.step(action)
            rewards += reward
            if self.life_lost:
                obs, info = self.reset()
        if self.game.over or not np.array_equal(obs, expected):
            self.game.length, self.life_lost = 0, False
            return self.reset()
        return obs, info | {REPORT: (start, rewards, None)}


STOP_SIGNALS = [getattr(signal, f"SIG{name}") for name in ("INT", "TERM", "HUP", "USR1", "USR2", "XCPU")
                if hasattr(signal, f"SIG{name}")]  # fmt: skip


def prepare_worker() -> None:
    """A signal may reach the whole process group, but a worker ends when the main process says so, or dies."""

    def exit_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    if in_worker() and multiprocessing.current_process().daemon:
        multiprocessing.current_process().daemon = False  # or the env could not start a process of its own
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
        threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()


def start_env(make: Callable, args: Args, index: int, *place: Any) -> gym.Env:
    prepare_worker()
    if in_worker():
        seed_globals(derive_seed(args.seed, GLOBALS, index))
    return make(args, index, *place)


class LenientInfo:
    """Leaves out of a vector env's info the values that cannot be batched with the other envs'."""

    def _add_info(self, infos: dict[str, Any], info: dict[str, Any], env: int) -> dict[str, Any]:
        for key, value in info.items():
            with suppress(Exception):
                super()._add_info(infos, {key: value}, env)  # type: ignore[misc]
        return infos


class SyncVectorEnv(LenientInfo, gym.vector.SyncVectorEnv):  # type: ignore[misc]
    def step(self, actions: Any) -> Any:
        """Gymnasium's SAME_STEP, without its handling of other modes and spaces, which costs as much as CartPole."""
        rows = []
        infos: dict[str, Any] = {}
        for index, action in enumerate(actions.tolist()):
            obs, reward, terminated, truncated, info = self.envs[index].step(action)
            if terminated or truncated:
                self._add_info(infos, {"final_obs": obs, "final_info": info}, index)
                obs, info = self.envs[index].reset()
            if info:
                self._add_info(infos, info, index)
            rows.append((obs, reward, terminated, truncated))
        dtypes = self.single_observation_space.dtype, float, bool, bool
        return *map(np.array, zip(*rows, strict=True), dtypes), infos


class AsyncVectorEnv(LenientInfo, gym.vector.AsyncVectorEnv):  # type: ignore[misc]
    def _raise_if_errors(self, successes: Any) -> None:
        """A worker's traceback comes as warnings, which a UserError does without."""
        if not all(successes):
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    super()._raise_if_errors(successes)
            except Exception as error:
                for warning in [] if isinstance(error, UserError) else caught:
                    tell(str(warning.message))
                raise


class Step(NamedTuple):
    """One transition of each env. Where frames are stacked, its observations are the newest frames alone."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_obs: np.ndarray  # where an episode ended, its final observation and not the next one's first
    terminated: np.ndarray
    done: np.ndarray  # terminated or truncated
    finished: dict[int, Episode]  # by env
    info: dict[str, Any]
    next_mask: np.ndarray | None = None  # the legal actions at `next_obs`


class Envs:
    """A vector env that yields whole transitions, and keeps here, safe from a crashing env, what rebuilds it."""

    def __init__(
        self, args: Args, video_dir: Path | None = None, evaluation: bool = False, make: Callable = make_env
    ) -> None:
        self.args, self.make, self.evaluation = args, make, evaluation
        self.num_envs = n = min(args.num_envs, args.eval_episodes) if evaluation else args.num_envs
        factories: list = [partial(start_env, make, args, i, n, evaluation, None if i else video_dir) for i in range(n)]
        self.vector = make_vector_env(args, factories, evaluation)
        self.workers = getattr(self.vector, "processes", [])
        space = self.vector.single_observation_space
        self.latest = np.zeros((n, *space.shape), space.dtype)  # the newest observations, before any stacking
        self.obs = stack_frames(None, self.latest, np.ones(n, bool))  # what to act on next
        self.mask: np.ndarray | None = None  # and the legal actions there
        self.obs_shape, self.obs_dtype = self.obs.shape[1:], self.vector.metadata.get("obs_dtype", space.dtype)
        self.num_actions = int(self.vector.single_action_space.n)
        self.mask_size = self.num_actions if args.action_masks else 0
        self.logged: dict[int, dict[str, float]] = {}  # by env: --log-info's values of its latest whole episode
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
        except UserError as error:
            if env := re.match(r"env (\d+) of ", str(error)):
                raise UserError(f"{self.when(int(env[1]))}, {error}") from None
            raise

    def when(self, env: int) -> str:
        return f"at {'evaluation ' * bool(self.evaluation)}step {self.steps + env + 1}"

    def check_finite(self, obs: np.ndarray) -> None:
        if obs.dtype.kind == "f" and np.count_nonzero(np.isfinite(obs)) < obs.size:
            env = int(np.argwhere(~np.isfinite(obs))[0, 0])
            raise UserError(f"{self.when(env)}, env {env} of {self.args.env_id} gave a NaN or infinite observation")

    def show(self, obs: np.ndarray, is_first: np.ndarray, info: dict[str, Any]) -> None:
        self.latest, self.obs = obs, stack_frames(self.obs, obs, is_first)
        self.mask = info["action_mask"] if self.mask_size else None

    def reset(self) -> Any:
        obs, info = self.ask(self.vector.reset)
        self.check_finite(obs)
        self.waiting = False
        self.show(obs, np.ones(self.num_envs, bool), info)
        self.starts = [start for start, _, _ in info[REPORT]]
        self.actions: list[list[int]] = [[] for _ in self.starts]  # since each env's start
        self.rewards = np.zeros(self.num_envs)  # likewise, summed
        return info[REPORT]

    def step(self, actions: np.ndarray) -> Step:
        if self.mask is not None and not self.mask[np.arange(self.num_envs), actions].all():
            raise UserError("--action-masks: an illegal action was chosen; call agent.act with mask=envs.mask")
        obs, rewards, terminated, truncated, info = self.ask(self.vector.step, actions)
        done, next_obs = terminated | truncated, obs
        next_mask = info["action_mask"].copy() if self.mask_size else None
        if ended := done.nonzero()[0].tolist():
            next_obs = obs.copy()
            for env in ended:
                next_obs[env] = info["final_obs"][env]
            self.check_finite(next_obs)
        self.check_finite(obs)
        self.waiting = False
        step = Step(self.latest, actions, rewards, next_obs, terminated, done, {}, info, next_mask)
        for log, action in zip(self.actions, actions.tolist(), strict=True):
            log.append(action)
        self.rewards += rewards
        for env in ended:
            start, outcome, final_mask = info[REPORT][env]
            if start:
                self.starts[env], self.actions[env], self.rewards[env] = start, [], 0
            if outcome:
                step.finished[env], self.logged[env] = Episode(*outcome[:3]), outcome[3]
            if next_mask is not None:
                next_mask[env] = final_mask
        self.steps += self.num_envs
        self.show(obs, done, info)
        return step

    def state_dict(self) -> dict[str, Any]:
        actions = [torch.tensor(log, dtype=torch.int32) for log in self.actions]
        arrays = {name: torch.tensor(getattr(self, name)) for name in ("obs", "latest", "rewards")}
        return {"steps": self.steps, "starts": self.starts, "actions": actions} | arrays

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray:
        """Rebuild the running episodes. Returns which envs had to start a fresh one."""
        logs = [log.tolist() for log in state["actions"]]
        saved = zip(state["starts"], logs, state["latest"].numpy(), strict=True)
        episodes = [{"start": start, "actions": log, "expected": obs} for start, log, obs in saved]
        self.ask(self.vector.set_attr, "saved", episodes)
        self.steps = state["steps"]
        rewards = np.array([outcome for _, outcome, _ in self.reset()], float)
        fresh = np.isnan(rewards)
        for env in np.flatnonzero(~fresh):
            self.obs[env], self.actions[env], self.rewards[env] = state["obs"][env].numpy(), logs[env], rewards[env]
        saved_rewards = np.asarray(state.get("rewards", rewards))  # version 1 has none
        if fresh.any():
            tell(f"warning: {fresh.sum()} of {len(fresh)} envs could not be rebuilt from a seed and actions; their "
                 "episodes are closed as truncated and fresh ones start, so this run is not bit-exact")  # fmt: skip
        elif (rewards != saved_rewards).any() or any(start.endswith("false]") for start in state["starts"]):
            tell(f"warning: {self.args.env_id} depends on more than a seed, the actions and a run_state of JSON values "
                 "(no tuples, only text as keys), so this run is not bit-exact")  # fmt: skip
        return fresh

    def close(self) -> None:
        if not (self.vector.closed or (self.workers and self.waiting)):  # after a failed call, workers would hang
            with suppress(EOFError, ConnectionError):
                self.vector.close()
        for worker in self.workers:
            worker.kill()
            worker.join()
        self.vector.closed = True


# ---- Tensors and devices -----------------------------------------------------------------------------------------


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
        return (x - self.mean).mul_((self.var + self.min_var).rsqrt()).clamp_(-10, 10)


def choose_device(args: Args) -> torch.device:
    name = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    present = ["cpu"] + ["mps"] * torch.backends.mps.is_available() + ["cuda"] * torch.cuda.is_available()
    present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in present:
        raise UserError(f"--device {name} is not available; this machine has {', '.join(present)}")
    if (getattr(args, "precision", ""), name, torch.backends.cpu.get_cpu_capability()) == ("bf16", "cpu", "AVX2"):
        tell("warning: this CPU has no bfloat16 arithmetic, so --precision bf16 is slower than fp32")
    return torch.device(name)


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
    if device.type not in ("cpu", "mps") and needed < 0.8 * free_bytes(device):
        return device
    if needed > (free := free_bytes(CPU)):
        raise UserError(f"--buffer-size {size} needs {needed:,} bytes ({needed / 1e9:.1f} GB) and {free:,} bytes "
                        f"({free / 1e9:.1f} GB) are available; lower it")  # fmt: skip
    return CPU


def allocate(shape: tuple[int, ...], dtype: Any, device: torch.device) -> Tensor:
    if device == CPU:
        return torch.from_numpy(np.zeros(shape, dtype))  # unlike torch, numpy takes memory only as it is written
    return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=device)


def allocate_replay(replay: ReplayBuffer, layout: Sequence[tuple[Any, Any]]) -> tuple[torch.device, list[Tensor]]:
    """Where the replay lives, and there an array of `replay.slots` rows for each (shape, dtype)."""

    def allocate_on(device: torch.device) -> tuple[torch.device, list[Tensor]]:
        storage = place_replay(replay.args.buffer_size, replay.nbytes, device)
        return storage, [allocate((replay.slots, *shape), dtype, storage) for shape, dtype in layout]

    with suppress(torch.OutOfMemoryError):  # another process took the memory since it was counted
        return allocate_on(replay.device)
    torch.cuda.empty_cache()
    return allocate_on(CPU)


def send_together(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """One upload for all the arrays. It is from pinned memory, so the host does not wait for the GPU."""
    tensors = list(map(torch.from_numpy, arrays))
    if device == CPU:
        return tensors
    sizes, pinned = [array.nbytes + -array.nbytes % 16 for array in arrays], device.type != "mps"

    def unpack(packed: Tensor) -> list[Tensor]:
        parts = zip(packed.split(sizes), tensors, strict=True)
        return [part[: like.nbytes].view(like.dtype).view(like.shape) for part, like in parts]

    packed = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=pinned)
    for part, tensor in zip(unpack(packed), tensors, strict=True):
        part.copy_(tensor)
    return unpack(packed.to(device, non_blocking=pinned))


SENT_AHEAD: deque[tuple[np.ndarray, torch.device, Tensor]] = deque(maxlen=8)  # two vector steps' worth


def send_ahead(arrays: Iterable[np.ndarray | None], device: torch.device) -> None:
    """Upload at once all that storing, observing and acting are about to `send`."""
    distinct = list({id(array): array for array in arrays if array is not None}.values())
    SENT_AHEAD.extend(zip(distinct, itertools.repeat(device), send_together(distinct, device)))
    for array in distinct:
        array.flags.writeable = False  # a change would not reach the device


def send(array: np.ndarray, device: torch.device) -> Tensor:
    if device == CPU:
        return torch.from_numpy(array)
    for sent, there, tensor in SENT_AHEAD:
        if sent is array and there == device:
            return tensor
    return send_together([array if array.flags.writeable else array.copy()], device)[0]


def put(array: Tensor, slots: slice, values: np.ndarray) -> None:
    if array.is_cpu:
        array.numpy()[slots] = values  # numpy's indexing has a fraction of torch's overhead
    else:
        array[slots] = send(values, array.device)


def take(array: Tensor, slots: np.ndarray | Tensor) -> Tensor:
    if array.is_cpu:
        return torch.from_numpy(array.numpy().take(slots.numpy() if isinstance(slots, Tensor) else slots, 0))
    return array[slots if isinstance(slots, Tensor) else send(slots, array.device)]


def move_batch(batch: Batch, device: torch.device) -> Batch:
    return pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), batch)


def split_batch(batch: Batch, size: int) -> Iterable[Batch]:
    if (count := batch.obs.shape[0] // size) == 1:
        return [batch]
    columns = ([None] * count if part is None else part.split(size) for part in batch)
    return itertools.starmap(type(batch), zip(*columns, strict=True))


def global_random_state() -> dict[str, Any]:
    """The process-wide generators. Nothing here draws from them after start-up, but a user's env or network may."""
    kind, keys, *rest = np.random.get_state()
    state = {"python": random.getstate(), "numpy": (kind, list(map(int, keys)), *rest), "torch": torch.get_rng_state()}
    return state | {"cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []}


def set_global_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].clone())
    torch.cuda.set_rng_state_all([saved.clone() for saved in state.get("cuda", [])[: torch.cuda.device_count()]])


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    before = global_random_state()
    seed_globals(seed)
    torch.manual_seed(seed)  # the GPUs' too
    try:
        yield
    finally:
        set_global_random_state(before)


@contextmanager
def configured_torch(args: Args) -> Iterator[None]:
    """Seeds, threads and kernels for a run. The caller gets its own back."""
    cudnn, threads = torch.backends.cudnn, torch.get_num_threads()
    kernels = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = args.torch_deterministic, not args.torch_deterministic
    torch.set_num_threads(args.torch_threads or threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into denormals, which halve its speed
    try:
        with seeded_globals(args.seed):
            yield
    finally:
        SENT_AHEAD.clear()
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        cudnn.deterministic, cudnn.benchmark = kernels


# ---- Speed -------------------------------------------------------------------------------------------------------

ADAM_STATE = operator.itemgetter("step", "exp_avg", "exp_avg_sq")
SHAPE = operator.attrgetter("shape", "dtype")


def call_layers(sequence: Any, next_hook_id: int, x: Any) -> Any:
    """An `nn.Sequential`'s call to the bit, but straight to the functions of `nn.Linear` and `nn.ReLU`."""
    is_hooked = RemovableHandle.next_id != next_hook_id  # a new hook, wherever it is, takes that id
    if is_hooked or "forward" in sequence.__dict__ or torch.compiler.is_compiling():
        return sequence._call_impl(x)
    for layer in sequence._modules.values():
        own = layer.__dict__
        kind = None if "forward" in own else type(layer)
        if kind is nn.Linear and "weight" in (params := own["_parameters"]) and "bias" in params:
            x = F.linear(x, params["weight"], params["bias"])
        else:
            x = x.relu_() if kind is nn.ReLU and own["inplace"] else layer(x)
    return x


def skip_layer_calls(agent: Agent) -> None:
    """Put `call_layers` where `Module.compile` would put its result, which copies and pickles leave out."""
    for network in () if nn.modules.module._has_any_global_hook() else vars(agent).values():
        for name, child in network.named_children() if isinstance(network, nn.Module) else ():
            if type(child) is nn.Sequential and not (has_hooks(child) or child._compiled_call_impl):
                child._compiled_call_impl = partial(call_layers, child, RemovableHandle.next_id)
                vars(network)[name] = child  # where Python looks first; assigning another module removes it


class QuickLoss(Tensor):
    """A scalar whose plain `backward()` goes straight to autograd's engine. Operations on it give ordinary tensors."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl
    ONE = torch.ones((), device=CPU)  # its `_version` says if a hook has changed it in place

    def backward(self, *arguments: Any, **options: Any) -> None:
        if arguments or options or torch.overrides.has_torch_function_unary(self) or self.ONE._version:
            return super().backward(*arguments, **options)
        torch.autograd.Variable._execution_engine.run_backward((self,), (self.ONE,), False, False, (), True, True)


def skip_backward_checks(agent: Agent) -> None:
    def loss(self: Any, *arguments: Any, **options: Any) -> Any:
        result = type(self).loss(self, *arguments, **options)
        first = result[0] if type(result) is tuple and not torch.compiler.is_compiling() else None
        if type(first) is Tensor and first.requires_grad and not first.ndim:
            first.__class__ = QuickLoss
        return result

    vars(agent).setdefault("loss", types.MethodType(loss, agent))


def skip_bookkeeping(optimizer: Any) -> None:
    """Let a plain step of fused Adam go straight to its kernel, with the same result to the bit. In a small network,
    the profiler marks and sorting that torch puts round that kernel are a seventh of a whole vector step."""

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        if not set_to_none or len(self.param_groups) > 1:
            return torch.optim.Adam.zero_grad(self, set_to_none)
        for param in self.param_groups[0]["params"]:
            param.grad = None

    def step(self: Any, closure: Any = None) -> Any:
        group, *more_groups = self.param_groups
        params = [param for param in group["params"] if param.grad is not None]
        states = [self.state[param] for param in params]
        is_unusual = closure or more_groups or group["amsgrad"] or group["weight_decay"] or not group["fused"]
        if is_unusual or any(hooks) or not (states and all(states)):
            return torch.optim.Adam.step(self, closure)
        counts, averages, squares = zip(*map(ADAM_STATE, states), strict=True)
        torch._foreach_add_(counts, [one] * len(counts))
        torch._fused_adam_(
            params, [param.grad for param in params], averages, squares, [], counts, lr=group["lr"], eps=group["eps"],
            beta1=group["betas"][0], beta2=group["betas"][1], weight_decay=0, amsgrad=False, maximize=group["maximize"],
        )  # fmt: skip

    if type(optimizer) is torch.optim.Adam and "step" not in vars(optimizer):  # a scheduler puts its own there
        one = torch.ones((), device=optimizer.param_groups[0]["params"][0].device)
        hooks = [optim._global_optimizer_pre_hooks, optimizer._optimizer_step_pre_hooks,
                 optim._global_optimizer_post_hooks, optimizer._optimizer_step_post_hooks]  # fmt: skip
        vars(optimizer).update(step=types.MethodType(step, optimizer), zero_grad=types.MethodType(zero_grad, optimizer))


class KeepInTorch(torch.overrides.TorchFunctionMode):
    """A tensor's values that Python read during tracing would stay in the graph for ever, so that is refused."""

    READERS = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__repr__", "__format__")

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        caller, name, options = sys._getframe(1), getattr(function, "__name__", ""), dict(options or {})
        if name in self.READERS and not caller.f_globals["__name__"].startswith("torch."):
            place = f"line {caller.f_lineno} of {Path(caller.f_code.co_filename).name}"
            raise RuntimeError(f"{place} reads a tensor in Python, with {name.strip('_')}()")
        for factor in ("alpha", "value") if name in ("add_", "addcdiv_", "addcmul_") else ():
            if isinstance(options.get(factor), Tensor):  # an optimizer's rate, which torch would read
                arguments = (arguments[0], arguments[1] * options.pop(factor), *arguments[2:])
        return function(*arguments, **options)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value.contiguous()]
    if not isinstance(value, tuple | list | dict):
        raise TypeError(f"a batch may hold only tensors, and this one has a {type(value).__name__}")
    parts = value.values() if isinstance(value, dict) else value
    return [tensor for part in parts if part is not None for tensor in tensors_in(part)]


def cpu_rewrites(realize: Callable) -> dict[Any, Callable]:
    """Forms of torch's operators that compile to quicker code on a CPU. They change only the rounding."""

    def addmm(bias: Tensor, first: Tensor, second: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        # Apart from the product, the bias joins the next kernel for nothing. Very few outputs need no call to BLAS.
        product = (first.unsqueeze(2) * second).sum(1) if second.shape[1] <= 4 else first @ second
        return alpha * product + beta * bias

    def mm(first: Tensor, second: Tensor) -> Any:  # BLAS is slow with few columns, as in a first layer's gradient
        return (second.T @ first.T).T if second.shape[1] < 16 <= len(first) else NotImplemented

    def rsqrt(x: Tensor) -> Tensor:  # stored, or a layer norm would work it out again all along its row
        return realize(x.sqrt().reciprocal())

    ours = {getattr(torch.ops.aten, form.__name__).default: form for form in (addmm, mm, rsqrt)}
    return ours | torch._decomp.get_decompositions([torch.ops.aten.native_layer_norm])


def reaches_many(node: Any) -> bool:
    """Does a graph's scalar go into a tensor so large that storing it costs less than repeating it?"""
    size = value.numel() if isinstance(value := node.meta.get("val"), Tensor) else 0
    return any(map(reaches_many, node.users)) if size == 1 else size > 1000


def trace(function: Callable, example: Any, optimizers: list[Any]) -> tuple[Any, list[Tensor], list[str] | None]:
    """One graph of all that `function(example)` does, with its backward pass and its optimizers' steps. Its inputs
    are the example's tensors and then those that it holds, which are returned too, with the keys of its result."""
    from unittest.mock import patch

    from torch._inductor.test_operators import realize
    from torch.fx.experimental.proxy_tensor import make_fx

    result: Any = None
    rewrites = cpu_rewrites(realize) if tensors_in(example)[0].is_cpu else {}

    def flat(*tensors: Tensor) -> list[Tensor]:
        nonlocal result
        inputs = iter(tensors)
        with KeepInTorch():
            result = function(pytree.tree_map_only(Tensor, lambda _: next(inputs), example))
        return tensors_in([result])

    with ExitStack() as stack:  # optimizers spell out their arithmetic, so that the compiler can fuse it
        stack.enter_context(patch.object(torch.compiler, "_is_compiling_flag", True))
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            stack.enter_context(patch.dict(group, fused=False, foreach=False))
        traced = make_fx(flat, rewrites)(*(tensor.clone() for tensor in tensors_in(example)))
    graph, held = traced.graph, dict[Tensor, Any]()
    body = next(node for node in graph.nodes if node.op != "placeholder")
    for node in graph.find_nodes(op="get_attr"):
        if (tensor := getattr(traced, node.target)) not in held:
            with graph.inserting_before(body):
                held[tensor] = graph.placeholder(f"held_{len(held)}")
        node.replace_all_uses_with(held[tensor])
    for node in filter(reaches_many, graph.find_nodes(op="call_function", target=torch.ops.aten.pow.Scalar)):
        with graph.inserting_after(node):  # or Adam's beta ** step would be worked out again for every weight
            stored = graph.call_function(realize, (node,))
        node.replace_all_uses_with(stored, partial(operator.is_not, stored))
    for node in reversed(graph.nodes):
        node.meta.clear()
        if node.op == "get_attr" or "profiler" in str(node.target):
            graph.erase_node(node)
    return torch.fx.GraphModule(nn.Module(), graph), list(held), list(result) if isinstance(result, dict) else None


def build_kernel(graph: Any, inputs: list[Tensor]) -> Callable[[list[Tensor]], list[Tensor]]:
    """Inductor's code for the graph: bare, if the wrappers round it would change neither inputs nor outputs."""
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    def counts(graph: Any) -> tuple[int, int]:
        return len(graph.graph.find_nodes(op="placeholder")), len(graph.graph.output_node().args[0])

    def compile_inner(inner: Any, *arguments: Any, **options: Any) -> Any:
        return kernels.setdefault(counts(inner), compile_fx_inner(inner, *arguments, **options))

    kernels, wanted = dict[tuple[int, int], Any](), counts(graph)
    for_cpu = {"cpp_wrapper": True, "pattern_matcher": False, "layout_optimization": False}  # both slow small networks
    for_cpu["size_asserts"] = False  # `Compiled` makes these checks itself, and more quickly
    wrapped: Any = compile_fx(graph, inputs, compile_inner, for_cpu if inputs[-1].is_cpu else {})
    return kernels[wanted].current_callable if wanted in kernels else lambda given: wrapped(*given)


def find_parts(call: Callable[[], Any]) -> tuple[list[nn.Module], list[Any]]:
    """Make the call, and return the modules and the optimizers that it used."""
    used: dict[Any, None] = {}

    def note(part: Any, *_: Any) -> None:
        used[part] = None

    with nn.modules.module.register_module_forward_pre_hook(note), optim.register_optimizer_step_pre_hook(note):
        call()
    modules = dict.fromkeys(module for part in used if isinstance(part, nn.Module) for module in part.modules())
    return list(modules), [part for part in used if not isinstance(part, nn.Module)]


class Compiled:
    """A method as one graph of Inductor's, called with no Dynamo frame, and on CUDA replayed as a CUDA graph.

    The method's Python ran only while it was traced. So each call checks the shapes, and the plain values of the
    method's owner, its modules and its optimizers, and runs the method itself if they have changed.
    """

    COUNTS = ("updates", "target_syncs")

    def __init__(self, method: Any, example: Any) -> None:
        self.method, self.warned, self.recorded = method, False, list[int]()
        modules, self.optimizers = find_parts(partial(method, example))
        self.watch(method.__self__, modules)
        self.graph, held, self.keys = trace(method, example, self.optimizers)
        self.check_repeatable(example, held)
        self.locate(held, modules)
        self.inputs = [tensor.clone() for tensor in tensors_in(example)]
        self.shapes, self.is_cuda = list(map(SHAPE, self.inputs)), held[0].is_cuda
        self.guards = torch._C._dynamo.guards.TensorGuards(*held, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        if len({tensor.device for tensor in held}) > 1:  # a CUDA graph would leave out the CPU's share
            raise RuntimeError("some state is on the CPU; give the optimizer fused=True or capturable=True")
        with torch.no_grad():
            self.kernel = build_kernel(self.graph, [*self.inputs, *(tensor.detach() for tensor in held)])
            self.kernel(self.inputs + held)  # a GPU tunes its kernels in the first call, which cannot be recorded
            if self.is_cuda:
                self.replay(tensors_in(example), held)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.method, memo)  # the graph is tied to the original's tensors

    def watch(self, owner: Any, modules: list[nn.Module]) -> None:
        homes = [vars(part) for part in [owner, getattr(owner, "args", owner), *modules]]
        homes += [module._modules for module in modules]
        homes += [group for optimizer in self.optimizers for group in optimizer.param_groups]
        watched = [(home, key) for home in homes for key in home.keys() - self.COUNTS
                   if isinstance(home[key], int | float | nn.Module)]  # fmt: skip
        self.watched = list(zip(*watched, strict=True))
        self.values = look_up(*self.watched)

    def check_repeatable(self, example: Any, held: list[Tensor]) -> None:
        """A second trace, as if late in the run, must be the first again and leave the owner as it was."""

        def contents() -> dict[str, Any]:
            return {key: (id(part), isinstance(part, list | deque) and len(part)) for key, part in owner.items()}

        owner = vars(self.method.__self__)
        owner.update({name: owner[name] + 10**9 + 7 for name in self.COUNTS if name in owner})
        before = contents()
        graph, held_again, _ = trace(self.method, example, self.optimizers)
        for name, _ in contents().items() - before.items():
            raise RuntimeError(f"{self.method.__name__} changes self.{name}, which a graph cannot")
        if graph.code != self.graph.code or not all(map(torch.equal, held, held_again)):
            raise RuntimeError(f"{self.method.__name__} uses a Python value that changes; keep it in a tensor")

    def locate(self, held: list[Tensor], modules: list[nn.Module]) -> None:
        """Note the dict in which each held tensor lives, where another may take its place."""
        homes = [home for module in modules for home in (module._parameters, module._buffers, vars(module))]
        self.states = [(optimizer, param, state) for optimizer in self.optimizers
                       for param, state in optimizer.state.items()]  # fmt: skip
        places = {id(home[key]): (home, key) for home in [*homes, *(own[2] for own in self.states)] for key in home}
        self.places = list(zip(*(places.get(id(tensor), ([tensor], 0)) for tensor in held), strict=True))
        self.state_ids = self.current_states()

    def current_states(self) -> list[int]:
        return [id(state) for optimizer in self.optimizers for state in optimizer.state.values()]

    def held(self) -> list[Tensor]:
        if self.current_states() != self.state_ids:  # loading a checkpoint replaces an optimizer's dicts
            for optimizer, param, state in self.states:
                loaded = dict(optimizer.state[param])
                state.clear()
                state.update(loaded)
                optimizer.state[param] = state
            self.state_ids = self.current_states()
        return look_up(*self.places)

    def difference(self, inputs: list[Tensor], held: list[Tensor]) -> str | None:
        if (shapes := list(map(SHAPE, inputs))) != self.shapes:
            return f"its inputs' shapes changed from {self.shapes} to {shapes}"
        if not self.guards.check(*held):
            return "a layer was frozen or unfrozen, or its tensors changed in shape, layout or type"
        if (values := look_up(*self.watched)) != self.values:
            changes = zip(self.watched[1], self.values, values, strict=True)
            return next(f"{key!r} changed from {old} to {new}" for key, old, new in changes if old != new)
        return None

    def __call__(self, batch: Any) -> Any:
        try:
            inputs, held = tensors_in(batch), self.held()
        except KeyError:  # an optimizer makes its state in its first step
            return self.method(batch)
        if reason := self.difference(inputs, held):
            if not self.warned:
                tell(f"warning: --compile: {self.method.__name__} runs uncompiled where {' '.join(reason.split())}")
            self.warned = True
            return self.method(batch)
        grad_mode = torch.is_grad_enabled()
        try:
            torch._C._set_grad_enabled(False)  # what `no_grad` does, in a fraction of the time
            outputs = self.replay(inputs, held) if self.is_cuda else self.kernel(inputs + held)
        finally:
            torch._C._set_grad_enabled(grad_mode)
        return next(iter(outputs), None) if self.keys is None else dict(zip(self.keys, outputs, strict=True))

    def replay(self, inputs: list[Tensor], held: list[Tensor]) -> list[Tensor]:
        """A CUDA graph works on fixed addresses: the batch is copied in, and the next replay overwrites the result."""
        torch._foreach_copy_(self.inputs, inputs)
        if (addresses := [tensor.data_ptr() for tensor in held]) != self.recorded:
            self.recorded, self.cuda_graph = addresses, torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.cuda_graph):
                self.outputs = self.kernel(self.inputs + held)
        self.cuda_graph.replay()
        return self.outputs


def look_up(homes: Sequence[Any], keys: Sequence[Any]) -> list[Any]:
    return list(map(operator.getitem, homes, keys))


def has_hooks(network: nn.Module) -> bool:
    kinds = ("forward", "forward_pre", "backward", "backward_pre", "post_accumulate_grad")
    parts = [*network.modules(), *network.parameters()]
    return any(getattr(part, f"_{kind}_hooks", None) for part in parts for kind in kinds)


def compile_agent(agent: Agent, example: Any) -> None:
    """Put compiled versions in place of the agent's methods, trying them on a throwaway batch. If that cannot be
    done, training goes on uncompiled."""
    before, norm = copy.deepcopy(agent.state_dict()), agent.q_network.norm if agent.args.normalize_obs else None
    obs = tensors_in(example)[0]
    obs = obs[:1].expand(agent.args.num_envs, *obs.shape[1:])
    try:
        with seeded_globals(0):
            if has_hooks(agent.q_network) or has_hooks(agent.target_network):
                tell("note: hooks must run at every call, so --compile takes the loss alone")
                vars(agent)["loss"] = torch.compile(agent.loss, dynamic=False)
                agent.gradient_step(example)
            else:
                methods = [(agent, "gradient_step", example), (agent, "q_values", obs), (norm, "observe", obs)]
                for owner, name, inputs in methods if norm else methods[:2]:
                    vars(owner)[name] = Compiled(getattr(owner, name), inputs)
    except Exception as error:
        cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        tell(f"warning: --compile failed, so training goes on uncompiled: {cause}")
        for owner, name in [(agent, "loss"), (agent, "gradient_step"), (agent, "q_values")]:
            vars(owner).pop(name, None)
    agent.load_state_dict(before)


def is_compiled(agent: Agent) -> bool:
    return "gradient_step" in vars(agent) or inspect.isfunction(vars(agent).get("loss"))  # `torch.compile`'s


# ---- Evaluation and saved agents ---------------------------------------------------------------------------------


def evaluate(
    args: Args, agent: Agent, video_dir: Path | None = None, make: Callable = make_env, validation: bool = False
) -> dict[str, Any]:
    """Play the same --eval-episodes seeded episodes every time, leaving no trace in the training."""
    rng, agent = np.random.default_rng(derive_seed(args.seed, EVAL_EXPLORATION)), copy.copy(agent)
    vars(agent).pop("q_values", None)  # uncompiled, as --evaluate will be
    played: dict[int, tuple[Episode, dict[str, float]]] = {}
    with (
        seeded_globals(derive_seed(args.seed, GLOBALS, validation, 0)),
        closing(Envs(args, video_dir, VALIDATION if validation else True, make)) as envs,
    ):
        envs.reset()
        # Each env owes fixed episodes. Taking the first ones to finish would favour short episodes.
        playing = list(range(envs.num_envs))
        while len(played) < args.eval_episodes:
            actions = agent.act(envs.obs, args.eval_epsilon, rng, *([] if envs.mask is None else [envs.mask]))
            for env, episode in envs.step(actions).finished.items():
                if playing[env] < args.eval_episodes:
                    played[playing[env]] = episode, envs.logged[env]
                playing[env] += envs.num_envs
    episodes, infos = zip(*(played[number] for number in range(args.eval_episodes)), strict=True)
    returns, capped = [episode.score for episode in episodes], sum(episode.capped for episode in episodes)
    if capped:
        tell(f"note: {capped} of {len(returns)} evaluation episodes were capped at "
             f"--eval-max-steps {args.eval_max_steps}")  # fmt: skip
    result = {"eval_return": float(np.mean(returns)), "eval_returns": returns, "eval_capped": capped}
    for key in args.log_info:
        if not (values := [info[key] for info in infos if math.isfinite(info.get(key, math.nan))]):
            tell(f"warning: --log-info: no evaluation episode had a number in info[{key!r}]")
        result[f"eval_{key}"] = float(np.mean(values)) if values else None
    return result


def describe_evaluation(result: dict[str, Any], keys: Iterable[str] = ()) -> str:
    returns = result["eval_returns"]
    more = "".join(f" eval_{key}={result[f'eval_{key}']:.3g}" for key in keys if result[f"eval_{key}"] is not None)
    return f"eval_return={result['eval_return']:.2f} (std {np.std(returns):.2f} over {len(returns)} episodes){more}"


def read_weights(path: Path) -> dict[str, Tensor]:
    """The Q-network in a .cleanrl_model, a checkpoint, or a run folder's newest whole checkpoint."""
    if path.is_dir():
        models = sorted(path.glob("*.cleanrl_model"), key=lambda model: (model.stem == "best", model))
        for candidate in [*reversed(list_checkpoints(path)), *models]:
            try:
                return read_weights(candidate)
            except DamagedFile as error:
                tell(f"warning: {error}")
        raise UserError(f"{path} holds no whole checkpoint or .cleanrl_model")
    weights = read_tensors(path)
    weights = weights["agent"]["q_network"] if "agent" in weights else weights
    if not weights or not all(isinstance(value, Tensor) for value in weights.values()):
        raise UserError(f"{path} is not a DQN model: it is neither a checkpoint nor a bare state dict")
    return weights


def load_weights(network: nn.Module, weights: dict[str, Tensor]) -> str | None:
    """Load them, or say which layer does not fit. A part that this network knows nothing of, such as a recipe's
    extra head, is ignored."""
    own = network.state_dict()
    for name in [*own, *(name for name in weights if hasattr(network, name.partition(".")[0]))]:
        saved, wanted = (list(source[name].shape) if name in source else "absent" for source in (weights, own))
        if saved != wanted:
            return f"its {name} is {saved}, and this network's is {wanted}"
    network.load_state_dict({name: weights[name] for name in own})
    return None


def guess_network(args: Args, weights: dict[str, Tensor]) -> Args:
    """A bare model has no settings, so its weights give the network's shape."""
    layers = [value for name, value in weights.items() if name.startswith("network.") and name.endswith(".weight")]
    guesses: dict[str, Any] = {
        "hidden_sizes": tuple(len(layer) for layer in layers if layer.ndim == 2)[:-1],
        "conv_channels": tuple(len(layer) for layer in layers if layer.ndim == 4),
        "layer_norm": any(layer.ndim == 1 for layer in layers),
        "normalize_obs": "norm.mean" in weights,
    }
    return replace(args, **{name: value for name, value in guesses.items() if hasattr(args, name)})


def load_agent(args: Args, make: Callable = make_env) -> Agent:
    """The agent that --evaluate names."""
    weights, problems = read_weights(Path(str(args.evaluate))), []
    for settings in (args, guess_network(args, weights)):
        with closing(Envs(replace(settings, num_envs=1, vector_env="sync"), evaluation=True, make=make)) as envs:
            q_network = QNetwork(settings, envs.obs_shape, envs.num_actions)
        problems.append(load_weights(q_network, weights))
        if not problems[-1]:
            return Agent(settings, q_network, choose_device(args))
    raise UserError(f"{args.evaluate} does not fit --env-id {args.env_id}: {problems[-1]}; name the env, and use the "
                    "program, that it was trained with")  # fmt: skip


def evaluate_saved(args: Args, make: Callable = make_env) -> dict[str, Any]:
    args = checked(args)
    path = Path(str(args.evaluate)).resolve()
    video_dir = Path("videos", f"{(path if path.is_dir() else path.parent).name}-eval") if args.capture_video else None
    with configured_torch(args):
        agent = load_agent(args, make)
        result = evaluate(agent.args, agent, video_dir, make)
    say(describe_evaluation(result, args.log_info))
    return result


class PolicyEnv(gym.Wrapper):
    """An env's own observations (stacks, if frames are stacked), actions and rewards, with one episode a game.
    Resets with no seed play evaluation's episodes, in order."""

    env: SeededEnv

    def __init__(self, env: SeededEnv) -> None:
        super().__init__(env)
        self.game, frame = env.game, np.zeros(env.observation_space.shape or (), np.uint8)[None]
        self.stacks = stack_frames(None, frame, np.ones(1, bool))
        self.is_stacked = self.stacks.ndim > frame.ndim
        self.action_space, self.observation_space = self.game.env.action_space, self.game.env.observation_space
        if self.is_stacked:
            self.observation_space = gym.spaces.Box(0, 255, self.stacks.shape[1:], np.uint8)

    def look(self, frame: np.ndarray, is_first: bool) -> tuple[Any, dict[str, Any]]:
        obs, info = self.game.latest[0], dict(self.game.latest[1] or {})
        if self.game.uses_masks and not self.game.over:
            info["action_mask"] = self.game.offered_mask(obs, info)
        self.stacks = stack_frames(self.stacks, frame[None], np.array([is_first]))
        return self.stacks[0] if self.is_stacked else obs, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.paid = 0.0
        return self.look(self.env.reset(seed=seed, options=options)[0], True)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, _ = self.env.step(self.game.index_of(action))
        life_lost, outcome = self.env.life_lost, None
        if life_lost:
            frame, info = self.env.reset()
            terminated = bool(outcome := info[REPORT][1])  # the game may end while the next life starts
        if self.is_stacked:  # there, `reward` is clipped
            reward = (outcome[0] if outcome else self.game.score) - self.paid
            self.paid += reward
        obs, info = self.look(frame, life_lost)
        return obs, reward, terminated, truncated, info


class Policy:
    """A trained agent: `policy(obs)` is its greedy action, both in the env's own terms."""

    def __init__(self, agent: Agent, make: Callable = make_env) -> None:
        self.agent, self.args, self.make = agent, agent.args, make
        with closing(self.make_env()) as env:
            self.reader = env  # closed, and kept for what it knows of the spaces

    def make_env(self, **env_kwargs: Any) -> PolicyEnv:
        """The env as it was trained on, with these arguments changed, such as `render_mode="human"`."""
        args = replace(self.args, env_kwargs=self.args.env_kwargs | env_kwargs)
        return PolicyEnv(self.make(args, 0, 1, True, None))

    def encode(self, obs: Any) -> np.ndarray:
        """The network's input for one observation."""
        if not self.reader.is_stacked:
            return self.reader.env.encode(self.reader.game.read_obs(obs))
        if (obs := np.array(obs)) not in self.reader.observation_space:
            raise UserError(f"this policy takes {self.reader.observation_space}, as policy.make_env() gives, and not "
                            f"{obs.dtype} of shape {obs.shape}")  # fmt: skip
        return obs

    def q_values(self, obs: Any) -> np.ndarray:
        """One value for each action, legal or not, in the order of `policy.reader.game.actions`."""
        return self.agent.q_values(send(self.encode(obs)[None], self.agent.device))[0].cpu().numpy()

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        game, values = self.reader.game, self.q_values(obs)
        if mask is None and game.uses_masks:
            if self.reader.is_stacked or not game.mask_in_obs:
                raise UserError('this policy was trained with --action-masks; call policy(obs, info["action_mask"])')
            mask = obs["action_mask"]
        if mask is not None:
            if not (legal := game.read_mask(mask)).any():
                raise UserError("the mask has no legal action")
            values = np.where(legal, values, -np.inf)
        return game.own_action(values.argmax())


def load_policy(path: str | Path, **settings: Any) -> Policy:
    """The agent in a run folder, a checkpoint or a .cleanrl_model. `settings` are fields of `Args` that replace the
    run's own, such as the `env_id` of a model that has no config.json beside it."""
    args = checked(Args(evaluate=str(path), **settings))
    with seeded_globals(args.seed):
        return Policy(load_agent(args))


# ---- Checkpoints -------------------------------------------------------------------------------------------------

PIECE_BYTES = 2**25  # the most in one of the files that hold a replay's bulk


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
    if (version := contents.get("format_version", 1)) not in (1, CHECKPOINT_VERSION):
        raise UserError(f"{path} has format_version {version!r}; this script reads 1 and {CHECKPOINT_VERSION}")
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


def agent_state(agent: Agent) -> dict[str, Any]:
    by_param = agent.optimizer.state_dict()["state"]
    return {
        "q_network": agent.q_network.state_dict(),
        "target_network": agent.target_network.state_dict(),
        "optimizer": [value for state in by_param.values() for value in state.values()],
        "optimizer_keys": [(index, key) for index, state in by_param.items() for key in state],
        "counts": [agent.updates, agent.target_syncs],
        "metrics": agent.metrics,
        "rng": agent.rng.bit_generator.state,
    }


def load_agent_state(agent: Agent, state: dict[str, Any]) -> None:
    for name in ("q_network", "target_network"):
        if problem := load_weights(getattr(agent, name), state[name]):
            raise UserError(f"--resume: the checkpoint is of another network: {problem}")
    values, keys = state["optimizer"], state.get("optimizer_keys")
    if keys is None:  # version 1 holds Adam's one count, then every first average, then every second one
        count = len(values) // 2
        values = values[:1] * count + values[1:]
        keys = [(index, key) for key in ("step", "exp_avg", "exp_avg_sq") for index in range(count)]
    by_param: dict[int, dict[str, Any]] = {}
    for (index, key), value in zip(keys, values, strict=True):
        by_param.setdefault(index, {})[key] = value.clone() if isinstance(value, Tensor) else value
    groups = agent.optimizer.param_groups
    agent.optimizer.load_state_dict(agent.optimizer.state_dict() | {"state": by_param})
    agent.optimizer.param_groups = groups  # and not copies, since they hold `agent.lr`
    agent.updates, agent.target_syncs = state["counts"]
    agent.metrics = {tag: value.clone() for tag, value in state["metrics"].items()}
    agent.rng.bit_generator.state = state["rng"]


def replay_state(replay: ReplayBuffer, arrays: Iterable[str]) -> dict[str, Any]:
    tensors = {name: torch.from_numpy(getattr(replay, name)[: replay.added]) for name in arrays}
    return {"added": replay.added, "rng": replay.rng.bit_generator.state, "arrays": tensors}


def load_replay_state(replay: ReplayBuffer, state: dict[str, Any]) -> None:
    replay.added, replay.rng.bit_generator.state = state["added"], state["rng"]
    for name, saved in state["arrays"].items():
        torch.as_tensor(getattr(replay, name))[: len(saved)] = saved


class Pieces:
    """A replay's `bulk` on disk. Each slot is written once, into a piece that all later checkpoints share."""

    def __init__(self, replay: ReplayBuffer, folder: Path) -> None:
        self.replay, self.folder = replay, folder
        self.ends: list[int] = []  # of each piece: the id after its last

    def path(self, end: int) -> Path:
        return self.folder / f"frames_{end:012d}.pt"

    def cut(self, start: int, stop: int) -> dict[str, Any]:
        slots = np.arange(start, stop) % self.replay.slots
        return {"first_id": start, "bulk": {name: take(array, slots).cpu() for name, array in self.replay.bulk.items()}}

    def paste(self, piece: dict[str, Any]) -> None:
        for name, array in piece["bulk"].items():
            slots = (piece["first_id"] + np.arange(len(array))) % self.replay.slots
            self.replay.bulk[name][send(slots, self.replay.storage)] = array.to(self.replay.storage)

    def save(self) -> dict[str, Any]:
        """Write what is new. Returns what `load` needs, with the rest that is too small for a file of its own."""
        replay = self.replay
        head = replay.added + replay.num_envs  # a ring of frames holds the one after the newest transition too
        oldest, most = max(0, head - replay.slots), max(1, PIECE_BYTES * replay.slots // replay.nbytes)
        self.ends = [end for end in self.ends if end > oldest]
        while replay.added - (start := max([oldest, *self.ends[-1:]])) > min(most, replay.slots // 256):
            end = min(replay.added, start + min(most, 1 + replay.slots // 4))
            write_atomically(self.path(end), partial(torch.save, self.cut(start, end)))
            self.ends.append(end)
        return {"ends": self.ends, "newest": self.cut(start, head), "lost_until": replay.lost_until}

    def load(self, saved: dict[str, Any], salvage: bool) -> None:
        replay = self.replay
        self.ends, replay.lost_until = [], saved.get("lost_until", 0)
        for end in saved["ends"]:
            try:
                if not self.path(end).exists():
                    raise DamagedFile(f"{self.path(end)} is missing")
                self.paste(read_tensors(self.path(end)))
                self.ends.append(end)
            except DamagedFile as error:
                if not salvage:
                    raise
                replay.lost_until = min(replay.added, end + replay.slots - replay.capacity)  # stacks reach back
                tell(f"warning: {error}; carrying on with the weights and the {replay.added - replay.lost_until:,} "
                     "newer transitions, so this run is not bit-exact")  # fmt: skip
        self.paste(saved["newest"])

    def prune(self, oldest_step: int) -> None:
        """Delete the pieces that had left the ring by that step."""
        for path in self.folder.glob("frames_" + "[0-9]" * 12 + ".pt"):
            if int(path.stem[-12:]) <= oldest_step + self.replay.num_envs - self.replay.slots:
                path.unlink()


def check_unchanged(args: Args, saved: dict[str, Any], fixed: tuple[str, ...]) -> None:
    def without_folders(sources: Any) -> list[str]:
        return [re.sub(r"^[^(]*[/\\]", "", source) for source in np.ravel(sources)]

    saved, wanted = settings_of(Args()) | saved, settings_of(args)  # an older run lacks the newer flags
    for name in fixed:
        if name not in saved:
            raise UserError(f"--resume {args.resume} has no {flag(name)}; resume it with the program that started it")
        moved = name in ("env_id", "wrappers") and without_folders(saved[name]) == without_folders(wanted[name])
        if saved[name] != wanted[name] and not moved:
            raise UserError(f"{flag(name)} cannot change from {saved[name]} to {wanted[name]} on --resume; "
                            "drop it, or start a new run")  # fmt: skip


def check_resumable(args: Args, checkpoint: dict[str, Any], envs: Envs, fixed: tuple[str, ...]) -> None:
    check_unchanged(args, saved := checkpoint["settings"], fixed)
    if checkpoint["spaces"] != [*envs.obs_shape, envs.num_actions]:
        raise UserError(f"--env-id {args.env_id} no longer has the observations and actions of the saved run")
    step = checkpoint["counters"]["global_step"]
    if args.total_timesteps != saved["total_timesteps"] and args.total_timesteps <= step:
        raise UserError(f"--total-timesteps {args.total_timesteps} is not past the {step} steps already made")


# ---- The run: its folder, logs and signals -----------------------------------------------------------------------


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text)


def claim_run_dir(args: Args) -> Path:
    """A folder that no other run has, with these settings in it."""
    name, stamp = file_name(f"{args.env_id.rpartition(':')[2]}__{args.exp_name}__{args.seed}"), int(time.time())
    while True:
        run_dir = Path(args.run_dir or f"runs/{name}__{stamp}")
        try:
            run_dir.mkdir(parents=True, exist_ok=bool(args.run_dir))
            break
        except OSError as error:
            if args.run_dir or not os.path.isdir(run_dir):
                raise UserError(f"cannot use {run_dir} as --run-dir: {error.strerror}") from None
            stamp += 1
    with locked(run_dir):
        if holds_a_run(run_dir):
            raise UserError(f"--run-dir {run_dir} already holds a run; use --resume, --auto-resume or another folder")
        write_json(run_dir / "config.json", settings_of(args))
    return run_dir


@contextmanager
def locked(run_dir: Path) -> Iterator[None]:
    """Keep a second process out of a live run. The system drops the lock however this process ends."""
    with open(run_dir / ".lock", "w") as file:
        with suppress(ImportError, OSError):  # Windows and some network disks have no such locks
            import fcntl

            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise UserError(f"{run_dir} holds a run, and another process is still running it") from None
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


def hub_name(args: Args) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{args.env_id.rpartition(':')[2]}-{args.exp_name}-seed{args.seed}")
    return f"{args.hf_entity}/{name}" if args.hf_entity else name


def upload_model(args: Args, run_dir: Path, summary: dict[str, Any]) -> None:
    from huggingface_hub import HfApi

    card = (
        "---\ntags:\n- deep-reinforcement-learning\n- reinforcement-learning\n---\n\n# A DQN agent trained by dqn-vec"
        f"\n\n{describe_evaluation(summary)}\n\n{textwrap.indent(json.dumps(settings_of(args), indent=2), '    ')}\n"
    )
    write_atomically(run_dir / "README.md", lambda file: file.write(card.encode()))
    try:
        repo = HfApi().create_repo(hub_name(args), exist_ok=True)
        files = ["README.md", "config.json", "summary.json", "*.cleanrl_model", "events.out.tfevents.*"]
        HfApi().upload_folder(repo_id=repo.repo_id, folder_path=run_dir, allow_patterns=files)
    except Exception as error:
        raise UserError(f"--upload-model failed: {error}. The run is safe; retry with --resume {run_dir}") from None
    say(f"uploaded to {repo}")


def how_to_resume(args: Args, run_dir: Path) -> str:
    if args.origin != "flags":
        factory = f", env_id={args.env_id.rpartition(':')[2]}" if isinstance(args.env_id, NamedFactory) else ""
        return f"train({type(args).__name__}(resume={str(run_dir)!r}{factory}))"
    program = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if sys.argv[0] in ("-c", "-", ""):
        program = [sys.executable, str(getattr(sys.modules[type(args).__module__], "__file__", __file__))]
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)([*program, "--resume", str(run_dir)])


def reached(args: Args, score: float | None) -> bool:
    return score is not None and args.stop_return is not None and score >= args.stop_return


def without_training(args: Args, make: Callable = make_env) -> dict[str, Any] | None:
    """The result, where the settings ask for no training: --evaluate, or --auto-resume of a finished run."""
    if args.evaluate:
        return evaluate_saved(args, make)
    if args.auto_resume and args.resume and (path := Path(args.resume, "summary.json")).exists():
        summary = read_settings(path)
        check_unchanged(args, read_settings(path.with_name("config.json")), FIXED_ON_RESUME)
        if summary["global_step"] >= args.total_timesteps or reached(args, summary.get("stopped_return")):
            say(f"the run in {args.resume} is finished: {describe_evaluation(summary)}")
            return summary
    return None


class Stopped(KeyboardInterrupt):
    """A signal ended the run. The argument is the signal's number."""


class Phase(Enum):
    """Where a run is. That decides when a signal stops it, and whether its state is then saved."""

    STARTING = auto()  # until `start` returns: stop at once, with nothing to save
    WHOLE = auto()  # from `commit` to `advance`: stop at the next `commit`, or at once while in the envs; save
    LEARNING = auto()  # from `advance` to `commit`: stop at `commit`; half a step is never saved
    WAITING = auto()  # in an evaluation or an upload: stop at once; save


class Run:
    """What surrounds the training loop: seeding, the step count, the folder, logs, checkpoints and signals."""

    fixed_on_resume: tuple[str, ...] = FIXED_ON_RESUME
    COUNTERS = ("global_step", "learned_until", "episodes", "seconds", "evaluated_at", "wandb_id", "best", "stopped")

    def __init__(self, args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> None:
        self.args, self.device, self.on_evaluation = args, choose_device(args), on_evaluation
        self.phase, self.signal = Phase.STARTING, 0
        self.global_step = self.learned_until = self.saved_step = self.episodes = 0
        self.seconds = self.compile_seconds = 0.0  # `seconds` is training alone, without compiling and evaluating
        self.evaluated_at, self.wandb_id = -1, os.urandom(4).hex()
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.unwritten: deque[tuple[dict[str, float], int, float]] = deque()
        self.chooses = bool(args.save_best or args.stop_return is not None or on_evaluation)
        self.eval_frequency = args.eval_frequency or self.chooses * max(1, args.total_timesteps // 20)
        self.best: dict[str, Any] = {}  # with --save-best: the step, the return and the weights
        self.stopped: dict[str, Any] = {}  # if an evaluation ended the run: the summary's `stopped_` figures

    @property
    def is_over(self) -> bool:
        return self.global_step >= self.args.total_timesteps or bool(self.stopped)

    def __enter__(self) -> Self:
        self.dir = Path(self.args.resume) if self.args.resume else claim_run_dir(self.args)
        self.name = self.dir.resolve().name
        self.video_dir = Path("videos", self.name) if self.args.capture_video else None
        self.cleanup = ExitStack()
        self.cleanup.enter_context(locked(self.dir))
        self.cleanup.enter_context(configured_torch(self.args))
        self.noise = torch.default_generator  # what a network on this device draws from
        if self.device.type == "cuda":  # CUDA graphs are recorded on the current device
            self.cleanup.enter_context(torch.cuda.device(self.device))
            self.noise = torch.cuda.default_generators[torch.cuda.current_device()]
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []:
            is_ignored = signal.getsignal(number) == signal.SIG_IGN  # as SIGHUP is under nohup
            if number in (signal.SIGINT, signal.SIGTERM) or not is_ignored:
                self.cleanup.callback(signal.signal, number, signal.signal(number, self.on_signal))
        return self

    def on_signal(self, number: int, _frame: object) -> None:
        earlier, self.signal = self.signal, number
        at_once = self.phase in (Phase.STARTING, Phase.WAITING) or self.envs.waiting
        if (at_once and not earlier) or earlier == number == signal.SIGINT:  # a second Ctrl-C waits for nothing
            raise Stopped(number)

    def start(self, envs: Envs, agent: Agent, replay: ReplayBuffer, **more_parts: Any) -> None:
        """Begin or resume. Checkpoints hold the `state_dict()` of every part given here."""
        self.envs, self.agent, self.replay, args = envs, agent, replay, self.args
        self.parts: dict[str, Any] = {"agent": agent, "replay": replay} | more_parts
        self.pieces = Pieces(replay, self.dir / "checkpoints")
        for name, part in more_parts.items():
            check_loadable(name, part.state_dict())
        if not (args.resume and self.restore()):
            for network in (agent.q_network, agent.target_network) if args.init_from else ():
                if problem := load_weights(network, read_weights(Path(str(args.init_from)))):
                    raise UserError(f"--init-from {args.init_from} does not fit: {problem}")
            envs.reset()
        explain_schedule(args)
        say(f"{args.env_id} x {envs.num_envs} on {self.device}, from step {self.global_step}; "
            f"replay {replay.nbytes / 1e6:,.1f} MB on {replay.storage}; folder {self.dir}")  # fmt: skip
        skip_bookkeeping(agent.optimizer)
        if args.compile:
            began = time.perf_counter()
            agent.compile(self.example_batch())
            self.compile_seconds = time.perf_counter() - began
            say(f"--compile warm-up: {self.compile_seconds:.1f} s")
        elif self.device == CPU:  # on GPUs, `nn.DataParallel` would copy the shortcut to every replica
            skip_layer_calls(agent)
            skip_backward_checks(agent)
        write_json(self.dir / "config.json", settings_of(args))
        if (summary := self.dir / "summary.json").exists():  # only a finished run has one
            self.evaluated_at = self.global_step  # its last evaluation was logged after its last checkpoint
            if not self.is_over:
                summary.unlink()
        self.open_logs()
        self.mark_whole()
        self.origin = time.perf_counter() - self.seconds
        due = boundaries(max(0, self.global_step - envs.num_envs), self.global_step, self.eval_frequency)
        if due and self.evaluated_at < self.global_step and not self.is_over:
            self.evaluate_and_choose()  # the run was stopped in the middle of this one

    def example_batch(self) -> Any:
        batch = self.replay.gather(np.full(self.args.batch_size, max(0, self.replay.added - 1)))
        if (mask := getattr(batch, "next_mask", None)) is not None:
            mask.fill_(True)  # an empty slot has no legal action, and its target would be infinite
        return batch

    def restore(self) -> bool:
        """Load the newest whole checkpoint. A run that was killed before its first one starts again."""
        if not (paths := list_checkpoints(self.dir)):
            if (self.dir / "summary.json").exists():
                raise UserError(f"--resume {self.dir} is finished and has no checkpoint left; to train its model "
                                "further, start a new run with --init-from")  # fmt: skip
            return False
        for salvage, path in itertools.product([False, True], reversed(paths)):
            try:
                checkpoint = read_tensors(path)
                check_resumable(self.args, checkpoint, self.envs, self.fixed_on_resume)
                self.load(checkpoint)
                if checkpoint.get("frames"):  # version 1 of dqn_vec.py has its observations in the checkpoint
                    self.pieces.load(checkpoint["frames"], salvage)
                break
            except DamagedFile as error:
                if not salvage:
                    tell(f"warning: {error}, so {path.name} cannot serve as it is")
        else:
            raise UserError(f"--resume {self.dir}: no whole checkpoint is left, the oldest being {paths[0]}")
        for damaged in paths[paths.index(path) + 1 :]:  # or pruning would keep them in place of whole ones
            damaged.replace(damaged.with_suffix(".damaged"))
        vars(self).update({name: value for name, value in checkpoint["counters"].items() if name in self.COUNTERS})
        self.saved_step = self.global_step
        self.recent_returns.extend(checkpoint["recent_returns"])
        self.stopped = self.stopped if reached(self.args, self.stopped.get("stopped_return")) else {}
        if self.best:  # a killed run may have left a later one
            self.save_weights("best", self.best["weights"])
        if self.args.total_timesteps != checkpoint["settings"]["total_timesteps"]:
            tell("note: the schedules follow the new --total-timesteps, so epsilon is now "
                 f"{epsilon_at(self.args, self.global_step):.3f}")  # fmt: skip
        if (fresh := self.envs.load_state_dict(checkpoint["envs"])).any():
            self.replay.truncate(fresh)
        set_global_random_state(checkpoint["random"])
        return True

    def load(self, checkpoint: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(checkpoint[name])

    def checkpoint(self) -> None:
        self.saved_step = self.global_step  # if this attempt fails, so would another on the way out
        if not all(param.isfinite().all() for param in self.agent.q_network.parameters()):
            raise UserError(f"the weights are NaN or infinite at step {self.global_step}; try a lower --learning-rate, "
                            "--huber or smaller rewards")  # fmt: skip
        self.write_logs()  # a resumed run does not log these steps again
        checkpoint = {
            "format_version": CHECKPOINT_VERSION,
            "settings": settings_of(self.args),
            "spaces": [*self.envs.obs_shape, self.envs.num_actions],
            "counters": {name: getattr(self, name) for name in self.COUNTERS},
            "recent_returns": list(self.recent_returns),
            "random": global_random_state(),
            "envs": self.envs.state_dict(),
            "frames": hasattr(self.replay, "lost_until") and self.pieces.save(),  # a replay of one's own saves itself
        } | {name: part.state_dict() for name, part in self.parts.items()}
        write_atomically(self.pieces.folder / f"step_{self.global_step:012d}.pt", partial(torch.save, checkpoint))
        for old in [*list_checkpoints(self.dir)[: -self.args.keep_checkpoints], *self.pieces.folder.glob("*.tmp")]:
            old.unlink()
        self.pieces.prune(oldest_step=int(list_checkpoints(self.dir)[0].stem[-12:]))

    def weights(self) -> dict[str, Tensor]:
        state = self.agent.q_network.state_dict()
        return {name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in state.items()}

    def save_weights(self, name: str, weights: dict[str, Tensor]) -> None:
        write_atomically(self.dir / f"{file_name(name)}.cleanrl_model", partial(torch.save, weights))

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
            self.cleanup.callback(lambda: tracker.finish(exit_code=int(self.error is not None)))
        if any(abs(time.time() - path.stat().st_mtime) < 1 for path in self.dir.glob("*tfevents*")):
            time.sleep(1)  # TensorBoard orders the files by the second in their names
        # purge_step hides what a killed run logged after its last checkpoint.
        self.writer = SummaryWriter(self.dir, purge_step=self.global_step and self.global_step + 1, max_queue=1000)
        self.cleanup.callback(self.writer.close)
        self.cleanup.callback(self.write_logs)
        if self.global_step == 0:
            settings = json.dumps(settings_of(self.args), indent=2)
            self.writer.add_text("hyperparameters", textwrap.indent(settings, "    "), 0)  # a code block stays text
        self.bar, self.drawn_at = None, 0.0
        if sys.stdout.isatty() or "ipykernel" in sys.modules:
            bar = tqdm(total=self.args.total_timesteps, initial=self.learned_until, unit=" steps", file=sys.stdout)
            self.bar = self.cleanup.enter_context(bar)

    def log(self, step: int, values: dict[str, float]) -> None:
        """Like `add_scalar` for each value, in one event: an event costs as much as a step of eight envs."""
        self.unwritten.append(({tag: float(value) for tag, value in values.items()}, step, time.time()))

    def write_logs(self) -> None:
        """In bursts, since each time that the writer's thread wakes, it competes with training for the interpreter."""
        while self.unwritten:
            values, step, when = self.unwritten.popleft()
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
            self.writer.file_writer.add_summary(summary, step, when)  # type: ignore[attr-defined]
        self.writer.flush()

    def advance(self, step: Step) -> int:
        """Count a vector step. Returns the step up to which updates and syncs have been made."""
        self.phase = Phase.LEARNING
        if self.device != CPU:
            send_ahead([step.next_obs, step.next_mask, self.envs.latest, self.envs.obs], self.device)
        for env, episode in step.finished.items():
            self.episodes += 1
            self.recent_returns.append(episode.score)
            values = {"charts/episodic_return": episode.score, "charts/episodic_length": episode.length}
            values |= {f"info/{key}": value for key, value in self.envs.logged[env].items()}
            self.log(self.global_step + env + 1, values)  # its own step, as if the envs had taken turns
        self.global_step += self.args.num_envs
        return self.learned_until

    def mark_whole(self) -> None:
        """The next `act` tosses coins and may draw noise. A stop before its step is made must take both back."""
        self.phase, self.before_acting = Phase.WHOLE, (self.agent.rng.bit_generator.state, self.noise.get_state())

    def commit(self) -> None:
        """End a vector step. A recipe that has more to log extends `report`."""
        self.report()

    def report(self) -> None:
        """Mark the step as whole, then log, evaluate, save or stop, as is due."""
        args, now = self.args, time.perf_counter()
        previous, step = self.global_step - args.num_envs, self.global_step
        self.learned_until, self.seconds = min(step, args.total_timesteps), now - self.origin
        self.mark_whole()
        if boundaries(previous, step, args.log_frequency):
            values = {tag: value.mean().item() for tag, value in self.agent.metrics.items()}
            self.log(step, values | {"charts/SPS": step / self.seconds, "charts/epsilon": epsilon_at(args, step)})
            if not math.isfinite(sum(values.values())):
                self.checkpoint()  # refuses, with the reason, if the weights are lost
        if self.unwritten and time.time() > self.unwritten[0][2] + 1:
            self.write_logs()
        if now > self.drawn_at + 0.2 if self.bar else boundaries(previous * 10, step * 10, args.total_timesteps):
            self.show_progress()
        if step < args.total_timesteps:  # `finish` does both at the end
            if boundaries(previous, step, self.eval_frequency):
                self.evaluate_and_choose()
            if boundaries(previous, step, args.checkpoint_frequency):
                self.checkpoint()
        if self.signal:
            raise Stopped(self.signal)

    def show_progress(self) -> None:
        """A bar on a terminal or in a notebook, and elsewhere a plain line for each tenth of the run."""
        recent = f"{np.mean(self.recent_returns):.1f}" if self.recent_returns else "-"
        news = f"return {recent}, epsilon {epsilon_at(self.args, self.global_step):.2f}"
        if self.bar:
            self.bar.set_postfix_str(news, refresh=False)
            self.bar.update(self.learned_until - self.bar.n)
        else:
            done, total = self.learned_until, self.args.total_timesteps
            say(tqdm.format_meter(done, total, self.seconds, ncols=0, unit=" steps", postfix=news))
        self.drawn_at = time.perf_counter()

    def evaluate(self, video_dir: Path | None = None, validation: bool = False) -> dict[str, Any]:
        began, self.phase = time.perf_counter(), Phase.WAITING
        if self.signal:
            raise Stopped(self.signal)
        result = evaluate(self.args, self.agent, video_dir, self.envs.make, validation)
        self.phase = Phase.WHOLE
        self.origin += time.perf_counter() - began
        return result

    def announce(self, result: dict[str, Any]) -> bool:
        """Log a step's first evaluation, and pass it to `on_evaluation`. Returns whether that asks to stop."""
        if self.evaluated_at == self.global_step:
            return False
        self.evaluated_at = self.global_step
        more = {f"eval/{key}": result[f"eval_{key}"] for key in self.args.log_info if result[f"eval_{key}"] is not None}
        self.log(self.global_step, {"eval/episodic_return": result["eval_return"]} | more)
        self.write_logs()
        began = time.perf_counter()
        stop = self.on_evaluation and self.on_evaluation(self.global_step, result)
        self.origin += time.perf_counter() - began
        return bool(stop)

    def keep_if_best(self, score: float) -> None:
        if self.args.save_best and score > self.best.get("return", -math.inf):
            self.best = {"step": self.global_step, "return": score, "weights": self.weights()}
            self.save_weights("best", self.best["weights"])
            self.saved_step = -1

    def evaluate_and_choose(self) -> None:
        """A periodic evaluation. If anything is chosen by it, it plays other episodes than the final one."""
        result = self.evaluate(validation=self.chooses)
        self.keep_if_best(score := result["eval_return"])
        if self.announce(result) or reached(self.args, score):
            self.stopped = {"stopped_step": self.global_step, "stopped_seconds": self.seconds, "stopped_return": score}
            self.saved_step = -1

    def score_best(self) -> dict[str, Any]:
        """Let the last network compete too, and score the winner on episodes that played no part in the choice."""
        if not self.stopped:
            self.keep_if_best(self.evaluate(validation=True)["eval_return"])
            self.save_if_new()
        best = copy.copy(self.agent)
        best.q_network = copy.deepcopy(self.agent.q_network)
        best.q_network.load_state_dict(self.best["weights"])
        self.phase = Phase.WAITING
        return {
            "best_step": self.best["step"],
            "best_validation_return": self.best["return"],
            "best_eval_return": evaluate(self.args, best, make=self.envs.make)["eval_return"],
        }

    def save_if_new(self) -> None:
        if self.saved_step != self.global_step:
            self.checkpoint()

    def finish(self, **more: Any) -> dict[str, Any]:
        """Save, evaluate, and write the summary."""
        args = self.args
        if self.bar:
            self.show_progress()
            self.bar.close()
        self.save_if_new()  # first, so that nothing that follows can lose the run
        if args.save_model or args.upload_model:
            self.save_weights(args.exp_name, self.weights())
        self.envs.close()  # some simulators allow only one open copy
        result = self.evaluate(self.video_dir and Path(f"{self.video_dir}-eval"))
        self.announce(result)
        summary = {
            "global_step": self.global_step,
            "updates": self.agent.updates,
            "target_syncs": self.agent.target_syncs,
            "episodes": self.episodes,
            "sps": self.global_step / self.seconds,
            "train_seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
            "compiled": is_compiled(self.agent),
            "train_return": float(np.mean(self.recent_returns)) if self.recent_returns else None,
            **result,
            **self.stopped,
            **(self.score_best() if args.save_best and (self.best or not self.stopped) else {}),
            **more,
            "device": str(self.device),
            "run_dir": str(self.dir),
            **provenance(),
        }
        self.write_logs()
        write_json(self.dir / "summary.json", summary)
        self.describe(summary)
        if args.upload_model:
            self.phase = Phase.WAITING
            upload_model(args, self.dir, summary)
        return summary

    def describe(self, summary: dict[str, Any]) -> None:
        if self.stopped:
            say("stopped at step {stopped_step}, after {stopped_seconds:.1f} s of training, on a return of "
                "{stopped_return:.2f}".format(**summary))  # fmt: skip
        if "best_step" in summary:
            say("best.cleanrl_model, from step {best_step}: eval_return={best_eval_return:.2f}".format(**summary))
        say(describe_evaluation(summary, self.args.log_info))
        counts = ("global_step", "updates", "target_syncs", "episodes", "sps")
        say(" ".join(f"{key}={summary[key]:.0f}" for key in counts))
        say(f"run folder: {self.dir}")

    def __exit__(self, kind: type | None, error: BaseException | None, _traceback: object) -> None:
        """However the run ends early, save it if its state is whole, and say how to carry on."""
        self.error = error
        with self.cleanup:
            if error and self.phase is not Phase.STARTING:
                if self.phase is not Phase.LEARNING:
                    self.phase, self.envs.waiting = Phase.WHOLE, False
                    self.agent.rng.bit_generator.state = self.before_acting[0]
                    self.noise.set_state(self.before_acting[1])
                    try:
                        self.save_if_new()
                    except (UserError, OSError) as failure:
                        tell(f"warning: no checkpoint of step {self.global_step}: {failure}")
                tell(f"stopped at step {self.global_step}; carry on with: {how_to_resume(self.args, self.dir)}")
            elif error and not self.args.resume:  # nothing ran, so leave no folder behind
                with suppress(OSError):
                    (self.dir / "config.json").unlink()
                    (self.dir / ".lock").unlink()
                    self.dir.rmdir()
        if self.signal and isinstance(error, Exception):  # the signal reached the workers first
            raise Stopped(self.signal) from None


# ---- The command line --------------------------------------------------------------------------------------------


@contextmanager
def plain_errors() -> Iterator[None]:
    """For command lines: what the user can put right ends the program with one line."""
    try:
        yield
    except UserError as error:
        tell("error: " + " ".join(str(error).split()))
        sys.exit(2)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            tell(f"error: {error}; most systems' limit for a name is 255 bytes")
        elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            tell(f"error: cannot write: {error}; the earlier checkpoints are unchanged")
        else:
            raise
        sys.exit(2)
    except KeyboardInterrupt as stop:
        sys.exit(128 + (stop.args[0] if type(stop).__name__ == "Stopped" else signal.SIGINT))  # either script's


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv, Args))


if __name__ == "__main__":
    main()
