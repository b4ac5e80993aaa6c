"""What a run's summary says of where it came from: all that decides its weights, besides its settings."""

import hashlib
import importlib.metadata
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import torch

from dqn_vec_runtime.base.interface import AnyScript, Json, Settings
from dqn_vec_runtime.folder.makers import RECIPES, maker_for
from dqn_vec_runtime.portable.libraries import kernels_in_use

PACKAGES = ("torch", "gymnasium", "numpy", "tyro", "tensorboard", "stable-baselines3", "ale-py",
            "opencv-python-headless", "Box2D", "envpool")  # fmt: skip


def cpu_name() -> str:
    """With its widest vectors, since a virtual machine often hides the model."""
    cpu = torch.cpu.get_capabilities()
    name = cpu.get("cpu_name") or platform.machine()
    vectors = "AVX-512" if cpu.get("avx512_f") else "AVX2" if cpu.get("avx2") else platform.machine()
    return f"{name} ({vectors})"


def env_package(env_id: str) -> str:
    """The name of the module at the top of the env's code, which is most often its package's too."""
    spec = gym.registry.get(env_id.rpartition(":")[2])
    source = str(spec.entry_point) if spec and isinstance(spec.entry_point, str) else env_id
    return source.partition(":")[0].partition(".")[0]


def library_versions(env_id: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    own = env_package(env_id).replace("_", "-")
    for package in [*PACKAGES, own] if own.replace("-", "_") in sys.modules else PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    name, version = platform.libc_ver()
    return versions | ({name: version} if name else {})


def git_commit(folder: Path) -> str | None:
    with suppress(OSError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip() or None
    return None


def code_digest(recipe: str | None) -> str:
    """Of the runtime and the recipe, of which a run keeps no copy. An installed package has no commit to go by."""
    runtime = Path(__file__).parents[1]
    files = sorted(runtime.rglob("*.py"))
    if recipe:
        extras = runtime.parent / "dqn_vec_extras"
        patterns = [f"{recipe}.py", f"{recipe}/*.py", "train/*.py", "parts/*.py", "_agent/*.py"]
        files += sorted({file for pattern in patterns for file in extras.glob(pattern)})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def provenance(args: Settings, script: AnyScript) -> Json:
    """Called while the run's threads and kernels are still in force."""
    name = maker_for(script, type(args)).name
    recipe = name if name in RECIPES else None
    return {
        "portable": args.portable,
        "cpu": cpu_name(),
        "torch_threads": torch.get_num_threads(),
        "kernels": kernels_in_use(),
        "versions": library_versions(args.env_id),
        "git_commit": git_commit(script.path.parent),
        "recipe": recipe,
        "code_digest": code_digest(recipe),
    }
