"""A replay whose batches hold each step of a return, and demonstrated steps beside them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

import dqn_vec
from dqn_vec import Batch, send
from dqn_vec_extras.demos.files import Demonstration
from dqn_vec_extras.demos.pool import DemoPool


class Sample(NamedTuple):
    """What one update needs. The rewards of a return are worked out in the update, so it holds each of its n steps."""

    batch: Batch  # with the env's returns
    obs: Tensor  # (batch, n, features)
    actions: Tensor  # (batch, n)
    weights: Tensor  # (batch, n): gamma ** k, or 0 past the return's last step
    absorbed: Tensor  # the summed weights of all the steps after a termination
    env_rewards: Tensor
    terminated: Tensor  # at the first step
    demo_obs: Tensor
    demo_actions: Tensor
    demo_terminated: Tensor


class ReplayBuffer(dqn_vec.ReplayBuffer):
    pool: DemoPool

    def with_demos(self, ids: np.ndarray, demos: Demonstration) -> Sample:
        gamma, device = self.args.gamma, self.device
        steps = np.arange(self.args.n_step)
        first = ids % self.slots
        _, _, last = self.look_ahead(ids)
        counts = (last - first) % self.slots // self.num_envs + 1
        window = (ids[:, None] + self.num_envs * np.minimum(steps, counts[:, None] - 1)) % self.slots
        weights = gamma**steps * (steps < counts[:, None])
        absorbed = self.terminated[last] * gamma**counts / (1 - gamma)
        return Sample(
            batch=self.gather(ids),
            obs=self.take(self.obs, window).float(),
            actions=send(self.actions[window], device),
            weights=send(weights.astype(np.float32), device),
            absorbed=send(absorbed.astype(np.float32), device),
            env_rewards=send(self.rewards[first], device),
            terminated=send(self.terminated[first], device),
            demo_obs=send(demos.obs, device),
            demo_actions=send(demos.actions, device),
            demo_terminated=send(demos.terminated, device),
        )

    def sample(self, batches: int) -> Iterator[Sample]:
        for _ in range(batches):
            yield self.with_demos(self.draw(self.args.batch_size), self.pool.sample(self.args.batch_size))
