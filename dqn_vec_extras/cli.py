"""What the tools' command lines share."""

import importlib
import json
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from dqn_vec import UserError, flag, write_atomically


def require(package: str, extra: str) -> ModuleType:
    """An optional library, or an error that says how to get it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise UserError(f"this needs {package}; in the repository, run: pip install '.[{extra}]'") from None


def at_least(minimum: float, options: Any, *names: str) -> None:
    for name in names:
        values = getattr(options, name)
        for value in values if isinstance(values, tuple) else [values]:
            if not minimum <= value < float("inf"):
                raise UserError(f"{flag(name)} {value} is out of range; use at least {minimum}")


def write_text(path: Path, text: str) -> None:
    write_atomically(path, lambda file: file.write(text.encode()))


def markdown_table(header: list[str], rows: list[list[Any]]) -> str:
    """Cells stay text, whatever characters they hold."""

    def line(cells: list[Any]) -> str:
        texts = (re.sub(r"[\\`*|<>&~$\[\]]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", str(cell)) for cell in cells)
        return "| " + " | ".join(" ".join(text.split()) for text in texts) + " |\n"

    return line(header) + "|" + "---|" * len(header) + "\n" + "".join(map(line, rows))


def describe_hardware() -> str:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{cpu} ({vectors}), {os.cpu_count()} cores, {gpu}, torch {torch.__version__}"


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def update_results(path: Path, figures: dict[str, Any]) -> None:
    """Replace these figures in a file of results/, and keep its others."""
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    merged = {"format_version": 1} | saved | figures
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in merged.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {path}")
