import itertools
import json
import os
import shutil
import signal
import time
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    ALL_OPTIONS,
    Program,
    flags,
    go_back,
    newest_checkpoint,
    one_script,
    refusal,
    same_weights,
    scalars,
    small,
    stored,
    wait_until,
)

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.folder.tensors import list_checkpoints
from dqn_vec_runtime.runs.claiming import how_to_resume
from dqn_vec_runtime.runs.logs import BurstWriter


def faulty(script, fault, at_step=37, **changes):
    """A run whose env fails once: the fault is armed while the file `armed` exists."""
    Path("armed").touch()
    env_kwargs = {"fault": fault, "at_step": at_step, "at_env": 1, "only_if_exists": "armed"}
    return small(script, env_kwargs=env_kwargs, run_dir="run", log_frequency=20, eval_frequency=100, **changes)


def unbroken_run(script, **changes):
    return script.train(small(script, run_dir=str(Path("whole").resolve()), log_frequency=20, eval_frequency=100,
                              **changes))  # fmt: skip


plain_unbroken_run = cache(unbroken_run)  # it stays in the folder of the first test that asks for it


def assert_resumes_to_the_unbroken_run(script, whole=None):
    Path("armed").unlink()
    resumed = script.train(script.Args(resume="run"))
    whole = whole or plain_unbroken_run(script)
    assert same_weights("run", whole["run_dir"])
    assert all(resumed[name] == whole[name] for name in ("updates", "target_syncs", "episodes", "eval_returns"))
    ours, theirs = scalars("run"), scalars(whole["run_dir"])
    assert ours.pop("charts/SPS")[0] == theirs.pop("charts/SPS")[0] and ours == theirs  # each step once


def test_three_stops_give_the_unbroken_runs_weights(script, monkeypatch):
    args = faulty(script, None, at_step=0, **ALL_OPTIONS)
    commit = script.Run.commit

    def commit_and_stop(run):
        if run.global_step in (28, 100, 212):
            os.kill(os.getpid(), signal.SIGINT)
        commit(run)

    with monkeypatch.context() as patch:
        patch.setattr(script.Run, "commit", commit_and_stop)
        for attempt in (args, script.Args(resume="run"), script.Args(resume="run")):
            with pytest.raises(KeyboardInterrupt):
                script.train(attempt)
    assert newest_checkpoint("run")["counters"]["global_step"] == 212
    assert_resumes_to_the_unbroken_run(script, unbroken_run(script, **ALL_OPTIONS))


# The runtime handles signals alike for both scripts, so the slower one gets only the three ways of ending.
@pytest.mark.parametrize(
    ("script", "number", "vector_env"),
    [*itertools.product([dqn_vec], [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ["sync", "async"]),
     (dqn_vec, signal.SIGHUP, "async"), (dqn_vec, signal.SIGUSR1, "async"), (dqn_vec, signal.SIGUSR2, "sync"),
     (dqn_vec, signal.SIGXCPU, "sync"), (dqn_vec_atari, signal.SIGINT, "async"),
     (dqn_vec_atari, signal.SIGTERM, "sync"), (dqn_vec_atari, signal.SIGKILL, "sync")],
    ids=lambda value: getattr(value, "__name__", None),
)  # fmt: skip
def test_a_signal_to_the_process_group(script, number, vector_env):
    status, output = Program(script, flags(faulty(script, int(number), vector_env=vector_env,
                                                  checkpoint_frequency=50))).wait()  # fmt: skip
    if number == signal.SIGKILL:
        assert status == -9
    else:
        assert status == 128 + number and "--resume run" in output and "Traceback" not in output
        assert newest_checkpoint("run")["counters"]["global_step"] in (144, 148)
    assert_resumes_to_the_unbroken_run(script)


@pytest.mark.parametrize(("fault", "vector_env"), [("raise", "sync"), ("raise", "async"), ("die", "async")])
@one_script
def test_a_failing_env_leaves_a_checkpoint(script, fault, vector_env):
    status, output = Program(script, flags(faulty(script, fault, vector_env=vector_env))).wait()
    assert status and "--resume run" in output
    assert "worker process died" in output if fault == "die" else "probe_envs.py" in output
    assert newest_checkpoint("run")["counters"]["global_step"] == 144
    assert_resumes_to_the_unbroken_run(script)


@pytest.mark.parametrize(("fault", "backend"), [("hang", "sync"), ("hang", "async"), ("hang in evaluation", "async")])
@one_script
def test_a_hanging_env_does_not_hold_up_a_stop_and_a_live_run_is_not_resumed(script, fault, backend, capsys):
    program = Program(script, flags(faulty(script, fault, vector_env=backend)))
    wait_until(Path("hanging").exists)
    assert "still running" in refusal(script.main, ["--resume", "run"], capsys)
    os.kill(program.process.pid, signal.SIGTERM)
    assert program.wait(seconds=10)[0] == 143
    assert_resumes_to_the_unbroken_run(script)


@one_script
def test_workers_do_not_outlive_a_killed_run_even_if_they_hang(script):
    program = Program(script, flags(faulty(script, "hang", vector_env="async")))
    wait_until(Path("hanging").exists)
    assert len(program.survivors()) == 5
    os.kill(program.process.pid, signal.SIGKILL)
    assert program.wait()[0] == -9


@one_script
def test_a_run_killed_before_its_first_checkpoint_starts_again(script):
    assert Program(script, flags(faulty(script, 9))).wait()[0] == -9
    assert_resumes_to_the_unbroken_run(script)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "FrozenLake-v1", "LunarLander-v3"])
