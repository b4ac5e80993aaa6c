"""Writing a file whole or not at all, and reading JSON within limits."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from dqn_vec_runtime.base.errors import UserError

FORMAT_VERSION = 1  # of config.json and summary.json
MAX_KEYS, MAX_DEPTH, MAX_JSON_BYTES = 10_000, 100, 2**24


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text)


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """`path` gets all that `write` writes, or stays as it was."""
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except (OSError, RuntimeError) as error:  # torch.save wraps the system's error in a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(f"cannot write {path}: {cause}; the earlier files are unchanged") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_json(path: Path, values: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION} | values, indent=2) + "\n"
    write_atomically(path, lambda file: file.write(text.encode()))


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_KEYS:
        raise ValueError(f"it has {len(pairs):,} keys in one object, over the limit of {MAX_KEYS:,}")
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    parts = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, parts), default=0)


def parse_json(text: str | bytes) -> Any:
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"it is over the limit of {MAX_JSON_BYTES:,} bytes")
    with suppress(RecursionError):
        value = json.loads(text, object_pairs_hook=unique_keys)  # given bytes, json handles BOMs and UTF-16
        if depth(value) <= MAX_DEPTH:
            return value
    raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}")
