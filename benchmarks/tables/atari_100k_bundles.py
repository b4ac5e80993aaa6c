"""The table of the bundles of parts that were compared for the preset atari-100k-bbf."""

from collections import defaultdict

import numpy as np
from scipy.stats import rankdata

from benchmarks.atari_100k import BBF, env_id_of
from benchmarks.harness.results import runs_of
from benchmarks.harness.tables import Table
from benchmarks.tables.atari_100k import longest_minutes
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.records import Record

SUITE = "atari-100k-bundles"


def runs_by_bundle() -> dict[str, dict[str, Record]]:
    """And then by game."""
    found: dict[str, dict[str, Record]] = defaultdict(dict)
    for game in sorted(BBF.tuned_on):
        for run in runs_of(SUITE, env_id_of(game)):
            bundle = run.summary["origin"]["part"].partition("/")[0]
            found[bundle][game] = run
    return found


def bundles() -> str:
    """The ranks are over the games that every bundle has played."""
    found = runs_by_bundle()
    games = sorted({game for runs in found.values() for game in runs})
    shared = [game for game in games if all(game in runs for runs in found.values())]
    scores = np.array([[runs[game].summary["eval_return"] for game in shared] for runs in found.values()])
    ranks = rankdata(-scores, axis=0).mean(1)
    rows = []
    for (bundle, runs), rank in zip(found.items(), ranks, strict=True):
        cells = [f"{runs[game].summary['eval_return']:,.1f}" if game in runs else "-" for game in games]
        rows.append([bundle, *cells, f"{rank:.2f}", longest_minutes(list(runs.values()))])
    return markdown_table(["Bundle", *games, "Mean rank", "Minutes, at most"], rows)


TABLES = {"atari_100k_bundles": Table(bundles, SUITE)}
