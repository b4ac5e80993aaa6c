"""The devices and memory that this machine has, and torch's process-wide settings."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.seeds import preserved_globals, seed_globals

CPU = torch.device("cpu")
PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")
ONE_RUN = threading.RLock()
LARGE_BLOCK = 30 * 2**20  # bytes; glibc takes no hint from one of over 32 MiB


def check_device(name: str | None, wants_cuda: bool) -> None:
    present = ["cpu"]
    if name not in (None, "cpu") and torch.backends.mps.is_available():
        present.append("mps")
    if name != "cpu" and (name or wants_cuda) and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name is not None and name not in present:
        raise UserError(f"--device {name} is not available; this machine has {', '.join(present)}")
    if "cuda" in present and name != "mps":
        check_architecture(torch.device(name or "cuda"))


def check_architecture(device: torch.device) -> None:
    """torch calls an old GPU available, though its first kernel would fail."""
    built = [int(digits) for name in torch.cuda.get_arch_list() for digits in re.findall(r"^sm_(\d+)", name)]
    if not built:  # as with ROCm
        return
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < min(built):
        cause = f"this torch is built for sm_{min(built)} and up, and the GPU is sm_{major}{minor}"
        build = "pip install torch --force-reinstall --index-url https://download.pytorch.org/whl/cu126"
        raise UserError(f"{cause}; add --device cpu, or install a build for older GPUs: {build}")


def warn_of_slow_precision(precision: str | None, device: torch.device) -> None:
    if precision == "bf16" and device == CPU and torch.backends.cpu.get_cpu_capability() == "AVX2":
        tell("warning: this CPU has no bfloat16 arithmetic, so --precision bf16 is slower than fp32")
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        tell("warning: this GPU has no bfloat16 arithmetic, so --precision bf16 is slower than fp32")


def container_limits() -> Iterator[float]:
    """What this process's control groups, and those above them, still allow. Cached files are given back on demand."""
    with suppress(OSError):
        for line in (PROC / "self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers:
                continue
            top = CGROUPS / "memory" if controllers else CGROUPS
            limit_file, used_key = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
            for folder in [top / group.strip("/"), *(top / above for above in Path(group.strip("/")).parents)]:
                with suppress(OSError, ValueError):  # there is no such group here, or its limit is "max"
                    statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield int((folder / limit_file).read_text()) - int(statistics.get(used_key, 0))


def process_limits() -> Iterator[float]:
    """What `ulimit -v` and `ulimit -d` still allow."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, in_use in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - in_use


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return max(0, min([psutil.virtual_memory().available, *container_limits(), *process_limits()]))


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
def torch_threads(count: int) -> Iterator[None]:
    """0 leaves them as they are. Waking other threads can take far longer than a small network does."""
    before = torch.get_num_threads()
    if count in (0, before):
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
