import json
import shlex
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from helpers import ROOT, probe, refusal, same_weights

import dqn_vec
from benchmarks import __main__ as benchmark
from benchmarks.harness import origins, running
from benchmarks.suite import load_suite, suite_names
from dqn_vec_extras import sweep
from dqn_vec_extras._running.command_line import run_tool
from dqn_vec_extras.report.records import read_results

TINY = f"--env-id {probe('Walk')} --total-timesteps 80 --learning-starts 8 --batch-size 4 --eval-episodes 1"
SUITE = f"""
from benchmarks.suite import Command, Sweep
PARTS = [
    Sweep("walk/ours", "rows", [1], "{TINY} --gamma 0.5"),
    Sweep("walk/theirs", "rows", [2], "{TINY} --gamma 0.75"),
    Command("count", '''echo '{{"runs": '$(ls $SUITE/walk/ours | wc -l)'}}' > $RESULTS/n.json''', needs=["walk/ours"]),
]
"""


def commit():
    running.git("add", "--all")
    running.git("-c", "user.name=Ann", "-c", "user.email=ann@example.org", "commit", "--message", "Change")
    return running.git("rev-parse", "HEAD")


def rows():
    return {run.summary["origin"]["part"]: run for run in read_results(Path("results/rows.json"))}


@pytest.fixture
def clone(monkeypatch):
    """A repository with a suite, whose sweeps train in this process. The smoke suite starts a real one."""
    shell = running.shell

    def run_here(name, command, meanwhile=None):
        if "dqn_vec_extras.sweep" not in command:
            return shell(name, command)
        for job in run_tool(sweep.plan, sweep.Options, shlex.split(command)[3:]):
            if not job.finished:
                summary = dqn_vec.train(dqn_vec.parse_args(job.flags(str(job.folder))))
                summary |= {"format_version": 1, "git_commit": running.git("describe", "--always", "--abbrev=40")}
                (job.folder / "summary.json").write_text(json.dumps(summary))  # as if the code were in this clone

    monkeypatch.setattr(running, "shell", run_here)
    monkeypatch.setattr(benchmark, "ROOT", Path.cwd())
    monkeypatch.setattr(benchmark, "rewrite_docs", lambda: None)
    monkeypatch.delenv("RUNS", raising=False)
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path(".gitignore").write_text("runs/\n")
    Path("paper.py").write_text(SUITE)
    return commit()


def test_a_suite_writes_only_under_runs_and_one_row_can_be_replaced_and_repeated(clone, capsys):
    benchmark.main(["paper.py"])
    assert running.git("status", "--porcelain") == ""
    benchmark.main(["publish", "paper.py"])
    before = rows()
    assert [run.summary["origin"]["commit"] for run in before.values()] == [clone, clone]

    Path("paper.py").write_text(SUITE.replace("0.5", "0.25"))
    later = commit()
    stale = next(Path("runs/benchmark/paper/walk/ours").iterdir())
    benchmark.main(["paper.py", "*/ours"])
    assert "same seed with other settings" in refusal(benchmark.main, ["publish", "paper.py", "*/ours"], capsys)
    stale.rename("runs/stale")
    benchmark.main(["publish", "paper.py", "*/ours"])
    ours, theirs = rows().values()
    assert (ours.settings["gamma"], ours.summary["origin"]["commit"]) == (0.25, later)
    assert theirs == before["walk/theirs"]
    figures = json.loads(Path("results/n.json").read_text())
    assert figures["runs"] == 1 and [origin["commit"] for origin in figures["origins"]] == [clone]

    words = shlex.split(ours.summary["origin"]["command"])
    assert words[:3] == ["python", "-m", "dqn_vec"]
    dqn_vec.main([*words[3:], "--run-dir", "runs/again"])
    assert same_weights("runs/again", f"runs/benchmark/paper/walk/ours/{ours.name}")


def test_the_same_flags_on_several_envs_run_as_one_sweep_and_are_published_one_by_one(clone, capsys):
    flags = TINY.split(maxsplit=2)[2]
    envs = {"walk": probe("Walk"), "pole": "CartPole-v1", "car": "MountainCar-v0"}
    parts = ", ".join(f"Sweep({name!r}, 'rows', [1], {flags!r}, env_id={env_id!r})" for name, env_id in envs.items())
    Path("games.py").write_text(f"from benchmarks.suite import Sweep\nPARTS = [{parts}]")
    commit()
    with mock.patch.object(running, "shell", wraps=running.shell) as shell:
        benchmark.main(["games.py", "walk", "pole"])
    assert [call.args[0] for call in shell.call_args_list] == ["walk pole"]
    assert "seed 1 of car has not finished" in refusal(benchmark.main, ["publish", "games.py"], capsys)
    for name in ("pole", "walk"):
        benchmark.main(["publish", "games.py", name])
    assert {name: run.env_id for name, run in rows().items()} == {"pole": "CartPole-v1", "walk": probe("Walk")}
    assert rows()["pole"].summary["origin"]["command"].endswith("--env-id CartPole-v1 --seed 1")


