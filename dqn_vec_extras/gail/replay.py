"""A replay whose batches hold each step of a return, and demonstrated steps beside them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

import dqn_vec
from dqn_vec import Batch, send_together, take
from dqn_vec_extras.gail.demo_pool import DemoPool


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

    def with_demos(self, ids: np.ndarray, demos: tuple[np.ndarray, ...]) -> Sample:
        gamma, steps, first = self.args.gamma, np.arange(self.args.n_step), ids % self.slots
        last = self.look_ahead(ids)[2]
        counts = (last - first) % self.slots // self.num_envs + 1
        window = (ids[:, None] + self.num_envs * np.minimum(steps, counts[:, None] - 1)) % self.slots
        weights = gamma**steps * (steps < counts[:, None])
        absorbed = self.terminated[last] * gamma**counts / (1 - gamma)
        arrays = (self.actions[window], np.float32(weights), np.float32(absorbed), self.rewards[first],
                  self.terminated[first], *demos)  # fmt: skip
        obs = take(self.obs, window).to(self.device).float()
        return Sample(self.gather(ids), obs, *send_together(list(map(np.asarray, arrays)), self.device))

    def sample(self, batches: int) -> Iterator[Sample]:
        for _ in range(batches):
            yield self.with_demos(self.draw(self.args.batch_size), self.pool.sample(self.args.batch_size))
