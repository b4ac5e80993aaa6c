"""The GPU's paths, with no GPU."""

import subprocess
import sys

import torch
from helpers import ROOT, go_back, small


def test_on_the_pretend_gpu():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/on_pretend_gpu.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-9000:]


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
    finals = [torch.load(script.list_checkpoints(script.Path(name))[-1]) for name in ("whole", "run")]
    assert torch.equal(*(final["random"]["cuda"][0] for final in finals))
    torch.testing.assert_close(*(final["agent"]["q_network"] for final in finals), atol=0, rtol=0)
