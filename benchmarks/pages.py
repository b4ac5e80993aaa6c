"""The pages that hold tables. A table stands between `<!-- NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

from benchmarks.results import ROOT
from benchmarks.tables import TABLES
from dqn_vec_extras.common.writing import write_text


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def with_fresh_tables(text: str) -> str:
    pattern = r"<!-- (\w+) -->\n.*?<!-- end -->"
    return re.sub(pattern, lambda old: f"<!-- {old[1]} -->\n\n{TABLES[old[1]]()}\n<!-- end -->", text, flags=re.DOTALL)


def rewrite_pages() -> None:
    for page in pages():
        write_text(page, with_fresh_tables(page.read_text(encoding="utf-8")))
