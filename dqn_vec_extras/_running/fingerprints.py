"""What a run is made from besides its settings: the user's code, and the weights and data that it starts from."""

import hashlib
from pathlib import Path
from typing import Any

from dqn_vec_runtime.public.runs import list_checkpoints
from dqn_vec_runtime.public.settings import code_of, user_files


def short_hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:8] if contents else ""


def weights_in(path: Path) -> list[bytes]:
    files = [path]
    if path.is_dir():
        files = sorted(path.glob("*.cleanrl_model")) or list_checkpoints(path)[-1:]
    return [hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()]


def listing_of(path: Path) -> list[bytes]:
    """Names and sizes only, since a data set may be too large to read for each run."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [ascii((file.name, file.stat().st_size)).encode() for file in files if file.is_file()]


def fingerprint(script: str, settings: dict[str, Any]) -> str:
    """Empty for a run that names nothing of the user's. Comments and layout do not count."""
    parts = sorted(ascii((path.name, code_of(path))).encode() for path in user_files(script, settings))
    if settings.get("init_from"):
        parts += weights_in(Path(settings["init_from"]))
    scenarios = [settings.get(name, {}).get("scenarios") for name in ("env_kwargs", "eval_env_kwargs")]
    for folder in (settings.get("demos"), settings.get("log"), *scenarios):
        if folder and isinstance(folder, str):
            parts += listing_of(Path(folder))
    return short_hash(b"\0".join(parts))
