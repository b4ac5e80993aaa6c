"""The tables of docs/guides/multi-input.md."""

import numpy as np

from benchmarks.harness.results import ROOT, figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.records import read_results
from dqn_vec_extras.report.tables import span

ROWS = {  # a word of the env's id, and --exp-name
    ("Parcels", "the recipe"): ("Parcels", "multi_input"),
    ("Parcels", "dqn_vec.py, flattened"): ("Parcels", "flat"),
    ("MiniGrid-DoorKey-5x5", "the recipe"): ("DoorKey", "multi_input"),
}


def learning() -> str:
    records = sorted(read_results(ROOT / "results" / "multi-input.json"), key=lambda run: run.seed or 0)
    rows = []
    for labels, (word, method) in ROWS.items():
        runs = [run for run in records if word in run.env_id and run.method == method]
        returns = ", ".join(f"{value:.2f}" for value in column(runs, "eval_return"))
        rows.append([*labels, span(column(runs, "global_step")), returns])
    return markdown_table(["Env", "Program", "Steps", "Greedy return, by seed"], rows)


def speed() -> str:
    rows = []
    for name, race in figures("multi-input-speed")["races"].items():
        theirs, ours = (np.array(race["steps_per_second"][side]) for side in ("SB3", "dqn-vec"))
        ratios = ours / theirs
        their_bytes, our_bytes = (race["replay_bytes"][side] for side in ("SB3", "dqn-vec"))
        rows.append([
            name, f"{np.median(theirs):,.0f}", f"{np.median(ours):,.0f}",
            f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
            f"{their_bytes / 1e6:.1f}", f"{our_bytes / 1e6:.1f} ({our_bytes / their_bytes:.0%})",
        ])  # fmt: skip
    header = ["Env", "SB3, steps/s", "Recipe, steps/s", "Ratio (range)", "SB3's replay, MB", "Recipe's replay, MB"]
    return markdown_table(header, rows)


TABLES = {
    "multi_input_learning": Table(learning, "multi_input parcels doorkey"),
    "multi_input_speed": Table(speed, "multi_input speed"),
}
