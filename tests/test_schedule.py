from pathlib import Path

import numpy as np
import pytest
from helpers import CPU, one_script, probe_module, scalars, small
from hypothesis import example, given
from hypothesis import strategies as st
from torch.optim.optimizer import register_optimizer_step_post_hook

from dqn_vec_runtime.folder.tensors import list_checkpoints


def one_env_schedule(args):
    events = []
    for step in range(1, args.total_timesteps + 1):
        if step > args.learning_starts:
            if step % args.train_frequency == 0:
                events += [step] * args.gradient_steps
            if step % args.target_network_frequency == 0:
                events.append("sync")
    return events


@given(*(st.integers(1, high) for high in (700, 2000, 600, 40, 300, 3)))
@example(600, 1999, 1, 7, 100, 2)
@example(7, 1000, 100, 10, 10, 1)
def test_updates_and_syncs_come_in_the_order_of_one_env(script, num_envs, total, starts, train, sync, repeats):
    args = script.Args(num_envs=num_envs, total_timesteps=total, learning_starts=starts - 1, train_frequency=train,
                       target_network_frequency=sync, gradient_steps=repeats)  # fmt: skip
    events = []
    for previous in range(0, total, num_envs):
        updates, syncs = script.learning_due(args, previous, previous + num_envs)
        for due in sorted({*updates, *syncs}):
            events += [due] * repeats * (due in updates)
            events += ["sync"] * (due in syncs)
    assert events == one_env_schedule(args)


@pytest.mark.parametrize("num_envs", [1, 3, 7, 8, 600])
def test_real_env_steps_and_optimizer_steps(script, num_envs, monkeypatch):
    calls = {"env": 0, "adam": 0}
    counter, env_step = probe_module().Counter, probe_module().Counter.step

    def counted_step(env, action):
        calls["env"] += not env.run_state["evaluation"]
        return env_step(env, action)

    monkeypatch.setattr(counter, "step", counted_step)
    total = 500
    args = small(script, "Counter", num_envs=num_envs, total_timesteps=total, buffer_size=1200, train_frequency=4,
                 learning_starts=100, target_network_frequency=50)  # fmt: skip
    with register_optimizer_step_post_hook(lambda *_: calls.update(adam=calls["adam"] + 1)):
        summary = script.train(args)
    assert calls["adam"] == summary["updates"] == 100
    assert summary["target_syncs"] == 8
    assert calls["env"] == summary["global_step"] == -(-total // num_envs) * num_envs


def test_the_loop_follows_the_schedule_when_periods_share_no_factor(script, monkeypatch):
    events = []
    monkeypatch.setattr(script.Agent, "update", lambda self, batch, step: events.append(step))
    monkeypatch.setattr(script.Agent, "sync_target", lambda self: events.append("sync"))
    args = small(script, num_envs=16, total_timesteps=450, train_frequency=7, target_network_frequency=150)
    script.train(args)
    assert events == one_env_schedule(args) and events.count("sync") == 3


@pytest.mark.parametrize("num_envs", [1, 3, 7, 16])
@one_script
def test_periodic_jobs_do_not_thin_out(script, num_envs):
    script.train(small(script, "Counter", num_envs=num_envs, total_timesteps=336, learning_starts=330, end_e=1.0,
                       checkpoint_frequency=50, eval_frequency=50, log_frequency=50, keep_checkpoints=99,
                       run_dir="run"))  # fmt: skip
    periodic = [-(-step // num_envs) * num_envs for step in range(50, 336, 50)]
    assert [int(path.stem[5:]) for path in list_checkpoints(Path("run"))] == [*periodic, 336]
    assert scalars("run")["eval/episodic_return"][0] == [*periodic, 336]
    assert scalars("run")["charts/SPS"][0] == periodic


def test_rounding_gets_one_note(script, capsys):
    script.train(small(script, num_envs=70))
    [note] = capsys.readouterr().err.splitlines()
    assert "ends at step 280" in note and "holds 70" in note and "--target-network-frequency" in note


def test_a_run_that_never_learns_says_so(script, capsys):
    assert script.train(small(script, learning_starts=1000))["updates"] == 0
    assert "warning: this run never learns" in capsys.readouterr().err


def test_epsilon_and_learning_rate_fall_linearly(script):
    args = script.Args(total_timesteps=1000, learning_starts=0, exploration_fraction=0.5, end_e=0.2, learning_rate=1.0,
                       anneal_lr=True)  # fmt: skip
    assert [script.epsilon_at(args, step) for step in (0, 250, 500, 900)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [script.learning_rate_at(args, step) for step in (1, 501, 1000)] == pytest.approx([1, 0.5, 0.001])


def test_each_env_tosses_its_own_coin(script):
    args = small(script)
    obs = np.zeros((400, 4, 36, 36), np.uint8) if args.env_kwargs["pixels"] else np.zeros((400, 2), np.float32)
    agent = script.Agent(args, script.QNetwork(args, obs.shape[1:], 50), CPU)
    assert 0.2 < np.mean(agent.act(obs, 0.3) != agent.act(obs, 0.0)) < 0.4


def test_a_replay_can_draw_each_batch_after_hearing_the_errors_of_the_last(script, monkeypatch):
    events = []

    class Prioritized(script.ReplayBuffer):
        def sample(self, batches):
            for _ in range(batches):
                events.append("drawn")
                yield self.gather(self.draw(4))

        def learned(self, batch, td_errors):
            events.append(td_errors.shape)

    monkeypatch.setattr(script, "ReplayBuffer", Prioritized)
    script.train(small(script, num_envs=60))
    assert events == ["drawn", (4,)] * 20
