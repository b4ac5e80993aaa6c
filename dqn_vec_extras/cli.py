"""What the tools' command lines share."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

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
