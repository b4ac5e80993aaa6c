"""Schedules, resets, the averaged target, weight decay, some holds, the categorical head and the channel norm."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from test_train import REGIMEN, with_parts

import dqn_vec
from dqn_vec_extras import train
from dqn_vec_extras.parts.categorical import Atoms
from dqn_vec_extras.parts.conv_norm import ChannelNorm
from dqn_vec_extras.parts.some_holds import TURN, SomeHolds
from dqn_vec_extras.train.regimen import WithRegimen


class Steady(Env):
    """Pays 1 for action 1, and never ends."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action), False, False, {}


def steady(**changes):
    settings = {"total_timesteps": 400, "learning_starts": 100, "train_frequency": 10, "hidden_sizes": (8,)}
    return train.Args(env_id=Steady, device="cpu", eval_episodes=1, eval_max_steps=5, **settings | changes)


def watch_updates(monkeypatch, look):
    """What `look(agent, batch, step)` gives before each update, and after it."""
    seen = []
    update = WithRegimen.update

    def watched(agent, batch, step):
        before = look(agent, batch, step)
        errors = update(agent, batch, step)
        seen.append((before, look(agent, batch, step)))
        return errors

    monkeypatch.setattr(WithRegimen, "update", watched)
    return seen


def weights(network):
    return {name: param.detach().clone() for name, param in network.named_parameters()}


@pytest.mark.parametrize(("num_envs", "gradient_steps"), [(1, 1), (4, 2), (25, 1), (25, 2)])
def test_n_and_gamma_follow_the_step_of_each_update_and_begin_again_at_a_reset(num_envs, gradient_steps, monkeypatch):
    seen = watch_updates(monkeypatch, lambda agent, batch, step: (step, batch.discounts.min().item()))
    schedules = {"n_step": 4, "final_n_step": 1, "gamma": 0.6, "final_gamma": 0.9, "schedule_steps": 100}
    train.train(steady(num_envs=num_envs, gradient_steps=gradient_steps, reset_at=(250,), **schedules))
    expected = {150: 0.8**2, 200: 0.9, 240: 0.9, 250: 0.6**4, 300: 0.8**2, 350: 0.9, 400: 0.9}
    found = [(step, discount) for (step, discount), _ in seen if step in expected]
    assert found == [(step, pytest.approx(expected[step])) for step in expected for _ in range(gradient_steps)]


@pytest.mark.parametrize("num_envs", [1, 16])
def test_a_reset_renews_the_dense_layers_and_part_of_the_convolutions_once(num_envs, monkeypatch):
    seen = watch_updates(monkeypatch, lambda agent, batch, step: weights(agent.online))
    settings = {"conv_channels": (2,), "env_kwargs": {"view": "grid"}, "learning_rate": 0, "gradient_steps": 2}
    renewed = {}
    for keep in (0.0, 0.25):
        seen.clear()
        train.train(with_parts(num_envs=num_envs, reset_at=(50,), reset_keep=keep, **settings))
        changed = [not torch.equal(before["network.0.weight"], after["network.0.weight"]) for before, after in seen]
        assert np.flatnonzero(changed).tolist() == [8]  # the first of those owed at step 54
        old, renewed[keep] = seen[8]
    for name, fresh in renewed[0.0].items():
        assert not torch.equal(fresh, old[name])
        expected = 0.25 * old[name] + 0.75 * fresh if name.startswith("network.0.") else fresh
        torch.testing.assert_close(renewed[0.25][name], expected)


def test_a_reset_starts_adam_anew(monkeypatch):
    seen = watch_updates(monkeypatch, lambda agent, *_: [int(it["step"]) for it in agent.optimizer.state.values()])
    train.train(steady(total_timesteps=160, reset_at=(140,)))
    assert [after[0] for _, after in seen] == [1, 2, 3, 1, 2, 3]


def test_the_saved_model_and_the_target_are_the_moving_average(monkeypatch):
    seen = watch_updates(monkeypatch, lambda agent, *_: (weights(agent.online), weights(agent.target_network)))
    train.train(steady(average_target=True, average_rate=0.2, learning_rate=0.05, run_dir="run"))
    average = copy.copy(seen[0][0][0])
    for _, (online, target) in seen:
        average = {name: 0.8 * average[name] + 0.2 * online[name] for name in average}
        torch.testing.assert_close(target, average)
    torch.testing.assert_close(torch.load("run/train.cleanrl_model"), average)
    assert not torch.allclose(online["network.0.weight"], average["network.0.weight"])


def test_with_init_from_the_online_network_starts_at_the_model_too():
    train.train(steady(run_dir="first", learning_rate=0.05))
    train.train(steady(run_dir="second", init_from="first", average_target=True, learning_rate=0.0, seed=2))
    torch.testing.assert_close(torch.load("second/train.cleanrl_model"), torch.load("first/train.cleanrl_model"))


