"""load_policy: a plain loop over the env's own observations and actions earns what --evaluate reports."""

import copy
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import awkward, play, probe, small

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.base.devices import torch_threads
from dqn_vec_runtime.envs.loading.building import find_env
from dqn_vec_runtime.folder.tensors import list_checkpoints


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "changes"),
    [
        (probe("Walk"), {}, {"normalize_obs": True, "wrappers": ("TimeLimit(5)",)}),
        (probe("Line"), {}, {}),
        (awkward("Forbidden"), {"through": "obs"}, {"action_masks": True}),
        (awkward("Forbidden"), {"through": "method"}, {"action_masks": True}),
        (probe("Counter"), {"length": -1}, {"eval_max_steps": 9}),
    ],
)
def test_a_plain_loop_earns_the_evaluations_returns(script, env_id, env_kwargs, changes):
    summary = script.train(small(script, env_id=env_id, env_kwargs=env_kwargs, eval_episodes=5, eval_epsilon=0.0,
                                 save_model=True, run_dir="run", **changes))  # fmt: skip
    for path in ("run", list_checkpoints(Path("run"))[-1], f"run/{script.__name__}.cleanrl_model"):
        policy = script.load_policy(path)
        assert play(policy, policy.make_env(), 5) == pytest.approx(summary["eval_returns"])


@pytest.mark.parametrize(
    "settings",
    [{"env_id": "Blackjack-v1"}, {"env_id": "Taxi-v4", "action_masks": True}, {"normalize_obs": True},
     {"env_id": probe("Sampled"), "env_kwargs": {"space": "dict"}}],
)  # fmt: skip
def test_it_plays_an_env_that_the_user_made(settings):
    args = dqn_vec.Args(total_timesteps=400, learning_starts=0, eval_episodes=4, run_dir="run", **settings)
    summary, policy = dqn_vec.train(args), dqn_vec.load_policy("run")
    env = gym.make(find_env(args.env_id), disable_env_checker=True, **args.env_kwargs)
    returns = play(policy, env, 4, lambda episode: dqn_vec.derive_seed(1, dqn_vec.EVAL_EPISODES, episode))
    assert returns == summary["eval_returns"]
    assert policy.q_values(env.reset()[0]).shape == (env.action_space.n,)


@pytest.mark.parametrize("env_id", ["ALE/Qbert-v5", probe("FakeGame")])
def test_on_atari_an_episode_is_a_whole_game_with_its_raw_score(env_id):
    args = small(dqn_vec_atari, env_id=env_id, total_timesteps=4, num_envs=1, eval_epsilon=0.0, eval_max_steps=500)
    args.env_kwargs = {}
    summary = dqn_vec_atari.train(args)
    policy = dqn_vec_atari.load_policy(summary["run_dir"])
    env = policy.make_env(render_mode="rgb_array")
    assert play(policy, env, 2) == summary["eval_returns"] and env.render().ndim == 3
    assert env.observation_space.shape == (4, 36, 36)
    with pytest.raises(dqn_vec.UserError, match="policy.make_env"):
        policy(env.render())


def test_a_forgotten_mask_or_another_envs_observation_is_an_error():
    dqn_vec.train(dqn_vec.Args(env_id="Taxi-v4", action_masks=True, total_timesteps=8, eval_episodes=1, run_dir="run"))
    policy = dqn_vec.load_policy("run")
    for arguments, words in [((3,), "action_mask"), ((500, [1] * 6), "does not fit"), ((3, [0] * 6), "no legal")]:
        with pytest.raises(dqn_vec.UserError, match=words):
            policy(*arguments)


def untrained(**settings):
    settings = {"total_timesteps": 1, "num_envs": 1, "eval_episodes": 1, "eval_max_steps": 2} | settings
    dqn_vec.train(dqn_vec.Args(run_dir="run", checkpoint_frequency=0, **settings))
    return dqn_vec.load_policy("run")


@pytest.mark.parametrize(
    "settings",
    [{"env_id": "Acrobot-v1"}, {"env_id": "Blackjack-v1"}, {"env_id": "Taxi-v4"},
     {"env_id": probe("Sampled"), "env_kwargs": {"space": "dict"}},
     {"env_id": awkward("Forbidden"), "env_kwargs": {"through": "obs"}}],
)  # fmt: skip
def test_a_batch_gets_what_each_observation_gets(settings):
    """As a list, and as a vector env gives it. Blackjack's three parts must not be taken for three observations."""
    policy = untrained(**settings)
    env = policy.make_env()
    for count in (1, 3):
        rows, infos = zip(*(copy.deepcopy(env.reset()) for _ in range(count)), strict=True)
        masks = [info.get("action_mask") for info in infos]
        given = np.array(masks) if settings["env_id"] == "Taxi-v4" else None
        space = env.observation_space
        for batch in (list(rows), concatenate(space, rows, create_empty_array(space, count))):
            assert policy(batch, given).tolist() == list(map(policy, rows, masks))
            np.testing.assert_allclose(policy.q_values(batch), list(map(policy.q_values, rows)), atol=1e-6)


