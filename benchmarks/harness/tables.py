"""What the docs take from results/. Every file in benchmarks/tables/ may offer three dicts:

TABLES   a `Table` for each name that marks a place in a page
FIGURES  a function for each name that marks a place in a sentence; it returns the number as text
PLOTS    a function for each file in docs/images/; it draws to the path that it is given
"""

import importlib
from collections.abc import Callable
from typing import Any

from benchmarks.harness.origins import describe_origins
from benchmarks.harness.results import ROOT


class Table:
    """`sources` say where its data comes from, in the words that follow `bash benchmark.sh`: "classic presets"."""

    def __init__(self, markdown: Callable[[], str], *sources: str) -> None:
        self.markdown = markdown
        self.sources = sources

    def __call__(self) -> str:
        return f"{self.markdown()}\n{describe_origins(self.sources)}\n" if self.sources else self.markdown()


def offered(kind: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path in sorted(ROOT.glob("benchmarks/tables/[!_]*.py")):
        own = getattr(importlib.import_module(f"benchmarks.tables.{path.stem}"), kind, {})
        assert not own.keys() & found.keys(), f"{path.name} has a name in {kind} that another file has too"
        found |= own
    return found
