"""What only a real CUDA device can show. `pytest -m gpu` runs these."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ALL_OPTIONS, CPU, ROOT, awkward, flags, go_back, same_weights, small
from test_alone import SHORT, assert_same_model
from test_alone import run as run_alone
from test_learning import agent_and_batch
from test_train import PARTS, assert_trains_resumes_and_loads, why_not, with_parts

import dqn_vec
from dqn_vec_extras import export, profile_env, sweep, train
from dqn_vec_runtime.compiling import compile_agent, is_compiled
from dqn_vec_runtime.compiling.cuda_graphs import CaptureFailed, CudaGraph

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


def test_cuda_is_the_default_and_holds_the_replay_unless_observations_are_small(script, capsys):
    assert script.train(small(script, device=None))["device"] == "cuda:0"
    assert f"MB on {'cpu' if script is dqn_vec else 'cuda'}" in capsys.readouterr().out


def test_the_weights_are_the_same_wherever_the_replay_is(script, monkeypatch, capsys):
    for place, limit in [("cuda", 0), ("cpu", 10**9)]:
        monkeypatch.setattr(script, "SMALL_OBSERVATION", limit)
        script.train(small(script, device="cuda", run_dir=place, env_id=awkward("Forbidden"), action_masks=True))
        assert f"MB on {place}" in capsys.readouterr().out
    assert same_weights("cuda", "cpu")


@pytest.mark.parametrize("size", [10, 10**5, 10**8])
def test_an_array_may_be_overwritten_once_it_is_sent_also_while_the_gpu_is_busy(size):
    array = np.ones(size, np.uint8)
    torch.ones(8192, 8192, device=CUDA).matrix_power(4)
    sent = dqn_vec.send(array, CUDA)
    array[::-1] = 0
    assert sent.all()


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


PAIRS = [pair for pair in itertools.combinations(PARTS, 2) if not why_not(*pair)]


@pytest.mark.parametrize("pair", PAIRS, ids=" ".join)
def test_each_pair_of_parts_trains_resumes_exactly_and_loads(pair):
    assert_trains_resumes_and_loads(*pair, device="cuda")


def test_after_a_capture_that_fails_the_gpu_and_its_generator_still_work():
    torch.manual_seed(0)
    expected = torch.rand(3, device=CUDA)
    torch.manual_seed(0)
    inputs = [torch.ones(3, device=CUDA)]
    graph = CudaGraph(lambda given: [given[0].nonzero()], inputs, torch.cuda.Stream())
    with pytest.raises(CaptureFailed):
        graph(inputs)
    assert torch.equal(torch.rand(3, device=CUDA), expected)
    assert CudaGraph(lambda given: [given[0] * 2], inputs, torch.cuda.Stream())(inputs)[0].tolist() == [2, 2, 2]


def test_a_graph_draws_the_next_random_numbers_even_if_the_stream_of_its_capture_is_late(monkeypatch):
    large = torch.ones(8192, 8192, device=CUDA)

    def keep_busy(products):
        for _ in range(products):
            large @ large

    def draw_slowly(_):
        keep_busy(16)
        return [torch.rand(3, device=CUDA)]

    class LateGraph(torch.cuda.CUDAGraph):
        def capture_begin(self, *arguments, **options):
            keep_busy(4)  # as other programs on the GPU would
            super().capture_begin(*arguments, **options)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", LateGraph)
    torch.manual_seed(0)
    _, expected = torch.rand(3, device=CUDA), torch.rand(3, device=CUDA)
    torch.manual_seed(0)
    inputs = [torch.rand(3, device=CUDA)]
    [drawn] = CudaGraph(draw_slowly, inputs, torch.cuda.Stream())(inputs)
    assert torch.equal(drawn, expected)


def run_script(*words):
    command = [sys.executable, ROOT / "dqn_vec.py", *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


ENV_ON_THE_GPU = """
import torch
from gymnasium.envs.classic_control import CartPoleEnv


class Pole(CartPoleEnv):
    def step(self, action):
        return super().step(int(torch.tensor(action, device="cuda")))
"""


@pytest.mark.parametrize(
    ("vector_env", "code", "words"), [("sync", 0, "eval_return"), ("async", 2, "error: the env uses CUDA")]
)
def test_an_env_may_use_the_gpu_itself_but_not_in_a_forked_worker(vector_env, code, words):
    if vector_env == "async" and sys.version_info >= (3, 14):
        code, words = 0, "eval_return"  # its workers are not forked from this process
    Path("pole.py").write_text(ENV_ON_THE_GPU)
    status, output = run_script("--env-id", "pole.py:Pole", "--vector-env", vector_env, *SHORT)
    assert status == code and words in output and "Traceback" not in output, output


def test_a_gpus_run_goes_on_where_there_is_no_gpu(monkeypatch):
    dqn_vec.train(small(dqn_vec, device=None, run_dir="run", save_best=True, eval_frequency=100))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, output = run_script("--resume", "run", "--total-timesteps", "400")
    assert status == 0 and "on cpu, from step 240" in output, output


def test_a_script_that_is_copied_alone_gives_the_same_weights():
    shutil.copy(dqn_vec.__file__, "mine.py")
    run_alone("mine.py", *SHORT, "--run-dir", "alone")
    assert dqn_vec.train(dqn_vec.parse_args([*SHORT, "--run-dir", "clone"]))["fast_path"]
    assert_same_model("alone", "clone")


@pytest.mark.parametrize("name", ["atari", "recurrent"])
def test_export_is_not_misled_by_the_gpus_rounding(name, capsys):
    train.train(with_parts(name, device=None, run_dir="run"))
    export.main(["run", "--check-steps", "30"])
    assert "every action is the same" in capsys.readouterr().out


def test_a_sweeps_runs_share_the_gpu_and_give_the_weights_of_a_run_by_itself():
    dqn_vec.train(small(dqn_vec, device="cuda", run_dir="single"))
    sweep.main(["--output", "sweep", "--seeds", "1", "2", "--", *flags(small(dqn_vec, device="cuda"))])
    [folder] = Path("sweep").glob("*__1__*")
    assert same_weights("single", folder)


def test_the_profiler_times_training_on_both_devices():
    brief = "--num-envs 8 --backends sync --seconds 0.01 --train --train-steps 400 --output profile"
    profile_env.main(["--env-ids", "CartPole-v1", *brief.split()])
    [row] = json.loads(Path("profile/profile.json").read_bytes())["cells"]
    assert row["train_by_device"].keys() == {"cpu", "cuda"}
