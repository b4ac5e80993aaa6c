"""Ordinary edits to a copy of a script work: uncompiled, with --compile, across a resume and with --evaluate."""

import importlib
import re
import shutil
import sys
from collections import OrderedDict
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, go_back, newest_checkpoint, one_script, refusal, same_weights, scalars, small, stored
from torch import nn

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.folder.tensors import list_checkpoints

# Tracing takes seconds, and is the runtime's. The first test below also traces an edited CNN.
traced_in_one_script = pytest.mark.parametrize(
    ("script", "compiled"),
    [(dqn_vec, False), (dqn_vec, True), (dqn_vec_atari, False)],
    ids=["vector", "traced", "atari"],
)


class Noisy(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.sigma = nn.Parameter(torch.full((outputs,), 0.1))

    def forward(self, x):
        self.noise = torch.randn_like(self.sigma)
        return super().forward(x) + self.sigma * self.noise


def train_resume_and_evaluate(script, args, capsys):
    """Returns the weights at the first checkpoint, before any update, and at the end."""
    summary = script.train(script.Args(**asdict(args) | {"checkpoint_frequency": 24, "keep_checkpoints": 99}))
    shutil.copytree("run", "resumed")
    go_back("resumed", 2)
    script.main(["--resume", "resumed"])
    assert same_weights("run", "resumed") and summary["compiled"] == args.compile
    assert script.train(script.Args(evaluate="run"))["eval_returns"] == summary["eval_returns"]
    assert "warning" not in capsys.readouterr().err
    first = torch.load(list_checkpoints(Path("run"))[0])
    return first["agent"]["q_network"], newest_checkpoint("run")["agent"]["q_network"]


@pytest.mark.parametrize("compiled", [False, True])
def test_frozen_unused_swapped_noisy_and_renamed_layers(script, compiled, traced_only, monkeypatch, capsys):
    def edited(network, *shape):
        build(network, *shape)
        network.network[0].requires_grad_(False)
        network.unused = nn.Linear(3, 3)
        network.network[-1] = Noisy(16, 2)
        network.network = nn.Sequential(OrderedDict(renamed=network.network))

    build = script.QNetwork.__init__
    monkeypatch.setattr(script.QNetwork, "__init__", edited)
    args = small(script, compile=compiled, total_timesteps=80, max_grad_norm=1.0, run_dir="run")
    first, last = train_resume_and_evaluate(script, args, capsys)
    still = {name.rpartition(".")[0] for name in first if torch.equal(first[name], last[name])}
    assert still == {"network.renamed.0", "unused"}


@traced_in_one_script
def test_hooks_run_at_every_update(script, compiled, traced_only, monkeypatch):
    sizes, build = [], script.QNetwork.__init__

    def with_hook(network, *shape):
        build(network, *shape)
        network.network[-1].register_forward_hook(lambda layer, inputs, q: sizes.append(len(q)) or q * 0 + 7)

    monkeypatch.setattr(script.QNetwork, "__init__", with_hook)
    summary = script.train(small(script, compile=compiled, batch_size=5, run_dir="run"))
    assert sizes.count(5) == 2 * (20 + compiled) and summary["compiled"] == compiled  # online and target; a warm-up
    assert newest_checkpoint("run")["agent"]["metrics"]["losses/q_values"].tolist() == [7] * 5


def test_gradients_are_in_grad_and_functional_call_uses_the_weights_that_it_is_given(script):
    from test_learning import agent_and_batch

    agent, batch = agent_and_batch(script)
    agent.update(batch, 100)
    assert all(param.grad.any() for param in agent.params)
    zeros = {name: torch.zeros_like(param) for name, param in agent.q_network.named_parameters()}
    assert not torch.func.functional_call(agent.q_network, zeros, batch.obs).any()


def edited_copy(script, heading, monkeypatch):
    """The script after the diffs in this section of the docs."""
    section = (ROOT / "docs/guides/changing-the-algorithm.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    source, name = Path(script.__file__).read_text(), f"my_{script.__name__}"
    for diff in re.findall(r"```diff\n(.*?)```", section, re.DOTALL):
        old, new = ("".join(line[1:] or "\n" for line in re.findall(f"(?m)^[ {sign}].*\n|^\n", diff)) for sign in "-+")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path(f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop(name, None)
    return importlib.import_module(name)


@traced_in_one_script
def test_the_docs_dueling_heads(script, compiled, traced_only, monkeypatch, capsys):
    mine = edited_copy(script, "Dueling heads", monkeypatch)
    args = mine.Args(**asdict(small(script, compile=compiled, total_timesteps=80, run_dir="run")), dueling=True)
    first, last = train_resume_and_evaluate(mine, args, capsys)
    [value] = [name for name in first if name.endswith("value.weight")]
    assert not torch.equal(first[value], last[value])
    with pytest.raises(mine.UserError, match="--dueling cannot change"):
        mine.train(mine.Args(resume="run", dueling=False))


@traced_in_one_script
def test_the_docs_other_optimizer(script, compiled, traced_only, monkeypatch, capsys):
    mine = edited_copy(script, "Another optimizer", monkeypatch)
    args = small(script, compile=compiled, total_timesteps=80, anneal_lr=True, run_dir="run")
    first, last = train_resume_and_evaluate(mine, args, capsys)
    assert not any(torch.equal(first[name], last[name]) for name in first)
    assert "square_avg" in newest_checkpoint("run")["agent"]["optimizer"]["state"][0]


@traced_in_one_script
def test_the_docs_replay_column(script, compiled, traced_only, monkeypatch, capsys):
    mine = edited_copy(script, "A new replay column", monkeypatch)
    train_resume_and_evaluate(mine, small(script, compile=compiled, total_timesteps=80, run_dir="run"), capsys)
    assert torch.equal(stored("run", "weights"), torch.where(stored("run", "rewards") != 0, 2.0, 1.0))


@traced_in_one_script
def test_the_docs_head_for_each_env(script, compiled, traced_only, monkeypatch, capsys):
    mine = edited_copy(script, "A head for each env", monkeypatch)
    args = small(script, compile=compiled, total_timesteps=80, num_envs=2, run_dir="run")
    first, last = train_resume_and_evaluate(mine, args, capsys)
    bias = list(first)[-1]
    has_learned = (first[bias] != last[bias]).view(4, -1).any(1)
    assert has_learned.tolist() == [True, True, False, False]  # two of the heads have no env

    agent = mine.load_policy("run").agent
    head = agent.q_network.network[-1].requires_grad_(False)
    head.weight.zero_()
    head.bias.copy_(torch.tensor([1, 0, 0, 9, 1, 0, 1, 0]))
    obs = newest_checkpoint("run")["envs"]["obs"].numpy()
    assert agent.act(obs, epsilon=0).tolist() == [0, 1]
    assert agent.greedy(obs).tolist() == [1, 1]


def test_the_docs_value_of_ones_own(script, monkeypatch):
    mine = edited_copy(script, "Logging a value of your own", monkeypatch)
    mine.train(mine.Args(**asdict(small(script, run_dir="run", log_frequency=80))))
    assert scalars("run")["charts/stored"] == ([80, 160, 240], [80, 100, 100])
    assert min(scalars("run")["losses/gap"][1]) >= 0


@pytest.fixture
def rates(script, monkeypatch):
    """The agent gets a scheduler that halves its rate after every 5 updates. These are the rates that they used."""
    used = []

    class Scheduled(script.Agent):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, step_size=5, gamma=0.5)

        def update(self, batch, step):
            used.append(float(self.optimizer.param_groups[0]["lr"]))
            errors = super().update(batch, step)
            self.scheduler.step()
            return errors

        def state_dict(self):
            return super().state_dict() | {"scheduler": self.scheduler.state_dict()}

        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.scheduler.load_state_dict(state["scheduler"])

    monkeypatch.setattr(script, "Agent", Scheduled)
    return used


@pytest.mark.parametrize("compiled", [False, True])
@one_script
def test_a_schedulers_rate_survives_a_resume_unless_one_is_typed(script, compiled, rates, traced_only, capsys):
    script.train(small(script, run_dir="whole", learning_rate=2**-6, checkpoint_frequency=160, compile=compiled))
    assert rates == [2**-6] * 5 + [2**-7] * 5 + [2**-8] * 5 + [2**-9] * 5
    for name in ("same", "typed"):
        go_back(shutil.copytree("whole", name))
    rates.clear()
    assert script.train(script.Args(resume="same"))["compiled"] == compiled
    assert rates == [2**-8] * 3 + [2**-9] * 5 and same_weights("same", "whole")
    rates.clear()
    script.main(["--resume", "typed", "--learning-rate", str(2**-10)])
    assert rates == [2**-10] * 3 + [2**-11] * 5 and "warning" not in capsys.readouterr().err


@one_script
def test_without_annealing_a_resumed_run_has_its_plain_rate_again(script):
    script.train(small(script, run_dir="run", anneal_lr=True, learning_rate=0.125))
    script.main(["--resume", "run", "--no-anneal-lr", "--total-timesteps", "260"])
    assert newest_checkpoint("run")["agent"]["optimizer"]["param_groups"][0]["lr"] == 0.125


def replace_optimizer_at_update_8(script, monkeypatch, make):
    def update(agent, batch, step):
        if agent.updates == 8:
            agent.optimizer = make(agent.params, lr=agent.lr, fused=True)
        return plain(agent, batch, step)

    plain = script.Agent.update
    monkeypatch.setattr(script.Agent, "update", update)


@one_script
def test_a_replaced_optimizer_steps_under_compile_and_is_saved(script, traced_only, monkeypatch, capsys):
    replace_optimizer_at_update_8(script, monkeypatch, torch.optim.Adam)
    assert not script.train(small(script, compile=True, run_dir="run"))["compiled"]
    assert {int(state["step"]) for state in newest_checkpoint("run")["agent"]["optimizer"]["state"].values()} == {12}
    assert "'optimizer' was replaced" in capsys.readouterr().err


@one_script
def test_one_optimizers_state_is_never_resumed_as_anothers(script, monkeypatch, capsys):
    replace_optimizer_at_update_8(script, monkeypatch, torch.optim.AdamW)
    script.train(small(script, run_dir="run"))
    assert "AdamW" in refusal(script.main, ["--resume", "run", "--total-timesteps", "300"], capsys)


@one_script
def test_a_grad_scaler_skips_the_step_that_overflowed(script, monkeypatch):
    scaler, changed = torch.amp.GradScaler("cpu"), []

    def gradient_step(agent, batch):
        loss, metrics = agent.loss(batch)
        before = agent.params[-1].clone()
        agent.optimizer.zero_grad()
        scaler.scale(loss * (torch.inf if agent.updates == 3 else 1)).backward()
        scaler.step(agent.optimizer)
        scaler.update()
        changed.append(not torch.equal(before, agent.params[-1]))
        return metrics

    monkeypatch.setattr(script.Agent, "gradient_step", gradient_step)
    script.train(small(script))
    assert changed == [True] * 3 + [False] + [True] * 16


def test_a_new_way_to_explore_leaves_evaluation_and_the_policy_greedy(script, monkeypatch):
    """The second of the two actions pays 2, and the first 1."""
    monkeypatch.setattr(script.Agent, "act", lambda agent, obs, *_, **__: agent.rng.integers(2, size=len(obs)))
    unclipped = {"clip_rewards": False} if hasattr(script.Args, "clip_rewards") else {}
    summary = script.train(small(script, "Choice", learning_rate=0.01, train_frequency=2, eval_episodes=20,
                                 eval_epsilon=0.0, **unclipped))  # fmt: skip
    policy = script.load_policy(summary["run_dir"])
    obs = policy.make_env().reset()[0]
    assert summary["eval_return"] == 2 and summary["train_return"] < 1.8 and {policy(obs) for _ in range(20)} == {1}


@pytest.mark.parametrize("layer", [nn.Dropout, lambda: nn.BatchNorm1d(16)], ids=["dropout", "batch norm"])
def test_a_network_is_scored_in_eval_mode_and_trains_on_in_its_own(script, layer, monkeypatch):
    def with_layer(network, *shape):
        build(network, *shape)
        network.network.insert(len(network.network) - 1, layer())

    build = script.QNetwork.__init__
    monkeypatch.setattr(script.QNetwork, "__init__", with_layer)
    summary = script.train(small(script, run_dir="run", eval_frequency=60, eval_episodes=5, eval_epsilon=0.0))
    script.train(small(script, run_dir="unwatched"))
    policy = script.load_policy("run")
    obs = policy.make_env().reset()[0]
    assert same_weights("run", "unwatched") and np.array_equal(policy.q_values(obs), policy.q_values(obs))
    assert script.train(script.Args(evaluate="run", num_envs=1))["eval_returns"] == summary["eval_returns"]


def test_an_edited_encoding_is_not_rounded_to_bytes(monkeypatch):
    encode = dqn_vec.SeededEnv.encode
    monkeypatch.setattr(dqn_vec.SeededEnv, "encode", lambda env, obs: encode(env, obs) / 2)
    dqn_vec.train(dqn_vec.Args(env_id="FrozenLake-v1", total_timesteps=80, run_dir="run"))
    assert stored("run", "obs").max() == 0.5
