"""The monitor.csv files of Stable-Baselines3, one for each env of a run."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras._common.tables import Table
from dqn_vec_extras.report.states import TRAINING, Series


def monitor_files(folder: Path) -> list[Path]:
    """Those of a run with TensorBoard logs are not needed."""
    return [] if any(folder.glob("*tfevents*")) else sorted(filter(Path.is_file, folder.glob("*monitor.csv")))


def header_of(path: Path) -> dict[str, Any]:
    with open(path, encoding="utf-8-sig") as file:
        return json.loads(file.readline(2**20).removeprefix("#"))


def monitored_env(folder: Path) -> str | None:
    env_ids = [header_of(path).get("env_id") for path in monitor_files(folder)[:1]]
    return next((str(env_id) for env_id in env_ids if env_id not in (None, "None")), None)


def read_monitors(folder: Path) -> dict[str, Series]:
    """The episodes of all its envs in the order of their ends, each at the sum of the lengths so far."""
    tables = []
    for path in monitor_files(folder):
        table = Table(path, str(path), lambda name: name in ("r", "l", "t"), "r, l and t")
        if missing := {"r", "l", "t"} - set(table.names):
            raise ValueError(f"{path.name} has no column {min(missing)!r}")
        places = [table.names.index(name) for name in ("r", "l", "t")]
        for chunk in table.chunks(places):
            episodes = chunk.finite(places)
            tables.append(episodes + [0, 0, header_of(path).get("t_start", 0)])
    if not tables:
        return {}
    episodes = np.concatenate(tables)
    returns, lengths, times = episodes[episodes[:, 2].argsort(kind="stable")].T
    return {TRAINING: (lengths.cumsum(), returns, times)}
