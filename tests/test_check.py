"""python -m dqn_vec_extras.check: of a stored run, and of a script with the edits that it is meant to catch."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, flags, go_back, probe, refusal, small

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import check, rainbow
from dqn_vec_extras.check import promises
from dqn_vec_extras.check.trials import in_a_process


def outcome(words, capsys):
    """The exit code and the output."""
    capsys.readouterr()
    try:
        check.main(words.split() if isinstance(words, str) else words)
    except SystemExit as stop:
        return stop.code, capsys.readouterr().out
    return 0, capsys.readouterr().out


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def edited(name, *changes):
    code = (ROOT / "dqn_vec.py").read_text()
    for old, new in changes:
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    Path(name).write_text(code)
    return name


def change_summary(run_dir, **changes):
    path = Path(run_dir, "summary.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.fixture
def run():
    dqn_vec.train(small(dqn_vec, run_dir="run", log_frequency=20, checkpoint_frequency=100, save_best=True))


# ---- A stored run


def test_a_run_is_the_same_whole_and_in_part_and_is_left_untouched(run, capsys):
    before = contents(".")
    code, text = outcome("run", capsys)
    assert code == 0 and "the same up to step 240" in text and "the weights at step 240" in text
    assert "the last evaluation" in text and "in spite" not in text
    code, text = outcome("run --until 110", capsys)
    assert code == 0 and "the same up to step 112" in text and "the weights at step 100" in text
    assert contents(".") == before


def test_the_other_script_a_recipe_and_an_unfinished_run_are_recognised(capsys):
    dqn_vec_atari.train(small(dqn_vec_atari, run_dir="frames", exp_name="mine", total_timesteps=80))
    rainbow.main([*flags(small(dqn_vec, run_dir="recipe", exp_name="mine", checkpoint_frequency=100)), "--noisy"])
    go_back("recipe")
    for folder, script in (("frames", "dqn_vec_atari"), ("recipe", "rainbow")):
        code, text = outcome(folder, capsys)
        assert code == 0 and f"with {script}," in text and "the weights at" in text


def test_settings_that_changed_on_a_resume_change_at_the_same_step_again(capsys):
    dqn_vec.train(small(dqn_vec, run_dir="run", checkpoint_frequency=100))
    go_back("run")
    dqn_vec.main("--resume run --learning-rate 0.01".split())
    dqn_vec.main("--resume run --total-timesteps 320".split())
    code, text = outcome("run", capsys)
    assert code == 0 and "the weights at step 320" in text


def test_an_edit_is_placed_at_the_first_log_after_it_takes_effect_and_named(run, capsys):
    late = ("        if self.args.anneal_lr:\n", "        self.lr.mul_(2 if step == 130 else 1)\n        if False:\n")
    code, text = outcome(f"run --script {edited('late_edit.py', late)}", capsys)
    # The update at 130 is the first to differ, and the loss of the one at 140 is logged at 140.
    assert code == 1 and "parted by step 140, where losses/" in text and "the script is not as in" in text


def test_other_weights_are_found_where_the_logs_agree_and_the_machines_are_compared(run, capsys):
    weights = torch.load("run/dqn_vec.cleanrl_model")
    weights["network.0.bias"][0] += 0.5
    torch.save(weights, "run/dqn_vec.cleanrl_model")
    change_summary("run", cpu="Pentium", torch_threads=64, versions={"numpy": "1.0"})
    code, text = outcome("run", capsys)
    assert code == 1 and "parted by step 240" in text and "network.0.bias differs by up to 0.5" in text
    for line in ("the CPU was Pentium", "numpy was 1.0", "their number was 64", "--torch-threads 64", "--portable"):
        assert line in text


def test_an_env_that_ignores_its_seed_is_blamed(capsys):
    dqn_vec.train(small(dqn_vec, env_kwargs={"unseeded": True}, run_dir="run"))
    code, text = outcome("run", capsys)
    assert code == 1 and "other episodes for the same seed" in text


def test_changed_code_of_the_users_runs_only_when_it_is_typed(capsys):
    shutil.copy(ROOT / "tests" / "probe_envs.py", "mine.py")
    dqn_vec.train(small(dqn_vec, env_id="mine.py:Walk", run_dir="run"))
    Path("mine.py").write_text(Path("mine.py").read_text().replace("normal(action)", "normal(-action)"))
    assert "pass --env-id yourself" in refusal(check.main, ["run"], capsys)
    code, text = outcome("run -- --env-id mine.py:Walk", capsys)
    assert code == 1 and "mine.py:Walk is not as in the run's copy" in text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "give the folder"),
        ("nowhere", "not the folder of a run"),
        ("run --until 0", "--until 0"),
        ("run --until 1", "nothing to compare"),
        ("run -- --run-dir run", "no --run-dir"),
        ("--script dqn_vec -- --resume run", "no --resume"),
        ("--script nothing.py", "nothing.py is neither"),
    ],
)
def test_what_cannot_be_checked_is_refused(words, cause, capsys):
    if words.startswith("run"):
        dqn_vec.train(small(dqn_vec, "Counter", run_dir="run", total_timesteps=16))
    assert cause in refusal(check.main, words.split(), capsys)


# ---- A script


@pytest.fixture
def only_forks(monkeypatch):
    """A fresh interpreter takes seconds to import torch."""
    monkeypatch.setattr(promises, "in_a_process", lambda task, *words, **_: in_a_process(task, *words))


def script_outcome(script, only, capsys, *more):
    words = ["--env-id", probe("Walk"), "--num-envs", "4", "--hidden-sizes", "16", "--batch-size", "8", *more]
    return outcome(["--script", script, "--steps", "120", *(["--only", only] if only else []), "--", *words], capsys)


def test_an_unedited_copy_keeps_every_promise_and_leaves_nothing_behind(capsys, only_forks):
    options = "--n-step 3 --action-gap 0.5 --tau 0.01 --anneal-lr".split()
    code, text = script_outcome(edited("same.py"), None, capsys, *options)
    assert code == 0 and len(re.findall("^ok ", text, re.MULTILINE)) == 5 and "did not come back" not in text
    assert not Path("runs").exists()


COUNTER = ("self.target_syncs = 0", "self.target_syncs, self.ages = 0, (age for age in range(1, 10**9))")
AGEING = ("self.updates += 1\n", "self.updates += 1\n        self.lr.div_(next(self.ages))\n")
BROKEN = {
    "state that cannot be saved": ("resume", "agent.ages", COUNTER, AGEING),
    "bootstraps through a termination": (
        "values", "through a termination", ("~self.terminated[last_slots]", "np.ones_like(returns)")
    ),
    "a time limit ends the task": (
        "values", "time limit counts as the end", ("~self.terminated[last_slots]", "~self.done[last_slots]")
    ),
    "updates only on a boundary": (
        "schedule", "`learning_due`",
        ("boundaries(start, stop, args.train_frequency)", "[stop] * (start < stop and stop % 10 == 0)"),
    ),
    "a number outside the model": (
        "load", "Q-values differ",
        ("        self.num_actions = num_actions\n", "        self.num_actions, self.scale = num_actions, 1\n"),
        ("if self.norm else obs)", "if self.norm else obs) * self.scale"),
        ("        self.target_syncs += 1\n", "        self.target_syncs += 1\n        self.q_network.scale = 2\n"),
    ),
    "a generator with no seed": ("seed", "no seed", ("default_rng(derive_seed(args.seed, SAMPLING))", "default_rng()")),
}  # fmt: skip


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_edit_fails_with_what_to_look_at(name, capsys, only_forks):
    promise, hint, *changes = BROKEN[name]
    code, text = script_outcome(edited("broken.py", *changes), promise, capsys)
    assert code == 1 and "FAILED" in text and hint in text


def test_a_script_that_raises_is_refused_with_its_line(capsys):
    script = edited("raises.py", ("        self.updates += 1\n", "        self.updates += None\n"))
    line = refusal(check.main, ["--script", script, "--steps", "100"], capsys)
    assert "TypeError in update" in line and "raises.py:" in line
