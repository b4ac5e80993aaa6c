"""Runs that differ in code or data are other experiments, for every tool that compares runs."""

import hashlib
import importlib
import json
import os
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import dqn_vec
from dqn_vec_extras import sweep
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.report.records import read_run
from dqn_vec_runtime import UserError
from dqn_vec_runtime.base import contents
from dqn_vec_runtime.folder.identity import SHIPPED, is_edited, script_digest

TINY = {"total_timesteps": 40, "learning_starts": 8, "batch_size": 4, "num_envs": 2, "eval_episodes": 2,
        "hidden_sizes": (4,), "buffer_size": 50, "target_network_frequency": 10}  # fmt: skip
PAYS = """
import gymnasium as gym


class Pays(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, file=None, note=None):
        self.extra = float(open(file).read()) if file else 0.0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.extra + PAY, True, False, {}
"""


class PaysItsTable(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, table):
        self.pay = float(np.sum(np.asarray(table)))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pay, True, False, {}


def write_env(pay, name="pays.py", comment=""):
    Path(name).write_text(PAYS.replace("PAY", str(pay)) + comment)


def train(run_dir, **settings):
    return dqn_vec.train(dqn_vec.Args(**TINY | settings, run_dir=run_dir))


def rows(*folders):
    [labelled] = group([read_run(Path(folder)) for folder in folders]).values()
    return {label: [run.summary["eval_return"] for run in runs] for label, runs in labelled.items()}


def test_the_shipped_digests_are_those_of_the_files():
    names = SHIPPED.read_text().split()[1::2]
    assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("dqn_vec_extras/parts/*.py")} < set(names)
    lines = "".join(f"{script_digest(ROOT / name)}  {name}\n" for name in names)
    assert SHIPPED.read_text() == lines, f"put this in dqn_vec_runtime/shipped.txt:\n{lines}"


@pytest.mark.parametrize("name", ["dqn_vec.py", "dqn_vec_atari.py"])
def test_a_script_counts_as_edited_once_a_value_changes(name):
    assert not is_edited(ROOT / name)
    Path(name).write_text((ROOT / name).read_text().replace("0.99", "0.9"))
    assert is_edited(Path(name))


def test_an_edited_env_has_a_row_of_its_own_and_a_comment_does_not():
    for seed, (pay, comment) in enumerate([(1, ""), (1, "# a remark\n"), (77, "")]):
        write_env(pay, comment=comment)
        train(f"run{seed}", env_id="pays.py:Pays", seed=seed)
    assert sorted(rows("run0", "run1", "run2").values()) == [[1, 1], [77]]


@pytest.mark.parametrize("kind", [np.array, pd.DataFrame, list])
def test_runs_on_other_tables_have_other_rows(kind):
    for seed, table in enumerate([[1, 2], [1, 2], [1, 5]]):
        train(f"run{seed}", env_id=partial(PaysItsTable, kind(table)), seed=seed)
    assert sorted(rows("run0", "run1", "run2").values()) == [[3, 3], [6]]


def test_a_run_with_a_table_in_its_arguments_opens_when_that_is_given_again():
    table = pd.DataFrame({"price": [1.0, 2.0]})
    env = {"env_id": PaysItsTable, "env_kwargs": {"table": table}}
    train("run", **env)
    assert dqn_vec.train(dqn_vec.Args(evaluate="run", **env))["eval_return"] == 3
    other = env | {"env_kwargs": {"table": table * 2}}
    with pytest.raises(UserError, match="--env-kwargs table.*--inexact-resume"):
        dqn_vec.train(dqn_vec.Args(resume="run", total_timesteps=60, **other))
    assert dqn_vec.train(dqn_vec.Args(resume="run", total_timesteps=60, **env))["reproducible"]


def test_a_resume_on_a_changed_file_is_refused_until_it_is_asked_for():
    write_env(0)
    Path("pay.txt").write_text("1")
    train("run", env_id="pays.py:Pays", env_kwargs={"file": "pay.txt"})
    Path("pay.txt").write_text("2")
    with pytest.raises(UserError, match="--env-kwargs file"):
        dqn_vec.train(dqn_vec.Args(resume="run", total_timesteps=60))
    summary = dqn_vec.train(dqn_vec.Args(resume="run", total_timesteps=60, inexact_resume=True))
    assert (summary["eval_return"], summary["reproducible"]) == (2, False)


def test_a_sweep_runs_again_when_a_file_of_its_env_has_changed():
    write_env(0)
    Path("tiny.json").write_text(json.dumps(TINY))
    command = ["--output", "all", "--seeds", "1", "--workers", "1", "--", "--config", "tiny.json"]
    command += ["--env-id", "pays.py:Pays", "--env-kwargs", '{"file": "pay.txt"}']
    for pay in ("1", "1", "7"):
        Path("pay.txt").write_text(pay)
        sweep.main(command)
    assert sorted(rows(*(path.parent for path in Path("all").glob("*/summary.json"))).values()) == [[1], [7]]


def test_a_second_run_in_one_process_has_the_edit(monkeypatch):
    monkeypatch.syspath_prepend(".")
    write_env(1, "edited_between_runs.py")
    assert train("first", env_id="edited_between_runs:Pays")["eval_return"] == 1
    stale = importlib.import_module("edited_between_runs").Pays
    write_env(7, "edited_between_runs.py")
    with pytest.raises(UserError, match="reload"):
        train("stale", env_id=stale)
    assert train("second", env_id="edited_between_runs:Pays")["eval_return"] == 7
    del sys.modules["edited_between_runs"]


def test_a_file_is_read_once_and_again_after_an_edit_that_keeps_its_size_and_date(monkeypatch):
    monkeypatch.setattr(contents, "RECENT_NANOSECONDS", 0)
    reads = []
    file_digest = hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *given: reads.append(1) or file_digest(*given))
    path = Path("data.txt")
    path.write_text("one")
    first = contents.path_digest(path)
    assert (contents.path_digest(path), len(reads)) == (first, 1)
    status = path.stat()
    Path("other.txt").write_text("two")
    os.utime("other.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace("other.txt", path)
    assert contents.path_digest(path) != first


def test_text_under_any_name_stays_out_of_logs_and_reports():
    write_env(1)
    for seed, note in enumerate(["hunter2", "swordfish"]):
        train(f"run{seed}", env_id="pays.py:Pays", env_kwargs={"note": note}, seed=seed)
    labels = list(rows("run0", "run1"))
    assert len(labels) == 2
    shown = " ".join(labels).encode() + b"".join(path.read_bytes() for path in Path().glob("run*/*tfevents*"))
    assert b"note" in shown and b"hunter2" not in shown and b"swordfish" not in shown
    assert read_run(Path("run0"), env_keys=["note"]).settings["env_kwargs"] == {"note": "hunter2"}  # when asked for
