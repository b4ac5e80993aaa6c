"""How a search went, and what won."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.tune.trials import read_search
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags


@dataclass
class Options:
    """Record a finished search in tuning-search.json."""

    folder: tyro.conf.Positional[Path]
    """the search's --output"""
    results: Path = Path("runs/figures")
    """folder of tuning-search.json"""


def record_search(folder: Path, results: Path) -> None:
    search = read_search(folder / "search.json")
    best = search.best()
    assert best, "the search has no complete trial"
    update_results(results / "tuning-search.json", {
        "hardware": describe_hardware(),
        "search": search.describe(),
        "runs": sum(len(trial.curves) for trial in search.trials),
        "stopped_in_mid_run": sum(trial.cut_short for trial in search.trials),
        "best_trial": best.number,
        "search_score": best.score(),
        "best_settings": best.params,
    })  # fmt: skip


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        record_search(options.folder, options.results)


if __name__ == "__main__":
    main()
