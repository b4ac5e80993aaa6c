# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "gymnasium>=1.4,<2", "numpy>=2", "psutil>=6", "tensorboard>=2.20", "torch>=2.11,<2.15", "tqdm>=4.66",
#     "tyro>=1.0.17,<2",
# ]
# ///
# SPDX-License-Identifier: MIT
"""DQN for any number of vectorized envs: --num-envs changes the speed and nothing about the schedule.

Copied alone, this file trains, logs, evaluates and saves its model. If the package dqn_vec_runtime can be imported,
it adds flags to `Args` and replaces `Support`, the last class, to bring checkpoints, presets and --compile.
"""

import copy
import importlib.util
import json
import math
import random
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Self

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

HAS_RUNTIME = importlib.util.find_spec("dqn_vec_runtime") is not None
if HAS_RUNTIME or TYPE_CHECKING:
    import dqn_vec_runtime as runtime
    from dqn_vec_runtime import Flags as RuntimeFlags  # --resume, --compile, --wrappers, ...
else:
    RuntimeFlags = object

UserError = gym.error.Error  # something that the user can put right, reported in one line
Json = dict[str, Any]
Mask = np.ndarray | None  # each env's legal actions, if it has masks
CPU = torch.device("cpu")


@dataclass
class Args(RuntimeFlags):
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

    env_id: str = "CartPole-v1"
    """a Gymnasium id or module:Id-v0; with the runtime also module:factory or path/to/file.py:ClassOrFactory"""
    env_kwargs: Json = field(default_factory=dict)
    """the env's constructor arguments, as a JSON object"""
    num_envs: int = 8
    """envs stepped together"""
    vector_env: Literal["sync", "async", "native", "envpool"] = "sync"
    """sync: in this process; async: in a process each; native or envpool: as one batched env"""
    action_masks: tyro.conf.DisallowNone[bool | None] = None
    """use only the actions that the env's mask allows; by default on if the env has masks"""

    total_timesteps: int = 500_000
    """length of the run"""
    learning_rate: float = 2.5e-4
    """the optimizer's step size"""
    buffer_size: int = 10_000
    """size of the replay buffer, in transitions over all envs"""
    gamma: float = 0.99
    """discount per step"""
    tau: float = 1.0
    """how far each such update moves the target network; 1 copies"""
    target_network_frequency: int = 500
    """transitions between target network updates"""
    batch_size: int = 128
    """transitions in one update"""
    start_e: float = 1.0
    """epsilon at the start"""
    end_e: float = 0.05
    """epsilon at the end of its decay"""
    exploration_fraction: float = 0.5
    """share of the run over which epsilon decays"""
    exploration_hold: int = 1
    """hold a random action for up to this many steps; 1 is plain epsilon-greedy"""
    short_holds: bool = False
    """make most holds short, and shorten the longest as epsilon falls"""
    learning_starts: int = 10_000
    """transitions to collect before learning begins"""
    train_frequency: int = 10
    """transitions between updates"""

    reward_scale: float = 1.0
    """learn from this many times the reward; reported returns stay the env's own"""
    normalize_rewards: bool = False
    """first divide rewards by the root mean square of all so far that were not 0"""
    gradient_steps: int = 1
    """updates made at each --train-frequency boundary"""
    n_step: int = 1
    """length of the n-step returns"""
    double_dqn: bool = False
    """the online network picks the action that the target network values"""
    action_gap: float = 0.0
    """advantage learning: lower each target by this share of its gap to the best action"""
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
    """with --huber, the error above which the loss is linear; raise it for rare large rewards"""
    max_grad_norm: float = 0.0
    """clip the gradient to this norm; 0 does not clip"""

    log_frequency: int = 1_000
    """transitions between logs of loss and speed; 0 for none"""
    eval_episodes: int = 10
    """episodes in an evaluation"""
    eval_epsilon: float = 0.0
    """chance of a random action in evaluation"""
    eval_max_steps: int | None = None
    """steps after which an evaluation episode is cut off; unset, the env's time limit, or else 10,000"""
    run_dir: str | None = None
    """this run's folder, by default runs/{env_id}__{exp_name}__{seed}__{time}"""
    save_model: bool = False
    """CleanRL's flag; every run writes {exp_name}.cleanrl_model into its folder"""
    capture_video: bool = False
    """record the first env into videos/{run_name}"""
    track: bool = False
    """mirror the logs to Weights & Biases"""
    wandb_project_name: str = "cleanRL"
    """W&B project"""
    wandb_entity: str | None = None
    """W&B user or team"""
    config: str | None = None
    """a JSON file of settings, or with the runtime a preset's name; other flags override it"""
    evaluate: str | None = None
    """score a run folder without training; with the runtime also a checkpoint or a .cleanrl_model"""


# These shape what a checkpoint holds, so --resume refuses to change them. Add any flag of yours that does.
FIXED_ON_RESUME = ("env_id", "env_kwargs", "wrappers", "action_masks", "num_envs", "seed", "buffer_size",
                   "conv_channels", "hidden_sizes", "layer_norm", "normalize_obs",
                   "reward_scale", "normalize_rewards")  # fmt: skip


