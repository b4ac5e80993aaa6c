"""Jobs on a Ray cluster. Code and results travel as bytes, so the nodes need the libraries and no shared disk."""

import importlib
import io
import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from dqn_vec_extras._running.jobs import Job

# Ray sends this module to the workers by value, so what they run here may use the standard library only.

MAX_CHECKPOINT_BYTES = 2**30
NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}  # Ray leaves all of a node's GPUs visible to work that reserved none
# A run must not outlive its Ray worker, whose end closes the pipe.
LAUNCH = """import importlib, os, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), name="dqn_vec lifeline", daemon=True).start()
importlib.import_module(sys.argv.pop(1)).main(sys.argv[1:])"""


def pack(files: dict[str, Path]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    return buffer.getvalue()


def unpack(data: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # summary.json marks a run as finished, so it comes last.
        archive.extractall(folder, sorted(archive.namelist(), key=lambda name: name == "summary.json"))


def files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def run_on_worker(code: bytes, module: str, flags: list[str], run: bytes, cpus: int, gpus: float) -> tuple[int, bytes]:
    environment = os.environ | {"OMP_NUM_THREADS": str(cpus)} | ({} if gpus else NO_GPUS)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        unpack(code, root)
        unpack(run, root / "run")
        with open(root / "run" / "log.txt", "a") as log:
            process = subprocess.Popen(
                [sys.executable, "-c", LAUNCH, module, *flags], cwd=root, stdin=subprocess.PIPE, stdout=log, stderr=log,
                env=environment,
            )  # fmt: skip
            status = process.wait()
            files = files_in(root / "run")
            for kind in ("videos", "wandb"):  # which a run writes outside its folder
                files |= {f"{kind}/{name}": path for name, path in files_in(root / kind).items()}
            checkpoints = [name for name in files if name.startswith("checkpoints/")]
            if sum(files[name].stat().st_size for name in checkpoints) > MAX_CHECKPOINT_BYTES:
                print("note: the checkpoints were too large to bring back; the model comes without them", file=log)
                files = {name: path for name, path in files.items() if name not in checkpoints}
        return status, pack(files)


class EnvWorker:
    """A Ray actor that steps some envs for the profiler."""

    def __init__(self, code: bytes, script: str, settings: dict[str, Any]) -> None:
        self.script, self.settings = script, settings
        self.folder = tempfile.TemporaryDirectory()
        unpack(code, Path(self.folder.name))
        os.environ.update(NO_GPUS)
        os.chdir(self.folder.name)
        sys.path.insert(0, self.folder.name)

    def start(self) -> int:
        script = importlib.import_module(self.script)
        self.envs = script.Envs(script.Args(**self.settings))
        self.envs.reset()
        return self.envs.num_actions

    def step(self, actions: Any) -> Any:
        self.envs.step(actions)
        return self.envs.obs

    def bytes_in_use(self) -> int:
        return importlib.import_module("psutil").Process().memory_info().rss  # Ray brings its own psutil


@contextmanager
def connected(address: str) -> Iterator[Any]:
    from dqn_vec_extras._common.options import require
    from dqn_vec_extras._running.local_ray import confined_to_this_machine
    from dqn_vec_runtime import UserError

    ray = require("ray", "ray")
    try:
        target = urlsplit(address if "://" in address else f"//{address}")
        if target.port:  # Ray itself would keep trying for minutes
            socket.create_connection((target.hostname, target.port), timeout=5).close()
        with confined_to_this_machine() if address == "local" else nullcontext():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
    except (OSError, ValueError) as error:
        raise UserError(f"--ray-address {address}: cannot reach a Ray cluster: {error}") from None
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        yield ray
    finally:
        ray.shutdown()


def run_on_ray(jobs: list["Job"], address: str, cpus: int, gpus: float) -> Iterator[tuple["Job", str | None]]:
    """Yields each job as it ends, with the reason if it failed. One whose worker dies starts again elsewhere.

    The caller may append to `jobs` meanwhile.
    """
    from dqn_vec_extras._running.jobs import EDITED, failure_of
    from dqn_vec_extras._running.user_code import code_files, shipped_settings
    from dqn_vec_runtime import UserError
    from dqn_vec_runtime.public.runs import MODULES
    from dqn_vec_runtime.public.system import write_json

    with connected(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            raise UserError(f"no node of {address} has --cpus-per-run {cpus} and --gpus-per-run {gpus:g}")
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=3)(run_on_worker)

        def submit(job: "Job") -> Any:
            code = pack(code_files(job.script, job.settings))
            flags = job.flags("run", **shipped_settings(job.settings))
            module = MODULES.get(job.script, Path(job.script).stem)
            if job.launcher:
                module = job.launcher[0]
                flags = [*job.launcher[1:], Path(job.script).name, *flags]
            return task.remote(code, module, flags, pack(files_in(job.folder)), cpus, gpus)

        started = 0
        running: dict[Any, Job] = {}
        while started < len(jobs) or running:
            while started < len(jobs):
                job = jobs[started]
                started += 1
                if job.is_outdated:
                    yield job, EDITED
                else:
                    running[submit(job)] = job
            if not running:
                continue
            [result], _ = ray.wait(list(running))
            job = running.pop(result)
            try:
                status, files = ray.get(result)
            except ray.exceptions.RayError as error:
                yield job, f"Ray: {str(error).strip().splitlines()[-1]}"
                continue
            unpack(files, job.folder)
            if (config := job.folder / "config.json").exists():  # the user's files are at their own places again
                own = {name: job.settings[name] for name in shipped_settings(job.settings)}
                write_json(config, json.loads(config.read_bytes()) | own)
            yield job, failure_of(job, status)