def test_weight_decay_shrinks_the_weights_and_spares_the_biases(monkeypatch):
    seen = watch_updates(monkeypatch, lambda agent, *_: weights(agent.online))
    train.train(steady(total_timesteps=110, weight_decay=0.5, learning_rate=0.1, adam_epsilon=1e12))  # no gradient step
    [(before, after)] = seen
    torch.testing.assert_close(after, {name: it * (0.95 if "weight" in name else 1) for name, it in before.items()})


@pytest.mark.parametrize("num_envs", [1, 3, 8])
@pytest.mark.parametrize("share", [0, 0.25, 0.5, 1])
def test_the_same_share_of_steps_may_hold_at_any_number_of_envs(num_envs, share):
    replay = SimpleNamespace()
    holds = SomeHolds(SimpleNamespace(num_envs=num_envs, hold_share=share), replay)
    turns = []
    for turn in range(4):
        replay.added = turn * TURN * num_envs
        turns.append(holds.envs_that_hold())
    assert np.mean(turns, 0).tolist() == [share] * num_envs


def test_only_the_envs_whose_turn_it_is_repeat_their_random_actions():
    actions = []

    class Recording:
        def on_step(self, run):
            actions.append(run.agent.last_actions)

    train.train(steady(num_envs=2, end_e=1.0, exploration_hold=40, hold_share=0.5), callbacks=[Recording()])
    holding, other = (np.diff(actions, axis=0) != 0).mean(0)
    assert holding < 0.1 and 0.4 < other < 0.6


@given(st.floats(-7, 7))
def test_a_histogram_has_its_targets_mean(target):
    atoms = Atoms(-10, 10, 51)
    histogram = atoms.histogram(torch.tensor([target]))
    assert histogram.sum().item() == pytest.approx(1)
    assert atoms.mean(histogram.log()).item() == pytest.approx(target, abs=1e-3)


def test_a_histogram_is_a_gaussian_and_stops_at_the_last_atom():
    middle, beyond, last = Atoms(0, 10, 11).histogram(torch.tensor([5.0, 1e9, 10.0]))
    assert middle[5].item() == pytest.approx(math.erf(0.5 / 0.75 / math.sqrt(2)))
    assert torch.equal(beyond, last)


@pytest.mark.parametrize("dueling", [False, True])
def test_the_categorical_head_learns_the_true_values(dueling):
    head = {"categorical": True, "dueling": dueling, "num_atoms": 21, "min_value": -1, "max_value": 4}
    quickly = {"total_timesteps": 500, "train_frequency": 1, "learning_rate": 0.03, "target_network_frequency": 20}
    train.train(steady(gamma=0.5, end_e=1.0, anneal_lr=True, run_dir="run", **head, **quickly))
    q_values = train.load_policy("run").agent.q_values(torch.ones(1, 1))
    assert q_values[0].tolist() == pytest.approx([1, 2], abs=0.1)


def test_values_that_press_against_the_last_atom_get_one_warning(capsys):
    quickly = {"total_timesteps": 1200, "train_frequency": 1, "learning_rate": 0.03, "target_network_frequency": 20}
    train.train(steady(categorical=True, min_value=-2, max_value=2, batch_size=8, **quickly))
    assert capsys.readouterr().err.count("cannot pass --min-value -2 and --max-value 2") == 1


def test_the_channel_norm_treats_each_pixel_by_itself():
    images = torch.randn(2, 5, 3, 4)
    expected = (images - images.mean(1, keepdim=True)) / (images.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
    torch.testing.assert_close(ChannelNorm(5)(images), expected)


def test_they_all_work_with_the_general_preset_and_save_best():
    args = with_parts("categorical", config="general", save_best=True, eval_frequency=48, run_dir="run", **REGIMEN)
    summary = train.train(args)
    best = dqn_vec.train(dqn_vec.Args(evaluate="run/best.cleanrl_model"))
    assert best["eval_return"] == summary["best_eval_return"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"final_n_step": 3}, "--final-n-step 3 is more than --n-step 1"),
        ({"final_gamma": 1.0}, "neither it nor --gamma can be 1"),
        ({"schedule_steps": 5}, "no effect without --final-n-step or --final-gamma"),
        ({"reset_at": (100,)}, "--reset-at 100 is not after --learning-starts 100"),
        ({"reset_keep": 0.1}, "no effect without --reset-at"),
        ({"average_target": True, "tau": 0.5}, "use --average-rate"),
        ({"hold_share": 0.5}, "no effect without --exploration-hold"),
        ({"categorical": True, "min_value": 200}, "must be less than --max-value"),
        ({"categorical": True, "huber": True}, "--huber has no effect"),
        ({"conv_norm": True}, "this network has no convolutions"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, words):
    with pytest.raises(dqn_vec.UserError, match=words):
        train.train(steady(**changes))
