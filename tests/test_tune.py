import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, refusal, wait_until

import dqn_vec
from dqn_vec_extras import tune
from dqn_vec_extras.tune import pruning
from dqn_vec_extras.tune.sampling import as_optuna_trial, suggest
from dqn_vec_extras.tune.scores import scores_in
from dqn_vec_extras.tune.space import parse_space
from dqn_vec_extras.tune.task import Task
from dqn_vec_extras.tune.trials import Search, Trial, read_search

WAGE = '''
import os, time
import gymnasium as gym

class Wage(gym.Env):
    """Pays `pay` whatever the agent does, and 100 more on the search's seeds. A file named `hold` stalls one run."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=0, api_key=None):
        self.pay, self.run_state = pay, {}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.pay == 7 and not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), 9)
        if self.pay == 2 and self.run_state["seed"] == 1002 and os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.5)
        return 0, float(self.pay) + 100 * (self.run_state["seed"] > 1000), True, False, {}
'''
ENDLESS = """
import gymnasium as gym

class Endless(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=0, rise=0, api_key=None):
        self.pay, self.rise = pay, rise

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, float(self.pay + self.rise * self.steps), False, False, {}

class Brief(gym.wrappers.TimeLimit):
    def __init__(self, env):
        super().__init__(env, 3)
"""
RUN = ["--env-id", "wage.py:Wage", "--total-timesteps", "100", "--num-envs", "2", "--eval-episodes", "1",
       "--device", "cpu"]  # fmt: skip


@pytest.fixture(autouse=True)
def wage_file(in_empty_folder):
    Path("wage.py").write_text(WAGE)


def pays(*values):
    return "env-kwargs=" + ",".join(json.dumps({"pay": value}) for value in values)


def command(*words):
    return ["--output", "out", "--seeds-per-trial", "2", "--final-seeds", "2", "--workers", "1", *words, "--", *RUN]


def trials():
    return read_search(Path("out/search.json")).trials


def test_the_best_trial_is_scored_on_fresh_seeds_and_a_failed_one_ends_nothing(capsys):
    tune.main(command("--trials", "9", "--space", pays(1, "crash", 3)))
    printed = capsys.readouterr().out
    assert sorted(trial.state for trial in trials()).count("failed") == 1 and len(trials()) == 4  # the space is used up
    assert "| tuned | 3.00 (3.00 to 3.00) | 3.00, 3.00 |" in printed and "| difference | +3.00 (" in printed
    assert "could not convert string to float" in printed
    best = dqn_vec.checked(dqn_vec.parse_args(["--config", "out/best.json"]))
    assert (best.env_kwargs, best.total_timesteps, best.seed, best.exp_name) == ({"pay": 3}, 100, 1, "dqn_vec")
    assert not list(Path("out/trials").rglob("*.pt"))
    assert "--total-timesteps (it had 100)" in refusal(
        tune.main, [*command("--space", pays(1, "crash", 3)), "--total-timesteps", "50"], capsys
    )


def test_a_poor_trial_is_stopped_in_mid_run():
    task = Task("dqn_vec", RUN, (pays(-5),), 2, Path("out"))
    rivals = [Trial(number, {}, "complete", [[100.0] * 5] * 2) for number in range(2)]
    Search(task.identity(), rivals).save(Path("out/search.json"))
    tune.main(command("--trials", "3", "--no-compare", "--final-seeds", "1", "--space", pays(-5)))
    assert (trials()[2].state, trials()[2].curves) == ("pruned", [[95, 95]])
    summary = json.loads(Path("out/trials/trial-2/seed-1001/summary.json").read_bytes())
    assert summary["global_step"] == 40  # the first evaluation past a third of the run


def test_the_score_is_that_of_the_evaluation_env(capsys):
    """Training pays nothing. Evaluation pays 5 for each of the 3 steps that its own wrapper allows."""
    Path("endless.py").write_text(ENDLESS)
    words = command("--trials", "1", "--seeds-per-trial", "1", "--final-seeds", "1", "--space", pays(2))
    own = ["--eval-env-kwargs", '{"pay": 5, "api_key": "hunter2"}', "--eval-wrappers", "endless.py:Brief"]
    tune.main([*words, "--env-id", "endless.py:Endless", *own])
    printed = capsys.readouterr().out
    assert trials()[0].curves == [[15] * 5] and "| tuned | 15.0 |" in printed
    assert "--eval-wrappers endless.py:Brief --eval-env-kwargs" in printed
    assert "hunter2" not in printed + Path("out/search.json").read_text() + Path("out/best.json").read_text()
    limits = ("wrappers=TimeLimit(5),TimeLimit(9)",)  # which then decide no score
    assert "wrappers" in Task("dqn_vec", [*RUN, "--eval-wrappers", "TimeLimit(3)"], limits, 1, Path("out")).space


