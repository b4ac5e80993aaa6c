import itertools
import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import go_back, newest_checkpoint, refusal, same_weights, scalars, small, stored
from probe_envs import numbers
from stable_baselines3.common.atari_wrappers import AtariWrapper
from test_learning import agent_and_batch

import dqn_vec_atari
import dqn_vec_atari as atari


def game(env_id, **changes):
    args = small(atari, env_id=env_id, **{"num_envs": 2, "eval_episodes": 1, "eval_max_steps": 10} | changes)
    args.env_kwargs = changes.get("env_kwargs", {})
    return args


def one_env(args):
    env = atari.make_env(args, 0, 1, "training", None)
    return env, env.reset()[0]


@pytest.mark.parametrize("vector_env", ["sync", "ale"])
@pytest.mark.parametrize("env_id", ["PongNoFrameskip-v4", "Pong-v4", "ALE/Pong-v5"])
def test_a_step_is_four_frames(env_id, vector_env):
    with closing(atari.Envs(game(env_id, num_envs=1, vector_env=vector_env))) as envs:
        envs.reset()
        frames = [envs.step(np.zeros(1, np.int64)).info["episode_frame_number"][0] for _ in range(6)]
    assert np.diff(frames).tolist() == [4] * 5


@pytest.mark.parametrize(("env_id", "chance"), [("PongNoFrameskip-v4", 0), ("ALE/Pong-v5", 0.25)])
def test_sticky_actions_follow_the_id(env_id, chance):
    assert one_env(game(env_id))[0].unwrapped.ale.getFloat("repeat_action_probability") == chance


def test_a_second_frame_skip_is_refused(capsys):
    assert "frameskip=1" in refusal(atari.main, ["--env-kwargs", '{"frameskip": 4}'], capsys)


def test_frames_rewards_and_lives_match_stable_baselines3s_pipeline():
    args = game("BreakoutNoFrameskip-v4", frame_size=84)
    ours, _ = one_env(args)
    theirs = AtariWrapper(atari.gym.make(args.env_id))
    theirs.reset(seed=atari.derive_seed(args.seed, atari.TRAIN_EPISODES, 0))
    lives_lost = 0
    for action in np.random.default_rng(0).integers(4, size=90):
        (frame, *outcome, _), (expected_frame, *expected, _) = ours.step(action), theirs.step(action)
        assert outcome == expected and np.abs(frame.astype(int) - expected_frame[..., 0]).max() <= 23
        if outcome[1]:
            lives_lost += 1
            ours.reset(), theirs.reset()
    assert lives_lost >= 2


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_a_game_of_three_lives_is_one_unclipped_episode(vector_env):
    summary = atari.train(small(atari, "FakeGame", vector_env=vector_env, run_dir="run", buffer_size=240))
    assert scalars("run")["charts/episodic_return"][1] == [15] * 4 and summary["eval_returns"] == [15, 15]
    assert set(stored("run", "rewards").tolist()) == {0, 1} and stored("run", "terminated").sum() >= 3 * 4


@pytest.mark.parametrize("vector_env", ["sync", "ale"])
def test_a_real_games_score_is_whole_and_unclipped(vector_env):
    args, rng = game("ALE/Qbert-v5", num_envs=1, vector_env=vector_env, clip_rewards=False), np.random.default_rng(0)
    with closing(atari.Envs(args)) as envs:
        envs.reset()
        steps = [envs.step(rng.integers(6, size=1))]
        while not steps[-1].finished:
            steps.append(envs.step(rng.integers(6, size=1)))
    score, length, *_ = steps[-1].finished[0]
    assert score == sum(step.rewards[0] for step in steps) >= 25 and length == len(steps)
    assert sum(step.terminated[0] for step in steps) == 4  # lives


@pytest.mark.parametrize("last_frame", range(1, 40, 2))
def test_a_game_that_ends_during_the_reset_gives_way_to_a_fresh_one(last_frame):
    env, frame = one_env(small(atari, "FakeGame", {"ends_at": {"1": last_frame}}))
    assert numbers(frame[None]).tolist() == [[env.unwrapped.game, env.unwrapped.frame]] and not env.game.over


@pytest.mark.parametrize("last_frame", [45, 46, 47, 48])
def test_the_final_frame_is_true_when_a_game_ends_in_mid_skip(last_frame):
    env, frame = one_env(small(atari, "FakeGame", {"ends_at": {"1": last_frame}}))
    while not env.game.over:
        frame = env.step(0)[0]
    assert numbers(frame[None]).tolist() == [[1, last_frame]]


def test_a_game_that_ends_while_a_life_is_being_reset_is_still_logged():
    atari.train(small(atari, "FakeGame", {"ends_at": {"1": 66}}, run_dir="run", total_timesteps=80))
    assert scalars("run")["charts/episodic_return"][1] == [5] * 4


