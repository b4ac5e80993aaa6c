"""--exploration-hold."""

import itertools
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import CPU, awkward, same_weights, small, stored

import dqn_vec


def agent_that_prefers_0(num_envs, hold, **more):
    args = dqn_vec.Args(num_envs=num_envs, exploration_hold=hold, hidden_sizes=(), **more)
    agent = dqn_vec.Agent(args, dqn_vec.QNetwork(args, (1,), 1000), CPU)
    agent.greedy = lambda obs, mask=None: np.zeros(len(obs), int)
    return agent


def test_holds_have_any_length_up_to_the_limit_and_greedy_actions_are_not_held():
    agent, obs = agent_that_prefers_0(4000, 4), np.zeros((4000, 1), np.float32)
    actions = np.array([agent.act(obs, epsilon) for epsilon in (0.5, 0, 0, 0, 0)])
    shares = np.bincount((actions > 0).sum(0), minlength=6) / 4000
    assert shares == pytest.approx([0.5, 0.125, 0.125, 0.125, 0.125, 0], abs=0.02)
    assert ((actions == actions[0]) | (actions == 0)).all()


def test_short_holds_get_rarer_with_the_square_of_their_length():
    agent, obs = agent_that_prefers_0(4000, 4, short_holds=True), np.zeros((4000, 1), np.float32)
    actions = np.array([agent.act(obs, epsilon) for epsilon in (1, 0, 0, 0, 0)])
    shares = np.bincount((actions > 0).sum(0), minlength=6) / 4000
    assert shares == pytest.approx([0, 0.608, 0.152, 0.068, 0.172, 0], abs=0.02)


def test_short_holds_last_at_most_epsilon_times_the_longest():
    agent = agent_that_prefers_0(4000, 40, short_holds=True)
    agent.act(np.zeros((4000, 1), np.float32), 0.25)
    assert agent.steps_to_hold.max() + 1 == 10


def test_a_mask_ends_a_hold():
    agent, obs = agent_that_prefers_0(200, 50), np.zeros((200, 1), np.float32)
    held = agent.act(obs, 1.0)
    mask = np.arange(1000) != held[:, None]
    assert (agent.steps_to_hold > 0).any() and not agent.act(obs, 0.0, mask=mask).any()
    assert not agent.act(obs, 0.0).any()


def test_a_hold_ends_with_its_episode_and_obeys_masks(script):
    class OneStep(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 255, (36, 36), np.uint8), gym.spaces.Discrete(1000)

        def reset(self, *, seed=None, options=None):
            return np.zeros((36, 36), np.uint8), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    changes = {"exploration_hold": 50, "end_e": 1.0, "learning_starts": 240, "buffer_size": 240}
    script.train(replace(small(script, env_id=OneStep, run_dir="run", **changes), env_kwargs={}))
    rows = stored("run", "actions").reshape(-1, 4)
    assert sum((first == second).sum() for first, second in itertools.pairwise(rows)) <= 2  # most, if they were held
    script.train(small(script, env_id=awkward("Forbidden"), run_dir="masked", **changes))  # which raises if it is not


def test_a_run_that_is_stopped_in_mid_step_resumes_with_its_holds(script):
    class Stops(gym.Wrapper):
        def step(self, action):
            if self.unwrapped.steps == 30 and Path("stop").exists():
                signal.raise_signal(signal.SIGTERM)
            return self.env.step(action)

    args = small(script, exploration_hold=30, end_e=0.5, num_envs=6)
    script.train(replace(args, run_dir="whole"))
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt), script.Run(args := script.checked(replace(args, run_dir="run"))) as run:
        envs = script.Envs(args, make=lambda *arguments: Stops(script.make_env(*arguments)))
        agent, replay = script.make_agent(args, envs), script.ReplayBuffer(args, envs.obs_shape, CPU)
        run.start(envs, agent, replay)
        script.learn(args, run, envs, agent, replay)
    assert run.global_step == 180 and (agent.steps_to_hold > 0).any()
    assert script.train(script.Args(resume="run"))["reproducible"] and same_weights("run", "whole")


def test_a_run_too_short_for_its_episodes_says_so(capsys):
    for steps, is_told in [(30, True), (40, False)]:
        dqn_vec.train(small(dqn_vec, total_timesteps=steps, wrappers=("TimeLimit(10)",)))
        assert ("an episode may last 10, " in capsys.readouterr().err) == is_told