def train(args: Args, on_evaluation: Callable[[int, Json], Any] | None = None) -> Json:
    """Run DQN and return the summary. `on_evaluation(global_step, result)` may return true to end the run."""
    args = checked(args)
    if summary := without_training(args, on_evaluation=on_evaluation):  # such as with --evaluate
        return summary
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir)) as envs:
        agent = make_agent(args, envs)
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
        previous = run.advance(step)  # adds num_envs to run.global_step

        # Store.
        replay.add(step)
        agent.observe(envs.obs[~envs.void])
        agent.observe_rewards(step.rewards)
        agent.steps_to_hold[step.done] = 0

        # Learn what one env would have learned in these transitions, in the same order.
        updates, syncs = learning_due(args, previous, run.global_step)
        batches = replay.sample(len(updates) * args.gradient_steps)
        for due in sorted({*updates, *syncs}):
            if due in updates:
                for _ in range(args.gradient_steps):
                    batch = next(batches)
                    td_errors = agent.update(batch, due)
                    replay.learned(batch, td_errors)
            if due in syncs:
                agent.sync_target()

        # Log. Only now is the step complete, so this is also where a checkpoint may be saved.
        run.commit()


# ---- Schedule


def boundaries(previous: int, current: int, period: int) -> range:
    """The multiples of `period` in (previous, current]. A period of 0 has none."""
    if period == 0:
        return range(0)
    return range((previous // period + 1) * period, current + 1, period)


def learning_due(args: Args, previous: int, current: int) -> tuple[range, range]:
    """The steps in (previous, current] at which one env would have updated, and those at which it would have synced."""
    start = max(previous, args.learning_starts)
    stop = min(current, args.total_timesteps)
    return boundaries(start, stop, args.train_frequency), boundaries(start, stop, args.target_network_frequency)


def epsilon_at(args: Args, step: int) -> float:
    duration = args.exploration_fraction * args.total_timesteps
    if step >= duration:
        return args.end_e
    return max(args.end_e, args.start_e + (args.end_e - args.start_e) * step / duration)


def learning_rate_at(args: Args, step: int) -> float:
    return args.learning_rate * (args.total_timesteps - step + 1) / (args.total_timesteps - args.learning_starts)


# ---- Network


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


class RunningNorm(nn.Module):
    """Scales inputs by the mean and variance of all that it was shown. Being buffers, both travel with the model."""

    def __init__(self, shape: tuple[int, ...], min_var: float) -> None:
        super().__init__()
        self.min_var = min_var
        self.mean = nn.Buffer(torch.zeros(1, *shape))
        self.var = nn.Buffer(torch.ones(1, *shape))
        self.count = nn.Buffer(torch.zeros(()))

    def observe(self, x: Tensor) -> None:
        """Merge a batch into the statistics."""
        self.count.add_(len(x))
        share = len(x) / self.count  # of the batch, in all that has been seen
        deviations = x - self.mean
        shift = deviations.mean(0, keepdim=True) * share
        # The mean square about the old mean exceeds the variance about the new one by the square of the shift.
        mean_square = self.var.lerp(deviations.square().mean(0, keepdim=True), share)
        variance = mean_square - shift.square()
        self.var.copy_(variance.clamp(min=0))
        self.mean.add_(shift)

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x - self.mean) * (self.var + self.min_var).rsqrt()
        return scaled.clamp_(-10, 10)  # or a feature that has hardly varied yet would swamp the others


# ---- Agent


class Batch(NamedTuple):
    obs: Tensor
    actions: Tensor
    returns: Tensor  # the discounted sum of up to n rewards
    next_obs: Tensor  # the observation after the last of them
    discounts: Tensor  # the weight of its value: gamma ** steps, or 0 after termination
    next_mask: Tensor | None = None  # its legal actions
    mask: Tensor | None = None  # and those at `obs`


def only_legal(q: Tensor, mask: Tensor | None) -> Tensor:
    return q if mask is None else q.where(mask, -math.inf)


def best_legal(q: Tensor, mask: Mask) -> np.ndarray:
    values = q.cpu().numpy()
    return (values if mask is None else np.where(mask, values, -np.inf)).argmax(1)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device == CPU:
        return tensor
    # CUDA takes its copy at once, so the host need not wait for the GPU. MPS would read the array later.
    return tensor.to(device, non_blocking=device.type != "mps")


class Agent:
    def __init__(self, args: Args, q_network: QNetwork, device: torch.device) -> None:
        self.args = args
        self.device = device
        if args.normalize_rewards:  # it is the unit of the network's values, so it is saved with the model
            q_network.reward_sums = nn.Buffer(torch.full((2,), 1e-30))  # of the squares, and their count
        self.q_network = q_network.to(device)
        self.target_network = copy.deepcopy(self.q_network).requires_grad_(False)
        self.params = list(self.q_network.parameters())
        self.lr = torch.tensor(args.learning_rate, device=device)  # a tensor, so that a compiled update follows it
        self.optimizer = torch.optim.Adam(self.params, lr=self.lr, fused=True)
        self.rng = np.random.default_rng(derive_seed(args.seed, EXPLORATION))
        self.last_actions = np.zeros(args.num_envs, np.int64)
        self.steps_to_hold = np.zeros(args.num_envs, np.int64)  # how much longer each env repeats its last action
        self.updates = 0
        self.target_syncs = 0
        self.is_pretrained = False  # then its observation statistics stay as they are until the first update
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
        if self.args.action_gap:
            # The best action keeps its value and leads by more, so that small errors do not unseat it.
            gap = only_legal(q_values, batch.mask).amax(1) - q
            target = target - self.args.action_gap * gap.detach()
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
        if self.args.normalize_rewards:
            batch = batch._replace(returns=batch.returns * self.reward_factor())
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

    def greedy(self, obs: np.ndarray, mask: Mask = None) -> np.ndarray:
        """The best legal actions: the policy that is evaluated, and that `load_policy` gives."""
        return best_legal(self.q_values(send(obs, self.device)), mask)

    def exploit(self, obs: np.ndarray, mask: Mask = None) -> np.ndarray:
        """What training plays where it does not explore. Row i is env i's."""
        return self.greedy(obs, mask)

    def act(self, obs: np.ndarray, epsilon: float, rng: Generator | None = None, mask: Mask = None) -> np.ndarray:
        """How training explores. Evaluation does not call this."""
        rng = rng or self.rng
        if self.args.exploration_hold == 1:
            return epsilon_greedy(self, obs, epsilon, rng, mask, self.exploit)

        # An env holds its random action for a random number of steps, or until that action is no longer legal.
        holding = self.steps_to_hold > 0
        if mask is not None:
            holding &= mask[np.arange(len(obs)), self.last_actions]
        explores = rng.random(len(obs)) < epsilon
        if self.args.short_holds:
            longest = max(1, int(epsilon * self.args.exploration_hold))
            lengths = rng.zipf(2, len(obs)).clip(max=longest)
        else:
            lengths = rng.integers(1, self.args.exploration_hold, len(obs), endpoint=True)
        new_holds = np.where(explores, lengths, 0)
        new_actions = epsilon_greedy(self, obs, np.where(explores, 1.0, 0.0), rng, mask, self.exploit)
        self.last_actions = np.where(holding, self.last_actions, new_actions)
        self.steps_to_hold = np.where(holding, self.steps_to_hold, new_holds) - 1
        return self.last_actions

    def observe(self, obs: np.ndarray) -> None:
        is_frozen = self.is_pretrained and self.updates == 0
        if self.q_network.norm is not None and len(obs) > 0 and not is_frozen:
            self.q_network.norm.observe(send(obs, self.device))

    def observe_rewards(self, rewards: np.ndarray) -> None:
        if self.args.normalize_rewards:
            sums = np.array([rewards @ rewards, np.count_nonzero(rewards)], np.float32)
            self.q_network.get_buffer("reward_sums").add_(send(sums, self.device))

    def reward_factor(self) -> Tensor:
        squares, count = self.q_network.get_buffer("reward_sums")
        return self.args.reward_scale * (count / squares).sqrt()

    def state_dict(self) -> Json:
        """All that changes in training. Add your own state here."""
        return {
            "q_network": self.q_network.state_dict(),
            "target_network": self.target_network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "counts": [self.updates, self.target_syncs],
            "holds": [self.last_actions.tolist(), self.steps_to_hold.tolist()],
            "metrics": self.metrics,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: Json) -> None:
        self.q_network.load_state_dict(state["q_network"])
        self.target_network.load_state_dict(state["target_network"])
        rates = [group["lr"] for group in self.optimizer.param_groups]
        self.optimizer.load_state_dict(state["optimizer"])
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if isinstance(rate, Tensor):  # loading has put a copy in its place, which would not follow `self.lr`
                group["lr"] = rate.fill_(float(group["lr"]))
        self.updates, self.target_syncs = state["counts"]
        self.last_actions, self.steps_to_hold = np.array(state["holds"])
        self.metrics = state["metrics"]
        self.rng.bit_generator.state = state["rng"]


def epsilon_greedy(
    agent: Agent, obs: np.ndarray, epsilon: Any, rng: Generator, mask: Mask, policy: Callable | None = None
) -> np.ndarray:
    """Each env plays a random legal action with the chance `epsilon`, and else that of `policy` or `agent.greedy`."""
    coins = rng.random(len(obs))
    picks = rng.random(len(obs))
    if mask is None:
        random_actions = (picks * agent.q_network.num_actions).astype(np.int64)
    else:
        legal_to_skip = picks * mask.sum(1)
        random_actions = (mask.cumsum(1) > legal_to_skip[:, None]).argmax(1)
    explores = coins < epsilon
    if np.count_nonzero(explores) == len(obs):
        return random_actions
    policy = policy or agent.greedy
    return np.where(explores, random_actions, policy(obs, mask))


def make_agent(args: Args, envs: "Envs") -> Agent:
    return Agent(args, QNetwork(args, envs.obs_shape, envs.num_actions), choose_device(args))


# ---- Replay


class Column(NamedTuple):
    dtype: Any
    value: Callable[["Step"], Any]  # for each env


# Each is an array of the replay, on the host. It is saved in checkpoints, and sampled if `Batch` has such a field.
COLUMNS = {
    "actions": Column(np.int64, lambda step: step.actions),
    "rewards": Column(np.float32, lambda step: step.rewards),
    "terminated": Column(bool, lambda step: step.terminated),
    "done": Column(bool, lambda step: step.done),
    "void": Column(bool, lambda step: step.void),
}


SMALL_OBSERVATION = 1000  # bytes; up to this size, a replay is quicker on the host than on a GPU


def allocate(arrays: list[np.ndarray], device: torch.device) -> list[Tensor]:
    """Large observations go to the GPU if that leaves room to train. On the host, zeros take memory only in use."""
    tensors = [torch.from_numpy(array) for array in arrays]
    is_small = all(array[:1].nbytes <= SMALL_OBSERVATION for array in arrays)
    if device.type not in ("cpu", "mps") and not is_small:
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if sum(tensor.nbytes for tensor in tensors) < 0.8 * free_bytes:
            with suppress(torch.OutOfMemoryError):  # another process took the memory first
                return [tensor.to(device) for tensor in tensors]
    return tensors


class ReplayBuffer:
    """The newest transitions. Env e's at vector step t has the id t * num_envs + e, and lies in slot id % slots."""

    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    void: np.ndarray

    def __init__(
        self, args: Args, obs_shape: tuple[int, ...], device: torch.device, mask_size: int = 0, dtype: Any = np.float32
    ) -> None:
        self.args = args
        self.device = device
        self.num_envs = args.num_envs
        self.capacity = args.buffer_size // args.num_envs * args.num_envs
        self.slots = self.capacity
        obs = np.zeros((2, self.slots, *obs_shape), dtype)
        masks = np.ones((2, self.slots, mask_size), bool)
        self.obs, self.next_obs, self.masks, self.next_masks = allocate([*obs, *masks], device)
        for name, column in COLUMNS.items():
            setattr(self, name, np.zeros(self.slots, column.dtype))
        names = ("obs", "next_obs", "masks", "next_masks", *COLUMNS)
        self.ring = {name: torch.as_tensor(getattr(self, name)) for name in names}  # all that has a row for each slot
        self.oldest = 0  # the stored ids are those from `oldest` up to `added`
        self.added = 0
        self.rng = np.random.default_rng(derive_seed(args.seed, SAMPLING))

    def row(self, first_id: int) -> slice:
        """The slots of one vector step."""
        first_slot = first_id % self.slots
        return slice(first_slot, first_slot + self.num_envs)

    def add(self, step: "Step") -> None:
        row = self.row(self.added)
        self.put(self.obs, row, step.obs)
        self.put(self.next_obs, row, step.next_obs)
        if step.mask is not None and step.next_mask is not None:
            self.put(self.masks, row, step.mask)
            self.put(self.next_masks, row, step.next_mask)
        for name, column in COLUMNS.items():
            getattr(self, name)[row] = column.value(step)
        self.added += self.num_envs
        self.oldest = max(self.oldest, self.added - self.capacity)

    def sample(self, batches: int) -> Iterator[Any]:
        """Uniform batches. The loop asks for each one only after `learned` has been told of the one before."""
        size = self.args.batch_size
        if batches == 1:
            yield self.gather(self.draw(size))
            return
        for made in range(0, batches, 32):  # gathering many at once is quicker
            many: Any = self.gather(self.draw(size * min(32, batches - made)))
            for start in range(0, len(many.obs), size):
                rows = slice(start, start + size)
                yield type(many)(*(None if column is None else column[rows] for column in many))

    def learned(self, batch: Any, td_errors: Tensor | None) -> None:
        """Called after each update. Uniform sampling has no use for the errors."""

    def draw(self, count: int) -> np.ndarray:
        ids = self.rng.integers(self.oldest, self.added, count)
        while (is_void := self.void.take(ids % self.slots)).any():
            ids[is_void] = self.rng.integers(self.oldest, self.added, is_void.sum())
        return ids

    def look_ahead(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each transition: its n-step return, the discount after it, and the slot of its last step."""
        gamma = np.float32(self.args.gamma)
        if self.args.n_step == 1:
            last_slots = ids % self.slots
            returns = self.rewards[last_slots]
            discounts = gamma
        else:
            steps = np.arange(self.args.n_step)
            window = ids[:, None] + self.num_envs * steps  # the same env's next transitions
            slots = window % self.slots
            # A return stops at its episode's end, at the newest transition, or after n steps.
            stops = self.done[slots] | (window >= self.added - self.num_envs)
            stops[:, -1] = True
            last_steps = stops.argmax(1)
            is_summed = steps <= last_steps[:, None]
            powers = gamma ** np.arange(len(steps) + 1, dtype=np.float32)
            returns = (self.rewards[slots] * powers[:-1] * is_summed).sum(1)
            discounts = powers[last_steps + 1]
            last_slots = (ids + self.num_envs * last_steps) % self.slots
        # A time limit is not the end of the task, so only `terminated` stops the bootstrap.
        return returns, discounts * ~self.terminated[last_slots], last_slots

    def gather(self, ids: np.ndarray) -> Batch:
        first = ids % self.slots
        returns, discounts, last = self.look_ahead(ids)
        return Batch(
            obs=self.take(self.obs, first).float(),
            next_obs=self.take(self.next_obs, last).float(),
            returns=send(returns, self.device),
            discounts=send(discounts, self.device),
            next_mask=self.take(self.next_masks, last) if self.masks.numel() else None,
            mask=self.take(self.masks, first) if self.masks.numel() else None,
            **{name: send(getattr(self, name)[first], self.device) for name in COLUMNS if name in Batch._fields},
        )

    def put(self, array: Tensor, row: slice, values: np.ndarray) -> None:
        if array.is_cpu:
            array.numpy()[row] = values  # numpy's indexing has a fraction of torch's overhead
        else:
            array[row] = send(values, self.device)

    def take(self, array: Tensor, slots: np.ndarray) -> Tensor:
        if array.is_cpu:
            return send(array.numpy().take(slots, 0), self.device)
        return array[send(slots, self.device)]

    def truncate(self, envs: np.ndarray) -> None:
        """Close the running episodes of the envs in this mask."""
        self.done[self.row(self.added - self.num_envs)] |= envs

    def state_dict(self) -> Json:
        return {"ring": self.ring, "added": self.added, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: Json) -> None:
        for name, saved in state["ring"].items():
            self.ring[name][: len(saved)] = saved
        self.added = state["added"]
        self.oldest = max(0, self.added - self.capacity)
        self.rng.bit_generator.state = state["rng"]


# ---- Envs

# Random streams. Each comes from (--seed, its number), so that none overlaps another or a neighbouring seed's.
TRAIN_EPISODES, EVAL_EPISODES, EXPLORATION, EVAL_EXPLORATION, SAMPLING, VALIDATION_EPISODES, GLOBALS = range(7)
# What an env's episodes are for. Those on which a network is chosen are never those on which it is scored.
Purpose = Literal["training", "scoring", "choosing"]
EPISODE_STREAMS = {"training": TRAIN_EPISODES, "scoring": EVAL_EPISODES, "choosing": VALIDATION_EPISODES}


def derive_seed(seed: int, *stream: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0]) >> 1  # any env takes 31 bits


def seed_globals(seed: int) -> None:
    """For an env or a network that draws from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class Episode(NamedTuple):
    score: float
    length: int
    capped: bool  # cut off by --eval-max-steps


class Step(NamedTuple):
    """One transition of each env."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_obs: np.ndarray  # where an episode ended, its final observation and not the next one's first
    terminated: np.ndarray
    done: np.ndarray  # terminated or truncated
    finished: dict[int, Episode]  # by env
    info: Json
    next_mask: Mask = None  # at `next_obs`
    mask: Mask = None  # at `obs`
    void: np.ndarray | bool = False  # where a batched env spent the step on a reset, so that it is no transition


def grid_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The order that puts a grid's channels first. They are the axis beside two equal sides, or the shorter end."""
    first, middle, last = shape
    channels_are_first = first != middle and (middle == last or first < last)
    return (0, 1, 2) if channels_are_first else (2, 0, 1)


def eval_cap(args: Args, env: gym.Env) -> float:
    if args.eval_max_steps:
        return args.eval_max_steps
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return math.inf
        env = env.env
    return 10_000


class SeededEnv(gym.Wrapper):
    """What the agent sees of an env: float32, flat with discrete parts one-hot, or a grid with its channels first.

    Env i plays episodes i, i + num_envs, ..., and each of them has a seed of its own.
    """

    def __init__(self, env: gym.Env, args: Args, index: int, num_envs: int, purpose: Purpose) -> None:
        super().__init__(support.check_env(env, args, index, num_envs, purpose))
        self.space = self.env.observation_space
        own_shape = self.space.shape or ()
        self.axes = grid_axes(own_shape) if args.conv_channels else ()
        shape = [own_shape[axis] for axis in self.axes] if self.axes else [gym.spaces.flatdim(self.space)]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape)
        self.stream = (args.seed, EPISODE_STREAMS[purpose])
        self.next_episode = index
        self.num_envs = num_envs
        self.has_own_process = args.vector_env == "async"
        self.cap = math.inf if purpose == "training" else eval_cap(args, env)

    def encode(self, obs: Any) -> np.ndarray:
        if type(self.space) is not gym.spaces.Box:
            obs = gym.spaces.flatten(self.space, obs)
        array = np.array(obs, np.float32)  # a copy, because an env may reuse its array
        return array.transpose(self.axes) if self.axes else array.ravel()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Json]:
        if seed is None:
            seed = derive_seed(*self.stream, self.next_episode)
        if self.has_own_process:  # or all envs that use the global generators would draw alike
            seed_globals(derive_seed(*self.stream, self.next_episode, GLOBALS))
        self.next_episode += self.num_envs
        self.score = 0.0
        self.length = 0
        obs, info = self.env.reset(seed=seed, options=options)
        return self.encode(obs), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, Json]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.score += float(reward)
        self.length += 1
        capped = self.length >= self.cap and not (terminated or truncated)
        truncated = truncated or capped
        if terminated or truncated:
            info = info | {"episode": {"r": self.score, "l": self.length, "capped": capped}}
        if truncated and "action_mask" in info:
            info["action_mask"] = copy.copy(info["action_mask"])  # the reset may reuse its array
        return self.encode(obs), reward, terminated, truncated, info


