"""Every sample in tests/formats/ opens, and every stored run carries on to the weights that its release reached.

The release that brought a version wrote its samples, which are never changed. In v2/:

    NAME.tar.xz            a finished run, with its last two checkpoints
    NAME_stopped.tar.xz    a run or a search that SIGTERM stopped; for a run, also the model that it ends with unbroken
    NAME_from_v1.tar.xz    the model of v1/NAME.tar.xz after 120 more steps

v3/ has a stopped run of each program in the same form, with its record.json and the files that it reads. It also has
a sweep, and a saved report and a search's state for a task that never ends.

v4/ has a stopped run whose env counts its episodes with an iterator.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, go_back, newest_checkpoint, play, refusal, scalars, unpack

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import gail, profile_env, rainbow, report, self_imitation, sweep, tune
from dqn_vec_extras._running.jobs import defaults_for
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.report.records import read_results, read_run
from dqn_vec_extras.sequence_replay import SequenceReplay
from dqn_vec_extras.tune.trials import read_search
from dqn_vec_runtime.folder.migrations import as_they_took_effect
from dqn_vec_runtime.settings.values import settings_of

V1, V2, V3 = (ROOT / "tests/formats" / version for version in ("v1", "v2", "v3"))
PROGRAMS = {
    "dqn_vec": dqn_vec,
    "dqn_vec_atari": dqn_vec_atari,
    "gail": gail,
    "rainbow": rainbow,
    "self_imitation": self_imitation,
}
COUNTS = ("global_step", "updates", "target_syncs", "episodes")
DEMONSTRATED_ENV = """
import gymnasium as gym
import numpy as np

class Env(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 99, (2,)), gym.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        return np.float32([7, 0]), {}

    def step(self, action):
        return np.float32([7, 1]), 0.0, True, False, {}
