"""Rewrite the docs' tables and plots from results/."""

from benchmarks.harness.pages import rewrite_pages
from benchmarks.harness.results import ROOT
from benchmarks.harness.tables import offered


def main() -> None:
    rewrite_pages()
    for name, draw in offered("PLOTS").items():
        draw(ROOT / "docs" / "images" / name)
    print("rewrote the tables and plots in README.md and docs/")


if __name__ == "__main__":
    main()