@pytest.mark.parametrize("name", ["Freeway", "Backgammon"])  # no FIRE and no lives; no NOOP
def test_unusual_games_train(name):
    assert atari.train(game(f"ALE/{name}-v5", total_timesteps=60, num_envs=1))["updates"] == 2


def test_breakout_without_fire_ends_at_the_cap():
    args = game("BreakoutNoFrameskip-v4", eval_max_steps=50, eval_epsilon=0.0)
    idle = SimpleNamespace(q_network=atari.QNetwork(args, (4, 36, 36), 4), greedy=lambda obs, mask: np.zeros(1, int))
    assert atari.evaluate(args, idle, None, "scoring", atari.make_env) == [(0, 50, True)]


@pytest.mark.parametrize(("env_id", "vector_env"), [("ALE/Breakout-v5", "sync"), ("BreakoutNoFrameskip-v4", "async")])
def test_real_games_resume_exactly(env_id, vector_env, capsys):
    atari.train(game(env_id, vector_env=vector_env, total_timesteps=800, checkpoint_frequency=620, run_dir="whole",
                     train_frequency=40, end_e=0.5))  # fmt: skip
    shutil.copytree("whole", "run")
    go_back("run")
    assert all(start["emulator"] for start in newest_checkpoint("run")["envs"]["starts"])  # not their first games
    atari.main(["--resume", "run"])
    assert same_weights("run", "whole") and "warning" not in capsys.readouterr().err


def test_the_native_back_end_resumes_with_fresh_games_and_says_so(capsys):
    atari.train(game("ALE/Breakout-v5", vector_env="ale", run_dir="run"))
    assert atari.train(atari.Args(resume="run", total_timesteps=300))["updates"] == 26
    assert "fresh ones start" in capsys.readouterr().err


def test_each_stack_is_shifted_whole_to_a_place_of_its_own():
    torch.manual_seed(0)
    stacks = torch.zeros(400, 4, 9, 9)
    stacks[:, :, 4, 4] = torch.arange(1.0, 5)
    shifted = atari.QNetwork(small(atari, random_shift=2), (4, 36, 36), 2).shifted(stacks)
    _, rows, columns = shifted[:, 0].nonzero().T
    assert shifted.shape == stacks.shape and shifted.sum() == stacks.sum()
    assert torch.equal(shifted[torch.arange(400), :, rows, columns], stacks[:, :, 4, 4])
    assert set(zip(rows.tolist(), columns.tolist(), strict=True)) == set(itertools.product(range(2, 7), repeat=2))


@pytest.mark.parametrize("compiled", [False, True])
def test_shifts_change_training_and_resume_exactly(compiled, traced_only, capsys):
    settings = {"random_shift": 3, "normalize_obs": True, "compile": compiled}
    atari.train(small(atari, run_dir="still", **settings | {"random_shift": 0}))
    summary = atari.train(small(atari, run_dir="whole", **settings))
    atari.train(small(atari, run_dir="run", checkpoint_frequency=150, eval_frequency=70, **settings))
    go_back("run")
    atari.main(["--resume", "run"])
    assert same_weights("run", "whole") and not same_weights("still", "whole")
    assert summary["compiled"] == compiled and "warning" not in capsys.readouterr().err


def test_a_trained_agent_sees_its_frames_unshifted_and_a_useless_shift_is_refused(capsys):
    atari.train(small(atari, run_dir="run", random_shift=3))
    trained = atari.load_policy("run").agent.q_network
    plain = atari.QNetwork(small(atari), (4, 36, 36), trained.num_actions)
    plain.load_state_dict(trained.state_dict())
    obs = torch.randint(256, (8, 4, 36, 36), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(trained(obs), plain(obs))
    assert "no effect with --evaluate" in refusal(atari.main, ["--evaluate", "run", "--random-shift", "2"], capsys)
    assert "out of view" in refusal(atari.main, ["--random-shift", "84"], capsys)


def test_bf16_is_close_to_float32_and_keeps_float32_weights():
    (plain, batch), (half, _) = agent_and_batch(atari), agent_and_batch(atari, precision="bf16")
    assert not torch.equal(half.q_network(batch.obs), plain.q_network(batch.obs))
    torch.testing.assert_close(half.q_network(batch.obs), plain.q_network(batch.obs), atol=0.01, rtol=0)
    half.update(batch, 100)
    assert {param.dtype for param in half.params} == {torch.float32}


@pytest.mark.parametrize("size", [37, 42, 64, 84])
def test_the_last_pixel_of_a_frame_of_any_size_reaches_the_values(size):
    torch.manual_seed(0)
    network = dqn_vec_atari.QNetwork(dqn_vec_atari.Args(frame_size=size, hidden_sizes=(16,)), (4, size, size), 3)
    frames = torch.zeros(2, 4, size, size, dtype=torch.uint8)
    frames[1, :, -1, -1] = 255
    assert not torch.equal(*network(frames))
