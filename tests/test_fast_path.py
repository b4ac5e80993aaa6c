"""The fast path gives the weights of the Python as written, and gives way to any code of the user's."""

import copy
import pickle
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from helpers import ALL_OPTIONS, ROOT, awkward, go_back, same_weights, scalars, small
from test_learning import agent_and_batch
from torch import nn

import dqn_vec
from dqn_vec_extras._common.programs import load_script
from dqn_vec_runtime.compiling import on_fast_path, products, replayed
from dqn_vec_runtime.compiling.direct import DirectCall
from dqn_vec_runtime.compiling.fast_path import FIRST_WAIT
from dqn_vec_runtime.compiling.recording import record, tensors_in

LONG = {"total_timesteps": 600, "train_frequency": 5}
SETTINGS = {
    "defaults": {},
    "options": ALL_OPTIONS | {"action_gap": 0.5, "normalize_rewards": True},
    "masks": {"env_id": awkward("Forbidden"), "action_masks": True},
    "evaluations": {"eval_frequency": 200, "save_best": True, "checkpoint_frequency": 200},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_weights_and_logs_are_those_of_the_python_as_written(script, name):
    settings = LONG | SETTINGS[name] | {"log_frequency": 50}
    settings |= {"random_shift": 2} if name == "options" and script is not dqn_vec else {}
    assert script.train(small(script, run_dir="fast", **settings))["fast_path"]
    assert not script.train(small(script, run_dir="plain", fast_path=False, **settings))["fast_path"]
    assert same_weights("fast", "plain")
    assert scalars("fast")["losses/td_loss"] == scalars("plain")["losses/td_loss"]


def test_large_products_keep_their_bits_whichever_library_makes_them(monkeypatch):
    monkeypatch.setattr(products, "is_onednn_quicker", torch.backends.mkldnn.is_available)
    settings = LONG | {"hidden_sizes": (120, 84, 600), "batch_size": 128, "buffer_size": 200}
    assert dqn_vec.train(small(dqn_vec, run_dir="fast", **settings))["fast_path"]
    dqn_vec.train(small(dqn_vec, run_dir="plain", fast_path=False, **settings))
    assert same_weights("fast", "plain")


def test_a_run_may_change_ways_when_it_resumes():
    dqn_vec.train(small(dqn_vec, run_dir="whole", **LONG))
    dqn_vec.train(small(dqn_vec, run_dir="run", checkpoint_frequency=400, **LONG))
    go_back("run")
    assert dqn_vec.train(dqn_vec.Args(resume="run", fast_path=False))["reproducible"] and same_weights("whole", "run")


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_print_in_a_copy_always_fires(is_edited, capsys):
    line = "        q = q.detach()\n"
    text = (ROOT / "dqn_vec.py").read_text()
    Path(f"copy_{is_edited}.py").write_text(text.replace(line, line + '        print("here")\n') if is_edited else text)
    mine = load_script(f"copy_{is_edited}.py")
    summary = mine.train(mine.Args(**vars(small(dqn_vec, **LONG))))
    assert summary["fast_path"] != is_edited
    assert capsys.readouterr().out.count("here") == (summary["updates"] if is_edited else 0)


def test_a_subclass_gets_its_python(monkeypatch):
    monkeypatch.setattr(dqn_vec, "Agent", type("Mine", (dqn_vec.Agent,), {"__module__": __name__}))
    assert not dqn_vec.train(small(dqn_vec, **LONG))["fast_path"]


def spy_on(home, name, seen, monkeypatch):
    usual = getattr(home, name)
    monkeypatch.setattr(home, name, lambda *given, **named: seen() and usual(*given, **named), raising=False)


INTRUSIONS = {
    "the agent's class": lambda agent, seen, patch: spy_on(dqn_vec.Agent, "loss", seen, patch),
    "the update itself": lambda agent, seen, patch: spy_on(dqn_vec.Agent, "gradient_step", seen, patch),
    "the agent": lambda agent, seen, patch: spy_on(agent, "loss", seen, patch),
    "a helper": lambda agent, seen, patch: spy_on(dqn_vec, "only_legal", seen, patch),
    "torch": lambda agent, seen, patch: spy_on(torch.nn.functional, "mse_loss", seen, patch),
    "the optimizer": lambda agent, seen, patch: spy_on(agent.optimizer, "step", seen, patch),
    "a layer": lambda agent, seen, patch: spy_on(agent.q_network.network[0], "forward", seen, patch),
    "a layer's hook": lambda agent, seen, patch: agent.q_network.register_forward_pre_hook(lambda *_: seen() and None),
    "a weight's hook": lambda agent, seen, patch: agent.params[0].register_hook(lambda _: seen() and None),
    "an optimizer's hook": lambda agent, seen, patch: agent.optimizer.register_step_post_hook(seen),
    "a mock": lambda agent, seen, patch: (
        seen.configure_mock(side_effect=dqn_vec.only_legal), patch.setattr(dqn_vec, "only_legal", seen)
    ),
}  # fmt: skip


def update_until_direct(agent, batch, is_on):
    for _ in range(FIRST_WAIT + 3):
        agent.update(batch, 100)
    assert is_on()


@pytest.mark.parametrize("place", INTRUSIONS)
def test_a_patch_or_a_hook_in_mid_run_fires_at_every_update(place, monkeypatch):
    agent, batch = agent_and_batch(dqn_vec)
    seen = Mock()
    agent.params[0].register_hook(print).remove()  # which leaves an empty dict of hooks behind
    with on_fast_path(agent) as is_on:
        update_until_direct(agent, batch, is_on)
        INTRUSIONS[place](agent, seen, monkeypatch)
        for _ in range(100):
            agent.update(batch, 100)
    assert seen.call_count == 100


def test_a_debugger_sees_every_call_of_the_loss():
    agent, batch = agent_and_batch(dqn_vec)
    names = []
    with on_fast_path(agent) as is_on:
        update_until_direct(agent, batch, is_on)
        sys.settrace(lambda frame, *_: names.append(frame.f_code.co_name))
        try:
            for _ in range(30):
                agent.update(batch, 100)
        finally:
            sys.settrace(None)
    assert names.count("loss") == 30


CHANGES = {
    "a setting": lambda agent: setattr(agent.args, "huber", True),
    "an option": lambda agent: agent.optimizer.param_groups[0].update(eps=0.1),
    "a loaded state": lambda agent: agent.load_state_dict(copy.deepcopy(agent.state_dict())),
    "a frozen weight": lambda agent: agent.params[0].requires_grad_(False),
    "other data": lambda agent: setattr(agent.params[0], "data", agent.params[0].data * 2),
    "a layer": lambda agent: agent.q_network.network.__setitem__(1, nn.Tanh()),
    "the target": lambda agent: setattr(agent, "target_network", copy.deepcopy(agent.q_network)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_change_in_mid_run_takes_effect_at_once(change, device):
    (plain, batch), (agent, _) = (agent_and_batch(dqn_vec, torch.device(device)) for _ in range(2))
    with on_fast_path(agent) as is_on:
        for learner in (plain, agent):
            for count in range(150):
                if count == 50:
                    CHANGES[change](learner)
                learner.update(batch._replace(returns=batch.returns + count), 100)
        assert is_on()
    assert all(map(torch.equal, agent.params, plain.params))
    assert torch.equal(agent.params[-1].grad, plain.params[-1].grad)


def test_copies_of_the_agent_are_plain_and_use_their_own_networks():
    agent, batch = agent_and_batch(dqn_vec)
    with on_fast_path(agent) as is_on:
        update_until_direct(agent, batch, is_on)
        for twin in (copy.copy(agent), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
            twin.q_network = agent.target_network
            assert type(twin) is dqn_vec.Agent
            assert torch.equal(twin.q_values(batch.obs), agent.target_network(batch.obs))
        assert torch.equal(type(agent).q_values(agent, batch.obs), agent.q_values(obs=batch.obs))
    assert type(agent) is dqn_vec.Agent


@pytest.mark.parametrize("fault", ["a missing name", "an error", "other values"])
def test_if_anything_about_it_fails_the_run_goes_on_in_silence(fault, monkeypatch, capsys):
    dqn_vec.train(small(dqn_vec, run_dir="plain", fast_path=False, **LONG))
    if fault == "a missing name":
        monkeypatch.setitem(sys.modules, "dqn_vec_runtime.compiling.fast_path", None)
    elif fault == "an error":
        monkeypatch.setattr(DirectCall, "__init__", Mock(side_effect=RuntimeError))
    else:
        call = DirectCall.__call__
        monkeypatch.setattr(DirectCall, "__call__", lambda direct, inputs: call(direct, [x * 0 for x in inputs]))
    assert not dqn_vec.train(small(dqn_vec, run_dir="run", **LONG))["fast_path"]
    assert same_weights("plain", "run") and not capsys.readouterr().err


class PretendGraph:
    """Like a CUDA graph, it gives the same tensors at each call, with new values."""

    def __init__(self, kernel, inputs, stream):
        self.kernel = kernel
        self.results = None

    def __call__(self, inputs):
        fresh = self.kernel(inputs)
        self.results = self.results or fresh
        for kept, new in zip(self.results, fresh, strict=True):
            torch._foreach_copy_(kept, new)
        return self.results


def assert_same_updates(call, agent, plain, batch):
    """The results and gradients of all three updates are compared only at the end."""
    ours, theirs = [], []
    for shift in range(3):
        shifted = batch._replace(returns=batch.returns + shift)
        ours.append([call(tensors_in(shifted)), [weight.grad for weight in agent.params]])
        theirs.append([plain.gradient_step(shifted), [weight.grad for weight in plain.params]])
    torch.testing.assert_close((ours, agent.params), (theirs, plain.params), atol=0, rtol=0)


def test_the_call_that_replays_a_graph_gives_the_same_weights_and_leaves_earlier_results_alone(monkeypatch):
    monkeypatch.setattr(replayed, "CudaGraph", PretendGraph)
    (plain, batch), (agent, _) = (agent_and_batch(dqn_vec, **ALL_OPTIONS) for _ in range(2))
    plain.gradient_step(batch), agent.gradient_step(batch)
    recording = record(agent.gradient_step, batch)
    call = replayed.ReplayedCall(recording, tensors_in(batch), stream=None)
    assert_same_updates(call, agent, plain, batch)


@pytest.mark.parametrize(("free_bytes", "expected"), [(1e9, True), (3e8, False)])
def test_a_graph_is_recorded_only_where_the_gpu_has_room_for_it(free_bytes, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 7e9)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 7.1e9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 8e9))
    assert replayed.has_room(torch.device("cuda", 0)) == expected
