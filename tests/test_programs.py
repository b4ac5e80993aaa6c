"""A run knows the program that made it. Ours are found, and a user's is named."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, go_back, refusal, same_weights, small, unpack

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import check, diagnose, export, multi_input, rainbow, recurrent

V3 = ROOT / "tests/formats/v3"
SHORT = "--total-timesteps 160 --learning-starts 40 --batch-size 4 --eval-episodes 2 --checkpoint-frequency 80".split()


def my_copy(name, old, new, monkeypatch):
    source = Path(dqn_vec.__file__).read_text()
    assert old in source
    Path(f"{name}.py").write_text(source.replace(old, new))
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop(name, None)
    return importlib.import_module(name)


@pytest.mark.parametrize("maker", [rainbow, recurrent, multi_input])
def test_the_script_resumes_scores_and_loads_a_recipes_run(maker):
    summary = maker.train(maker.parse_args([*SHORT, "--run-dir", "whole"]))
    assert json.loads(Path("whole/record.json").read_text())["program"]["name"] == maker.__name__.split(".")[1]
    for name in ("typed", "python"):
        go_back(shutil.copytree("whole", name))
    dqn_vec.main(["--resume", "typed"])
    dqn_vec.train(dqn_vec.Args(resume="python"))
    assert same_weights("whole", "typed")
    assert same_weights("whole", "python")
    assert dqn_vec.train(dqn_vec.Args(evaluate="whole"))["eval_returns"] == summary["eval_returns"]
    assert type(dqn_vec.load_policy("whole").args) is maker.Args


def test_each_script_hands_the_others_run_over_with_the_typed_flags(script):
    other = dqn_vec_atari if script is dqn_vec else dqn_vec
    script.train(small(script, run_dir="run"))
    other.main(["--resume", "run", "--total-timesteps", "280"])
    assert json.loads(Path("run/summary.json").read_text())["global_step"] == 280
    assert len(other.train(other.Args(evaluate="run", eval_episodes=3))["eval_returns"]) == 3
    assert type(other.load_policy("run").args) is script.Args


def test_a_flag_that_the_runs_program_lacks_is_refused():
    dqn_vec.train(small(dqn_vec, run_dir="run"))
    with pytest.raises(dqn_vec.UserError, match="--frame-size is no flag of dqn_vec.py"):
        dqn_vec_atari.train(dqn_vec_atari.Args(resume="run", frame_size=40))


def test_auto_resume_does_not_take_another_programs_run(capsys):
    rainbow.main([*SHORT, "--run-dir", "run"])
    assert "dqn-vec rainbow" in refusal(dqn_vec.main, ["--run-dir", "run", "--auto-resume"], capsys)


def test_a_users_program_is_named_and_never_replaced_by_ours(monkeypatch, capsys):
    mine = my_copy("contrary", "-np.inf)).argmax(1)", "-np.inf)).argmin(1)", monkeypatch)
    mine.main([*SHORT, "--run-dir", "run"])
    assert "contrary.py" in refusal(dqn_vec.main, ["--resume", "run", "--total-timesteps", "200"], capsys)
    assert "contrary.py" in refusal(dqn_vec.main, ["--evaluate", "run"], capsys)
    assert f"--script {Path.cwd() / 'contrary.py'}" in refusal(export.main, ["run"], capsys)
    assert f"--script {Path.cwd() / 'contrary.py'}" in refusal(diagnose.main, ["run"], capsys)
    with pytest.raises(dqn_vec.UserError, match="contrary.py"):
        dqn_vec.load_policy("run")
    check.main(["run"])
    assert "again with " + str(Path.cwd() / "contrary.py") in capsys.readouterr().out


def test_an_unedited_copy_counts_as_ours(monkeypatch):
    summary = my_copy("unedited", "import", "import", monkeypatch).train(small(dqn_vec, run_dir="run"))
    assert dqn_vec.train(dqn_vec.Args(evaluate="run"))["eval_returns"] == summary["eval_returns"]


def test_a_record_that_names_any_other_module_imports_nothing(capsys):
    dqn_vec.train(small(dqn_vec, run_dir="run"))
    record = json.loads(Path("run/record.json").read_text())
    record["program"]["name"] = "antigravity"
    Path("run/record.json").write_text(json.dumps(record))
    assert "does not have" in refusal(dqn_vec.main, ["--evaluate", "run"], capsys)
    assert "antigravity" not in sys.modules


def test_an_earlier_releases_copy_stops_with_one_line_and_changes_nothing():
    unpack(V3 / "edited_copy_stopped.tar.xz")
    before = sorted(Path("run").rglob("*"))
    done = subprocess.run([sys.executable, "my_dqn.py", "--resume", "run"], capture_output=True, text=True)
    [line] = (done.stdout + done.stderr).splitlines()
    heading = line.split('"')[1]
    assert done.returncode == 2
    assert f"### {heading}\n" in (ROOT / "CHANGELOG.md").read_text()
    assert sorted(Path("run").rglob("*")) == before


def test_after_the_changelogs_merge_that_copy_continues_its_run_to_the_same_weights(monkeypatch):
    unpack(V3 / "batched_stopped.tar.xz", "unedited")  # which has the script of that release
    unpack(V3 / "edited_copy_stopped.tar.xz")
    subprocess.run(["git", "merge-file", "my_dqn.py", "unedited/run/source/dqn_vec.py", dqn_vec.__file__], check=True)
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop("my_dqn", None)
    importlib.import_module("my_dqn").main(["--resume", "run"])
    ours = torch.load("run/my_dqn.cleanrl_model")
    torch.testing.assert_close(ours, torch.load("unbroken.cleanrl_model"), atol=1e-5, rtol=1e-5)
