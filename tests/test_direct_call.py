"""A direct call gives the bits of the function that was recorded, however its tensors share their memory."""

import copy
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from test_fast_path import assert_same_updates, update_until_direct
from test_learning import agent_and_batch

import dqn_vec
from dqn_vec_runtime.compiling import direct, interpreter, on_fast_path
from dqn_vec_runtime.compiling.exact_rewrites import EXACT_REWRITES
from dqn_vec_runtime.compiling.recording import record

# Each takes two square tensors and gives one: a new one, a view, or one that it has written to.
STEPS = {
    "a sum": lambda x, y: x + y,
    "arithmetic with numbers": lambda x, y: (x * 0.3 + 1e-3) / 7 - 2,
    "the same in place": lambda x, y: x.mul_(0.3).add_(1, alpha=0.1).div_(7),
    "whole numbers": lambda x, y: (x.long() * 3 + 1) / 7,
    "a product": lambda x, y: (x @ y).tanh(),
    "a dense layer": lambda x, y: torch.addmm(y[0], x, y).relu_(),
    "a transpose": lambda x, y: x.t(),
    "a copy if need be": lambda x, y: x.contiguous(),
    "a reshape": lambda x, y: x.reshape(-1).view(x.shape),
    "halves": lambda x, y: torch.cat(x.split(2)[::-1]),
    "a change in place": lambda x, y: x.add_(y.sin()),
    "a change to a row": lambda x, y: (x[1].mul_(2), x)[1],
    "a reshape in place": lambda x, y: (x + y).unsqueeze_(0)[0],
    "ones": lambda x, y: torch.ones_like(x),
    "zeros that are written to": lambda x, y: x.new_zeros(x.shape).add_(y),
    "zeros that are written to through an alias": lambda x, y: torch.zeros_like(x).unsafe_chunk(1)[0].add_(y),
    "a shape that depends on the data": lambda x, y: x + torch.ones_like(y[y > 0]).sum() + (y[y > 0] * 2).sum(),
    "a loss": lambda x, y: x * torch.nn.functional.huber_loss(x, y),
    "two results": lambda x, y: x - y.max(1, keepdim=True).values,
}
PLACES = st.integers(0, 100)
PROGRAMS = st.lists(st.tuples(st.sampled_from(sorted(STEPS)), PLACES, PLACES), min_size=1, max_size=14)


def function_of(program):
    held = torch.linspace(-1, 1, 16).reshape(4, 4).clone()

    def function(given):
        tensors = [given.clone(), held * 1]
        for name, first, second in program:
            tensors.append(STEPS[name](tensors[first % len(tensors)], tensors[second % len(tensors)]))
        held.add_(tensors[len(tensors) // 2].tanh())
        return {"last": tensors[-1], "sum": tensors[-2] + tensors[0]}

    return function


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fewest", [0, 1000], ids=["interpreted", "python"])
@settings(max_examples=120, deadline=None, derandomize=True)
@given(program=PROGRAMS)
def test_any_program_gives_its_own_results_and_leaves_earlier_ones_alone(fewest, program):
    inputs = torch.randn(4, 4, 4, generator=torch.Generator().manual_seed(0))
    plain = function_of(program)
    expected = [plain(given) for given in inputs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(direct, "FEWEST_TO_INTERPRET", fewest)
        call = direct.DirectCall(record(function_of(program), inputs[0], EXACT_REWRITES))
    results = [call([given]) for given in inputs[1:]]
    torch.testing.assert_close(results, expected[1:], atol=0, rtol=0)


def test_a_view_of_a_weight_that_is_reshaped_in_place_is_taken_anew_at_each_call():
    weight = torch.arange(4.0).reshape(2, 2)
    call = direct.DirectCall(record(lambda given: given + weight[:].t_(), torch.zeros(2, 2)))
    assert [call([torch.zeros(2, 2)]).tolist() for _ in range(3)] == [[[0, 2], [1, 3]]] * 3


@pytest.mark.parametrize("has_interpreter", [True, False])
def test_an_update_is_interpreted_if_torch_can_and_leaves_earlier_gradients_alone(script, has_interpreter, monkeypatch):
    if not has_interpreter:
        monkeypatch.setattr(interpreter, "core", object())
    (plain, batch), (agent, _) = (agent_and_batch(script) for _ in range(2))
    for learner in (plain, plain, agent):
        learner.gradient_step(batch)
    call = direct.DirectCall(record(agent.gradient_step, batch, EXACT_REWRITES))
    assert isinstance(call.function, interpreter.Interpreted) == has_interpreter
    assert_same_updates(call, agent, plain, batch)
    assert torch._C._get_graph_executor_optimize()


def test_a_call_from_another_thread_does_not_share_the_recordings_memory():
    agent, batch = agent_and_batch(dqn_vec)
    with on_fast_path(agent) as is_on:
        update_until_direct(agent, batch, is_on)
        twin = copy.deepcopy(agent)
        direct_calls = agent.gradient_step.direct_calls
        thread = threading.Thread(target=agent.gradient_step, args=[batch])
        thread.start()
        thread.join()
        assert agent.gradient_step.direct_calls == direct_calls
    twin.gradient_step(batch)
    assert all(map(torch.equal, agent.params, twin.params))
