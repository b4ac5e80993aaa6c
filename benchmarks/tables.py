"""Every table of the docs, by the name that marks its place in a page."""

from collections.abc import Callable

from benchmarks import (
    atari_tables,
    default_tables,
    env_tables,
    flag_table,
    invariance,
    minatar_tables,
    preset_tables,
    recipe_tables,
    speed_tables,
    tuning,
)
from benchmarks.results import ROOT, figures
from dqn_vec_extras.common.writing import markdown_table


def hardware() -> str:
    machines = sorted({figures(path.stem)["hardware"] for path in ROOT.glob("results/*.json")})
    return markdown_table(["Measured on"], [[machine] for machine in machines])


TABLES: dict[str, Callable[[], str]] = {
    "hardware": hardware,
    **atari_tables.TABLES,
    **default_tables.TABLES,
    **env_tables.TABLES,
    **flag_table.TABLES,
    **invariance.TABLES,
    **minatar_tables.TABLES,
    **preset_tables.TABLES,
    **recipe_tables.TABLES,
    **speed_tables.TABLES,
    **tuning.TABLES,
}
