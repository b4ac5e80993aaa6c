"""--compile. Most tests stop short of Inductor, and run the traced graph as it is."""

import importlib
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ALL_OPTIONS, awkward, go_back, newest_checkpoint, same_weights, small
from test_learning import agent_and_batch
from torch import nn

import dqn_vec


def test_through_the_real_compiler_the_schedule_resume_and_results_hold(script, capsys):
    options = ALL_OPTIONS if script is dqn_vec else {}
    script.train(small(script, run_dir="plain", total_timesteps=120, **options))
    summary = script.train(small(script, run_dir="whole", total_timesteps=120, compile=True, **options))
    script.train(small(script, run_dir="busy", total_timesteps=120, compile=True, log_frequency=7, eval_frequency=30,
                       checkpoint_frequency=70, **options))  # fmt: skip
    shutil.copytree("busy", "resumed")
    go_back("resumed")
    script.main(["--resume", "resumed"])
    assert summary["compiled"] and "warning" not in capsys.readouterr().err
    assert same_weights("whole", "busy") and same_weights("whole", "resumed")
    ours, plain = (newest_checkpoint(name)["agent"] for name in ("whole", "plain"))
    assert ours["counts"] == plain["counts"]
    torch.testing.assert_close(ours["q_network"], plain["q_network"], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("width", [3, 15, 16, 40])
def test_the_forms_for_a_cpu_give_the_same_gradients(width):
    torch.manual_seed(0)
    bare_norm = nn.LayerNorm(width, eps=0.1, elementwise_affine=False)
    network = nn.Sequential(nn.Linear(width, 20), nn.LayerNorm(20), nn.Linear(20, width), bare_norm)

    def gradients(x):
        return list(torch.autograd.grad((network(x) + 9).rsqrt().mul(x).sum(), list(network.parameters())))

    graph, held, _ = dqn_vec.trace(gradients, torch.randn(32, width), [])
    x = torch.randn(32, width)
    torch.testing.assert_close(graph(x, *held), gradients(x))
    assert "addmm" not in graph.code and "rsqrt.default" not in graph.code


@pytest.mark.parametrize(("hidden_sizes", "stored"), [((20, 20), 0), ((40, 40), 2)])
def test_adams_two_corrections_are_stored_only_for_large_layers(hidden_sizes, stored, traced_only):
    agent, batch = agent_and_batch(dqn_vec, hidden_sizes=hidden_sizes)
    agent.compile(batch)
    assert sum("realize" in str(node.target) for node in agent.gradient_step.graph.graph.nodes) == stored


def test_a_fresh_run_with_masks_compiles(script, traced_only):
    assert script.train(small(script, env_id=awkward("Forbidden"), action_masks=True, compile=True))["compiled"]


def test_without_a_compiler_it_says_so_and_trains(capsys):
    dqn_vec.train(small(dqn_vec, run_dir="plain"))
    with importlib.import_module("torch._inductor.config").patch({"cpp.cxx": ("no-such-compiler",)}):
        assert not dqn_vec.train(small(dqn_vec, run_dir="run", compile=True))["compiled"]
    assert "C++ compiler" in capsys.readouterr().err and same_weights("plain", "run")


def test_all_tensor_work_is_graphs_that_change_only_tensors_which_stay_in_place(script, traced_only, monkeypatch):
    """Which is what a CUDA graph needs: no reading back, and nothing written to the batch."""
    agent, batch = agent_and_batch(script, **ALL_OPTIONS)
    agent.compile(batch)
    agent.update(batch, 100)  # the first makes the optimizer's state
    methods, obs = [agent.gradient_step, agent.q_values, agent.q_network.norm.observe], batch.obs[:4].numpy()
    addresses = [[tensor.data_ptr() for tensor in method.held()] for method in methods]
    before = agent.params[0].clone(), [tensor.clone() for tensor in batch[:5]]
    monkeypatch.setattr(script.QNetwork, "forward", None)
    for method in methods:
        method.method = None
        assert not [node for node in method.graph.graph.nodes if "local_scalar" in str(node.target)]
    agent.observe(obs), agent.update(batch, 150), agent.sync_target(), agent.act(obs, 0.0)
    assert addresses == [[tensor.data_ptr() for tensor in method.held()] for method in methods]
    assert not torch.equal(agent.params[0], before[0]) and all(map(torch.equal, batch[:5], before[1]))
    assert agent.q_network.norm.count == 4


def test_a_cuda_graph_is_recorded_once_and_gets_each_new_batch(traced_only, monkeypatch):
    """With a stand-in that, like a CUDA graph, runs nothing while it records and later reuses the same tensors."""
    (plain, batch), (agent, _), recordings = agent_and_batch(dqn_vec), agent_and_batch(dqn_vec), []
    agent.compile(batch)
    step, kernel, results = agent.gradient_step, agent.gradient_step.kernel, []

    def replay():
        results[:] = kernel(recordings[-1])

    step.is_cuda, step.kernel = True, lambda tensors: recordings.append(tensors) or results
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=replay))
    monkeypatch.setattr(torch.cuda, "graph", nullcontext)
    for scale in range(5):
        for learner in (plain, agent):
            learner.update(batch._replace(returns=batch.returns * scale), 100)
    torch.testing.assert_close((agent.params, agent.metrics), (plain.params, plain.metrics))
    assert len(recordings) == 1


