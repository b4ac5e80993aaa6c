"""What this machine has."""

import os
import platform
import sys

import torch


def describe_hardware() -> str:
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{cpu} ({vectors}), {os.cpu_count()} cores, {gpu}, torch {torch.__version__}"


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_devices() -> list[str]:
    """The CPU, and the kind of GPU that is here, as --device names them."""
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [name for name, is_here in present.items() if is_here]
