"""Limits of memory and of devices, which this machine has to pretend."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import CPU, ROOT

from dqn_vec_runtime import UserError
from dqn_vec_runtime.base import devices


@pytest.mark.parametrize(("membership", "folder", "limit_file", "used"), [
    ("0::/jobs/mine", "jobs", "memory.max", "anon"),
    ("4:memory:/jobs/mine", "memory/jobs/mine", "memory.limit_in_bytes", "total_rss"),
])  # fmt: skip
def test_a_control_groups_limit_counts(membership, folder, limit_file, used, monkeypatch):
    Path("proc/self").mkdir(parents=True)
    Path("proc/self/cgroup").write_text(membership + "\n")
    Path("groups", folder).mkdir(parents=True)
    Path("groups", folder, limit_file).write_text("5000\n")
    Path("groups", folder, "memory.stat").write_text(f"{used} 1000\nfile 3000\n")
    monkeypatch.setattr(devices, "PROC", Path("proc"))
    monkeypatch.setattr(devices, "CGROUPS", Path("groups"))
    assert devices.free_bytes(CPU) == 4000


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_a_limit_on_address_space_counts():
    import resource

    usual = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (devices.psutil.Process().memory_info().vms + 2**28, usual[1]))
    try:
        free = devices.free_bytes(CPU)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)
    assert 2**27 < free <= 2**28


def test_a_gpu_that_torch_was_not_built_for_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "compute_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    with pytest.raises(UserError, match="sm_75 and up, and the GPU is sm_61.*--device cpu"):
        devices.check_device(None, wants_cuda=True)
    devices.check_device("cpu", wants_cuda=True)


def test_help_into_a_closed_pipe_is_silent():
    command = f"{sys.executable} -m dqn_vec_extras.report --help | true"
    assert subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, check=False).stderr == b""
