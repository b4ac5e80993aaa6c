import csv
import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, refusal, small
from scipy.stats import ttest_ind
from stable_baselines3 import DQN
from torch.utils.tensorboard import SummaryWriter

import dqn_vec
from dqn_vec_extras import report
from dqn_vec_extras.report.figures import curves_figure, seeds_figure
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.report.intervals import difference_interval, interval, iqm, share_interval
from dqn_vec_extras.report.lines import parse_lines
from dqn_vec_extras.report.records import read_records, read_run
from dqn_vec_runtime.base.files import write_json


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


FOUNTAIN = """
import gymnasium as gym

class Fountain(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.25, False, False, {}
"""


def test_a_task_that_never_ends_is_reported_by_its_reward_per_step(capsys):
    Path("fountain.py").write_text(FOUNTAIN)
    flags = "--total-timesteps 160 --log-frequency 16 --eval-episodes 1 --eval-max-steps 8 --device cpu"
    dqn_vec.main([*flags.split(), "--env-id", "fountain.py:Fountain", "--reward-scale", "3"])
    run_report(save=Path("kept.json"), plot=("eval",), wall_time=False)
    text = run_report("kept.json", lines=("By hand", "reward_per_step=0.3"), wall_time=False)
    assert rows_of(text, "Reward per step")[0][10] == "0.25" and "to plot" not in capsys.readouterr().err
    assert {(row["tag"], row["mean"]) for row in sheet("curves.csv")} == {("charts/reward_per_step", "0.25")}
    assert "By hand: 0.3" in Path("report/curves.svg").read_text()


def test_a_run_from_a_log_shows_its_held_out_figures(capsys):
    write_json(Path("runs/config.json"), {"env_id": "none"})
    write_json(Path("runs/summary.json"), {"global_step": 100, "held_out_td_error": 0.5, "held_out_agreement": None})
    with SummaryWriter("runs") as writer:
        writer.add_scalar("held_out/td_error", 0.5, 100)
    assert rows_of(run_report(wall_time=False), "held_out_td_error")[0][10:] == ["0.50", "-"]
    assert sheet("curves.csv")[0]["tag"] == "held_out/td_error" and "to plot" not in capsys.readouterr().err


def test_reference_lines_go_on_the_panels_that_they_name(capsys):
    cleanrl_run(1, 5)
    evaluated_run(1, [1, 2])
    groups = group(read_records([Path("runs")])[0])
    tags = ["charts/episodic_return", "losses/td_loss"]
    lines = parse_lines(("All", "-9", "Paper", "Maze=40", "Floor", "CartPole-v1=losses/td_loss=1e-3"), groups, tags)
    panels = curves_figure(groups, tags, wall_time=False, lines=lines).axes
    drawn = [[text.get_text() for text in axes.texts] for axes in panels]
    assert drawn == [["All: -9"], ["Floor: 0.001"], ["All: -9", "Paper: 40"]]
    assert panels[2].get_ylim()[0] < -9 and panels[2].get_ylim()[1] > 40
    assert [len(axes.texts) for axes in seeds_figure(groups, {}, lines).axes] == [1, 2]
    for words, cause in [(["420"], "pairs"), (["A", "0,5"], "VALUE"), (["A", "Mase=1"], "'Maze'")]:
        assert cause in refusal(report.main, ["runs", "--lines", *words], capsys)


@pytest.mark.parametrize("lost, state", [((), "finished"), ((400, 500), "incomplete")])
def test_a_batched_envs_log_of_means_is_whole_unless_a_log_is_missing(lost, state):
    write_json(Path("runs/config.json"), {"env_id": "Maze", "vector_env": "native", "log_frequency": 100})
    write_json(Path("runs/summary.json"), {"global_step": 1000, "episodes": 500, "eval_return": 1})
    with SummaryWriter("runs") as writer:
        for step in sorted(set(range(100, 1001, 100)) - set(lost)):
            writer.add_scalar("charts/episodic_return", 1, step)
            writer.add_scalar("charts/reward_per_step", 0.5, step)
    [record], _ = read_records([Path("runs")])
    assert record.state == state and record.steps[-1] == pytest.approx(300 if lost else 1000, abs=15)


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
    for name in ("unfinished", "garbled", "eventless", "repeat", "unknown"):
        shutil.copytree("runs/good", f"runs/{name}")
    Path("runs/unknown/config.json").write_text("{")
    Path("runs/unknown/record.json").unlink()
    for name in ("summary.json", ".lock"):  # a peer's folder has no lock
        Path("runs/unfinished", name).unlink()
    Path("runs/garbled/summary.json").write_text("{")
    next(Path("runs/eventless").glob("*tfevents*")).write_bytes(b"nonsense")
    [row] = rows_of(run_report("runs", "nowhere"))
    assert row[2:6] == ["1", "240", "20", "3.00"]
    warnings = capsys.readouterr().err
    assert all(name in warnings for name in ("unfinished", "garbled", "eventless", "nowhere", "unknown: its config"))
    assert "repeats seed 1" in warnings


