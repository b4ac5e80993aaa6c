"""TorchRL on CartPole, with its collector, buffer and loss."""

import json
import sys
import time

import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv, SerialEnv
from torchrl.modules import MLP, EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, HardUpdate

STEPS_A_TURN = 40
UPDATES_A_TURN = 4


def main(seed: int, num_envs: int, steps: int, warm_at: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    envs = SerialEnv(num_envs, lambda: GymEnv("CartPole-v1", disable_env_checker=True))
    envs.set_seed(seed)
    network = MLP(in_features=4, out_features=2, num_cells=[100, 100], activation_class=torch.nn.ReLU)
    actor = QValueActor(network, spec=envs.action_spec_unbatched)
    explore = EGreedyModule(envs.action_spec_unbatched, eps_init=1.0, eps_end=0.05, annealing_num_steps=steps // 2)
    policy = TensorDictSequential(actor, explore)
    collector = Collector(envs, policy, frames_per_batch=STEPS_A_TURN, total_frames=steps)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10_000), batch_size=128)
    loss = DQNLoss(actor, action_space=envs.action_spec_unbatched, delay_value=True)
    target = HardUpdate(loss, value_network_update_interval=50)
    optimizer = torch.optim.Adam(loss.parameters(), lr=2.5e-4, fused=True)
    for turn, transitions in enumerate(collector):
        step = turn * STEPS_A_TURN
        if step == warm_at:
            began = time.perf_counter()
        buffer.extend(transitions.reshape(-1))
        explore.step(STEPS_A_TURN)
        for _ in range(UPDATES_A_TURN if step >= 1000 else 0):
            optimizer.zero_grad()
            loss(buffer.sample())["loss"].backward()
            optimizer.step()
            target.step()
    print(json.dumps([(steps - warm_at) / (time.perf_counter() - began), UPDATES_A_TURN / STEPS_A_TURN]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