def test_a_run_can_be_published_before_its_sweep_ends(clone, monkeypatch):
    train_here = running.shell

    def publish_on_the_way(name, command, meanwhile):
        train_here(name, command)
        meanwhile()
        benchmark.main(["publish", "paper.py", "walk/ours"])

    monkeypatch.setattr(running, "shell", publish_on_the_way)
    benchmark.main(["paper.py", "walk/ours"])
    assert rows()["walk/ours"].summary["origin"]["commit"] == clone


def test_the_harness_looks_while_a_command_runs():
    running.shell("waiting", "timeout 30 sh -c 'until [ -e looked ]; do sleep 0.01; done'", Path("looked").touch)
    assert Path("looked").exists()


def test_atari_100k_goes_to_the_ray_cluster_that_the_environment_names(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    parts = load_suite("atari-100k", ROOT / "runs").parts
    for seed in (1, 2):
        games = [part for part in parts if part.seeds == [seed]]
        assert len(games) == 26 and all(map(games[0].runs_with, games))
        assert "--ray-address 127.0.0.1:6379 " in games[0].command  # which is only read, and not run


def test_nothing_is_published_from_a_changed_tree_or_a_part_that_has_not_run(clone, capsys):
    Path("new_preset.json").write_text("{}")
    benchmark.main(["paper.py", "count"])
    commit()
    benchmark.main(["paper.py", "count"])  # which measures again, but from the same runs
    assert "uncommitted changes" in refusal(benchmark.main, ["publish", "paper.py", "count"], capsys)
    assert "seed 2 of walk/theirs" in refusal(benchmark.main, ["publish", "paper.py", "walk/theirs"], capsys)
    assert not Path("results").exists()


def test_a_wrong_name_or_a_failing_part_is_one_line(clone, capsys):
    Path("twice.py").write_text(SUITE.replace("walk/theirs", "walk"))
    Path("failing.py").write_text(SUITE.replace("echo", "exit 3; echo").replace('"walk/ours"]', "]"))
    Path("outside.py").write_text(SUITE.replace('"count"', '"../.."'))
    assert "cannot be a part's name" in refusal(benchmark.main, ["outside.py"], capsys)
    assert "no suite clasic" in refusal(benchmark.main, ["clasic"], capsys)
    assert "no part walk/our;" in refusal(benchmark.main, ["paper.py", "walk/our"], capsys)
    assert "name walk is also" in refusal(benchmark.main, ["twice.py"], capsys)
    assert "exit code 3" in refusal(benchmark.main, ["failing.py", "count"], capsys)
    assert "count has not finished" in refusal(benchmark.main, ["publish", "failing.py", "count"], capsys)


def test_a_tables_line_tells_the_machines_apart(monkeypatch):
    made = [("a/ours/1", "1234567890", "Zen"), ("a/ours/8", "abcdef1234", "Zen"), ("a/sb3", "", "Xeon")]
    found = [{"suite": "s", "part": part, "commit": commit, "hardware": cpu} for part, commit, cpu in made]
    for origin in found:
        origin["command"] = "python dqn_vec.py --portable" if origin["commit"] else "python sb3.py"
    monkeypatch.setattr(origins, "published_origins", lambda: found)
    assert origins.describe_origins(["s a"]) == (
        "<sub>`bash benchmark.sh s a`: `a/sb3` at a commit that was not recorded, on Xeon; "
        "`a/ours` at commits 1234567 and abcdef1, on Zen, with `--portable`.</sub>"
    )


def test_a_tables_line_calls_a_long_list_of_parts_the_rest(monkeypatch):
    made = [(f"game{number}", "Xeon") for number in range(origins.MOST_NAMES + 1)] + [("last", "Zen")]
    found = [{"suite": "s", "part": part, "commit": "1234567", "hardware": cpu, "command": ""} for part, cpu in made]
    monkeypatch.setattr(origins, "published_origins", lambda: found)
    assert origins.describe_origins(["s"]) == (
        "<sub>`bash benchmark.sh s`: `last` at commit 1234567, on Zen; the rest at commit 1234567, on Xeon.</sub>"
    )


def test_every_published_row_and_every_need_is_a_part_of_its_suite():
    suites = {name: load_suite(name, ROOT / "runs") for name in suite_names()}
    names = {(suite.name, part.name) for suite in suites.values() for part in suite.parts}
    assert {(origin["suite"], origin["part"]) for origin in origins.published_origins()} <= names
    for suite in suites.values():
        for place, part in enumerate(suite.parts):
            assert not part.needs or all(needed in suite.parts[:place] for needed in suite.choose(part.needs))
