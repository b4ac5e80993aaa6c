"""--portable. It pins a process for good, so every portable run here has a process of its own."""

import json
import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import digests
import numpy as np
import pytest
import torch
from helpers import ROOT, flags, go_back, refusal, same_weights, small

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import peers, sweep
from dqn_vec_extras.check.trials import Broke, in_a_process
from dqn_vec_runtime.portable import libraries, pinned, processes

pytestmark = pytest.mark.skipif(bool(libraries.unfit_machine()), reason=str(libraries.unfit_machine()))
# Each holds a library to less than AVX2, or makes it take another maker's or generation's code.
ANOTHER_CPU = {
    "ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2", "ONEDNN_MAX_CPU_ISA": "SSE41",
    "MKL_VML_DEBUG_CPU_TYPE": "3", "NPY_DISABLE_CPU_FEATURES": ",".join(libraries.numpy_features("found")),
    "OPENBLAS_CORETYPE": "Nehalem", "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA", "OPENCV_CPU_DISABLE": "AVX2",
    "OMP_NUM_THREADS": "3",
}  # fmt: skip


def summary_of(run_dir):
    return json.loads(Path(run_dir, "summary.json").read_bytes())


@pytest.fixture(scope="module")
def trained():
    names = [name for name in digests.STORED["runs"] if not digests.other_versions(name)]
    return in_a_process(digests.train_all, names, is_portable=True)


@pytest.mark.xdist_group("digests")
@pytest.mark.parametrize("name", digests.STORED["runs"])
def test_this_cpu_gives_the_weights_that_others_gave(name, trained):
    if wanted := digests.other_versions(name):
        pytest.skip(f"the digest was made with {', '.join(wanted)}")
    stored = digests.STORED["runs"][name]
    assert trained[name] == stored["digest"], f"made on {stored['seen_on']}; see tests/digests.py"


def test_a_command_on_a_mimicked_older_cpu_restarts_for_a_config_that_is_portable():
    if wanted := digests.other_versions("pendulum"):
        pytest.skip(f"the digest was made with {', '.join(wanted)}")
    words = [word for word in digests.flags_of("pendulum") if word != "--portable"]
    Path("mine.json").write_text('{"portable": true}')
    command = [sys.executable, dqn_vec.__file__, *words, "--config", "mine.json", "--run-dir", "run"]
    environment = os.environ | ANOTHER_CPU | {"PYTHONPATH": str(ROOT)}
    subprocess.run([*command, "--vector-env", "async"], env=environment, check=True)
    assert digests.digest_of("run") == digests.STORED["runs"]["pendulum"]["digest"]


def train_resume_and_score(args):
    before = dict(os.environ), torch.backends.mkldnn.enabled
    summary = dqn_vec_atari.train(args)
    shutil.copytree("run", "resumed")
    go_back("resumed")
    dqn_vec_atari.train(dqn_vec_atari.Args(resume="resumed"))
    assert dqn_vec_atari.train(dqn_vec_atari.Args(evaluate="run"))["eval_returns"] == summary["eval_returns"]
    assert (dict(os.environ), torch.backends.mkldnn.enabled) == before


def test_from_python_it_takes_one_thread_lasts_through_a_resume_and_leaves_the_rest_as_it_was():
    short = {"total_timesteps": 80, "checkpoint_frequency": 60}
    args = small(dqn_vec_atari, portable=True, torch_threads=0, run_dir="run", **short)
    in_a_process(train_resume_and_score, args, is_portable=True)
    assert same_weights("run", "resumed")
    for summary in map(summary_of, ("run", "resumed")):
        assert (summary["portable"], summary["torch_threads"], summary["kernels"]["MKL"]) == (True, 1, "pinned")


def test_it_is_refused_once_mkl_has_run_and_a_stored_one_is_then_scored_with_a_note(capsys):
    torch.ones(64, 64) @ torch.ones(64, 64)
    line = refusal(dqn_vec.main, flags(small(dqn_vec, portable=True, run_dir="late")), capsys)
    assert "too late to pin" in line and "MKL_CBWR=COMPATIBLE" in line and not Path("late").exists()

    in_a_process(dqn_vec.train, small(dqn_vec, portable=True, run_dir="run"), is_portable=True)
    dqn_vec.main(["--evaluate", "run"])
    assert "the score may differ" in capsys.readouterr().err
    assert "too late to pin" in refusal(dqn_vec.main, ["--evaluate", "run", "--portable"], capsys)


@pytest.mark.parametrize(
    ("main", "words", "cause"),
    [
        (dqn_vec.main, "--compile", "--compile builds"),
        (dqn_vec.main, "--torch-threads 2", "--torch-threads 2"),
        (dqn_vec_atari.main, "--precision bf16", "bfloat16"),
        (peers.main, "--peer sbx", "JAX"),
    ],
)
def test_settings_that_cannot_be_portable_are_refused(main, words, cause, capsys):
    assert cause in refusal(main, ["--portable", "--device", "cpu", *words.split()], capsys)


def test_a_gpu_and_arm_are_refused(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert "--device cpu" in refusal(dqn_vec.main, ["--portable"], capsys)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert "aarch64" in refusal(dqn_vec.main, ["--portable", "--device", "cpu"], capsys)


def test_a_run_cannot_become_portable_midway(capsys):
    summary = dqn_vec.train(small(dqn_vec, run_dir="run"))
    assert summary["portable"] is False and summary["cpu"] and summary["versions"]["numpy"] == np.__version__
    words = ["--resume", "run", "--portable", "--total-timesteps", "400"]
    assert "already trained without it" in refusal(dqn_vec.main, words, capsys)


def test_numpy_that_has_loaded_its_avx512_code_is_too_late(monkeypatch, capsys):
    features = {"found": ["X86_V3", "X86_V4"], "not found": ["AVX512_SPR"]}
    monkeypatch.setattr(libraries, "numpy_features", features.get)
    line = refusal(dqn_vec.main, flags(small(dqn_vec, portable=True)), capsys)
    assert "NumPy" in line and "NPY_DISABLE_CPU_FEATURES=X86_V4,AVX512_SPR" in line and not processes.can_fork()


def take_roots_then_pin():
    torch.ones(64, 64).sqrt()
    with pinned(dqn_vec.Args(portable=True, device="cpu")):
        pass


@pytest.mark.skipif(not processes.can_fork(), reason="here NumPy would be too late first")
def test_mkl_is_asked_and_not_taken_on_trust():
    with pytest.raises(Broke, match="too late to pin MKL"):
        in_a_process(take_roots_then_pin)


def build_an_env_as_a_worker(args):
    multiprocessing.current_process().name = "Worker<AsyncVectorEnv>-0"
    dqn_vec.make_env(args, 0, 1, "training", None)
    return cv2.useOptimized(), torch.backends.mkldnn.enabled, libraries.mkl_kernels()


def test_an_async_worker_that_has_inherited_nothing_pins_itself():
    args = small(dqn_vec, portable=True)
    assert in_a_process(build_an_env_as_a_worker, args, is_portable=True) == (False, False, "pinned")


def test_a_sweep_pins_only_its_portable_runs():
    sweep.main(["--seeds", "1", "--grid", "portable=true,false", "--workers", "1", "--", *flags(small(dqn_vec))])
    summaries = map(summary_of, (path.parent for path in Path("runs/sweep").glob("*/summary.json")))
    assert {summary["portable"]: summary["kernels"]["MKL"] == "pinned" for summary in summaries} == {
        True: True,
        False: False,
    }
