"""Writing text, Markdown tables and files of figures."""

import json
import re
from pathlib import Path
from typing import Any

from dqn_vec_extras._common.text import printable
from dqn_vec_runtime.public.system import write_atomically


def write_text(path: Path, text: str) -> None:
    write_atomically(path, lambda file: file.write(text.encode(errors="backslashreplace")))


class Bold(str):
    """A table's cell that stands out."""


def markdown_table(header: list[str], rows: list[list[Any]]) -> str:
    """Cells stay text, whatever characters they hold."""

    def line(cells: list[Any]) -> str:
        plain = (printable(" ".join(str(cell).split())) for cell in cells)
        texts = (re.sub(r"[\\`*|<>&~$\[\]]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text) for text in plain)
        marked = (f"**{text}**" if isinstance(cell, Bold) else text for cell, text in zip(cells, texts, strict=True))
        return "| " + " | ".join(marked) + " |\n"

    return line(header) + "|" + "---|" * len(header) + "\n" + "".join(map(line, rows))


def update_results(path: Path, figures: dict[str, Any]) -> None:
    """Replace these figures in a file of results/, and keep its others."""
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    merged = {"format_version": 1} | saved | figures
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in merged.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {path}")
