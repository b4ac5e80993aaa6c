import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, Program, flags, newest_checkpoint, refusal, same_weights, scalars, small, wait_until
from test_learning import ALL_OPTIONS

import dqn_vec
import dqn_vec_atari


def go_back(script, run_dir, checkpoints):
    """Make a finished run look killed, before its last few checkpoints."""
    Path(run_dir, "summary.json").unlink()
    for path in script.list_checkpoints(Path(run_dir))[-checkpoints:]:
        path.unlink()


def faulty(script, fault, at_step=37, **changes):
    """A run whose env fails once: the fault is armed while the file `armed` exists."""
    Path("armed").touch()
    env_kwargs = {"fault": fault, "at_step": at_step, "at_env": 1, "only_if_exists": "armed"}
    return small(script, env_kwargs=env_kwargs, run_dir="run", log_frequency=20, eval_frequency=100, **changes)


def assert_resumes_to_the_unbroken_run(script, **changes):
    Path("armed").unlink()
    resumed = script.train(script.Args(resume="run"))
    whole = script.train(small(script, run_dir="whole", log_frequency=20, eval_frequency=100, **changes))
    assert same_weights("run", "whole")
    assert all(resumed[name] == whole[name] for name in ("updates", "target_syncs", "episodes", "eval_returns"))
    ours, theirs = scalars("run"), scalars("whole")
    assert ours.pop("charts/SPS")[0] == theirs.pop("charts/SPS")[0] and ours == theirs  # each step once


def test_three_stops_give_the_unbroken_runs_weights(script, monkeypatch):
    args = faulty(script, None, at_step=0, **ALL_OPTIONS)
    report = script.Run.report

    def report_and_stop(run):
        if run.global_step in (28, 100, 212):
            os.kill(os.getpid(), signal.SIGINT)
        report(run)

    with monkeypatch.context() as patch:
        patch.setattr(script.Run, "report", report_and_stop)
        for attempt in (args, script.Args(resume="run"), script.Args(resume="run")):
            with pytest.raises(KeyboardInterrupt):
                script.train(attempt)
    assert newest_checkpoint("run")["counters"]["global_step"] == 212
    assert_resumes_to_the_unbroken_run(script, **ALL_OPTIONS)


@pytest.mark.parametrize("vector_env", ["sync", "async"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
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
def test_a_failing_env_leaves_a_checkpoint(script, fault, vector_env):
    status, output = Program(script, flags(faulty(script, fault, vector_env=vector_env))).wait()
    assert status and "--resume run" in output
    assert "worker process died" in output if fault == "die" else "probe_envs.py" in output
    assert newest_checkpoint("run")["counters"]["global_step"] == 144
    assert_resumes_to_the_unbroken_run(script)


@pytest.mark.parametrize(("fault", "backend"), [("hang", "sync"), ("hang", "async"), ("hang in evaluation", "async")])
def test_a_hanging_env_does_not_hold_up_a_stop_and_a_live_run_is_not_resumed(script, fault, backend, capsys):
    program = Program(script, flags(faulty(script, fault, vector_env=backend)))
    wait_until(Path("hanging").exists)
    assert "still running" in refusal(script.main, ["--resume", "run"], capsys)
    os.kill(program.process.pid, signal.SIGTERM)
    assert program.wait(seconds=10)[0] == 143
    assert_resumes_to_the_unbroken_run(script)


def test_workers_do_not_outlive_a_killed_run(script):
    program = Program(script, flags(small(script, vector_env="async", total_timesteps=10**7, run_dir="run")))
    wait_until(lambda: list(Path().glob("run/*tfevents*")))
    assert len(program.survivors()) == 5
    os.kill(program.process.pid, signal.SIGKILL)
    assert program.wait()[0] == -9


def test_a_run_killed_before_its_first_checkpoint_starts_again(script):
    assert Program(script, flags(faulty(script, 9))).wait()[0] == -9
    assert_resumes_to_the_unbroken_run(script)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "FrozenLake-v1", "LunarLander-v3"])
def test_real_envs_resume_exactly(env_id, capsys):
    args = small(dqn_vec, env_id=env_id, total_timesteps=1200, checkpoint_frequency=700, run_dir="whole")
    args.env_kwargs = {}
    dqn_vec.train(args)
    shutil.copytree("whole", "run")
    go_back(dqn_vec, "run", 1)
    dqn_vec.main(["--resume", "run"])
    assert same_weights("run", "whole") and "warning" not in capsys.readouterr().err