def test_a_batch_goes_through_an_edited_encoding_and_leaves_the_callers_threads_alone(monkeypatch):
    dqn_vec.train(dqn_vec.Args(total_timesteps=8, eval_episodes=1, run_dir="run"))
    batch = np.random.default_rng(0).normal(0, 4, (50, 4)).astype(np.float32)
    usual = dqn_vec.load_policy("run").q_values(batch.clip(-4, 4))
    monkeypatch.setattr(dqn_vec.SeededEnv, "encode", lambda env, obs: np.clip(obs, -4, 4))
    policy, threads = dqn_vec.load_policy("run"), []
    policy.agent.q_network.register_forward_pre_hook(lambda *_: threads.append(torch.get_num_threads()))
    with torch_threads(2):
        assert np.array_equal(policy.q_values(batch), usual)
        assert (threads, torch.get_num_threads()) == ([1], 2)


def test_a_batch_of_stacks_or_of_a_board_games_own_observations(script):
    script.train(small(script, env_id=awkward("Forbidden"), total_timesteps=4, run_dir="run"))
    policy = script.load_policy("run")
    boards = np.stack([policy.make_env().reset()[0]] * 3)
    assert policy(boards, np.eye(3)).tolist() == [0, 1, 2]
    assert policy({"observation": boards, "action_mask": np.eye(3)[::-1]}).tolist() == [2, 1, 0]
    for arguments, words in [((boards, np.eye(3)[:2]), "needs 3 masks"), ((boards[:0], []), "empty")]:
        with pytest.raises(dqn_vec.UserError, match=words):
            policy(*arguments)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "wrappers"),
    [
        ("CartPole-v1", {}, ()),
        ("CartPole-v1", {}, ("DelayObservation(2)", "TimeAwareObservation", "NormalizeReward")),
        ("Pendulum-v1", {"max_episode_steps": 9}, ("RescaleAction(-1, 1)", "DiscretizeAction(bins=5)",
                                                   "FrameStackObservation(3)")),
        (awkward("Forbidden"), {"through": "obs"}, ("FrameStackObservation(2)", "FlattenObservation")),
    ],
)  # fmt: skip
def test_on_the_bare_env_a_raw_policy_earns_the_evaluations_returns(env_id, kwargs, wrappers):
    settings = {"total_timesteps": 80, "learning_starts": 0, "eval_episodes": 3, "normalize_obs": True}
    args = dqn_vec.Args(env_id=env_id, env_kwargs=kwargs, wrappers=wrappers, run_dir="run", **settings)
    summary = dqn_vec.train(args)
    raw = dqn_vec.load_policy("run").raw()
    env = gym.make(find_env(env_id), disable_env_checker=True, **kwargs)
    for episode, expected in enumerate(summary["eval_returns"]):
        obs, _ = env.reset(seed=dqn_vec.derive_seed(1, dqn_vec.EVAL_EPISODES, episode))
        raw.reset()
        done = False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(raw(obs))
            expected -= reward
            done = terminated or truncated
        assert expected == pytest.approx(0, abs=1e-6)


def test_each_row_of_a_raw_batch_has_its_own_stack(monkeypatch):
    policy = untrained(wrappers=("FrameStackObservation(2)",))
    raw, seen = policy.raw(), []
    monkeypatch.setattr(dqn_vec.Agent, "greedy", lambda _, obs, mask: seen.append(obs[:, ::4].tolist()) or [0, 1])
    reused = np.empty((2, 4), np.float32)
    for values in ([1, 2], [3, 4], [5, 6]):
        reused.T[:] = values
        assert raw(reused).tolist() == [0, 1]
        raw.reset(np.array(values) == 4)
    assert seen == [[[1, 1], [2, 2]], [[1, 3], [2, 4]], [[3, 5], [6, 6]]]
    for obs, words in [(reused[0], r"reset\(\)"), (np.zeros(8), "no raw observation")]:
        with pytest.raises(dqn_vec.UserError, match=words):
            raw(obs)


OWN_WRAPPERS = """
import gymnasium as gym

class Peeks(gym.ObservationWrapper):
    def observation(self, obs):
        return obs + self.unwrapped.state

class ShowsReward(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs * (reward > 0), reward, *rest

class Mirrors(gym.Wrapper):
    def step(self, action):
        return self.env.step(1 - action)
"""


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [("own.py:Peeks", "reads the env's state"), ("own.py:ShowsReward", "such as the reward"),
     ("own.py:Mirrors", "changes actions"), ("MaxAndSkipObservation(2)", "several of the env's steps"),
     ("StickyAction(0.25)", "changes actions")],
)  # fmt: skip
def test_a_wrapper_that_needs_more_than_observations_is_named(wrapper, cause):
    Path("own.py").write_text(OWN_WRAPPERS)
    policy = untrained(wrappers=("ClipReward(0, 1)", wrapper, "FrameStackObservation(2)"))
    with pytest.raises(dqn_vec.UserError, match=f"^--wrappers {re.escape(wrapper)} cannot .*{cause}"):
        policy.raw()


def test_only_a_large_batch_gets_the_callers_threads_and_only_if_none_were_asked_for(monkeypatch):
    monkeypatch.setattr("dqn_vec_runtime.agents.policy.LARGE_BATCH_WORK", 10**6)
    dqn_vec.train(dqn_vec.Args(total_timesteps=8, eval_episodes=1, run_dir="run"))  # with 10,934 weights
    seen = []
    for settings, rows in [({}, 50), ({}, 100), ({"torch_threads": 1}, 100)]:
        policy = dqn_vec.load_policy("run", **settings)
        policy.agent.q_network.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
        with torch_threads(2):
            policy(np.zeros((rows, 4), np.float32))
    assert seen == [1, 2, 1]
