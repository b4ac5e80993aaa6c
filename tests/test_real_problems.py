"""An evaluation env of its own, --reward-scale, the random player, and tasks that never end."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import go_back, play, scalars, small, stored

import dqn_vec
from dqn_vec import UserError

ENV = """
import gymnasium as gym, numpy as np

class Pays(gym.Env):
    '''Pays `amount` for the second action, in each of `length` steps.'''
    action_space = gym.spaces.Discrete(2)

    def __init__(self, amount=1.0, base=0.0, length=3, side=36):
        self.amount, self.base, self.length = amount, base, length
        self.observation_space = gym.spaces.Box(0, 255, (side, side), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        self.t += 1
        reward = self.base + self.amount * action
        return np.zeros(self.observation_space.shape, np.uint8), reward, self.t == self.length, False, {}

class Short(gym.wrappers.TimeLimit):
    def __init__(self, env):
        super().__init__(env, 1)
"""


def paying(script, env_kwargs, **changes):
    Path("pays.py").write_text(ENV)
    return replace(small(script, **{"env_id": "pays.py:Pays", "run_dir": "run"} | changes), env_kwargs=env_kwargs)


def test_every_evaluation_plays_the_evaluation_env(script):
    changes = {"eval_env_kwargs": {"base": 5}, "save_best": True, "eval_frequency": 80, "stop_return": 10}
    summary = script.train(paying(script, {"amount": 0, "base": 1, "length": 2}, **changes))
    assert summary["train_return"] == 2 and summary["stopped_step"] == 80
    assert summary["eval_return"] == summary["best_eval_return"] == summary["random_return"] == 10
    assert script.train(script.Args(evaluate="run"))["eval_return"] == 10
    policy = script.load_policy("run")
    assert play(policy, policy.make_env(), 1) == [10] and play(policy, policy.make_env(base=7), 1) == [14]
    for typed, score in [({"env_kwargs": {"base": 3}}, 6), ({"env_kwargs": {"length": 1}}, 5),
                         ({"eval_env_kwargs": {"length": 4}}, 20), ({"eval_env_kwargs": {}}, 2)]:  # fmt: skip
        assert script.train(script.Args(evaluate="run", **typed))["eval_return"] == score


def test_eval_wrappers_replace_the_others_and_are_vetted_like_them():
    args = paying(dqn_vec, {"amount": 0, "base": 1}, wrappers=("TimeLimit(2)",))
    assert dqn_vec.train(replace(args, eval_wrappers=(), run_dir=None))["eval_return"] == 3
    Path("short.py").write_text(ENV)
    assert dqn_vec.train(replace(args, eval_wrappers=("short.py:Short",)))["eval_return"] == 1
    assert dqn_vec.train(dqn_vec.Args(evaluate="run", wrappers=()))["eval_return"] == 3
    Path("short.py").write_text(ENV.replace("env, 1", "env, 2"))
    with pytest.raises(UserError, match="stored --eval-wrappers short.py:Short is not the code"):
        dqn_vec.train(dqn_vec.Args(evaluate="run"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"eval_env_kwargs": {"side": 9}}, r"observations .*\(9, 9\).* training has"),
     ({"eval_env_kwargs": {"typo": 1}}, "with --eval-env-kwargs .*typo"),
     ({"eval_wrappers": ("FrameStackObservation(2)",)}, "must be the same")],
)  # fmt: skip
def test_an_evaluation_env_that_does_not_fit_is_refused_at_the_start(changes, words):
    with pytest.raises(UserError, match=words):
        dqn_vec.train(paying(dqn_vec, {}, **changes))
    assert not Path("run").exists()


def test_each_evaluation_is_shown_beside_a_random_player(capsys):
    summary = dqn_vec.train(paying(dqn_vec, {"length": 20, "side": 1}, eval_frequency=80, eval_episodes=8))
    assert summary["random_return"] == pytest.approx(10, abs=2) and summary["eval_return"] in (0, 20)
    shown = [line for line in capsys.readouterr().out.splitlines() if "random player" in line]
    assert [line.partition(":")[0] for line in shown[:2]] == ["step 80", "step 160"] and len(shown) == 3
    assert all(line.endswith(f"gets {summary['random_return']:.2f}") for line in shown)


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_what_is_reported_is_the_envs_own_reward(script, vector_env):
    changes = {"reward_scale": 0.25, "wrappers": ("ClipReward(0, 2)",), "log_frequency": 80, "num_envs": 2}
    summary = script.train(paying(script, {"amount": 0, "base": 8}, vector_env=vector_env, **changes))
    assert stored("run", "rewards").unique().tolist() == [0.5]
    assert summary["train_return"] == summary["eval_return"] == 24 and summary["reward_per_step"] == 8
    assert scalars("run")["charts/reward_per_step"] == ([80, 160, 240], [8] * 3)


def test_a_task_that_never_ends_has_a_reward_per_step(capsys):
    changes = {"eval_max_steps": 5, "buffer_size": 240, "log_frequency": 60, "checkpoint_frequency": 100}
    summary = dqn_vec.train(paying(dqn_vec, {"length": None, "side": 1}, **changes))
    logged, paid = scalars("run")["charts/reward_per_step"], stored("run", "rewards").numpy()
    assert summary["train_return"] is None and "reward/step 0." in capsys.readouterr().out
    np.testing.assert_allclose(logged[1], paid.reshape(4, 60).mean(1))
    go_back("run")
    assert dqn_vec.train(dqn_vec.Args(resume="run"))["reward_per_step"] == summary["reward_per_step"]
    assert scalars("run")["charts/reward_per_step"] == logged


def test_a_stack_of_a_reused_array_holds_different_observations():
    dqn_vec.train(small(dqn_vec, "Counter", wrappers=("FrameStackObservation(2)",), buffer_size=240, run_dir="run"))
    assert [1, 1, 1, 2] in stored("run", "obs").tolist()
