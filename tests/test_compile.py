"""--compile. Most tests stop short of Inductor, and run the traced graph as it is."""

import copy
import importlib
import shutil
import sys
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import ALL_OPTIONS, awkward, go_back, newest_checkpoint, one_script, same_weights, small
from test_learning import agent_and_batch
from torch import nn

import dqn_vec
from dqn_vec_runtime.compiling import compile_agent, products
from dqn_vec_runtime.compiling.comparison import ComparedUpdate
from dqn_vec_runtime.compiling.cuda_graphs import CudaGraph
from dqn_vec_runtime.compiling.kernels import build_kernel
from dqn_vec_runtime.compiling.method import CompiledMethod
from dqn_vec_runtime.compiling.tracing import trace


@pytest.mark.xdist_group("inductor")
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

    graph, held, _ = trace(gradients, torch.randn(32, width), [])
    x = torch.randn(32, width)
    torch.testing.assert_close(graph(x, *held), gradients(x))
    assert "addmm" not in graph.code and "rsqrt.default" not in graph.code


def test_a_layer_norm_in_bf16_can_be_traced():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 20), nn.LayerNorm(20))

    def gradients(x):
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(x).float().relu().mean()
        return list(torch.autograd.grad(loss, list(network.parameters())))

    graph, held, _ = trace(gradients, torch.randn(32, 8), [])
    x = torch.randn(32, 8)
    torch.testing.assert_close(graph(x, *held), gradients(x), atol=0.01, rtol=0.01)


@pytest.mark.parametrize(("hidden_sizes", "stored"), [((20, 20), 0), ((40, 40), 2)])
def test_adams_two_corrections_are_stored_only_for_large_layers(hidden_sizes, stored, traced_only):
    agent, batch = agent_and_batch(dqn_vec, hidden_sizes=hidden_sizes)
    compile_agent(agent, batch, {"agent": agent})
    assert sum("realize" in str(node.target) for node in agent.gradient_step.trace.graph.graph.nodes) == stored


def test_a_fresh_run_with_masks_compiles(script, traced_only):
    assert script.train(small(script, env_id=awkward("Forbidden"), action_masks=True, compile=True))["compiled"]


@pytest.mark.xdist_group("inductor")
def test_without_a_compiler_it_says_so_and_trains(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    dqn_vec.train(small(dqn_vec, run_dir="plain"))
    with importlib.import_module("torch._inductor.config").patch({"cpp.cxx": ("no-such-compiler",)}):
        assert not dqn_vec.train(small(dqn_vec, run_dir="run", compile=True))["compiled"]
    assert "C++ compiler" in capsys.readouterr().err and same_weights("plain", "run")


@pytest.mark.xdist_group("inductor")
def test_a_kept_kernel_needs_no_compiler_and_a_stale_or_damaged_one_is_never_loaded(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(products, "is_onednn_quicker", torch.backends.mkldnn.is_available)
    weight, x = torch.randn(256, 256), torch.randn(64, 256)

    def kernel_for(scale, example=x):
        graph, held, _ = trace(lambda given: given.mm(weight).relu() * scale, example, [])
        return build_kernel(graph, [example, *held])

    kernel_for(2)
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", Mock(side_effect=LookupError))
    torch.testing.assert_close(kernel_for(2)([x, weight]), [2 * x.mm(weight).relu()], atol=1e-3, rtol=0)
    for other in (partial(kernel_for, 3), partial(kernel_for, 2, x.repeat(2, 1))):
        pytest.raises(LookupError, other)
    [library] = tmp_path.glob("dqn-vec/kernels/*")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "another"})
        pytest.raises(LookupError, kernel_for, 2)
    damaged = library.read_bytes()[:-1] + b"?"
    library.unlink()  # this process has the old file mapped
    library.write_bytes(damaged)
    pytest.raises(LookupError, kernel_for, 2)


def test_all_tensor_work_is_graphs_that_change_only_tensors_which_stay_in_place(script, traced_only, monkeypatch):
    """Which is what a CUDA graph needs: no reading back, and nothing written to the batch."""
    agent, batch = agent_and_batch(script, **ALL_OPTIONS)
    compile_agent(agent, batch, {"agent": agent})
    for _ in range(2):  # the first makes the optimizer's state, and the second is made both ways
        agent.update(batch, 100)
    methods, obs = [agent.gradient_step, agent.q_values, agent.q_network.norm.observe], batch.obs[:4].numpy()
    addresses = [[tensor.data_ptr() for tensor in method.watch.held_tensors()] for method in methods]
    before = agent.params[0].clone(), [tensor.clone() for tensor in batch[:5]]
    monkeypatch.setattr(script.QNetwork, "forward", None)
    for method in methods:
        method.method = None
        assert not [node for node in method.trace.graph.graph.nodes if "local_scalar" in str(node.target)]
    agent.observe(obs), agent.update(batch, 150), agent.sync_target(), agent.act(obs, 0.0)
    assert addresses == [[tensor.data_ptr() for tensor in method.watch.held_tensors()] for method in methods]
    assert not torch.equal(agent.params[0], before[0]) and all(map(torch.equal, batch[:5], before[1]))
    assert agent.q_network.norm.count == 4