def test_a_task_that_never_ends_is_tuned_and_pruned_by_its_reward_per_step(capsys):
    """Each of 2 envs pays 1, 2, 3 and so on, 10 steps between evaluations; a rival's figure is 100 throughout."""
    Path("endless.py").write_text(ENDLESS)
    words = command("--seeds-per-trial", "1", "--final-seeds", "1", "--no-compare", "--space", "gamma=0.5..0.9")
    words += ["--env-id", "endless.py:Endless", "--env-kwargs", '{"rise": 1}', "--eval-max-steps", "20"]
    tune.main(["--score", "reward_per_step", "--trials", "1", *words])
    assert trials()[0].curves == [[5.5, 15.5, 25.5, 35.5, 45.5]]
    printed = capsys.readouterr().out
    assert "Training reward per step" in printed and "| tuned | 45.5 |" in printed
    search = read_search(Path("out/search.json"))
    search.trials = [Trial(number, {}, "complete", [[100.0] * 5]) for number in range(2)]
    search.save(Path("out/search.json"))
    tune.main(["--score", "reward_per_step", "--trials", "3", *words])
    assert (trials()[2].state, trials()[2].curves) == ("pruned", [[5.5, 15.5]])  # though it evaluates at over 100
    assert "--score (it had reward_per_step)" in refusal(tune.main, words, capsys)
    assert "itself" in refusal(tune.main, ["--score", "reward_per_step", *words, "--log-frequency", "0"], capsys)


@pytest.mark.parametrize(
    "rivals, score, kept",
    [([1, 2, 9], 3, True), ([1, 4, 9], 3, False), ([0, 0, 0, 9], 0, False), ([9, 9, 9], 9, True), ([9], 0, True)],
)
def test_only_the_better_half_gets_another_seed(rivals, score, kept):
    others = [Trial(number, {}, "complete", [[value], [1000]]) for number, value in enumerate(rivals)]
    trial = Trial(len(others), {}, curves=[[score]])
    assert pruning.deserves_another_seed(Search({}, [*others, trial]), trial) == kept


