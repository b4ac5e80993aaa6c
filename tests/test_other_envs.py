"""The commands of docs/guides/envs.md, for a few steps each."""

import json
import re
import shlex
from pathlib import Path

import pytest
from helpers import ROOT

import dqn_vec
from benchmarks.measure import env_baselines

PAGE = (ROOT / "docs/guides/envs.md").read_text(encoding="utf-8")
ROWS = re.findall(r"(?m)^\| ([^|`]+) \| (?:`(.+)` )?\| `(--.+)` \|$", PAGE)
BRIEFLY = (
    "--run-dir run --num-envs 2 --total-timesteps 24 --learning-starts 8 --train-frequency 8 --batch-size 4 "
    "--buffer-size 100 --eval-episodes 1 --eval-max-steps 5 --device cpu --torch-threads 1"
).split()


def test_every_row_is_tried():
    assert len(ROWS) == PAGE.count("| `--env-id") + PAGE.count("| `--config") == 8


@pytest.mark.parametrize(("name", "packages", "line"), ROWS, ids=[row[0] for row in ROWS])
def test_the_command_trains(name, packages, line):
    if packages:
        pytest.importorskip(packages.split()[0].replace("-", "_"))
    dqn_vec.main([*shlex.split(line.replace("presets/", f"{ROOT}/presets/")), *BRIEFLY])
    assert json.loads(Path("run/summary.json").read_text())["updates"] == 2


@pytest.mark.parametrize("switch", ["--action-masks", "--no-action-masks"])
def test_the_benchmark_counts_illegal_moves(switch):
    """On Taxi a move costs 1, and an illegal pick-up or drop-off 10."""
    dqn_vec.main(["--config", f"{ROOT}/presets/taxi.json", *BRIEFLY, "--eval-max-steps", "40", switch])
    env_baselines.main(["run", "--save", "baselines.json"])
    task = json.loads(Path("baselines.json").read_text())["dqn_vec"]
    assert task["random"]["masked_moves"] == 40
    if switch == "--action-masks":
        assert task["random"]["return"] == -40
        assert task["random"]["illegal_moves"] == task["agents"]["1"]["illegal_moves"] == 0
    else:
        assert task["random"]["return"] < -40 and task["random"]["illegal_moves"] > 0
