"""`reproducible` is earned: state is saved, or a resume that would lose it is refused."""

import itertools
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import go_back
from torch import nn

import dqn_vec
from dqn_vec_runtime import UserError

SHORT = {"total_timesteps": 240, "learning_starts": 20, "batch_size": 4, "num_envs": 2, "eval_episodes": 2,
         "hidden_sizes": (8,), "buffer_size": 100, "train_frequency": 4, "target_network_frequency": 20,
         "checkpoint_frequency": 120, "keep_checkpoints": 3}  # fmt: skip


def counting_closure():
    level = 0

    def following():
        nonlocal level
        level += 1
        return level

    return following


class Curriculum(gym.Env):
    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, kind):
        self.levels = {
            "count": itertools.count,
            "closure": counting_closure,
            "generator": lambda: (level for level in itertools.count()),
        }[kind]()

    def reset(self, *, seed=None, options=None):
        self.level = self.levels() if callable(self.levels) else next(self.levels)
        self.steps = 0
        return np.float32([self.level / 50]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.level / 50]), float(action == self.level % 2), self.steps == 3, False, {}


class CountsVisits(gym.vector.VectorEnv):
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space = gym.spaces.Box(0, 1, (1,))
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.visits = defaultdict(int)

    def reset(self, *, seed=None, options=None):
        return np.zeros((self.num_envs, 1), np.float32), {}

    def step(self, actions):
        for action in actions.tolist():
            self.visits[action] += 1
        rewards = np.array([self.visits[action] ** -0.5 for action in actions.tolist()])
        obs, ended = np.zeros((self.num_envs, 1), np.float32), np.ones(self.num_envs, bool)
        return obs, rewards, ended, ~ended, {"final_obs": obs.copy()}


class Curious(dqn_vec.Agent):
    """Has a second network, its optimizer, a tensor, an array and a count, and no word of them in `state_dict`."""

    def __init__(self, *given):
        super().__init__(*given)
        self.predictor = nn.Linear(4, 1)
        self.predictor_optimizer = torch.optim.Adam(self.predictor.parameters(), lr=0.1)
        self.mean_bonus = torch.zeros(())
        self.counts = np.ones(2)
        self.calls = 0

    def update(self, batch, step):
        bonus = (self.predictor(batch.obs) - 1).square().mean()
        self.predictor_optimizer.zero_grad()
        bonus.backward()
        self.predictor_optimizer.step()
        self.mean_bonus = 0.9 * self.mean_bonus + bonus.detach()
        self.counts[batch.actions[0]] += 1
        self.calls += 1
        extra = self.mean_bonus + float(1 / self.counts[0]) + 1 / self.calls
        return super().update(batch._replace(returns=batch.returns + extra), step)


def train_curious(args):
    args = dqn_vec.checked(args)
    with dqn_vec.Run(args) as run, closing(dqn_vec.Envs(args)) as envs:
        agent = Curious(args, dqn_vec.QNetwork(args, envs.obs_shape, envs.num_actions), run.device)
        replay = dqn_vec.ReplayBuffer(args, envs.obs_shape, run.device)
        run.start(envs, agent, replay)
        dqn_vec.learn(args, run, envs, agent, replay)
        return run.finish()


def check_resumes_exactly(train, **env):
    train(dqn_vec.Args(**SHORT, **env, run_dir="run"))
    unbroken = torch.load("run/dqn_vec.cleanrl_model")
    go_back("run")
    Path("run/dqn_vec.cleanrl_model").unlink()
    assert train(dqn_vec.Args(resume="run", **env))["reproducible"]
    torch.testing.assert_close(torch.load("run/dqn_vec.cleanrl_model"), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["count", "closure"])
def test_a_curriculum_goes_on_after_a_resume(kind):
    check_resumes_exactly(dqn_vec.train, env_id=Curriculum, env_kwargs={"kind": kind})


def test_a_batch_keeps_its_defaultdict():
    check_resumes_exactly(dqn_vec.train, env_id=CountsVisits, vector_env="native")


def test_what_an_edit_adds_to_the_agent_is_kept():
    check_resumes_exactly(train_curious)


def test_a_resume_that_would_lose_a_generator_is_refused_by_name(capsys):
    env = {"env_id": Curriculum, "env_kwargs": {"kind": "generator"}}
    dqn_vec.train(dqn_vec.Args(**SHORT, **env, run_dir="run"))
    assert "levels" in capsys.readouterr().err
    go_back("run")
    with pytest.raises(UserError, match="levels.*--inexact-resume"):
        dqn_vec.train(dqn_vec.Args(resume="run", **env))
    assert not dqn_vec.train(dqn_vec.Args(resume="run", inexact_resume=True, **env))["reproducible"]
