"""The shortcuts that part 2 takes without --compile change no result, whatever is done to the network."""

import copy
import pickle

import pytest
import torch
from helpers import same_weights, small
from test_learning import agent_and_batch
from torch import nn
from torch.nn.utils import parametrizations, prune

import dqn_vec


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def tensor_as_weight(network):
    weight = network.network[0].weight.detach() * 2
    del network.network[0].weight
    network.network[0].weight = weight


CHANGES = {
    "forward hook": lambda q: q.network[0].register_forward_hook(lambda layer, inputs, output: output * 2),
    "pre-hook": lambda q: q.network[1].register_forward_pre_hook(lambda layer, inputs: -inputs[0]),
    "backward hook": lambda q: q.network[2].register_full_backward_hook(lambda layer, grads, _: (-grads[0],)),
    "backward pre-hook": lambda q: q.network[2].register_full_backward_pre_hook(lambda layer, grads: (-grads[0],)),
    "hook on the whole": lambda q: q.network.register_forward_hook(lambda layer, inputs, output: output * 2),
    "forward of its own": lambda q: setattr(q.network[1], "forward", torch.tanh),
    "forward of the whole": lambda q: setattr(q.network, "forward", q.network[0].forward),
    "subclass": lambda q: setattr(q.network[0], "__class__", Doubled),
    "another layer": lambda q: q.network.append(nn.Tanh()),
    "another whole": lambda q: setattr(q, "network", nn.Sequential(*q.network, nn.Tanh())),
    "no bias": lambda q: setattr(q.network[0], "bias", None),
    "pruning": lambda q: prune.l1_unstructured(q.network[0], "weight", 0.5),
    "parametrization": lambda q: parametrizations.spectral_norm(q.network[0]),
    "a tensor as weight": tensor_as_weight,
}


def gradients(agent, batch):
    agent.update(batch, 100)
    return torch.cat([param.grad.ravel() for param in agent.params if param.grad is not None]).tolist()


def take_shortcuts(agent):
    dqn_vec.skip_layer_calls(agent)
    dqn_vec.skip_backward_checks(agent)
    dqn_vec.skip_bookkeeping(agent.optimizer)


def test_a_run_takes_them_and_trains_the_same_weights(script, monkeypatch):
    calls, forward = [], nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", lambda layer, x: calls.append(layer) or forward(layer, x))
    backwards, backward = [], torch.autograd.backward
    monkeypatch.setattr(torch.autograd, "backward", lambda *a, **options: backwards.append(backward(*a, **options)))
    assert not script.train(small(script, layer_norm=True, run_dir="short"))["compiled"]
    assert not calls and not backwards
    for name in ("skip_layer_calls", "skip_backward_checks", "skip_bookkeeping"):
        monkeypatch.setattr(script, name, lambda _: None)
    script.train(small(script, layer_norm=True, run_dir="plain"))
    assert calls and backwards and same_weights("short", "plain")


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_network_has_its_usual_effect(change):
    def three_gradients(*steps):
        agent, batch = agent_and_batch(dqn_vec)
        for step in steps:
            step(agent)
        return [gradients(agent, batch) for _ in range(3)]

    def edit(agent):
        CHANGES[change](agent.q_network)

    assert three_gradients(take_shortcuts, edit) == three_gradients(edit, take_shortcuts) == three_gradients(edit)
    assert three_gradients(edit) != three_gradients()


@pytest.mark.parametrize("hook_comes_first", [False, True])
def test_a_global_hook_sees_every_layer(hook_comes_first):
    (agent, batch), seen = agent_and_batch(dqn_vec), []
    if not hook_comes_first:
        take_shortcuts(agent)
    with nn.modules.module.register_module_forward_pre_hook(lambda module, _: seen.append(module)):
        take_shortcuts(agent)
        agent.q_values(batch.obs)
    assert seen == list(agent.q_network.modules())


def test_the_network_can_still_be_copied_compiled_and_given_other_weights():
    agent, batch = agent_and_batch(dqn_vec)
    take_shortcuts(agent)
    network, expected = agent.q_network, agent.q_values(batch.obs)
    assert torch.equal(torch.compile(network, backend="eager", fullgraph=True)(batch.obs), expected)
    zeros = {name: torch.zeros_like(param) for name, param in network.named_parameters()}
    assert not torch.func.functional_call(network, zeros, batch.obs).any()
    twin = copy.deepcopy(network)
    network.load_state_dict(zeros)
    assert torch.equal(twin(batch.obs), expected) and b"call_layers" not in pickle.dumps(network)


def twice(loss):
    loss.backward(retain_graph=True)
    loss.backward()


def hooked(loss):
    loss.register_hook(torch.neg)
    loss.backward()


def hooked_in_place(loss):
    loss.register_hook(torch.Tensor.neg_)
    loss.backward()


def in_a_mode(loss):
    class Tripling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), options=None):
            return (3 * arguments[0]).backward()

    with Tripling():
        loss.backward()


BACKWARDS = {
    "twice": twice,
    "hooked": hooked,
    "hooked in place": hooked_in_place,
    "in a mode": in_a_mode,
    "with a gradient": lambda loss: loss.backward(torch.tensor(2.0)),
    "scaled": lambda loss: (2 * loss).backward(),
    "scaled in place": lambda loss: loss.mul_(2).backward(),
    "as a function": lambda loss: torch.autograd.backward([loss, loss]),
}


@pytest.mark.parametrize("way", BACKWARDS)
def test_any_other_backward_pass_has_its_usual_effect(way, monkeypatch):
    def gradient(backward, prepare=id):
        agent, batch = agent_and_batch(dqn_vec)
        prepare(agent)
        backward(agent.loss(batch)[0])
        return agent.params[0].grad.tolist()

    monkeypatch.setattr(dqn_vec.QuickLoss, "ONE", torch.ones(()))
    first, second = (gradient(BACKWARDS[way], take_shortcuts) for _ in range(2))
    assert first == second == gradient(BACKWARDS[way]) != gradient(torch.Tensor.backward)


def test_a_wrong_backward_pass_gets_torchs_own_error(monkeypatch):
    agent, batch = agent_and_batch(dqn_vec)
    take_shortcuts(agent)
    with pytest.raises(RuntimeError, match="does not require grad"), torch.no_grad():
        agent.gradient_step(batch)
    with pytest.warns(UserWarning), pytest.raises(RuntimeError, match="nan"), torch.autograd.detect_anomaly():
        agent.gradient_step(batch._replace(returns=batch.returns * torch.nan))
    monkeypatch.setattr(dqn_vec.Agent, "loss", lambda self, batch: (self.q_network(batch.obs), {}))
    with pytest.raises(RuntimeError, match="only for scalar outputs"):
        agent.gradient_step(batch)


def test_the_agent_can_still_be_copied_and_its_loss_compiled():
    agent, batch = agent_and_batch(dqn_vec)
    take_shortcuts(agent)
    twin = copy.deepcopy(agent)
    loss, metrics = twin.loss(batch)
    loss.backward()
    assert agent.params[0].grad is None and twin.params[0].grad.any()
    assert {type(value) for value in [loss + 1, *metrics.values()]} == {torch.Tensor}
    assert torch.compile(agent.loss, backend="eager", fullgraph=True)(batch)[0] == loss


def test_a_loss_that_was_assigned_to_the_agent_stays():
    agent, _ = agent_and_batch(dqn_vec)
    agent.loss = own = nn.MSELoss()
    take_shortcuts(agent)
    assert agent.loss is own
