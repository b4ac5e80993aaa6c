"""The devices and memory that this machine has, and torch's process-wide settings."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.seeds import preserved_globals, seed_globals

CPU = torch.device("cpu")
ONE_RUN = threading.RLock()
LARGE_BLOCK = 30 * 2**20  # bytes; glibc takes no hint from one of over 32 MiB


def check_device(name: str | None) -> None:
    if name in (None, "cpu"):
        return
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.append("mps")
    if torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present:
        raise UserError(f"--device {name} is not available; this machine has {', '.join(present)}")


def warn_of_slow_precision(precision: str | None, device: torch.device) -> None:
    if precision == "bf16" and device == CPU and torch.backends.cpu.get_cpu_capability() == "AVX2":
        tell("warning: this CPU has no bfloat16 arithmetic, so --precision bf16 is slower than fp32")


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = math.inf
    with suppress(AttributeError, ValueError, OSError):  # each line that this system supports narrows the answer
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        free = 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))  # a container's limit
    return free


def check_room(buffer_size: int, needed: int, option: str = "--buffer-size") -> None:
    """Refuse a replay that the host's memory cannot hold. That memory is taken only as the replay fills."""
    if needed > (free := free_bytes(CPU)):
        sizes = [f"{count:,} bytes ({count / 1e9:.1f} GB)" for count in (needed, free)]
        raise UserError(f"{option} {buffer_size} needs at least {sizes[0]} and {sizes[1]} are available; lower it")


def keep_freed_memory() -> None:
    """glibc hands an update's freed tensors back to the system, and the next update waits for fresh pages.

    It keeps up to twice the largest block that it has seen freed (see M_MMAP_THRESHOLD in `man mallopt`), so it is
    shown one. The block is never touched, and costs nothing under another allocator.
    """
    torch.empty(LARGE_BLOCK, dtype=torch.uint8, device=CPU)


@contextmanager
def in_float32() -> Iterator[None]:
    """Whatever the caller's default is."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def preserved_torch() -> Iterator[None]:
    """The caller gets its generators, threads and choice of kernels back."""
    if not ONE_RUN.acquire(blocking=False):
        shared = "and they would share its random generators"
        raise UserError(f"another thread is training or evaluating, {shared}; use processes, as the sweep does")
    cudnn, threads = torch.backends.cudnn, torch.get_num_threads()
    deterministic, benchmark = cudnn.deterministic, cudnn.benchmark
    try:
        with preserved_globals(), in_float32():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        cudnn.deterministic, cudnn.benchmark = deterministic, benchmark
        ONE_RUN.release()


@contextmanager
def configured_torch(seed: int, threads: int, deterministic: bool = True) -> Iterator[None]:
    """The same arithmetic as a script's `Run` sets up, for work outside a run."""
    with preserved_torch():
        seed_globals(seed)
        torch.backends.cudnn.deterministic = deterministic
        torch.backends.cudnn.benchmark = not deterministic
        torch.set_num_threads(threads or torch.get_num_threads())
        torch.set_flush_denormal(True)
        yield
