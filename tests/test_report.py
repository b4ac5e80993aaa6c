import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, refusal, small
from scipy.stats import ttest_ind
from stable_baselines3 import DQN
from torch.utils.tensorboard import SummaryWriter

import dqn_vec
from dqn_vec_extras import report
from dqn_vec_extras.report.figures import curves_figure
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.report.intervals import difference_interval, interval, iqm, share_interval
from dqn_vec_extras.report.records import read_records
from dqn_vec_runtime.files import write_json


def cleanrl_run(seed, score, name="dqn", rate=0.1):
    """A folder with CleanRL's layout and tags, whose return is `score` throughout."""
    with SummaryWriter(f"runs/CartPole-v1__{name}__{seed}__{rate}") as writer:
        settings = {"exp_name": name, "seed": seed, "env_id": "CartPole-v1", "learning_rate": rate}
        rows = "\n".join(f"|{key}|{value}|" for key, value in settings.items())
        writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{rows}")
        for step in range(100, 1001, 100):
            writer.add_scalar("charts/episodic_return", score, step)
            writer.add_scalar("charts/SPS", 50, step)
            writer.add_scalar("losses/td_loss", 0.00125, step)
        for episode in range(2):
            writer.add_scalar("eval/episodic_return", score + episode, episode)


def evaluated_run(seed, scores, name="dqn_vec", **settings):
    """A folder like dqn_vec.py's, evaluated every 100 steps with these scores. It succeeds from a score of 1."""
    folder, end = Path("runs", name, str(seed)), 100 * len(scores)
    with SummaryWriter(folder) as writer:
        for step, score in zip(range(100, end + 1, 100), scores, strict=True):
            values = {"charts/episodic_return": 0, "charts/SPS": 50, "eval/episodic_return": score}
            for tag, value in (values | {"eval/is_success": score >= 1, "info/is_success": 0}).items():
                writer.add_scalar(tag, value, step)
    write_json(folder / "config.json", {"env_id": "Maze", "exp_name": name, "seed": seed} | settings)
    summary = {"global_step": end, "eval_return": scores[-1], "eval_is_success": float(scores[-1] >= 1)}
    write_json(folder / "summary.json", summary)


def run_report(*paths, **options):
    return report.report(report.Options(tuple(map(Path, paths or ["runs"])), **{"formats": ("svg",)} | options))


def rows_of(text, column="Seeds"):
    """The table that has this column."""
    table = next(part for part in text.split("\n\n") if f"| {column} |" in part.partition("\n")[0])
    return [[cell.strip() for cell in line[1:-1].split(" | ")] for line in table.splitlines()[2:]]


def sheet(name):
    return list(csv.DictReader(Path("report", name).read_text(encoding="utf-8").splitlines()))


def test_mean_iqm_and_interval():
    values = [0, 10, 11, 12, 13, 14, 15, 1000]
    assert interval(values, iqm)[0] == 12.5 and interval(values)[0] == 134.375
    sample = np.random.default_rng(0).normal(size=400)
    centre, low, high = interval(sample)
    assert (centre - low, high - centre) == pytest.approx([1.96 * sample.std() / 20] * 2, rel=0.1)
    assert interval([5, 5, 5]) == (5, 5, 5)


def test_a_share_and_a_difference_have_the_textbook_intervals():
    assert share_interval(10, 10) == pytest.approx((1, 0.025 ** (1 / 10), 1))
    first, second = [3.0, 9.0, 4.0, 7.0], [1.0, 2.0, 1.5]
    welch = ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference_interval(first, second) == pytest.approx((4.25, welch.low, welch.high))
    assert difference_interval([5, 5], [3, 3]) == (2, 2, 2)


def test_cleanrl_folders_are_grouped_by_their_settings(capsys):
    for seed, score in enumerate([10, 20, 30, 40, 400]):
        cleanrl_run(seed, score)
    cleanrl_run(1, 7, rate=0.2)
    text = report.report(report.Options((Path("runs"),), targets=("CartPole-v1=25",)))
    many, _ = rows_of(text)
    assert many[:4] == ["CartPole-v1", "CleanRL dqn learning_rate=0.1", "5", "1,000"]
    assert [cell.split()[0] for cell in many[5:10]] == ["100.5", "30.5", "100.0", "30.0", "20"]
    assert many[10] == "10.5, 20.5, 30.5, 40.5, 400.5"
    assert [row[-1] for row in rows_of(text, "Target")] == ["20 s", "not reached"]
    _, label, *_, folder = rows_of(text, "Folder")[-1]
    assert label.endswith("learning_rate=0.2") and folder.replace("\\", "") == "runs/CartPole-v1__dqn__1__0.2"
    [warning] = capsys.readouterr().err.splitlines()
    assert "learning_rate=0.2" in warning and "too few" in warning
    for kind, start in [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]:
        assert all(Path(f"report/{name}.{kind}").read_bytes().startswith(start) for name in ("curves", "seeds"))


def test_steps_to_a_target_and_the_shares_that_reach_and_keep_it():
    for seed, scores in enumerate([[0.95, 1, 1], [0, 1, 0], [0, 0, 1], [0, 0, 0], [0, 1, 1]]):
        evaluated_run(seed, scores)
    [row] = rows_of(run_report(targets=("0.95",)), "Target")
    assert row[2:] == ["0.95", "4 of 5 (28% to 99%)", "3 of 5 (15% to 95%)", "200", "4 s"]
    assert [row["steps_to_target"] for row in sheet("seeds.csv")] == ["100.0", "200.0", "300.0", "", "200.0"]
    curve = [float(row["mean"]) for row in sheet("curves.csv") if row["tag"] == "eval/episodic_return"]
    assert curve == pytest.approx([0.19, 0.6, 0.6])


