"""--action-masks. The env raises on an illegal move, in training and in evaluation."""

import shutil
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import awkward_envs
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import CPU, awkward, go_back, same_weights, small
from probe_envs import stripes

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import demos, gail, self_imitation


def masked(script, env_kwargs=None, **changes):
    return small(script, env_id=awkward("Forbidden"), env_kwargs=env_kwargs, **{"action_masks": True} | changes)


@pytest.mark.parametrize(
    ("env_kwargs", "changes"),
    [({}, {}), ({"cut": True, "through": "method"}, {"double_dqn": True}), ({"through": "obs"}, {"n_step": 2})],
)
def test_the_values_are_those_of_the_legal_game(script, env_kwargs, changes, newest_frame_only, monkeypatch):
    """The illegal action of the last state starts at 9 and is never corrected, so any target that saw it is wrong."""
    pixels, forward = script is dqn_vec_atari, script.QNetwork.forward

    def tempting(network, obs):
        is_last = obs[:, -1, 0, -1] > 0 if pixels else obs[:, 2] > 0
        return forward(network, obs) + 9 * is_last[:, None] * torch.tensor([0, 0, 1])

    monkeypatch.setattr(script.QNetwork, "forward", tempting)
    changes = changes | ({"clip_rewards": False} if pixels else {})
    script.train(masked(script, env_kwargs, gamma=0.5, total_timesteps=900, batch_size=16, end_e=1.0, anneal_lr=True,
                        train_frequency=4 if pixels else 2, learning_rate=2e-3 if pixels else 2e-2, hidden_sizes=(32,),
                        buffer_size=400, run_dir="run", **changes))  # fmt: skip
    obs = np.array([[stripes(row * 255)] * 4 for row in np.eye(3)]) if pixels else np.eye(3, dtype=np.float32)
    values = script.load_policy("run").agent.q_values(torch.tensor(obs)).numpy()[~np.eye(3, dtype=bool)]
    middle = 0.75 if "n_step" in changes else 1  # a two-step return follows the random move that was played
    np.testing.assert_allclose(values, [0.5, 0.5, middle, middle, 1, 2], atol=0.1)


def test_exploration_is_uniform_over_the_legal_actions(script):
    args, mask = small(script), np.tile([False, True, False, True, True], (3000, 1))
    agent = script.Agent(args, script.QNetwork(args, (4, 36, 36) if script is dqn_vec_atari else (2,), 5), CPU)
    assert np.bincount(agent.act(mask, 1.0, mask=mask)) == pytest.approx([0, 1000, 0, 1000, 1000], rel=0.1)


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_a_truncated_step_has_its_final_observations_mask(script, vector_env):
    with closing(script.Envs(masked(script, {"cut": True}, vector_env=vector_env))) as envs:
        envs.reset()
        for _ in range(10):
            state = (~envs.mask).argmax(1)
            step = envs.step(envs.mask.argmax(1))
            assert (step.next_mask == (np.arange(3) != state[:, None] + 1)).all()


@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_resume_is_exact(script, vector_env, capsys):
    script.train(masked(script, n_step=2, vector_env=vector_env, checkpoint_frequency=150, run_dir="whole"))
    shutil.copytree("whole", "run")
    go_back("run")
    script.main(["--resume", "run"])
    assert same_weights("run", "whole") and not capsys.readouterr().err


def test_a_state_with_no_move_is_an_error_unless_the_episode_ends_there(script):
    with pytest.raises(script.UserError, match=r"at step \d+, env \d .* no legal action"):
        script.train(masked(script, {"dead_end": True}))
    assert script.train(masked(script, {"dead_end": True, "cut": True}))["updates"] == 20  # and no NaN
    with pytest.raises(script.UserError, match="gave no mask"):
        script.train(small(script, action_masks=True))


@pytest.mark.parametrize("through", ["info", "obs", "method"])
def test_masks_that_are_not_used_get_one_note(through, capsys):
    with pytest.raises(AssertionError, match="illegal"):
        dqn_vec.train(masked(dqn_vec, {"through": through}, action_masks=False))
    assert capsys.readouterr().err.count("offers action masks") == 1


def test_a_mask_for_each_part_of_a_joint_action():
    class Parts(awkward_envs.Shows):
        def action_masks(self):
            return [True, True, False, True, False]

        def step(self, action):
            played.add(tuple(action))
            return super().step(action)

    played, env = set(), partial(Parts, spaces.Discrete(1), 0, spaces.MultiDiscrete([2, 3]))
    dqn_vec.train(dqn_vec.Args(env_id=env, action_masks=True, total_timesteps=80))
    assert played == {(0, 1), (1, 1)}


def test_the_recipes_follow_the_masks():
    args = masked(dqn_vec, {"through": "obs"}, run_dir="teacher")
    dqn_vec.train(args)
    demos.main(["teacher", "--output", "demos", "--epsilon", "1"])
    assert gail.train(gail.Args(**asdict(args) | {"run_dir": None}, demos="demos"))["updates"] == 20
    args = self_imitation.Args(**asdict(masked(dqn_vec_atari, run_dir="run")), sequence_batch_size=4)
    assert self_imitation.train(args)["updates"] == 20 and Path("run/summary.json").exists()
