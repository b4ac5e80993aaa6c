"""Reading the repository's results/ folder."""

from pathlib import Path
from typing import Any

from dqn_vec_extras.report.folders import read_object
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.records import RESULTS_VERSION, Record, read_results

ROOT = Path(__file__).parents[2]


def runs_of(name: str, env_id: str) -> list[Record]:
    runs = (run for run in read_results(ROOT / "results" / f"{name}.json") if run.env_id == env_id)
    return sorted(runs, key=lambda run: run.seed or 0)


def figures(name: str) -> dict[str, Any]:
    return read_object(ROOT / "results" / f"{name}.json", RESULTS_VERSION)


def each_seed(runs: list[Record], name: str) -> str:
    return ", ".join(f"{value:.0f}" for value in column(runs, name))