def make_env(args: Args, index: int, num_envs: int, purpose: Purpose, video_dir: Path | None) -> gym.Env:
    return SeededEnv(support.load_env(args, video_dir), args, index, num_envs, purpose)


def dense(rows: np.ndarray) -> np.ndarray:
    """A vector env gives some of its infos as an array of objects."""
    return np.stack(list(rows)) if rows.dtype == object else rows


def episodes_in(info: Json) -> dict[int, Episode]:
    """By env, from a vector env's info, where "_episode" marks the envs that gave an "episode"."""
    episodes = {}
    if "_episode" in info:
        given = info["episode"]
        for env in np.flatnonzero(info["_episode"]).tolist():
            episodes[env] = Episode(float(given["r"][env]), int(given["l"][env]), bool(given["capped"][env]))
    return episodes


class Envs:
    """A vector env that yields whole transitions. `obs` is what to act on next, and `mask` the legal actions there."""

    def __init__(
        self, args: Args, video_dir: Path | None = None, purpose: Purpose = "training", make: Callable = make_env
    ) -> None:
        self.args = args
        self.make = make
        self.num_envs = args.num_envs if purpose == "training" else min(args.num_envs, args.eval_episodes)
        factories = [
            partial(make, args, index, self.num_envs, purpose, video_dir if index == 0 else None)
            for index in range(self.num_envs)
        ]
        backend = gym.vector.AsyncVectorEnv if args.vector_env == "async" else gym.vector.SyncVectorEnv
        # The default mode spends a step on each reset, and that step is no transition.
        build = partial(backend, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
        self.vector = support.vectorize(build, factories, args, purpose)
        self.obs_shape = self.vector.single_observation_space.shape
        self.num_actions = int(gym.spaces.flatdim(self.vector.single_action_space))
        # A vector env may tell the replay how to save memory.
        self.obs_dtype = self.vector.metadata.get("obs_dtype", np.float32)
        may_have_masks = args.action_masks is not False and self.vector.metadata.get("has_masks", True)
        self.mask_size = self.num_actions if may_have_masks else 0

    def show(self, obs: np.ndarray, info: Json) -> None:
        self.obs = obs
        self.void = info.get("dqn_vec_void", np.zeros(self.num_envs, bool))  # of the coming step
        self.mask: Mask = None
        if self.mask_size and info.get("action_mask") is not None:
            self.mask = dense(info["action_mask"]) > 0
            if not self.mask.any(1).all():
                raise UserError("a mask has no legal action; it must be 1 where legal, and 0 elsewhere")

    def reset(self) -> None:
        self.show(*self.vector.reset())

    def step(self, actions: np.ndarray) -> Step:
        obs = self.obs
        mask = self.mask
        void = self.void
        new_obs, rewards, terminated, truncated, info = self.vector.step(actions)
        self.show(new_obs, info)

        # An env that is done has been reset already, and the end of its episode is in `info`.
        done = terminated | truncated
        next_obs = new_obs.copy()
        next_mask = copy.copy(self.mask)
        final_info = info.get("final_info", {})
        if np.count_nonzero(done):
            next_obs[done] = dense(info["final_obs"][done])
        if next_mask is not None:
            cut_off = truncated & ~terminated
            if cut_off.any():
                next_mask[cut_off] = dense(final_info["action_mask"][cut_off])
            terminated = terminated | ~next_mask.any(1)  # time ran out where no move was left
            next_mask[terminated] = True  # the values there count for nothing, but must be finite
        finished = episodes_in(final_info)
        rewards = rewards * self.args.reward_scale
        return Step(obs, actions, rewards, next_obs, terminated, done, finished, info, next_mask, mask, void)

    def close(self) -> None:
        self.vector.close()


def evaluate(args: Args, agent: Agent, video_dir: Path | None, purpose: Purpose, make: Callable) -> list[Episode]:
    """Play the same --eval-episodes seeded episodes every time."""
    seed_globals(derive_seed(args.seed, GLOBALS, purpose == "choosing", 0))
    rng = np.random.default_rng(derive_seed(args.seed, EVAL_EXPLORATION))
    agent.q_network.eval()
    played: dict[int, Episode] = {}
    with closing(Envs(args, video_dir, purpose, make)) as envs:
        envs.reset()
        # Each env owes fixed episodes. Taking the first ones to finish would favour short episodes.
        playing = list(range(envs.num_envs))
        while len(played) < args.eval_episodes:
            actions = epsilon_greedy(agent, envs.obs, args.eval_epsilon, rng, envs.mask)
            for env, episode in envs.step(actions).finished.items():
                if playing[env] < args.eval_episodes:
                    played[playing[env]] = episode
                playing[env] += envs.num_envs
    return [played[number] for number in sorted(played)]


# ---- The run


def choose_device(args: Args) -> torch.device:
    name = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    if name == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(name)


class Run(ExitStack):
    """What surrounds the loop: seeding, the step count, the logs and the summary."""

    def __init__(self, args: Args, on_evaluation: Callable | None = None) -> None:
        super().__init__()
        self.args = args
        self.on_evaluation = on_evaluation
        self.device = choose_device(args)
        self.global_step = 0
        self.learned_until = 0  # behind global_step, if the last vector step went past --total-timesteps
        self.episodes = 0
        self.seconds = 0.0  # of training alone
        self.clock = 0.0  # when they were last counted
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.stopped = False  # by an evaluation

    def __enter__(self) -> Self:
        self.supervisor = support.supervise(self)
        self.dir = self.supervisor.dir
        self.video_dir = Path("videos", self.dir.resolve().name) if self.args.capture_video else None
        seed_globals(self.args.seed)
        torch.backends.cudnn.deterministic = self.args.torch_deterministic
        torch.backends.cudnn.benchmark = not self.args.torch_deterministic
        torch.set_num_threads(self.args.torch_threads or torch.get_num_threads())
        torch.set_flush_denormal(True)  # Adam's averages decay into denormals, which halve its speed
        return self

    @property
    def is_over(self) -> bool:
        return self.global_step >= self.args.total_timesteps or self.stopped

    @property
    def epsilon(self) -> float:
        return epsilon_at(self.args, self.global_step)

    def start(self, envs: Envs, agent: Agent, replay: ReplayBuffer, **more_parts: Any) -> None:
        """Begin or resume. Checkpoints hold the `state_dict()` of every part given here."""
        self.envs = envs
        self.agent = agent
        self.replay = replay
        self.writer = self.supervisor.start(more_parts)
        has_screen = sys.stdout.isatty() or "ipykernel" in sys.modules
        total = self.args.total_timesteps
        self.bar = tqdm(total=total, initial=self.learned_until, unit=" steps", file=sys.stdout, disable=not has_screen)
        self.callback(self.bar.close)
        self.clock = time.perf_counter()

    def log(self, step: int, values: dict[str, float]) -> None:
        for tag, value in values.items():
            self.writer.add_scalar(tag, value, step)

    def advance(self, step: Step) -> int:
        """Count a vector step and log its episodes. Returns the step up to which the run has learned."""
        for env, episode in step.finished.items():
            self.episodes += 1
            self.recent_returns.append(episode.score)
            values = {"charts/episodic_return": episode.score, "charts/episodic_length": episode.length}
            self.log(self.global_step + env + 1, values)  # its own step, as if the envs had taken turns
        self.global_step += self.args.num_envs
        return self.learned_until

    def commit(self) -> None:
        step = self.global_step
        now = time.perf_counter()
        self.seconds += now - self.clock
        self.clock = now
        self.learned_until = min(step, self.args.total_timesteps)
        if boundaries(step - self.args.num_envs, step, self.args.log_frequency):
            self.log(step, {tag: value.mean().item() for tag, value in self.agent.metrics.items()})
            self.log(step, {"charts/SPS": step / self.seconds, "charts/epsilon": self.epsilon})
            if not all(param.isfinite().all() for param in self.agent.params):
                raise UserError(f"the weights are not finite at step {step}; try --huber or a lower --learning-rate")
        was_redrawn = self.bar.update(self.learned_until - self.bar.n)
        if was_redrawn or self.is_over:
            recent = f"{np.mean(self.recent_returns):.4g}" if self.recent_returns else "-"
            self.bar.set_postfix_str(f"return {recent}, epsilon {self.epsilon:.2f}")
        self.supervisor.commit()

    def finish(self, **more: Any) -> Json:
        """Save, evaluate, and write the summary."""
        self.bar.close()
        self.supervisor.save()  # first, so that nothing that follows can lose the run
        self.envs.close()  # some simulators allow only one open copy
        summary = {
            "global_step": self.global_step,
            "updates": self.agent.updates,
            "target_syncs": self.agent.target_syncs,
            "episodes": self.episodes,
            "sps": self.global_step / self.seconds,
            "train_seconds": self.seconds,
            "train_return": float(np.mean(self.recent_returns)) if self.recent_returns else None,
            "device": str(self.device),
            "run_dir": str(self.dir),
        }
        eval_video_dir = Path(f"{self.video_dir}-eval") if self.video_dir else None
        return self.supervisor.conclude(summary | more, eval_video_dir)


# ---- What dqn_vec_runtime replaces


def refuse(what: str) -> NoReturn:
    raise UserError(f"{what} needs dqn_vec_runtime: install dqn-vec, or copy that folder beside this file")


def scores_of(episodes: list[Episode]) -> Json:
    returns = [episode.score for episode in episodes]
    capped = sum(episode.capped for episode in episodes)
    print(f"eval_return={np.mean(returns):.2f} (std {np.std(returns):.2f} over {len(returns)} episodes)")
    return {"eval_return": float(np.mean(returns)), "eval_returns": returns, "eval_capped": capped}


class Supervisor:
    """Fills the run's folder. The runtime's also resumes, compiles, evaluates on the way and saves checkpoints."""

    def __init__(self, run: Run) -> None:
        if run.on_evaluation:
            refuse("on_evaluation")
        self.run = run
        name = f"{run.args.env_id}__{run.args.exp_name}__{run.args.seed}__{int(time.time())}"
        self.dir = Path(run.args.run_dir or "runs/" + re.sub(r"[^\w.=+-]+", "_", name))
        if (self.dir / "config.json").exists():
            raise UserError(f"{self.dir} already holds a run; give another --run-dir")

    def start(self, more_parts: Json) -> SummaryWriter:
        print("note: without dqn_vec_runtime, there are no checkpoints or checks", file=sys.stderr)
        args = self.run.args
        self.run.envs.reset()
        settings = {name: value for name, value in vars(args).items() if name not in ("run_dir", "config", "evaluate")}
        self.write_json("config.json", settings)
        self.run.callback(self.save)  # also after Ctrl-C or an error
        if args.track:
            import wandb

            tracker = wandb.init(
                entity=args.wandb_entity,
                project=args.wandb_project_name,
                name=self.dir.name,
                sync_tensorboard=True,
                config=settings | {"env_kwargs": None},  # which may hold secrets
                settings={"x_disable_meta": True},  # and so may the command line
            )
            self.run.enter_context(tracker)
        return self.run.enter_context(SummaryWriter(self.dir))

    def commit(self) -> None:
        """Called after each vector step."""

    def save(self) -> None:
        weights = {name: value.cpu().contiguous() for name, value in self.run.agent.q_network.state_dict().items()}
        torch.save(weights, self.dir / Path(f"{self.run.args.exp_name}.cleanrl_model").name)

    def conclude(self, summary: Json, video_dir: Path | None) -> Json:
        run = self.run
        summary |= scores_of(evaluate(run.args, run.agent, video_dir, "scoring", run.envs.make))
        run.log(run.global_step, {"eval/episodic_return": summary["eval_return"]})
        self.write_json("summary.json", summary)
        print(f"run folder: {self.dir}")
        return summary

    def write_json(self, name: str, values: Json) -> None:
        self.dir.mkdir(parents=True, exist_ok=True)
        (self.dir / name).write_text(json.dumps({"format_version": 1} | values, indent=2))


def read_count(word: Any) -> int:
    if Fraction(word) % 1:
        raise UserError(f"{word} is not a whole number")
    return int(Fraction(word))


def counts_and_json(flag: Any) -> Any:
    """Lets tyro read 1e6 as a count, and a JSON object as a dict."""
    readers: dict[Any, Callable] = {int: read_count, Json: json.loads}
    if flag.type not in readers:
        return None
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="VALUE",
        instance_from_str=lambda words: readers[flag.type](words[0]),
        is_instance=lambda value: isinstance(value, int | dict),
        str_from_instance=lambda value: [json.dumps(value)],
    )


