"""rejax on gymnax's CartPole, with the whole run as one compiled function."""

import json
import sys
import time

import jax
from rejax import DQN


def main(seed: int, num_envs: int, steps: int, _warm_at: int) -> None:
    learning_starts = 1000
    dqn = DQN.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "relu"},
        num_envs=num_envs,
        num_epochs=num_envs // 10,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        buffer_size=10_000,
        fill_buffer=learning_starts,
        batch_size=128,
        learning_rate=2.5e-4,
        target_update_freq=500,
        polyak=0.0,
        exploration_fraction=0.5,
        ddqn=False,
    )
    dqn = dqn.replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(seed)
    train = jax.jit(dqn.train).lower(key).compile()
    began = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    seconds = time.perf_counter() - began
    print(json.dumps([steps / seconds, int(state.q_ts.step) / (steps - learning_starts)]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
