"""Every device path, on the pretend GPU. test_devices.py runs this file in a process of its own."""

import re
import shutil
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from helpers import ALL_OPTIONS, awkward, go_back, newest_checkpoint, same_weights, small
from pretend_gpu import GPU, pretend, transfers

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import demos, gail, rainbow, self_imitation

MASKED = {"env_id": awkward("Forbidden"), "env_kwargs": {"cut": True}, "action_masks": True}


def brief(script, **changes):
    """Five updates and a sync, of which two updates and the sync come after the first checkpoint."""
    settings = {"device": None, "total_timesteps": 72, "learning_starts": 20, "target_network_frequency": 60}
    return small(script, **settings | {"checkpoint_frequency": 52} | changes)


def assert_trains_as_on_the_cpu(program, args, **room):
    """It trains, resumes on either device, and is scored."""
    plain = program.train(program.Args(**asdict(args) | {"device": "cpu", "run_dir": "cpu"}))
    with pretend(dqn_vec, dqn_vec_atari, **room):
        summary = program.train(program.Args(**asdict(args) | {"run_dir": "gpu"}))
        for name, source, device in [("resumed", "gpu", None), ("to_cpu", "gpu", "cpu"), ("to_gpu", "cpu", None)]:
            shutil.copytree(source, name)
            go_back(name)
            program.train(program.Args(resume=name, device=device))
        assert program.train(program.Args(evaluate="gpu"))["eval_returns"] == summary["eval_returns"]
    assert summary["device"] == "gpu:0" and summary["eval_returns"] == plain["eval_returns"]
    assert same_weights("gpu", "resumed")
    for name in ("gpu", "to_cpu", "to_gpu"):
        ours, cpus = (newest_checkpoint(folder)["agent"]["q_network"] for folder in (name, "cpu"))
        torch.testing.assert_close(ours, cpus, atol=2e-4, rtol=1e-3)


def test_mixed_devices_are_refused():
    with pretend(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.ones(2).to(GPU) + torch.ones(2)


@pytest.mark.parametrize(("free_bytes", "storage"), [(1e12, "gpu:0"), (0, "cpu")])
def test_the_scripts(script, free_bytes, storage, capsys):
    changes = ALL_OPTIONS | MASKED | {"save_best": True, "eval_frequency": 40}
    assert_trains_as_on_the_cpu(script, brief(script, **changes), free_bytes=free_bytes)
    assert re.search(f"on gpu:0, from step 0; replay .* MB on {storage};", capsys.readouterr().out)


def test_the_recipes():
    args = brief(dqn_vec)
    demos.record(args, lambda _: 1, 6, Path("demos"))
    assert_trains_as_on_the_cpu(gail, gail.Args(**asdict(args), demos="demos", codes=2, critic_sizes=(8,)))


def test_rainbow(script):
    """The pretend device draws its noise from the CPU's generator, so even that is the same."""
    kind = rainbow.AtariArgs if script is dqn_vec_atari else rainbow.Args
    parts = dict.fromkeys(("dueling", "prioritized", "quantile", "noisy", "munchausen"), True)
    program = SimpleNamespace(train=rainbow.train, Args=kind)
    assert_trains_as_on_the_cpu(program, kind(**asdict(brief(script, **MASKED)), **parts, num_quantiles=3))


def test_self_imitation():
    args = brief(dqn_vec_atari, env="Labelled", total_timesteps=100, learning_starts=60, checkpoint_frequency=80)
    own = {"labels": "moved,level,map,reward", "sequence_batch_size": 4, "image_frequency": 90, "elite_fraction": 0.5}
    assert_trains_as_on_the_cpu(self_imitation, self_imitation.Args(**asdict(args), **own))


def test_a_policy_on_the_gpu(script):
    script.train(small(script, run_dir="run", normalize_obs=True, total_timesteps=60))
    on_cpu = script.load_policy("run")
    obs = on_cpu.make_env().reset()[0]
    with pretend(script):
        assert script.load_policy("run").q_values(obs) == pytest.approx(on_cpu.q_values(obs), abs=1e-6)


def test_a_replay_that_loses_the_race_for_memory_goes_to_the_host(script, monkeypatch, capsys):
    def taken(arrays, device):
        with patch.object(torch.Tensor, "to", side_effect=torch.OutOfMemoryError):
            return allocate(arrays, device)

    allocate = script.allocate
    monkeypatch.setattr(script, "allocate", taken)
    with pretend(script):
        assert script.train(brief(script))["updates"] == 5
    assert "MB on cpu" in capsys.readouterr().out


def test_small_observations_stay_on_the_host_and_go_up_once_to_be_acted_on(capsys):
    with pretend(dqn_vec, small_observation=dqn_vec.SMALL_OBSERVATION):
        transfers.clear()
        dqn_vec.train(brief(dqn_vec, start_e=0.0, end_e=0.0))
    assert "MB on cpu" in capsys.readouterr().out
    evaluation_steps = transfers["download"] - 72 // 4
    assert transfers["upload"] <= 72 // 4 + evaluation_steps + 5 * 5  # an update's batch has five columns


@pytest.mark.parametrize("changes", [{}, ALL_OPTIONS, MASKED])
def test_a_vector_step_waits_for_one_download_and_no_upload(script, changes, monkeypatch):
    """Each step has several updates, and some have a sync between two of them."""
    counts, commit = [], script.Run.commit

    def count_and_commit(run):
        counts.append(transfers.copy())
        commit(run)
        transfers.clear()

    monkeypatch.setattr(script.Run, "commit", count_and_commit)
    with pretend(script):
        script.train(brief(script, num_envs=8, train_frequency=3, target_network_frequency=20, learning_starts=0,
                           start_e=0.0, end_e=0.0, total_timesteps=64, **changes))  # fmt: skip
    assert [(count["blocking upload"], count["download"]) for count in counts[2:]] == [(0, 1)] * 6