def with_stored_settings(args: Args) -> Args:
    """Those of --config, or of the run that --evaluate names, wherever `args` has a default."""
    if args.config is None and args.evaluate is None:
        return args
    path = Path(f"{args.evaluate}/config.json" if args.config is None else args.config)
    if not path.is_file():
        refuse(f"{path} is not a file, and reading a preset or a bare model")
    stored = json.loads(path.read_bytes())
    defaults = vars(type(args)())
    ignored = {"format_version", "checkpoint_frequency", "keep_checkpoints", "track"}  # no file may send a run anywhere
    if args.evaluate:  # of the runtime's settings, only those that change the env matter here
        ignored |= stored.keys() - defaults.keys() - {"wrappers", "eval_wrappers", "eval_env_kwargs"}
        ignored |= {"device", "capture_video"}
        if ":" in stored["env_id"] and args.env_id == defaults["env_id"]:
            refuse("importing a module that a stored run names, and --env-id does not,")
    changes = {}
    for name in stored.keys() - ignored:
        if name not in defaults:
            if stored[name] or "format_version" not in stored:
                refuse(f"{name} in {path} is no setting, or")
        elif getattr(args, name) == defaults[name]:
            read: Any = {int: read_count, tuple: tuple}.get(type(defaults[name]), copy.copy)
            changes[name] = read(stored[name])
    changes["env_kwargs"] = stored.get("env_kwargs", {}) | args.env_kwargs
    return replace(args, **changes)


