"""The docs' table of the default settings' returns, beside CleanRL's."""

from benchmarks.harness.results import each_seed, runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.intervals import describe

CLEANRL_PUBLISHED = {"CartPole-v1": 488.7, "Acrobot-v1": -91.5, "MountainCar-v0": -195.0}


def defaults() -> str:
    rows = []
    for env_id, published in CLEANRL_PUBLISHED.items():
        runs = runs_of("defaults", env_id)
        rows.append([env_id, len(runs), describe(column(runs, "train_return")) if runs else "not measured",
                     each_seed(runs, "train_return") or "-", published])  # fmt: skip
    return markdown_table(["Env", "Seeds", "Training return (95% interval)", "By seed", "CleanRL, published"], rows)


TABLES = {"defaults": Table(defaults, "classic defaults")}
