import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, refusal, small
from stable_baselines3 import DQN
from torch.utils.tensorboard import SummaryWriter

import dqn_vec
from dqn_vec_extras import report
from dqn_vec_extras.reporting.intervals import interval, iqm
from dqn_vec_extras.reporting.records import read_records


def cleanrl_run(seed, score, name="dqn", rate=0.1):
    """A folder with CleanRL's layout and tags, whose return is `score` throughout."""
    with SummaryWriter(f"runs/CartPole-v1__{name}__{seed}__{rate}") as writer:
        settings = {"exp_name": name, "seed": seed, "env_id": "CartPole-v1", "learning_rate": rate}
        rows = "\n".join(f"|{key}|{value}|" for key, value in settings.items())
        writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{rows}")
        for step in range(100, 1001, 100):
            writer.add_scalar("charts/episodic_return", score, step)
            writer.add_scalar("charts/SPS", 50, step)
        for episode in range(2):
            writer.add_scalar("eval/episodic_return", score + episode, episode)


def rows_of(text):
    return [[cell.strip() for cell in line[1:-1].split(" | ")] for line in text.split("\n\n")[0].splitlines()[2:]]


def test_mean_iqm_and_interval():
    values = [0, 10, 11, 12, 13, 14, 15, 1000]
    assert interval(values, iqm)[0] == 12.5 and interval(values)[0] == 134.375
    sample = np.random.default_rng(0).normal(size=400)
    centre, low, high = interval(sample)
    assert (centre - low, high - centre) == pytest.approx([1.96 * sample.std() / 20] * 2, rel=0.1)
    assert interval([5, 5, 5]) == (5, 5, 5)


def test_cleanrl_folders_are_grouped_by_their_settings(capsys):
    for seed, score in enumerate([10, 20, 30, 40, 400]):
        cleanrl_run(seed, score)
    cleanrl_run(1, 7, rate=0.2)
    many, one = rows_of(report.report(report.Options((Path("runs"),), targets=("CartPole-v1=25",))))
    assert many[:4] == ["CartPole-v1", "CleanRL dqn learning_rate=0.1", "5", "1,000"]
    assert [cell.split()[0] for cell in many[5:10]] == ["100.5", "30.5", "100.0", "30.0", "20"]
    assert many[10] == "20 s (3 of 5 seeds)" and one[10] == "not reached (0 of 1 seeds)"
    [warning] = capsys.readouterr().err.splitlines()
    assert "learning_rate=0.2" in warning and "too few" in warning
    assert Path("report/curves.png").read_bytes().startswith(b"\x89PNG")


def test_stable_baselines3s_own_folders():
    model = DQN("MlpPolicy", "CartPole-v1", learning_starts=10**6, tensorboard_log="logs/CartPole-v1", seed=0)
    model.learn(400)
    [record], problems = read_records([Path("logs")])
    assert (record.env_id, record.method, problems) == ("CartPole-v1", "SB3 DQN", [])
    assert record.summary["train_return"] == pytest.approx(np.mean([info["r"] for info in model.ep_info_buffer]), abs=4)


def test_runs_that_cannot_be_read_are_named_and_the_rest_reported(capsys):
    dqn_vec.train(small(dqn_vec, "Counter", run_dir="runs/good"))
    for name in ("unfinished", "garbled", "eventless", "repeat"):
        shutil.copytree("runs/good", f"runs/{name}")
    for name in ("summary.json", ".lock"):  # a peer's folder has no lock
        Path("runs/unfinished", name).unlink()
    Path("runs/garbled/summary.json").write_text("{")
    next(Path("runs/eventless").glob("*tfevents*")).write_bytes(b"nonsense")
    [row] = rows_of(report.report(report.Options((Path("runs"), Path("nowhere")))))
    assert row[2:6] == ["1", "240", "20", "3.0"]
    warnings = capsys.readouterr().err
    assert all(name in warnings for name in ("unfinished: it has not finished", "garbled", "eventless", "nowhere"))
    assert "repeats seed 1" in warnings


def test_nothing_to_report_is_an_error(capsys):
    assert "no run" in refusal(report.main, [], capsys)


def test_names_stay_text():
    cleanrl_run(1, 5, name="a|b <i>*$\\x$")
    [row] = rows_of(report.report(report.Options((Path("runs"),))))
    assert row[1] == r"CleanRL a\|b \<i\>\*\$\\x\$"


def test_a_saved_file_gives_the_same_report():
    for seed in range(3):
        cleanrl_run(seed, seed * 1.5)
    first = report.report(report.Options((Path("runs"),), save=Path("kept.json")))
    assert report.report(report.Options((Path("kept.json"),))) == first


def test_version_1_results_open():
    [record], _ = read_records([ROOT / "tests" / "formats" / "v1" / "results.json"])
    assert (record.seed, record.summary["updates"], len(record.returns)) == (1, 20, 40)
