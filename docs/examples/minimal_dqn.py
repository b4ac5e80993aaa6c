# SPDX-License-Identifier: MIT
"""DQN for any number of vectorized envs, in one flat loop. With the same flags it trains dqn_vec.py's weights."""

import copy
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter


@dataclass
class Args:
    """Every step count is in transitions, summed over all envs."""

    exp_name: str = Path(__file__).stem
    """names the run folder and the model file"""
    seed: int = 1
    """decides the weights, exploration, sampling and every env's episodes"""
    torch_deterministic: bool = True
    """restrict cuDNN to deterministic kernels"""
    cuda: bool = True
    """use CUDA when it is there"""
    save_model: bool = False
    """write {exp_name}.cleanrl_model into the run folder"""

    env_id: str = "CartPole-v1"
    """a Gymnasium id"""
    num_envs: int = 8
    """envs stepped together"""
    total_timesteps: int = 500_000
    """length of the run"""
    learning_rate: float = 2.5e-4
    """Adam's step size"""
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


EPISODES, EXPLORATION, SAMPLING = 0, 2, 4  # random streams, numbered as in dqn_vec.py


def derive_seed(seed: int, *stream: int) -> int:
    """With the usual `seed + i`, the runs of seeds 1 and 2 would share all envs' episodes but one's."""
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0]) >> 1


class SeedEachEpisode(gym.Wrapper):
    """Env i plays episodes i, i + num_envs, ..., and each episode has a seed of its own."""

    def __init__(self, env: gym.Env, args: Args, index: int) -> None:
        super().__init__(env)
        self.args, self.episode = args, index

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed = derive_seed(self.args.seed, EPISODES, self.episode)
        self.episode += self.args.num_envs
        return self.env.reset(seed=seed, options=options)


def make_env(args: Args, index: int) -> gym.Env:
    env = gym.wrappers.FlattenObservation(gym.make(args.env_id))
    return SeedEachEpisode(gym.wrappers.RecordEpisodeStatistics(env), args, index)


class QNetwork(nn.Module):
    def __init__(self, obs_size: int, num_actions: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(obs_size, 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Linear(84, num_actions),
        )

    def forward(self, obs: Tensor) -> Tensor:
        return self.network(obs.float())


def epsilon_at(args: Args, step: int) -> float:
    duration = args.exploration_fraction * args.total_timesteps
    if step >= duration:
        return args.end_e
    return max(args.end_e, args.start_e + (args.end_e - args.start_e) * step / duration)


def train(args: Args) -> None:
    run_dir = Path("runs", f"{args.env_id}__{args.exp_name}__{args.seed}__{int(time.time())}")
    writer = SummaryWriter(run_dir)
    torch.manual_seed(args.seed)
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.set_num_threads(1)  # more only slow down a network this small
    torch.set_flush_denormal(True)  # Adam's averages decay into denormals, which halve its speed
    device = torch.device("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    exploration = np.random.default_rng(derive_seed(args.seed, EXPLORATION))
    sampling = np.random.default_rng(derive_seed(args.seed, SAMPLING))

    # The default mode spends a step on each reset, and that step is no transition.
    factories: list = [partial(make_env, args, index) for index in range(args.num_envs)]
    envs = gym.vector.SyncVectorEnv(factories, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    action_space = envs.single_action_space
    assert isinstance(action_space, gym.spaces.Discrete), "DQN needs Discrete actions"
    obs_size, num_actions = gym.spaces.flatdim(envs.single_observation_space), int(action_space.n)

    q_network = QNetwork(obs_size, num_actions).to(device)
    target_network = copy.deepcopy(q_network)
    learning_rate = torch.tensor(args.learning_rate, device=device)  # rounded to float32, as in dqn_vec.py
    optimizer = torch.optim.Adam(q_network.parameters(), lr=learning_rate, fused=True)

    # The replay is a ring for all envs: transition number i lies in slot i % capacity.
    capacity = args.buffer_size // args.num_envs * args.num_envs
    replay = {
        "obs": torch.zeros(capacity, obs_size, device=device),
        "actions": torch.zeros(capacity, dtype=torch.int64, device=device),
        "rewards": torch.zeros(capacity, device=device),
        "next_obs": torch.zeros(capacity, obs_size, device=device),
        "terminated": torch.zeros(capacity, dtype=torch.bool, device=device),
    }

    start_time = time.perf_counter()
    obs: Any = envs.reset()[0]
    for previous in range(0, args.total_timesteps, args.num_envs):
        global_step = previous + args.num_envs

        # Act. Each env tosses its own coin.
        coins, picks = exploration.random((2, args.num_envs))
        with torch.no_grad():
            greedy = q_network(torch.as_tensor(obs, device=device)).argmax(1).cpu().numpy()
        actions = np.where(coins < epsilon_at(args, previous), (picks * num_actions).astype(np.int64), greedy)

        # Step. An env that ended has been reset already, and its true final observation is in `info`.
        new_obs, rewards, terminated, truncated, info = envs.step(actions + action_space.start)
        next_obs = np.array(new_obs)
        for env in np.flatnonzero(terminated | truncated):
            next_obs[env] = info["final_obs"][env]
            episode = info["final_info"]["episode"]
            writer.add_scalar("charts/episodic_return", episode["r"][env], previous + env + 1)
            writer.add_scalar("charts/episodic_length", episode["l"][env], previous + env + 1)

        # Store.
        slots = slice(previous % capacity, previous % capacity + args.num_envs)
        for ring, values in zip(replay.values(), (obs, actions, rewards, next_obs, terminated), strict=True):
            ring[slots] = torch.as_tensor(values)
        obs = new_obs

        # Learn what one env would have learned in these transitions: no update or sync is skipped.
        for step in range(max(previous, args.learning_starts) + 1, min(global_step, args.total_timesteps) + 1):
            if step % args.train_frequency == 0:
                numbers = sampling.integers(max(0, global_step - capacity), global_step, args.batch_size)
                sampled = torch.as_tensor(numbers % capacity, device=device)
                batch = {name: ring[sampled] for name, ring in replay.items()}
                with torch.no_grad():
                    # A time limit is not the end of the task, so only `terminated` stops the bootstrap.
                    next_value = target_network(batch["next_obs"]).amax(1)
                    target = batch["rewards"] + args.gamma * ~batch["terminated"] * next_value
                q = q_network(batch["obs"]).gather(1, batch["actions"].unsqueeze(1)).squeeze(1)
                loss = F.mse_loss(q, target)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

                if step // args.train_frequency % 100 == 0:
                    sps = global_step / (time.perf_counter() - start_time)
                    writer.add_scalar("losses/td_loss", loss.item(), step)
                    writer.add_scalar("losses/q_values", q.mean().item(), step)
                    writer.add_scalar("charts/SPS", sps, step)
                    print(f"step {step}: loss {loss.item():.3f}, {sps:.0f} steps/s")

            if step % args.target_network_frequency == 0:
                for old, new in zip(target_network.parameters(), q_network.parameters(), strict=True):
                    old.data.lerp_(new.data, args.tau)

    if args.save_model:
        torch.save(q_network.cpu().state_dict(), run_dir / f"{args.exp_name}.cleanrl_model")
    envs.close()
    writer.close()
    print(f"run folder: {run_dir}")


if __name__ == "__main__":
    train(tyro.cli(Args))
