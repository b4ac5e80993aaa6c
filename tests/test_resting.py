"""Emulators that have played their share of an evaluation stand still, and no score changes."""

from pathlib import Path

import pytest
from helpers import small

import dqn_vec_atari as atari
from dqn_vec_extras._common.programs import load_script
from dqn_vec_runtime.agents import scoring


def final_evaluation(args, monkeypatch):
    """Its returns, and the frames that it took."""
    frames = []
    step = atari.Game.step
    with monkeypatch.context() as patch:
        patch.setattr(atari.Game, "step", lambda env, action: frames.append(1) or step(env, action))
        return atari.train(args)["eval_returns"], len(frames)


# In a life of 60 frames, the reset that follows its loss plays those from 61 to 72.
@pytest.mark.parametrize("ends_at", [{}, {"1": 66}, {"2": 66}, {"1": 55, "2": 126}])
def test_an_env_that_owes_no_more_games_plays_no_more_frames(ends_at, monkeypatch):
    atari.train(small(atari, "FakeGame", {"ends_at": ends_at}, num_envs=4, run_dir="run", total_timesteps=40))
    args = atari.Args(evaluate="run", eval_episodes=9, env_id=small(atari, "FakeGame").env_id)
    returns, frames = final_evaluation(args, monkeypatch)

    monkeypatch.setattr(scoring, "lets_games_rest", lambda script: False)
    same_returns, all_frames = final_evaluation(args, monkeypatch)
    assert returns == same_returns
    assert len(returns) == 9
    assert all_frames - frames > 3 * 100  # three envs would each have played most of another game


def test_real_games_score_the_same_in_workers_that_are_kept_between_evaluations(monkeypatch):
    def evaluations():
        seen = []
        evaluation = {"eval_frequency": 10, "eval_episodes": 3, "eval_epsilon": 1, "eval_max_steps": 60}
        args = small(atari, env_id="ALE/Alien-v5", num_envs=2, vector_env="async", total_timesteps=20, **evaluation)
        args.env_kwargs = {}
        summary = atari.train(args, lambda step, result: seen.append(result["eval_returns"]))
        return [*seen, summary["eval_returns"]]

    rested = evaluations()
    monkeypatch.setattr(scoring, "lets_games_rest", lambda script: False)
    assert rested == evaluations()
    assert len(set(rested[-1])) > 1


def test_a_resting_env_keeps_its_mask():
    args = small(atari, "MaskedGame", num_envs=2, eval_episodes=3, total_timesteps=40)
    summary = atari.train(args)
    assert summary["used_masks"]
    assert summary["eval_returns"] == [15] * 3


def test_an_edited_evaluation_may_play_more_games():
    source = Path(atari.__file__).read_text()
    start = source.index("def evaluate(")
    twice = source[start:].replace("< args.eval_episodes:", "< 2 * args.eval_episodes:")
    Path("twice.py").write_text(source[:start] + twice)
    script = load_script("twice.py")
    args = script.Args(**vars(small(atari, "FakeGame", total_timesteps=40)))
    assert script.train(args)["eval_returns"] == [15] * 4
