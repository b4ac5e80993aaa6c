"""Where the runs of a sweep or a search go: into local processes, or onto a Ray cluster."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from dqn_vec_extras._common.machine import usable_cpus
from dqn_vec_extras._running.cluster import connected, run_on_ray
from dqn_vec_extras._running.jobs import Job, run_locally
from dqn_vec_extras._running.memory import runs_that_fit
from dqn_vec_runtime import UserError


@dataclass
class Workers:
    count: int  # 0 until `fill` has looked; Ray needs none
    ray_address: str | None
    cpus: int
    gpus: float

    def __post_init__(self) -> None:
        if self.gpus and not self.ray_address:
            raise UserError("--gpus-per-run needs --ray-address; local runs share the GPU that the script chooses")

    def fill(self, examples: list[Job]) -> None:
        """Unless the user said how many, take as many as there is room for."""
        if self.count:
            return
        if not self.ray_address:
            self.count = max(1, int(min(usable_cpus() // self.cpus, runs_that_fit(examples))))
            return
        with connected(self.ray_address) as ray:
            total = ray.cluster_resources()
        for_gpus = total.get("GPU", 0) / self.gpus if self.gpus else float("inf")
        self.count = max(1, int(min(total.get("CPU", 0) / self.cpus, for_gpus)))

    def run(self, jobs: list[Job]) -> Generator[tuple[Job, str | None], None, None]:
        """Each job as it ends, with the reason if it failed. Jobs may be appended meanwhile."""
        results: Any = ()
        if jobs and self.ray_address:
            results = run_on_ray(jobs, self.ray_address, self.cpus, self.gpus)
        elif jobs:
            self.fill(jobs)
            results = run_locally(jobs, self.count, self.cpus)
        yield from results
