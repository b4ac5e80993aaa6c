"""Comparing methods over several envs. The figures named for rliable are those that its version 1.2.0 gave."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import refusal

from dqn_vec_extras import report
from dqn_vec_extras.report.grid import grid_figure
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.report.latex import as_text
from dqn_vec_extras.report.records import Record, save_results
from dqn_vec_extras.report.several_envs import aggregates, atari
from dqn_vec_extras.report.several_envs.comparison import compare
from dqn_vec_extras.report.several_envs.methods import choose_envs, with_shared_labels
from dqn_vec_extras.report.several_envs.reference_file import read_reference_scores
from dqn_vec_extras.report.several_envs.tables import tables_of
from dqn_vec_runtime.base.errors import UserError

RLIABLE = {  # by runs and envs: the IQM, mean, median and optimality gap. With one run, it had task_bootstrap=True
    (5, 6): [(0.35875, 0.269, 0.553), (0.542, 0.415, 0.677), (0.486, 0.293, 0.67), (0.56, 0.474, 0.638)],
    (3, 7): [(0.333636364, 0.212, 0.552), (0.553333333, 0.343, 0.797), (0.613333333,), (0.581428571, 0.471, 0.69)],
    (1, 26): [(0.5, 0.289, 0.794), (0.614615385, 0.414, 0.837), (0.39,), (0.495, 0.348, 0.635)],
}  # A median of few values moves in jumps, so that two bootstraps may give it other bounds.


def skewed(runs, envs, seed=1):
    """A row for each env. RandomState's numbers are the same in every NumPy."""
    spread = np.random.RandomState(seed).lognormal(-1, 0.6, (runs, envs))
    return (spread * np.linspace(0.3, 3, envs) - 0.1).round(2).T


def assert_as_rliable(ours, theirs):
    assert ours.centre == pytest.approx(theirs[0], abs=1e-8)
    if len(theirs) > 1:
        assert ours[1:] == pytest.approx(theirs[1:], abs=0.05 * (theirs[2] - theirs[1]))


def seeds(method, env_id, scores, random=0.0, steps=100, **settings):
    """Runs that had half their final score halfway."""
    runs = []
    for seed, score in enumerate(scores):
        summary = {"global_step": steps, "train_seconds": 1, "eval_return": score, "train_return": 7}
        if random is not None:
            summary["random_return"] = random
        evaluations = [] if score is None else [[steps / 2, 1, score / 2], [steps, 2, score]]
        state = "failed" if score is None else "finished"
        curve = [[1, steps], [0, 7], [0, 1]]
        runs.append(Record(str(seed), env_id, method, seed, settings, *curve, evaluations, summary, state=state))
    return runs


def compared(records, **options):
    return compare(with_shared_labels(group(records)), **options)


def means(found):
    return {method: estimates["mean"].centre for method, estimates in found.aggregates.items()}


