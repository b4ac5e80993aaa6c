"""load_policy: a plain loop over the env's own observations and actions earns what --evaluate reports."""

from pathlib import Path

import gymnasium as gym
import pytest
from helpers import awkward, play, probe, small

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.checkpoints.files import list_checkpoints
from dqn_vec_runtime.envs.loading import find_env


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
    with pytest.raises(dqn_vec.UserError, match="trained by dqn_vec_atari.py"):
        dqn_vec.load_policy(summary["run_dir"])


def test_a_forgotten_mask_or_another_envs_observation_is_an_error():
    dqn_vec.train(dqn_vec.Args(env_id="Taxi-v4", action_masks=True, total_timesteps=8, eval_episodes=1, run_dir="run"))
    policy = dqn_vec.load_policy("run")
    for arguments, words in [((3,), "action_mask"), ((500, [1] * 6), "does not fit"), ((3, [0] * 6), "no legal")]:
        with pytest.raises(dqn_vec.UserError, match=words):
            policy(*arguments)