class PretendCuda:
    """CUDA graphs as torch 2.12 to 2.14 have them: recording runs nothing, a replay reuses the recorded tensors, a
    graph that is destroyed frees its stream's workspace, and a capture that fails leaves its stream current."""

    def __init__(self, monkeypatch):
        self.current, self.recording, self.fails, self.recordings = "main", None, False, 0
        self.workspaces = {}  # by stream
        pretend = self

        class Graph:
            stream = None

            def replay(self):
                assert self.workspace is pretend.workspaces.get(self.stream), "an illegal memory access"
                self.outputs[:] = self.run()

            def __del__(self):
                pretend.workspaces.pop(self.stream, None)

        monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: Mock(device=device))
        monkeypatch.setattr(torch.cuda, "graph", self.capture)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: self.current)
        monkeypatch.setattr(torch.cuda, "set_stream", lambda stream: setattr(self, "current", stream))

    @contextmanager
    def capture(self, graph, stream, capture_error_mode="global"):
        before, self.current, self.recording = self.current, stream, graph
        graph.stream, graph.workspace = stream, self.workspaces.setdefault(stream, object())
        try:
            yield
        finally:
            self.recording = None
        if self.fails:
            raise RuntimeError("operation not permitted when stream is capturing")
        self.current = before
        self.recordings += 1

    def put_under(self, method):
        def record(tensors):
            self.recording.run, self.recording.outputs = partial(kernel, tensors), []
            return self.recording.outputs

        kernel = method.kernel
        inputs = [torch.empty(shape, dtype=dtype) for shape, dtype in method.shapes]
        method.kernel = CudaGraph(record, inputs, torch.cuda.Stream("cpu"))


@pytest.mark.parametrize("fails", [False, True])
def test_cuda_graphs_get_each_batch_and_survive_being_recorded_again(fails, traced_only, monkeypatch, capsys):
    (plain, batch), (agent, _), cuda = agent_and_batch(dqn_vec), agent_and_batch(dqn_vec), PretendCuda(monkeypatch)
    compile_agent(agent, batch, {"agent": agent})
    cuda.put_under(agent.gradient_step), cuda.put_under(agent.q_values)
    for scale in range(8):
        if scale == 4:  # the optimizer's tensors move, so the update's graph is recorded again, and acting's is not
            agent.load_state_dict(copy.deepcopy(agent.state_dict()))
            cuda.fails = fails
        for learner in (plain, agent):
            learner.update(batch._replace(returns=batch.returns * scale), 100)
        torch.testing.assert_close(agent.q_values(batch.obs[:4]), plain.q_values(batch.obs[:4]))
    torch.testing.assert_close((agent.params, agent.metrics), (plain.params, plain.metrics))
    assert (cuda.recordings, cuda.current) == (3 - fails, "main")
    assert ("could not be recorded" in capsys.readouterr().err) == fails


@pytest.mark.parametrize("changed_at", [50, 100])
def test_an_edit_that_tracing_misses_is_caught_by_a_comparison(changed_at, traced_only, monkeypatch, capsys):
    """A value in a dict is read while tracing, and has another value by the first comparison or by the second."""
    knobs, loss, update = {"scale": 1.0}, dqn_vec.Agent.loss, dqn_vec.Agent.update

    def turn_and_update(agent, batch, step):
        knobs["scale"] = 3.0 if step >= changed_at else 1.0
        return update(agent, batch, step)

    monkeypatch.setattr(dqn_vec.Agent, "loss", lambda agent, batch: (knobs["scale"] * loss(agent, batch)[0], {}))
    monkeypatch.setattr(dqn_vec.Agent, "update", turn_and_update)
    assert not dqn_vec.train(small(dqn_vec, run_dir="run", compile=True))["compiled"]
    [warning] = capsys.readouterr().err.splitlines()
    dqn_vec.train(small(dqn_vec, run_dir="plain"))
    assert "on the same batch" in warning and same_weights("plain", "run") == (changed_at == 50)


def test_python_state_that_an_update_changes_is_not_left_behind(traced_only, monkeypatch, capsys):
    class Counting(dqn_vec.Agent):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.seen = {"rows": 0}

        def loss(self, batch):
            self.seen["rows"] += len(batch.obs)
            return super().loss(batch)

        def state_dict(self):
            return super().state_dict() | self.seen

        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.seen["rows"] = state["rows"]

    monkeypatch.setattr(dqn_vec, "Agent", Counting)
    dqn_vec.train(small(dqn_vec, run_dir="run", compile=True))
    assert "changes agent.rows" in capsys.readouterr().err and newest_checkpoint("run")["agent"]["rows"] == 20 * 4


def test_the_comparison_leaves_no_trace_even_in_a_network_that_draws_noise(traced_only, monkeypatch):
    forward = dqn_vec.QNetwork.forward
    monkeypatch.setattr(dqn_vec.QNetwork, "forward", lambda net, obs: (q := forward(net, obs)) + torch.randn_like(q))
    assert dqn_vec.train(small(dqn_vec, run_dir="compared", compile=True))["compiled"]
    monkeypatch.setattr(ComparedUpdate, "run", CompiledMethod.run)
    dqn_vec.train(small(dqn_vec, run_dir="trusted", compile=True))
    assert same_weights("compared", "trusted")


def test_a_private_name_that_torch_has_dropped_costs_only_the_compiling(monkeypatch, capsys):
    for name in [name for name in sys.modules if name.startswith("dqn_vec_runtime.compiling.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("torch._inductor.test_operators.realize")
    assert not dqn_vec.train(small(dqn_vec, compile=True))["compiled"]
    assert "realize" in capsys.readouterr().err


def test_a_compiled_network_can_be_copied(traced_only):
    assert dqn_vec.train(small(dqn_vec, compile=True, normalize_obs=True, save_best=True))["best_step"]


@one_script
def test_a_changed_shape_or_value_is_named_and_the_result_is_still_right(script, traced_only, capsys):
    for change, words in [("shape", "shapes changed from"), ("huber", "'huber' changed"), ("frozen", "frozen")]:
        (plain, batch), (agent, _) = agent_and_batch(script), agent_and_batch(script)
        compile_agent(agent, batch, {"agent": agent})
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
    compile_agent(agent, batch, {"agent": agent})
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