class Support:
    """Reading the flags and building envs, with next to no checks."""

    parsed: Args | None = None
    supervise = Supervisor

    def __reduce__(self) -> str:
        return "support"  # a spawned async worker uses its own

    def parse_args(self, argv: list[str] | None = None, args_class: type[Args] = Args) -> Args:
        registry = tyro.constructors.ConstructorRegistry()
        registry.primitive_rule(counts_and_json)
        typed, unknown = tyro.cli(args_class, args=argv, registry=registry, return_unknown_args=True)
        if unknown:
            refuse(f"{unknown[0]} is no flag, or")
        stored = with_stored_settings(typed)
        self.parsed = tyro.cli(args_class, args=argv, registry=registry, default=stored)  # every typed flag wins
        self.parsed.env_kwargs = stored.env_kwargs
        return self.parsed

    def checked(self, args: Args) -> Args:
        if args.run_dir == "":
            raise UserError("--run-dir is empty; give a path")
        return args if args is self.parsed else with_stored_settings(args)

    def without_training(self, args: Args, make: Callable = make_env, on_evaluation: Any = None) -> Json | None:
        if not args.evaluate:
            return None
        with closing(Envs(args, None, "scoring", make)) as envs:
            agent = make_agent(args, envs)
        agent.q_network.load_state_dict(torch.load(Path(args.evaluate, f"{args.exp_name}.cleanrl_model")))
        video_dir = Path("videos", f"{Path(args.evaluate).name}-eval") if args.capture_video else None
        return scores_of(evaluate(args, agent, video_dir, "scoring", make))

    def load_policy(self, path: str | Path, **settings: Any) -> Any:
        refuse("load_policy")

    def load_env(self, args: Args, video_dir: Path | None, **kwargs: Any) -> gym.Env:
        if args.vector_env not in ("sync", "async"):
            refuse(f"--vector-env {args.vector_env}")
        if not isinstance(args.env_id, str) or re.search(r"\.py:|:\w+$", args.env_id):
            refuse("an --env-id that names a class or a factory")
        kwargs |= copy.deepcopy(args.env_kwargs)
        if video_dir is None:
            return gym.make(args.env_id, **kwargs)
        print(f"videos go to {video_dir}")
        kwargs["render_mode"] = "rgb_array"
        return gym.wrappers.RecordVideo(gym.make(args.env_id, **kwargs), str(video_dir))

    def check_env(self, env: gym.Env, args: Args, index: int, num_envs: int, purpose: Purpose) -> gym.Env:
        space = env.observation_space
        if not isinstance(env.action_space, gym.spaces.Discrete) or env.action_space.start != 0:
            refuse(f"an env with the actions {env.action_space}")
        has_other_masks = env.has_wrapper_attr("action_masks") or "'action_mask'" in str(space)
        if has_other_masks and args.action_masks is not False:
            refuse("a mask that is not in `info`")
        if not space.is_np_flattenable or (args.conv_channels and len(space.shape or ()) != 3):
            raise UserError(f"the observations {space} must have a fixed size, and for --conv-channels three axes")
        return env

    def vectorize(self, build: Callable, factories: list[Any], args: Args, purpose: Purpose) -> Any:
        return build(factories)


if HAS_RUNTIME:
    # This is all that the runtime knows of a script, so it serves an edited copy just as well.
    script = runtime.Script(Path(__file__), Args, FIXED_ON_RESUME, make_env, Envs, make_agent, evaluate, (SeededEnv,))
    support: runtime.Seam[Args, Run] = runtime.Support(script)
else:
    support = Support()
parse_args = support.parse_args
checked = support.checked
without_training = support.without_training
load_policy = support.load_policy


def main(argv: list[str] | None = None) -> None:
    try:
        train(parse_args(argv))
    except UserError as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        sys.exit(getattr(stop, "exit_code", 130))


if __name__ == "__main__":
    main()
