import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, probe, refusal

from dqn_vec_extras import profile_env
from dqn_vec_extras.profile_env import Options, command, limits, profile
from dqn_vec_extras.profile_env.env_timing import time_training
from dqn_vec_extras.profile_env.findings import plot, recommend

QUICK = Options(num_envs=(1, 2), backends=("sync",), seconds=0.01, repeats=2)


@pytest.fixture(autouse=True)
def no_figure(monkeypatch):
    """Drawing it takes longer than these measurements."""
    monkeypatch.setattr(command, "plot", lambda rows, path: None)


def test_each_back_end_is_measured_or_says_why_not(monkeypatch):
    monkeypatch.setattr(command, "plot", plot)
    rows = profile(replace(QUICK, env_ids=("CartPole-v1", probe("Walk")), num_envs=(2,), backends=()))
    assert [row["backend"] for row in rows] == ["sync", "async", "native", "envpool"] * 2
    assert all(len(row["steps_per_second"]) == 2 and row["memory_bytes"] >= 0 for row in rows[:6])
    assert [row["skipped"] for row in rows[6:]] == ["it has no native vector env", "EnvPool has no env of this id"]
    assert json.loads(Path("profile/profile.json").read_text())["cells"] == rows
    assert Path("profile/profile.md").read_text().count("CartPole-v1") == 4 and Path("profile/profile.png").exists()


def test_ales_native_back_end():
    [row] = profile(replace(QUICK, env_ids=("ALE/Pong-v5",), num_envs=(2,), backends=("native",)))
    assert row["script"] == "dqn_vec_atari" and min(row["steps_per_second"]) > 0


def test_finished_cells_are_reused_unless_they_would_differ(monkeypatch):
    first, measured = profile(QUICK), []
    monkeypatch.setattr(command, "measure", lambda cell, *_: measured.append(cell.num_envs) or first[0].copy())
    assert profile(QUICK) == first and not measured
    profile(replace(QUICK, num_envs=(2, 3)))
    profile(replace(QUICK, num_envs=(2,), overwrite=True))
    profile(replace(QUICK, num_envs=(1,), repeats=5))
    assert measured == [3, 2, 1]


@pytest.mark.parametrize(("fault", "words"), [("raise", "own bug"), ("die", "exit code -9"), ("hang", "--timeout")])
def test_a_failing_env_does_not_lose_the_others(fault, words):
    broken, fine = profile(replace(QUICK, env_ids=(probe("Walk"),), env_kwargs={"fault": fault, "at_step": 1,
                                   "at_env": 1}, timeout=1 if fault == "hang" else 99))[::-1]  # fmt: skip
    assert words in broken["failed"] and ("steps_per_second" in fine or fault == "hang")


def test_a_cell_that_would_exhaust_the_machine_is_skipped(monkeypatch):
    monkeypatch.setattr(limits, "spare_processes", lambda: 1)
    rows = profile(replace(QUICK, num_envs=(2, 10**12), backends=("sync", "async")))
    assert "GB are available" in rows[1]["skipped"] and "room for 1 workers" in rows[2]["skipped"]


def test_training_is_timed_and_a_set_up_recommended(monkeypatch):
    monkeypatch.setattr(command, "plot", plot)
    rows = profile(replace(QUICK, train=True, train_steps=100))
    assert all(row["train_steps_per_second"] >= row["train_by_device"]["cpu"] > 0 for row in rows)
    assert "--vector-env sync" in Path("profile/profile.md").read_text()
    speeds = [("sync", 1, 50), ("async", 8, 98), ("sync", 8, 96), ("sync", 64, 100)]
    rows = [{"env_id": "E", "backend": name, "num_envs": n, "train_steps_per_second": rate} for name, n, rate in speeds]
    assert recommend(rows) == {"E": "--num-envs 8 --vector-env sync"}


@pytest.mark.parametrize(("on_gpu", "shown", "advice"), [
    ({"rate": 3000}, "cpu 1,000; cuda 3,000", "--device cuda"),
    ({"rate": 1040}, "cpu 1,000; cuda 1,040", "--device cpu"),
    ({"failed": "no memory"}, "cpu 1,000 | failed: training on cuda: no memory", "--device cpu"),
])  # fmt: skip
def test_with_a_gpu_training_is_timed_on_both_devices(on_gpu, shown, advice, monkeypatch):
    timed, options = [], replace(QUICK, num_envs=(1,), train=True)

    def pretend(function, arguments, timeout):
        if function is not time_training:
            return {"steps_per_second": [9.0], "memory_bytes": 0}
        timed.append(arguments[-1])
        return on_gpu if arguments[-1] == "cuda" else {"rate": 1000}

    monkeypatch.setattr(command, "in_own_process", pretend)
    monkeypatch.setattr(command, "usable_devices", lambda: ["cpu"])
    profile(options)
    assert "| 1,000 |" in (text := Path("profile/profile.md").read_text()) and "--device" not in text
    monkeypatch.setattr(command, "usable_devices", lambda: ["cpu", "cuda"])
    profile(options)
    assert shown in (text := Path("profile/profile.md").read_text()) and f"sync {advice} |" in text
    profile(options)  # only a failure is tried again
    assert timed == ["cpu"] + ["cpu", "cuda"] * (2 if "failed" in on_gpu else 1)


def test_bad_input_is_refused_and_nothing_overwritten(capsys):
    assert "--num-envs 0" in refusal(profile_env.main, ["--num-envs", "0"], capsys)
    Path("profile.json").write_text("my notes")
    assert "profile.json" in refusal(profile_env.main, ["--output", "."], capsys)
    assert Path("profile.json").read_text() == "my notes"


def test_a_profile_with_a_figure_that_is_no_number_is_refused(capsys):
    Path("profile.json").write_text((ROOT / "tests/formats/v1/profile.json").read_text().replace("3252.9", '"n/a"'))
    assert "'n/a' is not a number" in refusal(profile_env.main, ["--output", "."], capsys)
