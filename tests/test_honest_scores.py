"""A score is the env's own, over whole episodes and all of a batch, with the random player measured in the same way."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import dqn_vec
from dqn_vec_extras import diagnose, report
from dqn_vec_runtime import UserError

TINY = {"total_timesteps": 80, "learning_starts": 8, "batch_size": 4, "num_envs": 4, "eval_episodes": 4,
        "hidden_sizes": (4,), "buffer_size": 50, "target_network_frequency": 10}  # fmt: skip


class Plain(gym.Env):
    """Pays `pay` at each of `length` steps."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, pay=1.0, length=5):
        self.pay, self.length = pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0.5]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0.5]), self.reward(action), self.steps == self.length, False, {}

    def reward(self, action):
        return self.pay


class OneLegal(Plain):
    def action_masks(self):
        return np.array([False, False, True])

    def reward(self, action):
        return 1.0 if action == 2 else -100.0


class Lottery(Plain):
    def reward(self, action):
        return float(self.np_random.random() < 0.1)


def masked_batch(num_envs):
    return gym.vector.SyncVectorEnv([OneLegal] * num_envs)


def batch_with_normalized_rewards(num_envs):
    return gym.vector.SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Plain(pay=3.0))] * num_envs)


def batch_with_normalized_observations(num_envs):
    return gym.vector.SyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(Plain())] * num_envs)


def batch_of_unlike_rows(num_envs):
    return gym.vector.SyncVectorEnv([lambda row=row: Plain(pay=row, length=1 + row) for row in range(num_envs)])


def train(env_id, **settings):
    return dqn_vec.train(dqn_vec.Args(**TINY | settings, env_id=env_id))


def test_the_masks_of_the_envs_inside_a_batch_are_used():
    summary = train(masked_batch, vector_env="native")
    assert (summary["used_masks"], summary["train_return"], summary["eval_return"]) == (True, 5, 5)


def test_returns_inside_a_batch_are_the_envs_own():
    summary = train(batch_with_normalized_rewards, vector_env="native")
    assert (summary["train_return"], summary["eval_return"]) == (15, 15)


def test_observation_statistics_inside_a_batch_are_refused():
    with pytest.raises(UserError, match="--normalize-obs"):
        train(batch_with_normalized_observations, vector_env="native")


def test_each_row_of_a_batch_plays_as_many_episodes():
    summary = train(batch_of_unlike_rows, vector_env="native", eval_episodes=6)
    assert sorted(summary["eval_returns"]) == [0, 0, 2, 2, 6, 6, 12, 12]


def test_an_episode_as_long_as_training_has_seen_is_not_cut_off():
    settings = {"num_envs": 1, "eval_episodes": 1, "total_timesteps": 10_100, "learning_starts": 10_080}
    summary = train(Plain, env_kwargs={"length": 10_050}, run_dir="run", **settings)
    assert (summary["eval_return"], summary["eval_capped"]) == (10_050, 0)
    assert dqn_vec.train(dqn_vec.Args(evaluate="run", env_id=Plain))["eval_return"] == 10_050


def test_a_score_that_was_cut_off_is_marked_in_the_output_and_in_a_report(capsys):
    train(Plain, eval_max_steps=3, run_dir="run")
    assert "(4 cut off)" in capsys.readouterr().out
    report.main(["run", "--output", "report"])
    assert "3.0 (cut off)" in Path("report/report.md").read_text().replace("3.00", "3.0")


def test_the_random_player_plays_the_agents_episodes_and_diagnose_repeats_its_figure(capsys):
    summary = train(Lottery, eval_episodes=60, run_dir="run")
    assert summary["random_return"] == summary["eval_return"] > 0  # since no action matters
    assert "no better than a random player; to see why, run: dqn-vec diagnose run" in capsys.readouterr().out
    diagnose.main(["run"])
    assert f"a random player gets {summary['random_return']:.4g}." in capsys.readouterr().out
