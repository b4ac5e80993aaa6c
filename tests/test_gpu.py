import pytest
import torch
from helpers import ALL_OPTIONS, CPU, go_back, same_weights, small
from test_learning import agent_and_batch

from dqn_vec_runtime.compiling import compile_agent, is_compiled

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize("compiled", [False, True])
def test_the_cuda_update_equals_the_cpus_and_never_waits(script, compiled, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    (on_cpu, cpu_batch), (on_gpu, batch) = (agent_and_batch(script, device, **ALL_OPTIONS) for device in (CPU, CUDA))
    if compiled:
        compile_agent(on_gpu, batch, {"agent": on_gpu})
        assert is_compiled(on_gpu)
    for step in (50, 100, 150, 200):
        on_cpu.update(cpu_batch, step)
        torch.cuda.set_sync_debug_mode("error" if step == 200 else "default")  # recording a graph does wait
        try:
            on_gpu.update(batch, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(on_gpu.params, on_cpu.params, atol=5e-4, rtol=0, check_device=False)
    assert not compiled or on_gpu.gradient_step.kernel.graph  # as a CUDA graph


def test_cuda_is_the_default_and_holds_the_replay(script, capsys):
    assert script.train(small(script, device=None))["device"] == "cuda:0"
    assert "MB on cuda" in capsys.readouterr().out


def test_a_replay_too_large_for_the_gpu_stays_on_the_host(script, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    assert script.train(small(script, device="cuda"))["updates"] == 20
    assert "MB on cpu" in capsys.readouterr().out


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_resume_on_another_device(script, first, second, compiled):
    script.train(small(script, device=first, run_dir="run", compile=compiled, checkpoint_frequency=100))
    summary = script.train(script.Args(resume="run", device=second, total_timesteps=400))
    assert (summary["device"].removesuffix(":0"), summary["updates"]) == (second, 36)


@pytest.mark.parametrize("compiled", [False, True])
def test_noise_on_the_gpu_resumes_exactly_and_evaluation_leaves_it_alone(script, compiled, monkeypatch):
    forward = script.QNetwork.forward
    monkeypatch.setattr(script.QNetwork, "forward", lambda net, obs: (q := forward(net, obs)) + torch.randn_like(q))
    script.train(small(script, device="cuda", compile=compiled, run_dir="whole"))
    script.train(small(script, device="cuda", compile=compiled, run_dir="run", checkpoint_frequency=100,
                       eval_frequency=60))  # fmt: skip
    go_back("run")
    script.main(["--resume", "run"])
    assert same_weights("run", "whole")