def test_real_envs_resume_exactly(env_id, capsys):
    args = small(
        dqn_vec, env_id=env_id, total_timesteps=800, checkpoint_frequency=700, train_frequency=20, run_dir="whole"
    )
    args.env_kwargs = {}
    dqn_vec.train(args)
    shutil.copytree("whole", "run")
    go_back("run")
    dqn_vec.main(["--resume", "run"])
    assert same_weights("run", "whole") and "warning" not in capsys.readouterr().err


def test_an_env_that_ignores_its_seed_resumes_with_a_warning(script, capsys):
    script.train(small(script, env_kwargs={"unseeded": True}, run_dir="run", buffer_size=400))
    assert script.train(script.Args(resume="run", total_timesteps=300))["updates"] == 26
    assert "not bit-exact" in capsys.readouterr().err
    assert stored("run", "done")[236:240].sum() >= 3


def test_a_finished_run_can_be_extended(script):
    constant = {"exploration_fraction": 0.0, "end_e": 0.3, "num_envs": 7}  # no schedule depends on the total
    script.train(small(script, run_dir="run", total_timesteps=129, **constant))  # ends at 133, owing step 130's update
    script.main(["--resume", "run", "--total-timesteps", "300"])
    whole = script.train(small(script, run_dir="whole", total_timesteps=300, **constant))
    extended = json.loads(Path("run/summary.json").read_text())
    assert all(extended[name] == whole[name] for name in ("global_step", "updates", "target_syncs"))


def test_a_change_that_cannot_work_is_refused_by_name(script, capsys):
    script.train(small(script, run_dir="run", total_timesteps=60))
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    for line in ("--num-envs 2", "--seed 9", "--hidden-sizes 3", "--buffer-size 200", "--layer-norm",
                 "--total-timesteps 8"):  # fmt: skip
        assert line.split()[0] in refusal(script.main, ["--resume", "run", *line.split()], capsys)
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(script, damage, capsys):
    script.train(small(script, run_dir="whole", checkpoint_frequency=100))
    shutil.copytree("whole", "run")
    path = list_checkpoints(Path("run"))[-1]
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    path.write_bytes(data[:middle] if damage == "cut" else data[:middle] + b"\xff" * 400 + data[middle + 400 :])
    script.main(["--resume", "run"])
    assert f"{path} is damaged" in capsys.readouterr().err and same_weights("run", "whole")


def test_a_part_of_ones_own_is_checkpointed_or_refused_at_the_start(script):
    def start(args, part):
        with script.Run(args) as run, closing(script.Envs(args)) as envs:
            agent = script.Agent(args, script.QNetwork(args, envs.obs_shape, envs.num_actions), run.device)
            replay = script.ReplayBuffer(args, envs.obs_shape, run.device)
            run.start(envs, agent, replay, priorities=part)
            script.learn(args, run, envs, agent, replay)
            run.finish()

    args, saved, loaded = small(script, run_dir="run"), torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    with pytest.raises(script.UserError, match="priorities.state_dict"):
        start(args, SimpleNamespace(state_dict=lambda: {"values": np.zeros(2)}))
    start(args, saved)
    start(script.checked(script.Args(resume="run")), loaded)
    assert loaded.weight == saved.weight


def test_a_prompt_resume_logs_to_a_file_that_tensorboard_reads_last(tmp_path, monkeypatch):
    monkeypatch.undo()  # so that the first file is not made to look older
    for step in (0, 8):
        BurstWriter(tmp_path, step).close()
    assert len({path.name.split(".")[3] for path in tmp_path.iterdir()}) == 2  # the second in its name


@one_script
def test_old_checkpoints_are_pruned(script):
    script.train(small(script, run_dir="run", checkpoint_frequency=20, keep_checkpoints=2))
    assert [int(path.stem[5:]) for path in list_checkpoints(Path("run"))] == [220, 240]


