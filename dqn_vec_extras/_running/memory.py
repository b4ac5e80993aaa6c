"""How many local runs fit in memory at once. Each checks only its own needs, and may take the memory hours later."""

import torch

from dqn_vec_extras._running.jobs import Job
from dqn_vec_runtime.public.system import CPU, free_bytes

USABLE = 0.8  # of the free memory, as when a script places its replay
GPU_BYTES_A_RUN = 1e9  # an allowance for a process's CUDA context, networks and batches


def replay_bytes(job: Job) -> int:
    """Of its frames. A vector's size is not known until the env starts."""
    return job.settings["buffer_size"] * job.settings.get("frame_size", 1) ** 2


def gpu_of(job: Job) -> torch.device | None:
    """The CUDA device that the run will choose, if this machine has it."""
    present = {f"cuda:{index}": torch.device("cuda", index) for index in range(torch.cuda.device_count())}
    return present.get("cuda:0" if job.device == "cuda" else job.device)


def runs_that_fit(jobs: list[Job]) -> int:
    """On the host, where any replay may end up, and on each GPU."""
    limits = [USABLE * free_bytes(CPU) / max(map(replay_bytes, jobs))]
    gpus = [gpu_of(job) for job in jobs]
    for gpu in set(filter(None, gpus)):
        room = USABLE * free_bytes(gpu)
        replays = [replay_bytes(job) for job, its_gpu in zip(jobs, gpus, strict=True) if its_gpu == gpu]
        largest = max((size for size in replays if size < room), default=0)  # the others stay on the host
        limits.append(room / (GPU_BYTES_A_RUN + largest))
    return max(1, int(min(limits)))