def sheet(name):
    return list(csv.DictReader(Path("report", name).read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize("shape", RLIABLE)
def test_the_aggregates_are_rliables(shape):
    for ours, theirs in zip(aggregates.aggregates(list(skewed(*shape))).values(), RLIABLE[shape], strict=True):
        assert_as_rliable(ours, theirs)


def test_the_probability_the_profile_and_the_curve_are_rliables():
    first = skewed(5, 6)
    assert_as_rliable(aggregates.probability_of_improvement(list(first), list(skewed(4, 6, 2))), (0.55, 0.394, 0.694))
    shares = np.array(aggregates.profile(list(first), np.array([0.1, 0.25, 1])))
    assert shares[0] * 30 == pytest.approx([26, 18, 6])
    assert shares[1:] * 30 == pytest.approx(np.array([[23, 15, 3], [29, 21, 10]]), abs=1.001)  # to within one run
    curve = aggregates.iqm_curve(list(np.stack([first / 2, first - skewed(5, 6, 3)], axis=-1)))
    for point, theirs in zip(np.array(curve).T, [(0.179375, 0.134, 0.277), (0.043125, -0.08, 0.153)], strict=True):
        assert_as_rliable(aggregates.Estimate(*point), theirs)


def test_an_env_with_more_runs_counts_no_more():
    found = aggregates.aggregates([np.zeros(2), np.ones(30)])
    assert [estimate.centre for estimate in found.values()] == pytest.approx([0.5] * 4)


def test_a_report_has_every_table_figure_and_sheet():
    records = seeds("old", "A", [30, 50], random=10) + seeds("old", "B", [-80, -60], random=-100)
    records += seeds("new", "A", [50, 110], random=10) + seeds("new", "B", [-50, 0], random=-100)
    save_results(Path("runs.json"), records, "")
    options = "--formats svg --no-wall-time --baseline old --lines Paper iqm=0.9 --labels new".split()
    report.main(["runs.json", *options, "50% & $x_1$"])
    text = Path("report/report.md").read_text()
    new, old = sheet("aggregates.csv")  # whose scores are 0.4, 1, 0.5 and 1, and 0.2, 0.4, 0.2 and 0.4
    names = ["iqm", "mean", "median", "optimality_gap"]
    assert [float(new[name]) for name in names] == pytest.approx([0.75, 0.725, 0.725, 0.275])
    assert [float(old[name]) for name in ("mean", "mean_low", "mean_high")] == pytest.approx([0.3, 0.2, 0.4])
    assert "| random to best run | runs |" in text and "| A | 10.0 | 110.0 | 0.700 | 0.300 |" in text
    [pair] = sheet("improvements.csv")
    assert (pair["beats"], float(pair["probability"])) == ("old", (3.5 / 4 + 1) / 2)
    assert [(row["step"], round(float(row["iqm"]), 3)) for row in sheet("iqm_curves.csv")[2:]] == [
        ("50.0", 0.375),  # of 0.05, 0.15, 0.6 and 0.7
        ("100.0", 0.3),
    ]
    assert [float(sheet("profiles.csv")[point]["share_above"]) for point in (0, 150, 200)] == [1, 0.5, 0]
    for name in ("aggregates", "profiles", "iqm_curves"):
        assert f"({name}.svg)" in text and "50% &amp; $x_1$" in Path(f"report/{name}.svg").read_text()
        assert Path(f"report/{name}.svg").read_text().count("Paper: 0.9") == (name != "profiles")
    for name in ("scores", "differences", "aggregates", "improvements", "scale"):
        lines = Path(f"report/{name}.tex").read_text().splitlines()
        assert any(r"50\% \& \$x\_1\$" in line for line in lines)
        assert len({line.count(" & ") for line in lines if line.endswith(r" \\")}) == 1
    assert read_reference_scores(Path("report/scale.csv")) == {"a": (10, 110), "b": (-100, 0)}


def test_a_method_that_lacks_an_env_or_a_seed_is_not_ranked(capsys):
    records = seeds("whole", "A", [1, 2]) + seeds("whole", "B", [1, 2]) + seeds("part", "A", [4, 4])
    records += seeds("wild", "A", [4, 4]) + seeds("wild", "B", [4, None])
    found = compared(records)
    assert means(found) == {"whole": 1.5 / 4} and not found.improvements
    assert tables_of(found)["unranked"].rows == [["part", "has no run on 'B'"], ["wild", "a run on 'B' failed"]]
    assert means(compared(choose_envs(records, (), ("A",)))) == {"part": 1, "whole": 1.5 / 4, "wild": 1}
    save_results(Path("runs.json"), records, "")
    assert "they are of 'A', 'B'" in refusal(report.main, ["runs.json", "--envs", "C"], capsys)


def test_a_setting_that_varies_on_one_env_names_the_method_on_all():
    records = seeds("dqn", "A", [1], n_step=1) + seeds("dqn", "A", [2], n_step=3) + seeds("dqn", "B", [2], n_step=3)
    found = compared(records)
    assert list(found.aggregates) == ["dqn n_step=3"] and list(found.unranked) == ["dqn n_step=1"]
    found = compared(seeds("preset", "A", [1], n_step=1) + seeds("preset", "B", [1], n_step=3))
    assert list(found.aggregates) == ["preset"] and "differ in 'n_step'" in found.doubts[0]


def test_env_keys_make_games_of_one_id():
    records = seeds("dqn", "Arcade", [1, 2], env_kwargs={"game": "a"})
    records += seeds("dqn", "Arcade", [10, 40], env_kwargs={"game": "b"})
    assert "--env-keys" in compared(records).doubts[0]
    found = compared(choose_envs(records, ("game",), ()))
    assert list(found.scale.ends) == ["Arcade game=a", "Arcade game=b"] and means(found) == {"dqn": 0.6875}


@pytest.mark.parametrize("on_b", [[1], [1, 1]])
def test_with_one_run_an_env_the_interval_is_over_envs_and_says_so(on_b):
    records = seeds("dqn", "A", [0], random=-1) + seeds("dqn", "B", on_b) + seeds("dqn", "C", [0])
    table = tables_of(compared(records))["aggregates"]
    assert table.rows[0][4] == "0.667 (0.000 to 1.000)"  # all three draws are of C in 1 of 27
    assert table.rows[0][-1] == "envs" and "does not tell how far other seeds" in table.note
    assert tables_of(compared(records[:1]))["aggregates"].rows[0][4] == "1.000"


def test_an_env_where_nobody_beat_random_play_counts_as_nothing():
    found = compared(seeds("dqn", "A", [-200, -210], random=-199) + seeds("dqn", "B", [3, 3]))
    assert means(found) == {"dqn": 0.5} and "no run beat the random player on A" in found.doubts[0]


def test_older_runs_get_a_random_player_only_on_gymnasiums_own_envs():
    pole = seeds("a", "CartPole-v1", [500], random=None) + seeds("b", "CartPole-v1", [100], random=None)
    assert compared(pole).scale.ends["CartPole-v1"].low == pytest.approx(22, abs=5)  # its known mean
    Path("mine.py").write_text("raise SystemExit")
    for env_id, settings in [("mine.py:Env", {}), ("Acrobot-v1", {"wrappers": ["mine.py:Wrapper"]})]:
        others = seeds("a", env_id, [2], random=None, **settings) + seeds("b", env_id, [1], random=None, **settings)
        found = compared(pole + others)
        assert list(tables_of(found)) == ["improvements"] and found.improvements["a", "b"].centre == 1
        assert "--reference-scores" in found.doubts[-1]


def test_runs_of_other_lengths_share_a_curve_and_training_returns_can_serve():
    records = seeds("dqn", "A", [8, 8]) + seeds("dqn", "B", [14, 14], steps=1000)
    curves = compared(records).curves
    places, band = curves.by_method["dqn"]
    assert not curves.in_steps and list(places) == [0.5, 1] and band.centre == pytest.approx([0.5, 1])
    assert compared(records, score="train_return").scale.ends["B"].high == 7
    with pytest.raises(UserError, match="--score train"):
        compared(seeds("dqn", "A", [1], eval_env_kwargs={"year": 2}), score="train_return")


def test_atari_runs_are_human_normalised():
    records = seeds("dqn", "ALE/Pong-v5", [14.6, -20.7]) + seeds("dqn", "BreakoutNoFrameskip-v4", [30.5, 59.3])
    found = compared(records)
    assert means(found) == pytest.approx({"dqn": (0.5 + 1.5) / 2}) and found.scale.name == "random to human"
    assert "eloialonso/iris" in tables_of(found)["scale"].rows[0][-1]
    for env_id, settings in [("MinAtar/Freeway-v0", {}), ("ALE/Boxing-v5", {"env_kwargs": {"difficulty": 3}})]:
        found = compared(records + seeds("dqn", env_id, [1, 2], **settings))
        assert found.scale.name == "random to best run" and env_id in found.doubts[-1]
    ids = ["ale_py:ALE/Qbert-v5", "ALE/Qbert", "Qbert-v5", "Qbert-ramDeterministic-v4", "mine:Qbert-v0", "Qbert-v1"]
    assert list(map(atari.game_of, ids)) == ["Qbert"] * 4 + [None] * 2


def test_the_26_games_give_sprs_published_mean_and_median():
    spr = [841.9, 179.7, 565.6, 962.5, 345.4, 14834.1, 35.7, 19.6, 946.3, 36700.5, 517.6, 19.3, 1170.7, 660.6, 5858.6,
           366.5, 3617.4, 3681.6, 14783.2, 1318.4, -5.4, 86.0, 866.3, 12213.1, 558.1, 10859.2]  # fmt: skip
    games = zip(atari.RANDOM_AND_HUMAN, spr, strict=True)
    found = compared([run for game, score in games for run in seeds("SPR", f"ALE/{game}-v5", [score])])
    ours = found.aggregates["SPR"]
    assert (ours["mean"].centre, ours["median"].centre) == pytest.approx((0.616, 0.396), abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "env,low,high\nALE/Pong-v5,-20,20\nA,0,1e1\n",
        "\ufeffHuman, Note, Game, RANDOM\r\n\r\n20,,pong ,-20\r\n10,x,a,0\r\n,,,",
    ],
)
def test_a_file_of_reference_scores_sets_the_scale(text):
    Path("scale.csv").write_bytes(text.encode())
    records = seeds("dqn", "ALE/Pong-v5", [0]) + seeds("dqn", "A", [20])
    assert means(compared(records, reference_file=Path("scale.csv"))) == {"dqn": (0.5 + 2) / 2}


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"", "no header row"),
        (b"name,low,high\nA,0,1", "no column named env"),
        (b"env,low,random,high\nA,0,0,1", "2 columns named low or random"),
        (b"env,low,high\nB,0,1", "no row for 'A'"),
        (b"env,low,high\nA,0,7,127.7", "row 2: it has more cells"),
        (b'env,low,high\nA,0,"0,5"', "row 2: 'high' is '0,5'"),
        (b"env,low,high\nA,nan,1", "row 2: 'low' is 'nan'"),
        (b"env,low,high\nA,1,1", "above the low one"),
        (b"env,low,high\nA,0,1\na,0,2", "row 3: it gives 'a' other scores"),
        ("env,low,high".encode("utf-16"), "UTF-8"),
        pytest.param(b"env,low,high\n" + b"A,0,1\n" * 100_001, "over the limit", id="large"),
    ],
)
def test_a_bad_file_of_reference_scores_is_refused_before_anything_is_written(contents, cause, capsys):
    save_results(Path("runs.json"), seeds("dqn", "A", [1]), "")
    Path("scale.csv").write_bytes(contents)
    assert cause in refusal(report.main, ["runs.json", "--reference-scores", "scale.csv"], capsys)
    assert not Path("report").exists()