@pytest.mark.parametrize("limit", [900, 5000])
@one_script
def test_a_full_disk_leaves_the_older_checkpoints_whole(script, limit):
    constant = {"exploration_fraction": 0.0, "checkpoint_frequency": 100, "keep_checkpoints": 1}
    script.train(small(script, run_dir="run", total_timesteps=100, **constant))
    status, output = Program(script, ["--resume", "run", "--total-timesteps", "240"], file_limit=limit).wait()
    assert status == 2 and "Traceback" not in output and "cannot write" in output
    assert not list(Path("run").rglob("*.tmp"))
    script.main(["--resume", "run", "--total-timesteps", "240"])
    script.train(small(script, run_dir="whole", **constant))
    assert same_weights("run", "whole")


@one_script
def test_a_signal_that_was_ignored_stays_ignored(script):
    def hang_up(*_):
        os.kill(os.getpid(), signal.SIGHUP)

    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert script.train(small(script, eval_frequency=100), hang_up)["global_step"] == 240
    finally:
        signal.signal(signal.SIGHUP, before)


@one_script
def test_a_second_ctrl_c_ends_a_hanging_update_and_saves_no_half_step(script, monkeypatch):
    def hang_at_150(agent, batch, step):
        for _ in range(2 * (step == 150)):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.01)
        assert step < 150, "the second Ctrl-C did nothing"
        return update(agent, batch, step)

    update = script.Agent.update
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(script.Agent, "update", hang_at_150)
        script.train(faulty(script, None, at_step=0, checkpoint_frequency=100))
    assert newest_checkpoint("run")["counters"]["global_step"] == 100
    assert_resumes_to_the_unbroken_run(script)


@one_script
def test_a_requeued_job_repeats_its_command_line(script, capsys):
    argv = [*flags(faulty(script, int(signal.SIGUSR1), at_step=25)), "--auto-resume"]
    assert Program(script, argv).wait()[0] == 128 + signal.SIGUSR1
    assert newest_checkpoint("run")["counters"]["global_step"] == 96
    Path("armed").unlink()
    script.main(argv)
    script.train(small(script, run_dir="whole"))
    files = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    script.main(argv)
    assert same_weights("run", "whole") and "is finished" in capsys.readouterr().out
    assert files == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    assert "--seed cannot change" in refusal(script.main, [*argv, "--seed", "9"], capsys)
    assert "--run-dir" in refusal(script.main, ["--auto-resume"], capsys)


@one_script
def test_a_finished_run_with_no_checkpoint_is_not_started_again(script, capsys):
    script.train(small(script, run_dir="run", save_model=True))
    shutil.rmtree("run/checkpoints")
    files = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert "--init-from" in refusal(script.main, ["--resume", "run", "--total-timesteps", "400"], capsys)
    assert files == {path: path.read_bytes() for path in Path("run").glob("*.*")}


@one_script
def test_an_empty_config_does_not_block_its_folder(script):
    Path("run").mkdir()
    Path("run/config.json").touch()
    script.train(small(script, run_dir="run"))
    Path("run/config.json").write_bytes(b"")
    assert script.train(script.Args(resume="run", total_timesteps=300))["updates"] == 26


@one_script
def test_a_closed_stdout_does_not_end_training(script, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        monkeypatch.setattr("sys.stdout", closed)
        assert script.train(small(script))["updates"] == 20


def test_the_advice_on_resuming_suits_how_the_run_was_started(script, monkeypatch):
    folder, typed = Path("my run"), script.parse_args([])
    from_python = script.checked(script.Args())
    assert how_to_resume(from_python, folder, Path(script.__file__)) == "train(Args(resume='my run'))"
    monkeypatch.setattr("sys.argv", ["-c"])
    assert how_to_resume(typed, folder, Path(script.__file__)).endswith(f" {script.__file__} --resume 'my run'")
    monkeypatch.setattr("sys.argv", ["dqn.py", "--huber"])
    monkeypatch.setattr("sys.orig_argv", ["python", "dqn.py", "--huber"])
    monkeypatch.setattr("sys.platform", "win32")
    assert how_to_resume(typed, folder, Path(script.__file__)) == 'python dqn.py --resume "my run"'


def test_noise_that_was_drawn_for_an_unfinished_step_is_taken_back(script, monkeypatch):
    forward = script.QNetwork.forward
    monkeypatch.setattr(script.QNetwork, "forward", lambda *both: forward(*both) + torch.randn(2))
    with pytest.raises(ZeroDivisionError):
        script.train(faulty(script, "raise"))
    assert_resumes_to_the_unbroken_run(script, unbroken_run(script))
