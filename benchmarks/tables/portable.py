"""The docs' table of what --portable costs."""

import statistics

from benchmarks.harness.results import figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table


def cost() -> str:
    rows = []
    for name, case in figures("portable_cost")["cases"].items():
        ratios = case["ratios"]
        rows.append([name, f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])
    return markdown_table(["Run", "Time, as a multiple (median)", "Range over the pairs"], rows)


TABLES = {"portable_cost": Table(cost, "portable cost")}