def diverge(folder):
    Path(folder, "summary.json").unlink()
    with SummaryWriter(folder, filename_suffix=".later") as writer:
        writer.add_scalar("losses/td_loss", float("nan"), 150)


def test_failed_seeds_are_counted_and_leave_their_row_no_mean():
    for seed in range(3):
        evaluated_run(seed, [400, 400, 400], "steady")
        evaluated_run(seed, [0, 0, 500] if seed else [0], "wild")
    diverge("runs/wild/0")
    write_json(Path("runs/wild/3/job.json"), {"env_id": "Maze", "exp_name": "wild", "seed": 3})
    Path("runs/wild/3/log.txt").write_text("Traceback (most recent call last):\nValueError: at its start\n")
    text = run_report(targets=("450",), baseline="steady", save=Path("kept.json"))
    steady, wild = rows_of(text)
    assert steady[5].startswith("400.0") and (wild[2], wild[5:7]) == ("4, 2 failed", ["-", "-"])
    assert wild[-1] == "failed, 500.0, 500.0, failed" and rows_of(text, "Minus")[0][3] == "-"
    assert rows_of(text, "Target")[1][3].startswith("2 of 4")
    assert all("wild (n=4, 2 failed)" in Path(f"report/{name}.svg").read_text() for name in ("curves", "seeds"))
    assert {row["run"] for row in sheet("curves.csv")} == {"steady"} and sheet("table.csv")[1]["failed"] == "2"
    assert rows_of(run_report("kept.json")) == [steady, wild]


