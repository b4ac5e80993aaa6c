import json
import multiprocessing.process
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import ROOT, Program, flags, newest_checkpoint, refusal, same_weights, small, unpack, wait_until

import dqn_vec
from dqn_vec_extras import peers, sweep
from dqn_vec_extras._running import cluster, memory, user_code
from dqn_vec_extras._running.jobs import EDITED, plan_job, run_locally
from dqn_vec_extras.report import records
from dqn_vec_extras.report.groups import group
from dqn_vec_extras.sweep import Options
from dqn_vec_runtime.base.files import write_json


def summaries():
    return {path.parent: path.stat().st_mtime_ns for path in Path().glob("out/*/summary.json")}


def test_the_grid_is_every_combination():
    grid = ("num-envs=1,8", "double_dqn=true,False", "hidden-sizes=64 64,256", 'env-kwargs={"a": [1, 2], "b": ","},{}')
    jobs = sweep.plan(Options(seeds=(1, 2), grid=grid), ["--gamma", "0.5"])
    names = ("seed", "num_envs", "double_dqn", "hidden_sizes", "env_kwargs", "gamma")
    assert len({json.dumps([job.settings[name] for name in names]) for job in jobs}) == len(jobs) == 32
    assert [jobs[0].settings[name] for name in names] == [1, 1, True, [64, 64], {"a": [1, 2], "b": ","}, 0.5]


@pytest.mark.parametrize(
    ("line", "words"),
    [("--grid nonsense=1", "--grid"), ("--grid gamma=0.9,2", "--gamma 2"), ("--grid huber=yes", "true and false"),
     ("--script nothing", "--script"), ("--workers -1", "--workers"), ("-- --seed 3", "--seeds"),
     ("-- --run-dir x", "--run-dir"), ("--gpus-per-run 1", "--ray-address"),
     ("--grid learning-rate=0,001", "write learning-rate=0.001,"), ("--grid gamma=0,9,0,99", "write gamma=0.9,0.99"),
     ("--grid learning-rate=2,5e-4", "learning-rate=2.5e-4"), ("--grid max-grad-norm=0,5", "max-grad-norm=0.5"),
     ("--grid buffer-size=100,000", "buffer-size=100000"), ("--grid buffer-size=10.000", "buffer-size=10000"),
     ("--grid hidden-sizes=64,64", "'hidden-sizes=64 64'"), ("--grid gamma=0.9...0.99", "gamma=0.9,0.99"),
     ("--grid tau=0.1 tau=0.2", "twice"), ("--grid tau=0.1,0.2 -- --tau 1", "twice"),
     ("--grid huber-delta=1,2 -- --no-huber", "no effect"), ("--grid stop-return=1,", "missing"),
     pytest.param(f"--grid n-step={','.join(map(str, range(1, 5001)))}", "25,000 runs", id="5000 values"),
     ("--script dqn_vec_atari -- --frame-size 3", "--frame-size")],
)  # fmt: skip
def test_a_bad_sweep_is_refused_before_any_run(line, words, capsys):
    assert words in refusal(sweep.main, line.split(), capsys) and not Path("runs").exists()


@pytest.mark.parametrize(("word", "values"), [
    ("max-grad-norm=0,10", [0, 10]), ("eval-epsilon=0,1", [0, 1]), ("end-e=0.0,1", [0, 1]),
    ("tau=1,5e-3", [1, 0.005]), ("learning-starts=0,100,1e3", [0, 100, 1000]),
    ("action-masks=true,false", [True, False]),
])  # fmt: skip
def test_values_that_are_no_slip_are_taken(word, values):
    name = word.partition("=")[0].replace("-", "_")
    assert [job.settings[name] for job in sweep.plan(Options(seeds=(1,), grid=(word,)), [])] == values


def test_a_setting_is_varied_only_where_its_switch_is_on():
    jobs = sweep.plan(Options(seeds=(1,), grid=("huber=true,false", "huber-delta=2,5")), [])
    assert [(job.settings["huber"], job.settings["huber_delta"]) for job in jobs] == [(True, 2), (True, 5), (False, 1)]


def test_a_repeat_skips_what_finished_and_resumes_what_broke(script, capsys):
    Path("armed").touch()
    fault = {"fault": "raise", "at_step": 50, "only_if_exists": str(Path("armed").resolve())}  # 8 envs never get there
    argv = ["--output", "out", "--script", script.__name__, "--seeds", "1", "--grid", "num-envs=4,8", "--",
            *flags(small(script, env_kwargs=fault))]  # fmt: skip
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        sweep.main(argv)
    assert "the env's own bug" in capsys.readouterr().out
    [(finished, written)] = summaries().items()
    Path("armed").unlink()
    sweep.main(argv)
    [resumed] = summaries().keys() - {finished}
    assert summaries()[finished] == written and "from step 196" in (resumed / "log.txt").read_text()
    script.train(small(script, run_dir="whole"))
    assert same_weights(resumed, "whole")


