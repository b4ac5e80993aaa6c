"""The GPU's paths, with no GPU."""

import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, Program, go_back, one_script, same_weights, small

from dqn_vec_runtime.folder.tensors import list_checkpoints


def run_pytest(argv):
    sys.exit(pytest.main(argv))


def test_on_the_pretend_gpu():
    argv = ["-q", "-p", "no:cacheprovider", "--basetemp", "temporary", str(ROOT / "tests/on_pretend_gpu.py")]
    status, output = Program(run_pytest, argv).wait(seconds=600)
    assert status == 0, output[-9000:]


@one_script
def test_checkpoints_and_evaluation_keep_the_cuda_generators_state(script, monkeypatch):
    """A CPU generator stands in for CUDA's, and both acting and learning draw from it."""
    generator, forward, finals = torch.Generator(), script.QNetwork.forward, []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: [generator.get_state()])
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", lambda states: generator.set_state(*states))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", generator.manual_seed)
    monkeypatch.setattr(script.QNetwork, "forward", lambda *both: forward(*both) + torch.rand(2, generator=generator))
    script.train(small(script, run_dir="whole"))
    script.train(small(script, run_dir="run", eval_frequency=60, checkpoint_frequency=200))
    go_back("run")
    script.main(["--resume", "run"])
    finals = [torch.load(list_checkpoints(Path(name))[-1]) for name in ("whole", "run")]
    assert torch.equal(*(final["random"]["cuda"][0] for final in finals))
    torch.testing.assert_close(*(final["agent"]["q_network"] for final in finals), atol=0, rtol=0)


@one_script
def test_checkpoints_and_evaluation_keep_the_mps_generators_state(script, monkeypatch):
    generator, forward = torch.Generator(), script.QNetwork.forward
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    monkeypatch.setattr(torch.mps, "manual_seed", generator.manual_seed)
    monkeypatch.setattr(script.QNetwork, "forward", lambda *both: forward(*both) + torch.rand(2, generator=generator))
    script.train(small(script, run_dir="whole"))
    script.train(small(script, run_dir="run", eval_frequency=60, checkpoint_frequency=200))
    go_back("run")
    script.main(["--resume", "run"])
    assert same_weights("run", "whole")


@pytest.mark.parametrize("name", [None, "cuda"])
def test_the_gpu_has_the_index_that_its_tensors_report(script, name, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert script.choose_device(script.Args(device=name)) == torch.device("cuda:1")


NEEDS_CUDA = """
from gymnasium.envs.classic_control import CartPoleEnv


class Pole(CartPoleEnv):
    def step(self, action):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, ...")
"""


@one_script
def test_an_env_that_needs_cuda_in_a_forked_worker_is_told_what_to_do(script, capsys):
    Path("pole.py").write_text(NEEDS_CUDA)
    with pytest.raises(
        script.UserError, match="the env uses CUDA, which a forked worker cannot; use --vector-env sync"
    ):
        script.train(script.Args(env_id="pole.py:Pole", vector_env="async", num_envs=2))
    assert "Traceback" not in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_checkpoint_stays_mapped_into_memory(script):
    """Windows could then not prune it."""
    script.train(small(script, run_dir="run", save_best=True, checkpoint_frequency=100))
    go_back("run")
    maps = []
    script.train(script.Args(resume="run"), lambda *_: maps.append(Path("/proc/self/maps").read_text()))
    assert maps and not any(str(Path("run").resolve()) in text for text in maps)
