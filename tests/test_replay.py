from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CPU, small
from hypothesis import given
from hypothesis import strategies as st
from probe_envs import numbers
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

import dqn_vec
import dqn_vec_atari


def numbered_steps(script, num_envs, count, seed, end_chance=0.25):
    """Steps in which every observation is a different number."""
    rng, serial = np.random.default_rng(seed), iter(range(1, 2**16))

    def fresh():
        values = np.array([next(serial) for _ in range(num_envs)])
        if script is dqn_vec:
            return values[:, None].astype(np.float32)
        return np.stack([values // 256, values % 256], 1)[:, None].astype(np.uint8)

    obs = fresh()
    for _ in range(count):
        terminated, truncated = rng.random((2, num_envs)) < end_chance / 2
        next_obs, done = fresh(), terminated | truncated
        yield script.Step(obs, rng.integers(4, size=num_envs), rng.normal(size=num_envs), next_obs, terminated, done,
                          {}, {})  # fmt: skip
        obs = next_obs.copy()
        obs[done] = fresh()[done]


@given(st.integers(1, 5), st.integers(1, 4), st.integers(4, 9), st.integers(1, 25), st.integers(0, 99))
def test_vector_replay_equals_stable_baselines3s(num_envs, n_step, rows, count, seed):
    args = dqn_vec.Args(num_envs=num_envs, n_step=n_step, buffer_size=rows * num_envs, gamma=0.9)
    ours, spaces = dqn_vec.ReplayBuffer(args, (1,), CPU), (gym.spaces.Box(0, 1e6, (1,)), gym.spaces.Discrete(4))
    oracles = [ReplayBuffer(rows, *spaces, "cpu") if n_step == 1 else
               NStepReplayBuffer(rows, *spaces, "cpu", n_steps=n_step, gamma=0.9) for _ in range(num_envs)]  # fmt: skip
    for step in numbered_steps(dqn_vec, num_envs, count, seed):
        ours.add(step)
        for env, oracle in enumerate(oracles):
            info = {"TimeLimit.truncated": step.done[env] and not step.terminated[env]}
            oracle.add(step.obs[env], step.next_obs[env], step.actions[env], step.rewards[env], step.done[env], [info])
    times = np.arange(max(0, count - rows), count)
    for env, oracle in enumerate(oracles):
        got, expected = ours.gather(times * num_envs + env), oracle._get_samples(times % rows)
        discounts = (1 - expected.dones) * (0.9 if n_step == 1 else expected.discounts)
        assert torch.equal(got.obs, expected.observations) and torch.equal(got.next_obs, expected.next_observations)
        assert torch.equal(got.actions, expected.actions[:, 0])
        torch.testing.assert_close((got.returns, got.discounts), (expected.rewards[:, 0], discounts[:, 0]))


def assert_equals_whole_stacks(replay, steps, n_step, gamma):
    """Compare every live transition with a naive list of (stack, action, reward, next stack, terminated, done)."""
    num_envs = replay.num_envs
    for env in range(num_envs):
        naive, stack = [], None
        for step in steps:
            stack = stack or [step.obs[env]] * 4
            after = [*stack[1:], step.next_obs[env]]
            naive.append((stack, step.actions[env], step.rewards[env], after, step.terminated[env], step.done[env]))
            stack = None if step.done[env] else after
        times = np.arange(max(0, len(steps) - replay.capacity // num_envs), len(steps))
        batch = replay.gather(times * num_envs + env)
        for row, time in enumerate(times):
            total, discount = 0.0, 1.0
            for _, _, reward, after, terminated, done in naive[time : time + n_step]:  # noqa: B007
                total, discount = total + discount * reward, discount * gamma
                if done:
                    break
            assert np.array_equal(batch.obs[row], naive[time][0]) and batch.actions[row] == naive[time][1]
            assert batch.returns[row] == pytest.approx(total, abs=1e-5)
            assert batch.discounts[row] == pytest.approx(0 if terminated else discount)
            assert terminated or np.array_equal(batch.next_obs[row], after)


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 8), st.integers(1, 40), st.integers(0, 99),
       st.sampled_from([0.0, 0.2, 1.5]))  # fmt: skip
def test_the_frame_ring_equals_whole_stacks(num_envs, n_step, spare_rows, count, seed, end_chance):
    args = dqn_vec_atari.Args(num_envs=num_envs, n_step=n_step, buffer_size=(n_step + spare_rows) * num_envs, gamma=0.9)
    replay = dqn_vec_atari.ReplayBuffer(args, (4, 1, 2), CPU)
    steps = list(numbered_steps(dqn_vec_atari, num_envs, count, seed, end_chance))
    for step in steps:
        replay.add(step)
    assert_equals_whole_stacks(replay, steps, n_step, 0.9)
    assert len(replay.final_frames) <= replay.capacity


@pytest.mark.parametrize("vector_env", ["sync", "ale"])
def test_the_frame_ring_on_a_real_game(vector_env):
    args = dqn_vec_atari.Args(num_envs=2, n_step=3, buffer_size=240, vector_env=vector_env, env_id="ALE/Breakout-v5",
                              env_kwargs={"max_num_frames_per_episode": 300})  # fmt: skip
    rng, steps = np.random.default_rng(0), []
    with closing(dqn_vec_atari.Envs(args)) as envs:
        replay = dqn_vec_atari.ReplayBuffer(args, envs.obs_shape, CPU)
        envs.reset()
        for _ in range(200):
            acted_on = envs.obs
            steps.append(envs.step(rng.integers(4, size=2)))
            replay.add(steps[-1])
            assert np.array_equal(replay.gather(np.arange(replay.added - 2, replay.added)).obs, acted_on)
    assert any(step.terminated.any() for step in steps[80:]) and replay.final_frames  # lost lives, and time limits
    assert_equals_whole_stacks(replay, steps, 3, args.gamma)


def test_a_transition_takes_at_most_7300_bytes():
    replay = dqn_vec_atari.ReplayBuffer(dqn_vec_atari.Args(buffer_size=10_000), (4, 84, 84), CPU)
    assert sum(array.nbytes for array in replay.ring.values()) <= 7300 * 10_000


def test_sampling_is_uniform_over_the_live_transitions(script):
    replay = script.ReplayBuffer(script.Args(num_envs=3, buffer_size=12, batch_size=100),
                                 (1,) if script is dqn_vec else (4, 1, 2), CPU)  # fmt: skip
    steps = list(numbered_steps(script, 3, 10, seed=0))
    for step in steps:
        replay.add(step)
    batches = list(replay.sample(70))
    values, counts = np.unique(torch.cat([batch.returns for batch in batches]), return_counts=True)
    assert [len(batch.obs) for batch in batches] == [100] * 70
    np.testing.assert_allclose(values, np.sort([step.rewards for step in steps[-4:]], None), rtol=1e-6)
    assert counts.min() > 480 and counts.max() < 690


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_no_transition_spans_two_episodes(script, vector_env):
    args = small(script, "Counter", vector_env=vector_env)
    with closing(script.Envs(args)) as envs:
        replay = script.ReplayBuffer(args, envs.obs_shape, CPU)
        envs.reset()
        for _ in range(20):
            replay.add(envs.step(np.zeros(4, np.int64)))
    batch = replay.gather(np.arange(80))
    before, after, bootstraps = numbers(batch.obs), numbers(batch.next_obs), batch.discounts.numpy() > 0
    assert (after - before == [0, 1])[bootstraps].all()
    assert np.array_equal(~bootstraps, (before[:, 0] % 2 == 0) & (before[:, 1] == 2))
