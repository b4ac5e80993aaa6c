"""On a real CUDA device, the fast path's graphs give the weights of the Python as written."""

import copy

import pytest
import test_gail
import test_offline
import test_self_imitation
import torch
from helpers import ALL_OPTIONS, go_back, same_weights, scalars, small
from test_fast_path import LONG, SETTINGS, update_until_direct
from test_learning import agent_and_batch
from test_train import PARTS, REGIMEN, with_parts

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import gail, offline, self_imitation, train
from dqn_vec_runtime.compiling import on_fast_path

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")
ON_CUDA = LONG | {"device": "cuda", "log_frequency": 50, "checkpoint_frequency": 400}
ALL_SETTINGS = SETTINGS | {"odd batches": {"num_envs": 20, "batch_size": 7, "hidden_sizes": (33, 17)}}


def assert_both_ways_agree(program, args_with):
    """With the fast path, without it, and resumed, which goes without it for a while."""
    assert program.train(args_with(run_dir="fast"))["fast_path"]
    program.train(args_with(run_dir="plain", fast_path=False))
    assert same_weights("fast", "plain")
    assert scalars("fast")["losses/td_loss"] == scalars("plain")["losses/td_loss"]
    go_back("fast")
    assert program.train(program.parse_args(["--resume", "fast"]))["reproducible"]
    assert same_weights("fast", "plain")


@pytest.mark.parametrize("name", ALL_SETTINGS)
def test_the_scripts(script, name):
    assert_both_ways_agree(script, lambda **changes: small(script, **ON_CUDA | ALL_SETTINGS[name] | changes))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_whole_atari_network(precision):
    whole = {"frame_size": 84, "hidden_sizes": (512,), "batch_size": 32, "random_shift": 4, "precision": precision}
    assert_both_ways_agree(dqn_vec_atari, lambda **changes: small(dqn_vec_atari, **ON_CUDA | whole | changes))


@pytest.mark.parametrize("name", sorted(PARTS.keys() - {"encoder", "network"}))
def test_each_part(name):
    assert_both_ways_agree(train, lambda **changes: with_parts(name, **ON_CUDA | REGIMEN | changes))


def test_imitation_of_demonstrations():
    assert_both_ways_agree(gail, lambda **changes: test_gail.settings(codes=2, **ON_CUDA | changes))


def test_self_imitation_without_a_map_whose_gradients_are_not_deterministic():
    settings = ON_CUDA | {"labels": "moved,level,reward"}
    assert_both_ways_agree(self_imitation, lambda **changes: test_self_imitation.settings(**settings | changes))


def test_learning_from_a_log():
    assert offline.train(test_offline.small(updates=60, run_dir="fast"))["fast_path"]
    assert offline.train(test_offline.small(updates=60, run_dir="plain", fast_path=False))["device"] == "cuda:0"
    assert same_weights("fast", "plain")


def test_it_is_taken_where_other_kernels_than_the_deterministic_are_allowed():
    settings = ON_CUDA | {"frame_size": 84, "batch_size": 32, "torch_deterministic": False}
    assert dqn_vec_atari.train(small(dqn_vec_atari, **settings))["fast_path"]


def test_a_replayed_update_never_waits_and_leaves_earlier_results_alone():
    agent, batch = agent_and_batch(dqn_vec, CUDA, **ALL_OPTIONS)
    with on_fast_path(agent) as is_on:
        update_until_direct(agent, batch, is_on)
        kept = [*agent.metrics.values(), *(weight.grad for weight in agent.params)]
        values = copy.deepcopy(kept)
        torch.cuda.set_sync_debug_mode("error")
        try:
            agent.update(batch._replace(returns=batch.returns + 1), 100)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, kept, values))
