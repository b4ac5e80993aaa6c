"""Each method trains on a task, and is scored on the same episodes as every other with that seed."""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from torch import nn

import dqn_vec
from benchmarks.general.tasks import Task
from dqn_vec_runtime.public.envs import boundary_of
from dqn_vec_runtime.public.runs import watched

FOR_LANDER_AND_ACROBOT = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
ZOO: dict[str, dict[str, Any]] = {  # the DQN settings of RL Baselines3 Zoo 2.9.2, each with two layers of 256
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    "MountainCar-v0": {
        "learning_rate": 4e-3,
        "batch_size": 128,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "target_update_interval": 600,
        "train_freq": 16,
        "gradient_steps": 8,
        "exploration_fraction": 0.2,
        "exploration_final_eps": 0.07,
    },
    "LunarLander-v3": FOR_LANDER_AND_ACROBOT,
    "Acrobot-v1": FOR_LANDER_AND_ACROBOT,
}


class Outcome(NamedTuple):
    score: float
    seconds: float  # of the CPU, in training


def ours(task: Task, seed: int, settings: dict[str, Any]) -> Outcome:
    clock: list[float] = []

    def watch(run: Any) -> None:
        if not clock or run.is_over:
            clock.append(time.process_time())

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        args = dqn_vec.Args(**task.settings() | settings, seed=seed, device="cpu", run_dir=folder)
        with watched(watch):
            summary = dqn_vec.train(args)
    return Outcome(summary["eval_return"], clock[-1] - clock[0])


def score_of(args: dqn_vec.Args, choose: Callable | None) -> float:
    """`choose` maps flat observations to actions. With none, it is a random player's."""
    with closing(dqn_vec.make_env(args, 0, 1, "scoring", None)) as env:
        network: Any = nn.Module()
        network.num_actions = int(gym.spaces.flatdim(env.action_space))
    agent: Any = SimpleNamespace(q_network=network, greedy=choose)
    args = replace(args, eval_epsilon=0.0 if choose else 1.0)
    return float(
        np.mean([episode.score for episode in dqn_vec.evaluate(args, agent, None, "scoring", dqn_vec.make_env)])
    )


def stable_baselines(task: Task, seed: int, method: str) -> Outcome:
    """On one env, as its defaults and the Zoo's settings expect. Neither of its algorithms takes masks."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    args = dqn_vec.Args(**task.settings(), seed=seed, action_masks=False)
    settings = ZOO[task.env_id] | {"policy_kwargs": {"net_arch": [256, 256]}} if method == "zoo" else {}
    algorithm: Any = PPO if method == "ppo" else DQN
    with closing(dqn_vec.make_env(args, 0, 1, "training", None)) as env:
        model = algorithm("MlpPolicy", env, seed=seed, device="cpu", **settings)
        began = time.process_time()
        model.learn(task.steps)
        seconds = time.process_time() - began
    return Outcome(score_of(args, lambda obs, mask: model.predict(obs, deterministic=True)[0]), seconds)


def random_player(task: Task, seed: int) -> Outcome:
    return Outcome(score_of(dqn_vec.Args(**task.settings(), seed=seed), None), 0.0)


def good_player(task: Task, seed: int) -> Outcome:
    if not callable(task.good):
        return Outcome(task.good, 0.0)
    args = dqn_vec.Args(**task.settings(), seed=seed)
    scores = []
    with closing(dqn_vec.make_env(args, 0, 1, "scoring", None)) as env:
        boundary = boundary_of(env)
        for _ in range(task.episodes):
            env.reset()
            is_over = False
            while not is_over:
                _, _, terminated, truncated, _ = env.step(task.good(env.unwrapped, boundary.given_obs))
                is_over = terminated or truncated
            scores.append(boundary.score)
    return Outcome(float(np.mean(scores)), 0.0)