"""


def read(path):
    return json.loads(Path(path).read_text())


def resume(name, capsys, *flags):
    """The model that the run in `run` ends with."""
    capsys.readouterr()
    PROGRAMS[name].main(["--resume", "run", "--save-model", *flags])
    assert "warning" not in capsys.readouterr().err
    return torch.load(f"run/{name}.cleanrl_model", weights_only=True)


def assert_same_model(ours, stored):
    """CPUs round differently. One update moves a weight by about 1e-4 or more."""
    torch.testing.assert_close(ours, stored, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["dqn_vec", "dqn_vec_atari", "gail", "self_imitation"])
def test_a_version_1_run_scores_as_it_did_and_trains_on(name, capsys):
    unpack(V1 / f"{name}.tar.xz")
    unpack(V2 / f"{name}_from_v1.tar.xz")
    program, saved = PROGRAMS[name], read("run/summary.json")
    assert program.train(program.Args(evaluate="run"))["eval_returns"] == saved["eval_returns"]
    ours = resume(name, capsys, "--total-timesteps", str(saved["global_step"] + 120))
    assert_same_model(ours, torch.load("resumed.cleanrl_model", weights_only=True))
    assert read("run/summary.json")["updates"] == saved["updates"] + 12


@pytest.mark.parametrize("name", ["dqn_vec", "gail", "self_imitation"])
def test_a_run_stopped_by_a_signal_ends_as_the_unbroken_one(name, capsys):
    unpack(V2 / f"{name}_stopped.tar.xz")
    assert_same_model(resume(name, capsys), torch.load("unbroken.cleanrl_model", weights_only=True))


def test_a_version_3_run_knows_its_envs_code_and_ends_as_the_unbroken_one(capsys):
    unpack(V3 / "dqn_vec_stopped.tar.xz")
    assert (newest_checkpoint("run")["format_version"], read("run/record.json")["format_version"]) == (3, 1)
    code = Path("corridor.py").read_text()
    Path("corridor.py").write_text(code.replace("- 0.1", "- 0.2"))
    assert "corridor.py" in refusal(dqn_vec.main, ["--resume", "run"], capsys)
    Path("corridor.py").write_text(code)
    assert_same_model(resume("dqn_vec", capsys), torch.load("unbroken.cleanrl_model", weights_only=True))


@pytest.mark.parametrize(
    "name", ["dqn_vec_atari", "batched", "rainbow", "recurrent", "multi_input", "gail", "offline", "self_imitation"]
)
def test_a_version_3_run_finds_its_program_and_ends_as_the_unbroken_one(name, capsys):
    unpack(V3 / f"{name}_stopped.tar.xz")
    dqn_vec.main(["--resume", "run"])
    [model] = Path("run").glob("*.cleanrl_model")
    assert_same_model(torch.load(model), torch.load("unbroken.cleanrl_model"))
    assert "warning" not in capsys.readouterr().err
    assert read("run/summary.json")["reproducible"]


def test_a_version_4_run_ends_as_the_unbroken_one(capsys):
    unpack(V3.with_name("v4") / "dqn_vec_stopped.tar.xz")
    assert newest_checkpoint("run")["format_version"] == 4
    assert_same_model(resume("dqn_vec", capsys), torch.load("unbroken.cleanrl_model", weights_only=True))
    assert read("run/summary.json")["reproducible"]


def test_a_version_3_sweep_goes_on_in_its_folders(capsys):
    unpack(V3 / "sweep.tar.xz")
    before = sorted(Path("out").iterdir())
    flags = (
        "--total-timesteps 240 --learning-starts 40 --buffer-size 120 --batch-size 4 --hidden-sizes 8 --num-envs 4 "
        "--target-network-frequency 50 --eval-episodes 2 --eval-max-steps 20 --device cpu --keep-checkpoints 1"
    )
    sweep.main(["--output", "out", "--seeds", "1", "2", "--env-ids", "pole.py:make", "--", *flags.split()])
    assert "1 finished, 1 to do" in capsys.readouterr().out
    assert sorted(path for path in Path("out").iterdir() if path.is_dir()) == before


@pytest.mark.parametrize("name", ["dqn_vec", "dqn_vec_atari", "rainbow"])
def test_a_version_2_run_ends_the_same_from_its_earlier_checkpoint(name, capsys):
    unpack(V2 / f"{name}.tar.xz")
    stored, saved = newest_checkpoint("run"), read("run/summary.json")
    assert stored["format_version"] == 2
    go_back("run")
    assert_same_model(resume(name, capsys), stored["agent"]["q_network"])
    summary = read("run/summary.json")
    assert [summary[count] for count in COUNTS] == [saved[count] for count in COUNTS]
    if name == "rainbow":
        priorities = newest_checkpoint("run")["replay"]["priorities"]
        torch.testing.assert_close(priorities, stored["replay"]["priorities"], atol=1e-5, rtol=1e-4)


def test_a_version_1_run_and_its_bare_model_play_as_they_evaluate(script):
    unpack(V1 / f"{script.__name__}.tar.xz")
    config = read("run/config.json")
    greedy = script.train(script.Args(evaluate="run", eval_epsilon=0.0))["eval_returns"]
    shutil.copy(f"run/{script.__name__}.cleanrl_model", "bare.cleanrl_model")
    known = {name: config[name] for name in ("env_id", "env_kwargs", "eval_max_steps", "frame_size") if name in config}
    for policy in (script.load_policy("run"), script.load_policy("bare.cleanrl_model", **known)):
        assert play(policy, policy.make_env(), config["eval_episodes"]) == greedy


@pytest.mark.parametrize(
    ("name", "archive", "path"),
    [
        ("dqn_vec", "dqn_vec", "run/best.cleanrl_model"),
        ("dqn_vec", "dqn_vec_stopped", "run"),
        ("dqn_vec_atari", "dqn_vec_atari", "run"),
        ("rainbow", "rainbow", "run/rainbow.cleanrl_model"),
    ],
)
def test_a_version_2_model_plays(name, archive, path):
    unpack(V2 / f"{archive}.tar.xz")
    policy = PROGRAMS[name].load_policy(path)
    assert len(play(policy, policy.make_env(), 1)) == 1


def test_a_search_carries_on_from_its_state_alone_and_a_damaged_one_is_refused(capsys):
    Path("out").mkdir()
    shutil.copy(V2 / "search.json", "out")
    options = "--output out --trials 3 --seeds-per-trial 1 --final-seeds 1 --no-compare --space gamma=0.5..0.99"
    command = [*options.split(), "--", "--total-timesteps", "100"]
    tune.main(command)
    trials = read("out/search.json")["trials"]
    assert len(trials) == 3 and trials[:2] == read(V2 / "search.json")["trials"]
    Path("out/search.json").write_text('{"trials": 3}')
    assert "cannot carry on from out/search.json" in refusal(tune.main, command, capsys)


def test_a_search_stopped_in_a_trial_resumes_that_trials_run():
    unpack(V2 / "search_stopped.tar.xz")
    before = read("search/search.json")["trials"]
    options = "--output search --trials 2 --seeds-per-trial 1 --final-seeds 1 --no-compare --space gamma=0.5..0.99"
    flags = "--total-timesteps 2000 --learning-starts 100 --hidden-sizes 8 --buffer-size 200 --batch-size 4"
    tune.main([*options.split(), "--", *flags.split(), "--eval-episodes", "2", "--device", "cpu"])
    first, second = read("search/search.json")["trials"]
    assert first == before[0] and (second["params"], second["state"]) == (before[1]["params"], "complete")
    run = Path("search/trials/trial-1/seed-1001")
    assert "from step 800" in (run / "log.txt").read_text()
    assert scalars(run)["eval/episodic_return"][0] == [400, 800, 1200, 1600, 2000]


@pytest.mark.parametrize(
    ("folder", "row"), [(V1, "| CartPole-v1 | dqn_vec | 1 | 240 | 20 |"), (V2, "| Maze | dqn_vec | 1 | 200 |")]
)
def test_a_saved_report_is_made_again(folder, row):
    report.main([str(folder / "results.json"), "--output", "out", "--formats", "svg"])
    assert row in Path("out/report.md").read_text()
    assert len(Path("out/seeds.csv").read_text().splitlines()) == 2


def test_a_saved_report_and_a_search_of_a_task_that_never_ends_open():
    tuned, *_ = read_results(V3 / "results_never_ending.json")
    assert tuned.never_ended and tuned.summary["reward_per_step"] == pytest.approx(0.99, abs=0.01)
    assert len(tuned.curve("charts/reward_per_step")) == 40 and "random_return" in tuned.summary
    search = read_search(V3 / "search_by_reward.json")
    assert search.task["score"] == "reward_per_step" and search.best().score() == pytest.approx(0.9917, abs=1e-4)


@pytest.mark.parametrize("archive", ["dqn_vec", "dqn_vec_atari", "rainbow", "gail_stopped", "self_imitation_stopped"])
def test_flags_that_came_later_do_not_part_a_stored_run_from_a_new_one(archive):
    unpack(V2 / f"{archive}.tar.xz")
    stored = read_run(Path("run"))
    flags = ["--atari"] if stored.settings.get("atari") else []
    today = settings_of(defaults_for(archive.removesuffix("_stopped"), flags))
    later = {name: value for name, value in today.items() if name not in read("run/config.json")}
    [rows] = group([stored, replace(stored, settings=stored.settings | later)]).values()
    assert later and len(rows) == 1, list(rows)


def test_an_onnx_file_has_the_documented_names():
    session = onnxruntime.InferenceSession(V2 / "policy.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert (about["format_version"], about["env_id"], json.loads(about["actions"])) == ("1", "CartPole-v1", [0, 1])
    action, q_values = session.run(["action", "q_values"], {"obs": np.ones((3, 4), np.float32)})
    assert action.tolist() == q_values.argmax(1).tolist()


def test_a_demonstration_is_learned_from():
    Path("demos").mkdir()
    shutil.copy(V1 / "demonstration.npz", "demos")
    Path("demonstrated.py").write_text(DEMONSTRATED_ENV)
    flags = "--env-id demonstrated.py:Env --total-timesteps 80 --learning-starts 40 --eval-episodes 1 --device cpu"
    gail.main([*flags.split(), "--demos", "demos", "--run-dir", "run"])
    summary = read("run/summary.json")
    assert (summary["demos_skipped"], summary["updates"]) == (0, 4)


def test_a_sequence_replay_gives_windows():
    replay = SequenceReplay.load(V1 / "sequence_replay.npz")
    assert replay.sample_windows(4).actions.shape == (4, 2)


def test_a_profile_opens():
    assert "| CartPole-v1 | sync | 1 |" in profile_env.table(profile_env.read_rows(V1 / "profile.json"))


def test_an_earlier_runs_settings_do_today_what_they_did_then():
    """Its gap was left out, and its longer time limit lost to the registered one."""
    stored = {"env_id": "Taxi-v4", "env_kwargs": {}, "action_masks": True, "action_gap": 0.5}
    settings = as_they_took_effect(stored | {"wrappers": ["TimeLimit(600)"]})
    assert (settings["action_gap"], settings["wrappers"]) == (0, ["TimeLimit(600)", "TimeLimit(200)"])