def test_an_env_that_ignores_its_seed_resumes_with_a_warning(script, capsys):
    script.train(small(script, env_kwargs={"unseeded": True}, run_dir="run", buffer_size=400))
    assert script.train(script.Args(resume="run", total_timesteps=300))["updates"] == 26
    assert "not bit-exact" in capsys.readouterr().err
    assert newest_checkpoint("run")["replay"]["arrays"]["done"][236:240].sum() >= 3


def test_a_finished_run_can_be_extended(script):
    constant = {"exploration_fraction": 0.0, "end_e": 0.3, "num_envs": 7}  # no schedule depends on the total
    script.train(small(script, run_dir="run", total_timesteps=129, **constant))  # ends at 133, owing step 130's update
    script.main(["--resume", "run", "--total-timesteps", "300"])
    whole = script.train(small(script, run_dir="whole", total_timesteps=300, **constant))
    extended = json.loads(Path("run/summary.json").read_text())
    assert all(extended[name] == whole[name] for name in ("global_step", "updates", "target_syncs"))


@pytest.mark.parametrize(
    "line", ["--num-envs 2", "--seed 9", "--hidden-sizes 3", "--buffer-size 200", "--layer-norm", "--total-timesteps 8"]
)
def test_a_change_that_cannot_work_is_refused_by_name(script, line, capsys):
    script.train(small(script, run_dir="run", total_timesteps=60))
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert line.split()[0] in refusal(script.main, ["--resume", "run", *line.split()], capsys)
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(script, damage, capsys):
    script.train(small(script, run_dir="whole", checkpoint_frequency=100))
    shutil.copytree("whole", "run")
    path = script.list_checkpoints(Path("run"))[-1]
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    path.write_bytes(data[:middle] if damage == "cut" else data[:middle] + b"\xff" * 400 + data[middle + 400 :])
    script.main(["--resume", "run"])
    assert f"{path} is damaged" in capsys.readouterr().err and same_weights("run", "whole")


def test_a_part_that_could_not_be_loaded_again_is_refused_at_the_start(script):
    script.check_loadable("fine", {"counts": [1, 2], "weights": torch.zeros(2)})
    with pytest.raises(script.UserError, match="priorities.state_dict"):
        script.check_loadable("priorities", {"values": np.zeros(2)})


def test_old_checkpoints_are_pruned(script):
    script.train(small(script, run_dir="run", checkpoint_frequency=20, keep_checkpoints=2))
    assert [int(path.stem[5:]) for path in script.list_checkpoints(Path("run"))] == [220, 240]


@pytest.mark.parametrize("limit", [900, 5000])
def test_a_full_disk_leaves_the_older_checkpoints_whole(script, limit):
    constant = {"exploration_fraction": 0.0, "checkpoint_frequency": 100, "keep_checkpoints": 1}
    script.train(small(script, run_dir="run", total_timesteps=100, **constant))
    status, output = Program(script, ["--resume", "run", "--total-timesteps", "240"], file_limit=limit).wait()
    assert status == 2 and "Traceback" not in output and "cannot write" in output
    assert not list(Path("run").rglob("*.tmp"))
    script.main(["--resume", "run", "--total-timesteps", "240"])
    script.train(small(script, run_dir="whole", **constant))
    assert same_weights("run", "whole")


def test_checkpoints_share_their_frames():
    dqn_vec_atari.train(small(dqn_vec_atari, run_dir="run", buffer_size=1600, total_timesteps=4000, end_e=1.0,
                              learning_starts=3990, checkpoint_frequency=100, keep_checkpoints=4))  # fmt: skip
    on_disk = sum(len(dqn_vec_atari.read_tensors(path)["bulk"]["frames"]) for path in Path().rglob("frames_*.pt"))
    assert 1500 <= on_disk <= 1616 + 3 * 100 + 101  # one ring, what the older checkpoints add, and one piece


def test_a_lost_piece_of_the_frames_is_named(capsys):
    dqn_vec_atari.train(small(dqn_vec_atari, run_dir="whole", checkpoint_frequency=200))
    shutil.copytree("whole", "run")
    piece = max(Path("run").rglob("frames_*.pt"))
    piece.unlink()
    dqn_vec_atari.main(["--resume", "run"])
    assert f"{piece} is missing" in capsys.readouterr().err and same_weights("run", "whole")


def test_version_1_run_folders_open(script, capsys):
    shutil.unpack_archive(ROOT / "tests" / "formats" / "v1" / f"{script.__name__}.tar.xz")
    saved = json.loads(Path("run/summary.json").read_text())
    assert script.evaluate_saved(script.Args(evaluate="run"))["eval_returns"] == saved["eval_returns"]
    summary = script.train(script.Args(resume="run", total_timesteps=saved["global_step"] + 40))
    assert summary["updates"] == saved["updates"] + 4 and "warning" not in capsys.readouterr().err
