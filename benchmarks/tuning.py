"""What a search gained over the defaults. The final runs are in results/tuning.json, the search in tuning-search."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import tyro

from benchmarks.results import figures, runs_of
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.writing import markdown_table, update_results
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe, describe_difference
from dqn_vec_extras.report.tables import list_values, span
from dqn_vec_extras.tune.trials import read_search
from dqn_vec_runtime.errors import plain_errors
from dqn_vec_runtime.settings.flags import parse_flags

ENV = "FrozenLake-v1"


@dataclass
class Options:
    """Record a finished search in results/tuning-search.json."""

    folder: tyro.conf.Positional[Path]
    """the search's --output"""
    results: Path = Path("results")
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


def tuning() -> str:
    groups = {name: [run for run in runs_of("tuning", ENV) if run.method == name] for name in ("untuned", "tuned")}
    scores = {name: column(runs, "eval_return") for name, runs in groups.items()}
    rows = [
        [label, span(column(groups[name], "global_step")), span(column(groups[name], "updates")),
         describe(scores[name], digits=2), list_values(scores[name])]
        for name, label in [("untuned", "defaults"), ("tuned", "tuned")]
    ]  # fmt: skip
    rows.append(["difference", "", "", describe_difference(scores["tuned"], scores["untuned"]), ""])
    return markdown_table(["Settings", "Steps", "Updates", "Success on fresh seeds (95% interval)", "By seed"], rows)


def tuning_search() -> str:
    found = figures("tuning-search")
    settings = shlex.join(f"{name.replace('_', '-')}={value}" for name, value in found["best_settings"].items())
    return markdown_table(["The search", "Measured"], [
        ["Trials", found["search"]],
        ["Runs", f"{found['runs']}, of which {found['stopped_in_mid_run']} were stopped in mid-run"],
        ["Winner", f"trial {found['best_trial']}, which scored {found['search_score']:.2f} on the search's seeds"],
        ["Its settings", settings],
    ])  # fmt: skip


TABLES = {"tuning": tuning, "tuning_search": tuning_search}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        record_search(options.folder, options.results)


if __name__ == "__main__":
    main()