def test_changed_settings_are_never_taken_for_finished():
    shutil.copy(ROOT / "tests" / "probe_envs.py", "my_env.py")
    options, line = Options(Path("out"), seeds=(1,)), flags(small(dqn_vec, env_id="my_env.py:Walk"))
    [folder] = sweep.sweep(options, line)
    assert sweep.plan(options, line)[0].finished and not sweep.plan(options, [*line, "--gamma", "0.5"])[0].finished
    dqn_vec.main(["--resume", str(folder), "--total-timesteps", "300"])  # the folder now holds another run
    assert not sweep.plan(options, line)[0].finished
    sweep.sweep(options, line)
    Path("my_env.py").write_text(Path("my_env.py").read_text() + "EDITED = True\n")
    assert not sweep.plan(options, line)[0].finished
    sweep.sweep(options, line)
    [labelled] = group(records.read_records([Path("out")])[0]).values()
    assert [len(runs) for runs in labelled.values()] == [1, 1, 1]  # nor does a report mix them
    flags(small(dqn_vec, gamma=0.5))  # the preset itself changes
    assert not sweep.plan(options, line)[0].finished


@pytest.mark.parametrize(("host", "gpus", "changes", "runs"), [
    (20e9, [], {}, 2),  # a replay is 7.06 GB, and 80% of the memory counts
    (99e9, [24e9], {}, 2),
    (99e9, [24e9], {"cuda": False}, 11),
    (99e9, [24e9, 40e9], {"device": "cuda:1"}, 3),
    (99e9, [4e9], {}, 3),  # the replays stay on the host, and each run takes 1 GB
    (20e9, [80e9], {}, 2),
    (1e9, [], {}, 1),
])  # fmt: skip
def test_no_more_atari_runs_start_than_fit_in_memory(host, gpus, changes, runs, monkeypatch):
    jobs = [replace(job, settings=job.settings | changes) for job in sweep.plan(Options(script="dqn_vec_atari"), [])]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(memory, "free_bytes", lambda device: host if device.type == "cpu" else gpus[device.index])
    assert memory.runs_that_fit(jobs) == runs


