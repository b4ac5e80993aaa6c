"""The docs' tables of what a search gained over the defaults."""

import shlex

from benchmarks.harness.results import figures, runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe, describe_difference
from dqn_vec_extras.report.tables import list_values, span

ENV = "FrozenLake-v1"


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


TABLES = {"tuning": Table(tuning, "tuning"), "tuning_search": Table(tuning_search, "tuning")}