def test_labels_and_a_baseline_pick_rows_by_their_words_or_folder(capsys):
    for seed in range(3):
        evaluated_run(seed, [10 + seed], "plain")
        evaluated_run(seed, [20 + seed], "fancy")
    text = run_report(labels=("runs/plain", "DQN", "fancy", "γ=0.9"), baseline="DQN")
    assert [row[1] for row in rows_of(text)] == ["DQN", "γ=0.9"]
    assert rows_of(text, "Minus")[0][1:4] == ["γ=0.9", "DQN", "+10.0 (+7.7 to +12.3)"]  # 2.776 * sqrt(2 / 3)
    assert sheet("table.csv")[1]["eval_return_difference"] == "10.0"
    assert "γ=0.9 (n=3)" in Path("report/curves.svg").read_text(encoding="utf-8")
    for words, cause in [
        (["--baseline", "other"], "the rows are 'fancy', 'plain'"), (["--baseline", "runs"], "several rows"),
        (["--labels", "plain"], "pairs"), (["--labels", "plain", "fancy"], "two rows"),
        (["--plot", "losses/td"], "they have charts/episodic_return"), (["--targets", "high"], "RETURN"),
    ]:  # fmt: skip
        assert cause in refusal(report.main, ["runs", *words], capsys)


def test_any_tag_can_be_plotted_with_or_without_wall_time():
    cleanrl_run(1, 5)
    groups = group(read_records([Path("runs")])[0])
    [axes] = curves_figure(groups, ["losses/td_loss"], wall_time=False).axes
    assert axes.get_ylabel() == "losses/td_loss" and set(axes.lines[0].get_ydata()) == {0.00125}
    assert [axes.get_xlabel() for axes in curves_figure(groups).axes] == ["transitions", "training seconds"]


def test_log_infos_keys_reach_the_table_the_curves_and_a_saved_file():
    for seed, scores in enumerate([[0, 1], [0, 1], [0, 1], [0, 0]]):
        evaluated_run(seed, scores, log_info=["is_success"])
    run_report(save=Path("kept.json"))
    assert rows_of(run_report("kept.json"))[0][10].startswith("0.75 (")
    assert [row["mean"] for row in sheet("curves.csv") if row["tag"] == "eval/is_success"] == ["0.0", "0.75"]


def test_numbers_sort_as_numbers():
    for rate in (0.01, 0.00025, 0.1, 5e-05):
        cleanrl_run(1, 5, rate=rate)
    for name in ("try-10", "try-9"):
        evaluated_run(1, [1], name)
    cartpole, maze = group(read_records([Path("runs")])[0]).values()
    assert [label.partition("=")[2] for label in cartpole] == ["5e-05", "0.00025", "0.01", "0.1"]
    assert list(maze) == ["try-9", "try-10"]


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
    [row] = rows_of(run_report("runs", "nowhere"))
    assert row[2:6] == ["1", "240", "20", "3.00"]
    warnings = capsys.readouterr().err
    assert all(name in warnings for name in ("unfinished: it has not finished", "garbled", "eventless", "nowhere"))
    assert "repeats seed 1" in warnings


def test_nothing_to_report_is_an_error(capsys):
    assert "no run" in refusal(report.main, [], capsys)


def test_names_stay_text():
    cleanrl_run(1, 5, name="a|b <i>*$\\x$")
    evaluated_run(1, [-5], "=1+1")
    assert rows_of(run_report())[0][1] == r"CleanRL a\|b \<i\>\*\$\\x\$"
    assert "a|b &lt;i&gt;*$\\x$" in Path("report/curves.svg").read_text(encoding="utf-8")
    assert [sheet("seeds.csv")[1][name] for name in ("run", "eval_return")] == ["'=1+1", "-5"]


def test_a_saved_file_gives_the_same_report():
    for seed in range(3):
        cleanrl_run(seed, seed * 1.5)
    first = run_report(save=Path("kept.json"), plot=("losses/td_loss",)), sheet("curves.csv")
    assert (run_report("kept.json", plot=("losses/td_loss",)), sheet("curves.csv")) == first


def test_version_1_results_open():
    [record], _ = read_records([ROOT / "tests" / "formats" / "v1" / "results.json"])
    assert (record.seed, record.summary["updates"], len(record.returns)) == (1, 20, 40)


def test_version_2_results_open():
    [record], _ = read_records([ROOT / "tests" / "formats" / "v2" / "results.json"])
    assert record.folder == "runs/dqn_vec/1" and record.curve("eval/is_success")[:, 2].tolist() == [0, 1]


def test_a_released_run_groups_with_a_new_run_of_its_settings():
    released = ROOT / "tests" / "formats" / "v1" / "results.json"
    [settings] = json.loads(released.read_bytes())["settings"]
    Path("settings.json").write_text(json.dumps(settings))
    dqn_vec.main(["--config", "settings.json", "--seed", "2"])
    [labelled] = group(read_records([released, Path("runs")])[0]).values()
    assert {label: len(runs) for label, runs in labelled.items()} == {"dqn_vec": 2}
