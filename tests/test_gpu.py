import pytest
import torch
from helpers import CPU, small
from test_learning import ALL_OPTIONS, agent_and_batch

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize("compiled", [False, True])
def test_the_cuda_update_equals_the_cpus_and_never_waits(script, compiled, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    (on_cpu, cpu_batch), (on_gpu, batch) = (agent_and_batch(script, device, **ALL_OPTIONS) for device in (CPU, CUDA))
    if compiled:
        on_gpu.compile(batch)
        assert on_gpu.run_update != on_gpu.gradient_step
        assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for step in (50, 100, 150, 200):
        on_cpu.update(cpu_batch, step)
        torch.cuda.set_sync_debug_mode("error" if step == 200 else "default")  # recording a graph does wait
        try:
            on_gpu.update(batch, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(on_gpu.params, on_cpu.params, atol=5e-4, rtol=0, check_device=False)


def test_cuda_is_the_default_and_holds_the_replay(script, capsys):
    assert script.train(small(script, device=None))["device"] == "cuda"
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
    assert (summary["device"], summary["updates"]) == (second, 36)
