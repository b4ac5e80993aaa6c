"""Rewrite the docs' tables and plots from results/."""

from benchmarks.pages import rewrite_pages
from benchmarks.plots import draw_plots


def main() -> None:
    rewrite_pages()
    draw_plots()
    print("rewrote the tables and plots in README.md and docs/")


if __name__ == "__main__":
    main()
