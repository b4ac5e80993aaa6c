"""Tianshou on CartPole, with its collector and buffer, and without its trainer's logging."""

import json
import sys
import time

import gymnasium as gym
import torch
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

STEPS_A_TURN = 40
UPDATES_A_TURN = 4


def main(seed: int, num_envs: int, steps: int, warm_at: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1", disable_env_checker=True)] * num_envs)
    envs.seed(seed)
    network = Net(state_shape=4, action_shape=2, hidden_sizes=[100, 100])
    policy = DiscreteQLearningPolicy(model=network, action_space=gym.spaces.Discrete(2))
    dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=2.5e-4), target_update_freq=50, is_double=False)
    buffer = VectorReplayBuffer(10_000, num_envs)
    collector = Collector(dqn, envs, buffer, exploration_noise=True)
    collector.reset()
    with policy_within_training_step(policy):
        for step in range(0, steps, STEPS_A_TURN):
            if step == warm_at:
                began = time.perf_counter()
            policy.set_eps_training(max(0.05, 1 - 1.9 * step / steps))
            collector.collect(n_step=STEPS_A_TURN)
            for _ in range(UPDATES_A_TURN if step >= 1000 else 0):
                dqn.update(buffer, 128)
    print(json.dumps([(steps - warm_at) / (time.perf_counter() - began), UPDATES_A_TURN / STEPS_A_TURN]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
