"""Ordinary edits to a copy of a script work: uncompiled, with --compile, across a resume and with --evaluate."""

import importlib
import re
import shutil
import sys
from collections import OrderedDict
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
from helpers import ROOT, go_back, newest_checkpoint, same_weights, small
from torch import nn


class Noisy(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.sigma = nn.Parameter(torch.full((outputs,), 0.1))

    def forward(self, x):
        self.noise = torch.randn_like(self.sigma)
        return super().forward(x) + self.sigma * self.noise


def train_resume_and_evaluate(script, args, capsys):
    """Returns the weights after the first two steps, before any update, and at the end."""
    summary = script.train(script.Args(**asdict(args) | {"checkpoint_frequency": 8, "keep_checkpoints": 99}))
    shutil.copytree("run", "resumed")
    go_back("resumed", 2)
    script.main(["--resume", "resumed"])
    assert same_weights("run", "resumed") and summary["compiled"] == args.compile
    assert script.train(script.Args(evaluate="run"))["eval_returns"] == summary["eval_returns"]
    assert "warning" not in capsys.readouterr().err
    first = torch.load(script.list_checkpoints(Path("run"))[0])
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


@pytest.mark.parametrize("compiled", [False, True])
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
    section = (ROOT / "docs/changing-the-algorithm.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    source, name = Path(script.__file__).read_text(), f"my_{script.__name__}"
    for diff in re.findall(r"```diff\n(.*?)```", section, re.DOTALL):
        old, new = ("".join(line[1:] or "\n" for line in re.findall(f"(?m)^[ {sign}].*\n|^\n", diff)) for sign in "-+")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path(f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop(name, None)
    copy = importlib.import_module(name)
    copy.build_kernel = script.build_kernel
    return copy


@pytest.mark.parametrize("compiled", [False, True])
def test_the_docs_dueling_heads(script, compiled, traced_only, monkeypatch, capsys):
    mine = edited_copy(script, "Dueling heads", monkeypatch)
    args = mine.Args(**asdict(small(script, compile=compiled, total_timesteps=80, run_dir="run")), dueling=True)
    first, last = train_resume_and_evaluate(mine, args, capsys)
    [value] = [name for name in first if name.endswith("value.weight")]
    assert not torch.equal(first[value], last[value])
    with pytest.raises(mine.UserError, match="--dueling cannot change"):
        mine.train(mine.Args(resume="run", dueling=False))


@pytest.mark.parametrize("compiled", [False, True])
def test_the_docs_other_optimizer(script, compiled, traced_only, monkeypatch, capsys):
    mine = edited_copy(script, "Another optimizer", monkeypatch)
    args = small(script, compile=compiled, total_timesteps=80, anneal_lr=True, run_dir="run")
    first, last = train_resume_and_evaluate(mine, args, capsys)
    assert not any(torch.equal(first[name], last[name]) for name in first)
    assert (0, "square_avg") in newest_checkpoint("run")["agent"]["optimizer_keys"]
