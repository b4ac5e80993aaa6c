import gc
import importlib
import os
import signal
import sys
import tempfile
from functools import partial

import pytest
import torch
from hypothesis import HealthCheck, settings
from shortcuts import *  # noqa: F403

import dqn_vec
import dqn_vec_atari

CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ["XDG_CACHE_HOME"] = CACHE.name
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with these two ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.register_at_fork(after_in_child=gc.freeze)  # earlier tests' garbage can abort a lone script's worker
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading an env's file adds its folder


@pytest.fixture(params=[dqn_vec, dqn_vec_atari], ids=["vector", "atari"])
def script(request):
    return request.param


@pytest.fixture
def newest_frame_only(monkeypatch):
    """Makes a probe env's known values hold for stacks too: a state is then the same whatever came before it."""
    scale = dqn_vec_atari.QNetwork.scale
    monkeypatch.setattr(dqn_vec_atari.QNetwork, "scale", lambda network, obs: scale(network, obs[:, [-1] * 4]))


@pytest.fixture
def traced_only(monkeypatch):
    """--compile traces as ever, and the graph is then run as it is: all but Inductor, in a hundredth of the time."""

    def build_kernel(graph, _inputs):
        return lambda tensors: graph(*tensors)

    monkeypatch.setattr("dqn_vec_runtime.compiling.kernels.build_kernel", build_kernel)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))


def pytest_configure(config):
    """The other tests are written for a CPU, also where a run would choose the GPU."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    importlib.import_module("torch._dynamo")  # which the first optimizer would import, too late to be frozen
    gc.freeze()  # or each full collection walks all of torch
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and -m gpu")
