"""Whether a cell fits in this machine's memory, processes and open files."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from dqn_vec_extras.profile_env.cells import Cell, Row
from dqn_vec_runtime.public.system import CPU, free_bytes


def spare_processes() -> float:
    """How many async workers this system still allows. Each takes a process and three open files."""
    limits = [float("inf")]
    with suppress(ImportError):
        import resource

        files, processes = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
        if files > 0:
            limits.append((files - 64) // 3)
        if processes > 0 and os.getuid() != 0:  # the limit does not hold for root
            limits.append(processes - len(psutil.pids()))
    with suppress(OSError, ValueError):
        most, current = (int(Path("/sys/fs/cgroup", name).read_text()) for name in ("pids.max", "pids.current"))
        limits.append(most - current - 16)
    return min(limits)


def reason_to_skip(cell: Cell, smaller: Row | None) -> str | None:
    if cell.backend == "async" and cell.num_envs > (spare := spare_processes()):
        return f"the limits on processes and open files leave room for {spare} workers"
    if smaller and "memory_bytes" in smaller and cell.backend != "ray":
        needed = smaller["memory_bytes"] * cell.num_envs / smaller["num_envs"]
        free = free_bytes(CPU)
        if needed > 0.85 * free:
            return f"it would need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are available"
    return None