def test_the_sampler_learns_from_complete_pruned_and_failed_trials():
    space, made = parse_space(("learning-rate=1e-6..1:log",), dqn_vec.Args(), set()), []
    for number in range(30):
        params = suggest(space, made, number, {})
        rate = params["learning_rate"]
        state = "failed" if rate > 1e-2 else "pruned" if rate < 1e-4 else "complete"
        made.append(Trial(number, params, state, [] if state == "failed" else [[-abs(rate - 1e-3)]]))
    assert [trial.state for trial in made[10:]].count("complete") >= 12  # a third, at random


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_stopped_search_carries_on(number, capsys):
    words = command("--trials", "2", "--no-compare", "--space", pays(2))
    Path("hold").touch()
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from dqn_vec_extras import tune; tune.main()"
    with subprocess.Popen([sys.executable, "-c", program, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: Path("held").exists() or process.poll() is not None)
            assert "still running" in refusal(tune.main, words, capsys)
        finally:
            process.send_signal(number)
        complaint = process.communicate(timeout=60)[1]  # its runs share the pipe, so they have ended too
    if number == signal.SIGINT:
        assert (process.returncode, complaint) == (130, "stopped; repeat the command to carry on\n")
    earlier = {path: path.stat().st_mtime_ns for path in Path("out").rglob("summary.json")}
    Path("hold").unlink()
    tune.main(words)
    assert [(trial.state, trial.score()) for trial in trials()] == [("complete", 100), ("complete", 102)]
    assert len(earlier) == 3 and all(path.stat().st_mtime_ns == time for path, time in earlier.items())


def test_a_resumed_trial_remembers_its_earlier_evaluations(monkeypatch):
    """It scores 9, 1, 1, 1 and 9 against a bar of 5, and is stopped after the first."""
    scores = iter([9, None, 1, 1, 1, 9])

    def evaluate(*_):
        if (score := next(scores)) is None:
            raise KeyboardInterrupt
        return {"eval_return": score, "eval_returns": [score], "eval_capped": 0}

    monkeypatch.setattr("dqn_vec_runtime.runs.evaluations.score", evaluate)
    job = Task("dqn_vec", RUN, ("gamma=0.5",), 1, Path("out")).job({}, 1, Path("run"))
    launch = ["eval", json.dumps([[40, 5]]), "dqn_vec"]
    with pytest.raises(SystemExit):
        pruning.main([*launch, *job.flags(str(job.folder))])
    pruning.main([*launch, *job.flags(str(job.folder))])
    assert scores_in(job.folder) == [(20, 9), (40, 1), (60, 1), (80, 1), (100, 9)]


def test_a_killed_trial_runs_again_and_is_never_told_as_the_worst():
    tune.main(command(*"--trials 2 --seeds-per-trial 1 --final-seeds 1 --no-compare --space".split(), pays(7)))
    assert Path("killed").exists() and [trial.state for trial in trials()] == ["complete"] * 2
    failures = ["exit code -9: no output", "Ray: the worker died", "exit code 2: error: the weights are not finite"]
    told = [as_optuna_trial(Trial(1, {}, "failed", failure=failure), {}).state.name for failure in failures]
    assert told == ["FAIL", "FAIL", "PRUNED"]


def test_the_space_leaves_alone_what_init_from_fixes_and_what_a_typed_flag_needs():
    dqn_vec.main([*RUN, "--run-dir", "first"])
    Path("huber.json").write_text('{"huber": true}')
    line = [*RUN, "--init-from", "first", "--config", "huber.json", "--huber-delta", "3"]
    space = Task("dqn_vec", line, (), 1, Path("out")).space
    assert "gamma" in space and not {"layer_norm", "normalize_obs", "huber"} & space.keys()
    with pytest.raises(dqn_vec.UserError, match="--init-from fix --hidden-sizes"):
        Task("dqn_vec", line, ("hidden-sizes=8,16",), 1, Path("out"))


def test_no_trial_types_a_flag_that_has_no_effect():
    task = Task("dqn_vec", RUN, ("huber=false,true", "huber-delta=2..5"), 1, Path("out"))
    deltas = [task.plan({"huber": huber, "huber_delta": 3}).settings["huber_delta"] for huber in ("true", "false")]
    assert deltas == [3, 1]
    task = Task("rainbow", ["--noisy", "--munchausen"], (), 1, Path("out"))
    assert all(task.plan({name: axis.extremes()[end] for name, axis in task.space.items()}) for end in (0, -1))


def test_what_a_search_writes_of_its_own_has_no_secret(capsys):
    words = command("--trials", "1", "--seeds-per-trial", "1", "--final-seeds", "1")
    tune.main([*words, "--env-kwargs", '{"api_key": "hunter2"}'])
    written = [Path("out", name).read_text() for name in ("best.json", "search.json", "trials.csv")]
    assert "hunter2" not in "".join([*written, capsys.readouterr().out])


@pytest.mark.parametrize(("folder", "masks"), [("v2", False), ("v3", None)])
def test_a_stored_search_keeps_the_defaults_that_it_began_with(folder, masks):
    shutil.copy(ROOT / "tests/formats" / folder / "search.json", ".")
    search = read_search(Path("search.json"))
    task = Task("dqn_vec", ["--total-timesteps", "100"], ("gamma=0.5..0.99",), 1, Path("out"), search.is_earlier)
    assert task.identity() == search.task and task.job({}, 1, Path("run")).settings["action_masks"] is masks


def test_a_spent_budget_starts_no_trial_and_a_larger_one_replaces_the_final_runs(capsys):
    common = ["--space", pays(4), "--seeds-per-trial", "1", "--final-seeds", "1", "--no-compare"]
    tune.main(command("--minutes", "1e-9", *common))
    assert len(trials()) == 1 and "the settings as you gave them" in capsys.readouterr().out
    tune.main(command("--minutes", "5", *common))
    assert "| tuned | 4.00 |" in capsys.readouterr().out and Path("out/earlier-final-1/seed-1/summary.json").exists()


def test_a_search_whose_every_run_fails_gives_up_and_says_why(capsys):
    assert "Nope" in refusal(tune.main, [*command("--trials", "2"), "--env-id", "Nope-v0"], capsys)
    assert not Path("out/search.json").exists()


@pytest.mark.parametrize("script", ["dqn_vec", "dqn_vec_atari"])
def test_the_default_space_is_valid_and_leaves_typed_flags_alone(script):
    task = Task(script, ["--gamma=0.5", "--no-double-dqn"], (), 3, Path("out"))
    settings = task.job(suggest(task.space, [], 0, task.guess), 1, Path("run")).settings
    assert "learning_rate" in task.space and (settings["gamma"], settings["double_dqn"]) == (0.5, False)


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--space", "speed=1,2"], "a flag of the script"),
        (["--space", "gamma=0.9..2"], "--gamma 2.0 is out of range"),
        (["--space", "gamma=0..1:log"], "more than 0"),
        (["--space", "gamma=0.9..high"], "LOW..HIGH"),
        (["--space", "n-step=1..2.5"], "whole numbers"),
        (["--space", "huber=yes,no"], "--space huber=yes,no: --huber is a switch"),
        (["--space", "num-envs=1,2"], "given twice"),
        (["--space", "total-timesteps=1,2"], "cannot be compared"),
        (["--space", "eval-epsilon=0..1"], "cannot be compared"),
        (["--space", "wrappers=TimeLimit(5),TimeLimit(9)"], "cannot be compared"),
        (["--space", 'env-kwargs={"api_key": "hunter2"}'], "secret"),
        (["--space", "huber-delta=1..5"], "no effect"),
        (["--space", "learning-rate=1e-4...1e-2:log"], "write learning-rate=1e-4..1e-2:log"),
        (["--space", "max-grad-norm=0...10"], "write max-grad-norm=0..10"),
        (["--space", "learning-rate=0,001"], "write learning-rate=0.001"),
        (["--space", "gamma=0,9..0,99"], "write gamma=0.9..0.99"),
        (["--space", "buffer-size=1.000..50.000"], "write buffer-size=1000..50000"),
        (["--space", "n-step=" + ",".join(map(str, range(1, 5001)))], "5,000 values"),
        (["--minutes", "0"], "--minutes"),
        (["--output", "wage.py"], "cannot use wage.py"),
    ],
)
def test_bad_options_are_refused_before_any_run(words, cause, capsys):
    assert cause in refusal(tune.main, command(*words), capsys)