def test_the_files_that_a_run_names_travel_with_all_of_dqn_vec():
    for name in ["envs/world.py", "envs/helper.py", "more (old)/shaping.py", "other/world.py"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    elsewhere = ["TimeAwareObservation", "package.module:Name(path='envs/world.py:World')"]
    settings = {"env_id": "envs/world.py:World", "wrappers": ["more (old)/shaping.py:Shape(key='a:b')", *elsewhere]}
    assert user_code.shipped_settings(settings) == {
        "env_id": "world.py:World", "wrappers": ["shaping.py:Shape(key='a:b')", *elsewhere]}  # fmt: skip
    files = user_code.code_files("dqn_vec", settings).keys()
    assert {"world.py", "helper.py", "shaping.py", "dqn_vec.py", "dqn_vec_extras/commonroad/bird_view.py"} <= files
    assert {"dqn_vec_runtime/envs/stepping/vector.py", "dqn_vec_runtime/presets/cartpole.json"} <= files
    with pytest.raises(dqn_vec.UserError, match="rename one"):
        user_code.code_files("dqn_vec", settings | {"wrappers": ["other/world.py:Shape"]})


@pytest.mark.parametrize(("gpus", "seen"), [(0, "''"), (0.5, "'3'")])
def test_a_run_on_a_ray_worker_sees_only_the_gpus_that_it_reserved(gpus, seen, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    Path("job.py").write_text("import os\ndef main(flags): print(repr(os.environ['CUDA_VISIBLE_DEVICES']))")
    code = cluster.pack({"job.py": Path("job.py")})
    status, files = cluster.run_on_worker(code, "job", [], cluster.pack({"job.json": Path("job.py")}), 1, gpus)
    cluster.unpack(files, Path("back"))
    assert status == 0 and Path("back/log.txt").read_text().strip() == seen


def test_the_code_that_travels_runs_a_preset_by_itself():
    cluster.unpack(cluster.pack(user_code.code_files("dqn_vec", {"env_id": "CartPole-v1"})), Path("node"))
    program = "import dqn_vec as d; print(d.runtime.__file__, d.checked(d.Args(config='acrobot')).env_id)"
    printed = subprocess.run([sys.executable, "-c", program], cwd="node", capture_output=True, text=True).stdout
    assert printed == f"{Path('node/dqn_vec_runtime/__init__.py').resolve()} Acrobot-v1\n"


def test_a_local_run_on_the_cpu_sees_no_gpu():
    Path("spy.py").write_text("import os\ndef spy(env): print('sees', os.getenv('CUDA_VISIBLE_DEVICES')); return env")
    line = flags(small(dqn_vec, device=None, wrappers=("spy.py:spy",), total_timesteps=8))
    jobs = [plan_job("dqn_vec", line + more, Path("out")) for more in (["--device", "cpu"], ["--no-cuda"], [])]
    assert not any(failure for _, failure in run_locally(jobs, 1, 1))
    assert ["sees -1" in (job.folder / "log.txt").read_text() for job in jobs] == [True, True, False]


def test_an_edited_wrapper_makes_another_run():
    def folder(code):
        Path("mine.py").write_text(code)
        return sweep.plan(Options(seeds=(1,)), ["--wrappers", "TimeAwareObservation", "mine.py:Mine(k=1)"])[0].folder

    assert folder("Mine = 1") == folder("Mine = 1") != folder("Mine = 2")


def write_package():
    Path("worlds/parts").mkdir(parents=True)
    Path("worlds/parts/sizes.py").write_text("LIMIT = 5\n")
    Path("worlds/pole.py").write_text(
        "import gymnasium as gym\nfrom worlds.parts.sizes import LIMIT\n"
        "def make(): return gym.make('CartPole-v1', max_episode_steps=LIMIT)\n"
    )


def test_an_edited_module_or_model_makes_another_run_and_a_comment_does_not():
    write_package()
    line = ["--env-id", "worlds.pole:make", "--init-from", "start.cleanrl_model"]
    torch.save({"weight": torch.zeros(1)}, "start.cleanrl_model")
    first = plan_job("dqn_vec", line, Path("out"))
    Path("worlds/parts/sizes.py").write_text("# Steps.\n\nLIMIT = 5  # enough\n")
    assert plan_job("dqn_vec", line, Path("out")).folder == first.folder
    Path("worlds/parts/sizes.py").write_text("LIMIT = 6\n")
    second = plan_job("dqn_vec", line, Path("out"))
    assert list(run_locally([first], 1, 1)) == [(first, EDITED)]
    torch.save({"weight": torch.ones(1)}, "start.cleanrl_model")
    assert len({first.folder, second.folder, plan_job("dqn_vec", line, Path("out")).folder}) == 3


def test_a_worker_gets_local_modules_and_sends_the_model_home_without_large_checkpoints(monkeypatch):
    write_package()
    line = "--env-id worlds.pole:make --total-timesteps 8 --eval-episodes 1 --device cpu".split()
    job = plan_job("dqn_vec", line, Path("out"))
    code, words = cluster.pack(user_code.code_files(job.script, job.settings)), job.flags("run")
    monkeypatch.setattr(cluster, "MAX_CHECKPOINT_BYTES", 0)
    status, files = cluster.run_on_worker(code, "dqn_vec", words, cluster.pack(cluster.files_in(job.folder)), 1, 0)
    cluster.unpack(files, job.folder)
    assert status == 0 and job.finished and not (job.folder / "checkpoints").exists()
    assert dqn_vec.load_policy(job.folder, env_id="CartPole-v1")


def test_a_job_types_what_a_file_may_not_say_at_its_start_and_on_a_resume():
    job = plan_job("dqn_vec", ["--track", "--upload-model", "--wrappers", "TimeAwareObservation"], Path("out"))
    typed = ["--env-id", "CartPole-v1", "--wrappers", "TimeAwareObservation", "--track", "--upload-model"]
    assert job.flags("run")[4:] == typed
    shutil.copy(job.folder / "job.json", job.folder / "config.json")
    assert job.flags("run") == ["--resume", "run", *typed]


def test_a_released_sweep_carries_on_in_its_own_folders():
    """The sample has seed 1 finished, and seed 2 without its summary."""
    unpack(ROOT / "tests/formats/v2/sweep.tar.xz")
    line = "--env-id pole.py:make --total-timesteps 80 --hidden-sizes 4 --eval-episodes 1 --device cpu".split()
    stored = sorted(Path("out").iterdir())
    jobs = sweep.plan(Options(Path("out"), seeds=(1, 2)), line)
    assert [(job.folder, job.finished) for job in jobs] == [(stored[0], True), (stored[1], False)]
    Path("pole.py").write_text(Path("pole.py").read_text() + "# A comment.\n")
    outcomes = sweep.sweep(Options(Path("out"), seeds=(1, 2, 3)), line)
    assert list(outcomes)[:2] == stored and not any(outcomes.values())
    [labelled] = group(records.read_records([Path("out")])[0]).values()
    assert {label: len(runs) for label, runs in labelled.items()} == {"dqn_vec": 3}
    Path("pole.py").write_text(Path("pole.py").read_text() + "EDITED = True\n")
    assert not any(job.finished for job in sweep.plan(Options(Path("out"), seeds=(1, 2)), line))


def test_a_released_run_that_recorded_an_idle_setting_is_still_the_same_job():
    [job] = sweep.plan(Options(Path("out"), seeds=(1,)), [])
    stored = job.settings | {"action_masks": False, "eval_max_steps": 10_000, "huber_delta": 5.0}
    folder = Path("out/CartPole-v1__dqn_vec__1__0123abcd")
    for name in ("job.json", "config.json"):
        write_json(folder / name, stored)
    jobs = sweep.plan(Options(Path("out"), seeds=(1,), grid=("gamma=0.99,0.5",)), [])
    assert [job.folder == folder for job in jobs] == [True, False]


def test_a_peer_in_a_sweep_stops_at_its_target():
    line = "--total-timesteps 2000 --eval-frequency 80 --eval-episodes 1 --stop-at -1".split()
    [(folder, failure)] = sweep.sweep(Options(script="peers", seeds=(1,)), line).items()
    assert failure is None and json.loads((folder / "summary.json").read_text())["global_step"] == 80


def test_a_users_copy_of_the_script_can_be_swept():
    shutil.copy(dqn_vec.__file__, "my_own_dqn.py")
    [(folder, failure)] = sweep.sweep(Options(script="my_own_dqn.py", seeds=(1,)), flags(small(dqn_vec))).items()
    assert failure is None and newest_checkpoint(folder)["agent"]["counts"] == [20, 4]


def test_the_installed_command_runs_the_script_that_it_planned_with_and_no_namesake_in_the_folder():
    Path("dqn_vec.py").write_text("def main(argv):\n    raise SystemExit('the namesake ran')")
    command = Path("bin/command.py")
    command.parent.mkdir()
    command.write_text("from dqn_vec_extras.__main__ import main\nif __name__ == '__main__':\n    main()")
    words = "sweep --seeds 1 -- --total-timesteps 16 --eval-episodes 1".split()
    subprocess.run([sys.executable, command, *words], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert len(list(Path("runs/sweep").glob("*/summary.json"))) == 1


def test_stopping_a_sweep_saves_its_runs():
    argv = ["--output", "out", "--seeds", "1", "--", *flags(small(dqn_vec, total_timesteps=10**7, log_frequency=1))]
    program = Program(sweep.main, argv)
    try:
        wait_until(lambda: any(path.stat().st_size > 9000 for path in Path().glob("out/*/*tfevents*")))
    finally:
        os.kill(program.process.pid, signal.SIGTERM)
    assert program.wait()[0] and list(Path().glob("out/*/checkpoints/step_*.pt"))


def test_where_another_process_can_only_kill_a_run_a_stop_still_saves_it(monkeypatch):
    """As on Windows, which also lacks pthread_kill."""
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "terminate", multiprocessing.process.BaseProcess.kill)
    Path("windows.py").write_text("import signal\ndel signal.pthread_kill\ndef same(env): return env")
    line = flags(small(dqn_vec, wrappers=("windows.py:same",), log_frequency=1, checkpoint_frequency=0))
    endless, brief = (plan_job("dqn_vec", [*line, "--total-timesteps", steps], Path("out")) for steps in ("1e7", "8"))
    with closing(run_locally([endless, brief], 2, 1)) as results:
        assert next(results) == (brief, None)
        wait_until(lambda: any(path.stat().st_size > 9000 for path in endless.folder.glob("*tfevents*")))
    assert list(endless.folder.glob("checkpoints/step_*.pt")) and "carry on with" in endless.last_words()


@pytest.mark.parametrize(("schedule", "num_envs", "updates"), [("equal", 1, 20), ("equal", 8, 20), ("literal", 4, 5)])
def test_sb3_makes_the_updates_that_its_schedule_says(schedule, num_envs, updates):
    settings = vars(small(dqn_vec, num_envs=num_envs, normalize_obs=True)) | {"env_id": "CartPole-v1", "env_kwargs": {}}
    assert peers.train(peers.Args(**settings, schedule=schedule))["updates"] == updates


def test_on_a_grid_sb3_gets_our_network(capsys):
    args = peers.Args(env_id="FrozenLake-v1", wrappers=("FlattenObservation", "ReshapeObservation((4, 4, 1))"),
                      conv_channels=(3,), layer_norm=True, total_timesteps=80, learning_starts=0)  # fmt: skip
    theirs = peers.make_model(args, peers.make_envs(args, 1, False)).q_net
    ours, grids = dqn_vec.QNetwork(args, (1, 4, 4), 4), torch.rand(5, 4, 4, 1)
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    torch.testing.assert_close(theirs(grids), ours(grids.permute(0, 3, 1, 2)))
    assert peers.train(args)["updates"] == 8 and "runs without" not in capsys.readouterr().err