def test_a_damaged_log_ends_the_curve_and_hides_no_reached_target():
    evaluated_run(1, [0] * 29 + [9])
    [events] = Path("runs").rglob("*tfevents*")
    events.write_bytes(events.read_bytes()[: events.stat().st_size // 3])
    text = run_report(targets=("9",))
    assert rows_of(text)[0][2] == "1, 1 incomplete" and rows_of(text)[0][5] == "9.00"
    [row] = rows_of(text, "Target")
    assert row[3].startswith("1 of 1") and row[5:] == ["unknown", "unknown"]
    assert 800 <= max(float(row["step"]) for row in sheet("curves.csv")) <= 1100


def test_a_log_that_lacks_its_middle_or_a_peers_that_is_cut_is_incomplete():
    write_json(Path("runs/ours/config.json"), {"env_id": "Maze"})
    write_json(Path("runs/ours/summary.json"), {"global_step": 1000, "episodes": 10, "eval_return": 1})
    with SummaryWriter("runs/ours") as writer:
        for step in (100, 200, 300, 900, 1000):
            writer.add_scalar("charts/episodic_return", 1, step)
    cleanrl_run(1, 5)
    [events] = Path("runs").glob("Cart*/*tfevents*")
    events.write_bytes(events.read_bytes()[:-500])
    peer, ours = read_records([Path("runs")])[0]
    assert (peer.state, peer.summary["train_return"], ours.state) == ("incomplete", None, "incomplete")
    assert 250 < ours.steps[-1] <= 300


def test_save_replaces_a_saved_report_and_nothing_else(capsys):
    evaluated_run(1, [1])
    Path("notes.json").write_text('{"runs": [], "settings": []}')
    before = {path: path.read_bytes() for path in Path().rglob("*.json")}
    for path in ("runs/dqn_vec/1/config.json", "runs/record.json", "notes.json", ".", "runs", "report/table.csv"):
        assert "name a new file" in refusal(report.main, ["runs", "--save", path], capsys)
    assert before == {path: path.read_bytes() for path in Path().rglob("*.json")}
    shutil.copy(ROOT / "tests/formats/v1/results.json", "kept.json")
    run_report(save=Path("kept.json"))
    assert "Maze" in Path("kept.json").read_text()


def test_odd_names_give_valid_files_with_no_secret_and_doubts_are_shown(capsys):
    for seed, size in enumerate([1, 2]):
        env_kwargs = {"api_key": "hunter2", "map": "S F " * 999 * size}
        evaluated_run(seed, [1], exp_name="a\x01\ud800\uffff", env_kwargs=env_kwargs)
    write_json(Path("runs/dqn_vec/0/summary.json"), {"global_step": 100, "eval_return": 1, "reproducible": False})
    text = run_report(save=Path("report/kept.json"))
    assert [row[-1] for row in rows_of(text, "Reproducible")] == ["no (1 of 1)", "unknown"]
    assert not any("hunter2" in path.read_text() for path in Path("report").iterdir())
    for name in ("curves", "seeds"):
        assert "a\\x01" in "".join(ElementTree.parse(f"report/{name}.svg").getroot().itertext())
    assert len(refusal(report.main, ["runs", "--labels", "runs", "x" * 100_000], capsys)) < 120


@pytest.mark.filterwarnings("error")
def test_many_rows_keep_their_panels_and_no_legend_covers_one():
    evaluated_run(1, [1])
    [run] = read_records([Path("runs")])[0]
    figure = curves_figure(group([replace(run, method=f"long name {row} " * 8) for row in range(40)]), wall_time=False)
    figure.draw_without_rendering()
    legends = [legend for part in figure.subfigs for legend in part.legends]
    assert sum(len(legend.texts) for legend in legends) == 40
    for axes in figure.axes:
        assert axes.bbox.height > 2 * figure.dpi
        assert not any(legend.get_window_extent().overlaps(axes.bbox) for legend in legends)


def test_an_intervals_memory_does_not_grow_with_the_seeds():
    curves = np.random.default_rng(0).normal(size=(400, 40))
    tracemalloc.start()
    interval(curves)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # all the resamples at once are 256 MB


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


def test_version_3_results_open():
    records, _ = read_records([ROOT / "tests" / "formats" / "v3" / "results.json"])
    assert [(record.state, record.summary["eval_return"]) for record in records] == [("failed", None), ("finished", 1)]


def test_rows_follow_the_masks_that_were_used_and_the_settings_that_held():
    brief = "--total-timesteps 8 --eval-episodes 1 --eval-max-steps 2 --hidden-sizes 4 --device cpu".split()
    for env_id in ("Taxi-v4", "CartPole-v1"):
        dqn_vec.main([*brief, "--env-id", env_id, "--run-dir", f"runs/{env_id}"])
        dqn_vec.main([*brief, "--env-id", env_id, "--seed", "2", "--no-action-masks"])
    pole, taxi = group(read_records([Path("runs")])[0]).values()
    assert list(pole) == ["dqn_vec"] and list(taxi) == ["dqn_vec action_masks=False", "dqn_vec action_masks=True"]
    dqn_vec.main(["--resume", "runs/CartPole-v1", "--total-timesteps", "16", "--gamma", "0.5"])
    [record], _ = read_records([Path("runs/CartPole-v1")])
    assert record.state == "finished" and "gamma:0.99@8" in record.settings["changed_from"]


def test_a_released_run_groups_with_a_new_run_of_its_settings():
    released = ROOT / "tests" / "formats" / "v1" / "results.json"
    [settings] = json.loads(released.read_bytes())["settings"]
    Path("settings.json").write_text(json.dumps(settings))
    dqn_vec.main(["--config", "settings.json", "--seed", "2"])
    [labelled] = group(read_records([released, Path("runs")])[0]).values()
    assert {label: len(runs) for label, runs in labelled.items()} == {"dqn_vec": 2}


def test_an_sb3_folder_with_only_monitor_files_is_read():
    for env, rows in enumerate(["3.0,10,0.5\n5.0,10,2.5\n", "4.0,20,1.5\n"]):
        path = Path(f"CartPole-v1/dqn_1/{env}.monitor.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('#{"t_start": 100.0, "env_id": "CartPole-v1"}\nr,l,t\n' + rows)
    run = read_run(path.parent)
    assert (run.summary["train_return"], run.summary["global_step"]) == (4, 40)
