"""The docs' plots, drawn from results/."""

from benchmarks import invariance, minatar_tables, preset_tables, recipe_tables
from benchmarks.results import ROOT
from dqn_vec_extras.report.figures import plot
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.report.records import read_results


def draw_plots() -> None:
    images = ROOT / "docs" / "images"
    invariance.draw(images / "invariance.png")
    plot({"KeyDoor-v0": recipe_tables.sparse_runs()}, images / "sparse.png")
    plot(minatar_tables.curves(), images / "minatar.png")
    plot(preset_tables.curves(), images / "presets.png")
    plot(group(read_results(ROOT / "results" / "pong.json")), images / "pong.png")