def test_a_name_stays_text_in_latex():
    assert as_text(r"\input{x} a--b") == r"\textbackslash{}input\{x\} a-{}-b"
    assert as_text("[1] DrQ(ε)\n-0.5 Pong-5") == r"{[}1] DrQ($\varepsilon$) $-$0.5 Pong-5"
    assert not re.search(r"(?<!\\)[#%&_$]|[~^<>|`\"]", as_text('#%&_$~^<>|`"'))


def test_the_main_table_has_envs_by_methods_with_the_best_in_bold():
    runs = seeds("dqn", "A", [10, 10]) + seeds("new_one", "A", [30, 30]) + seeds("dqn", "B", [-10, -10])
    save_results(Path("runs.json"), runs + seeds("new_one", "B", [-20, -20]), "")
    report.main(["runs.json", "--formats", "svg", "--width", "3.25"])
    assert Path("report/report.md").read_text().splitlines()[:4] == [
        "| Env | dqn | new_one |",
        "|---|---|---|",
        "| A | 10.0 (10.0 to 10.0) | **30.0 (30.0 to 30.0)** |",
        "| B | **-10.0 (-10.0 to -10.0)** | -20.0 (-20.0 to -20.0) |",
    ]
    assert r"B & {\bfseries\boldmath $-$10.0" in Path("report/main.tex").read_text()
    assert 'width="234pt"' in Path("report/curves.svg").read_text()


def test_several_envs_curves_are_a_grid_with_one_legend():
    runs = [run for env in "ABCDE" for method in ("dqn", "other") for run in seeds(method, env, [1, 2])]
    figure = grid_figure(group(runs), ["charts/episodic_return"], width=5.5)
    [legend] = figure.legends
    assert [text.get_text().strip() for text in legend.texts] == ["dqn (n=2)", "other (n=2)"]
    assert [axes.get_title() for axes in figure.axes] == list("ABCDE")
    assert (figure.axes[0].get_gridspec().get_geometry(), figure.get_figwidth()) == ((2, 3), 5.5)
