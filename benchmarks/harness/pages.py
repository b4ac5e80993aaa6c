"""The pages that hold figures. Each stands between `<!-- NAME -->` and `<!-- end -->`: a table on lines of its own, and
a number within a line."""

import re
from pathlib import Path

from benchmarks.harness.results import ROOT
from benchmarks.harness.tables import offered
from dqn_vec_extras._common.writing import write_text


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def fresh(place: re.Match[str]) -> str:
    name, line_break = place.groups()
    text = f"\n\n{offered('TABLES')[name]()}\n" if line_break else offered("FIGURES")[name]()
    return f"<!-- {name} -->{text}<!-- end -->"


def with_fresh_tables(text: str) -> str:
    return re.sub(r"<!-- (\w+) -->(\n?).*?<!-- end -->", fresh, text, flags=re.DOTALL)


def rewrite_pages() -> None:
    for page in pages():
        write_text(page, with_fresh_tables(page.read_text(encoding="utf-8")))