def test_a_compiled_network_can_be_copied(traced_only):
    assert dqn_vec.train(small(dqn_vec, compile=True, normalize_obs=True, save_best=True))["best_step"]


def test_a_changed_shape_or_value_is_named_and_the_result_is_still_right(script, traced_only, capsys):
    for change, words in [("shape", "shapes changed from"), ("huber", "'huber' changed"), ("frozen", "frozen")]:
        (plain, batch), (agent, _) = agent_and_batch(script), agent_and_batch(script)
        agent.compile(batch)
        for learner in (plain, agent):
            learner.update(batch, 100)
            learner.args.huber = change == "huber"
            learner.params[0].requires_grad_(change != "frozen")
            for _ in range(2):
                learner.update(script.Batch(*(part[:3] for part in batch[:5])) if change == "shape" else batch, 100)
        [warning] = capsys.readouterr().err.splitlines()
        assert words in warning and all(map(torch.equal, agent.params, plain.params))


@pytest.mark.parametrize("change", [lambda weight: weight.repeat(2, 1), lambda weight: weight.t().contiguous().t()])
def test_a_weight_of_another_size_or_layout_never_reaches_the_kernel(change, traced_only, capsys):
    """The kernel does not check its inputs, and would read past their end."""
    agent, batch = agent_and_batch(dqn_vec)
    agent.compile(batch)
    last, agent.q_values.kernel = agent.q_network.network[-1], None
    last.weight.data = change(last.weight.data)
    last.bias.data = torch.ones(len(last.weight))
    assert torch.equal(agent.q_values(batch.obs[:4]), agent.q_network(batch.obs[:4]))
    assert "changed in shape, layout or type" in capsys.readouterr().err


EDITS = {
    "item()": lambda agent, loss: loss / loss.item(),
    "numpy()": lambda agent, loss: loss * float(loss.detach().numpy()),
    "bool()": lambda agent, loss: loss if loss > 0 else -loss,
    "a Python value that changes": lambda agent, loss: loss * np.random.rand(),
    "keep it in a tensor": lambda agent, loss: loss * (1 + (agent.updates > 5)),
    "self.latest": lambda agent, loss: setattr(agent, "latest", loss.detach()) or loss,
}


@pytest.mark.parametrize("cause", EDITS)
def test_what_a_graph_cannot_hold_is_named_and_training_goes_on(cause, traced_only, monkeypatch, capsys):
    loss, settings = dqn_vec.Agent.loss, (torch._dynamo.config.get_config_copy(), torch.compiler.is_compiling())
    monkeypatch.setattr(dqn_vec.Agent, "loss", lambda agent, batch: (EDITS[cause](agent, loss(agent, batch)[0]), {}))
    dqn_vec.train(small(dqn_vec, run_dir="plain"))
    assert not dqn_vec.train(small(dqn_vec, run_dir="run", compile=True))["compiled"]
    [warning] = capsys.readouterr().err.splitlines()
    assert cause in warning and "C++" not in warning and same_weights("plain", "run")
    assert settings == (torch._dynamo.config.get_config_copy(), torch.compiler.is_compiling())
