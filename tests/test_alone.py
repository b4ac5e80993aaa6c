"""A script copied alone, in a Python that cannot import the runtime, and what one step adds to it."""

import json
import os
import shutil
import signal
import site
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, Program, go_back, one_script, refusal, run_as_main, scalars, wait_until

import dqn_vec_atari

SHORT = "--total-timesteps 4e2 --learning-starts 100 --buffer-size 300 --eval-episodes 2 --eval-max-steps 30".split()
FRAMES = "--num-envs 2 --frame-size 36 --train-frequency 40 --torch-threads 1".split()


def run(*argv):
    """Without `site`, Python reads no .pth file, and so finds the libraries but not this editable install."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(site.getsitepackages())}
    command = [sys.executable, "-S", *argv]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def assert_same_model(first, second):
    models = [torch.load(path) for folder in (first, second) for path in Path(folder).glob("*.cleanrl_model")]
    torch.testing.assert_close(*models, atol=0, rtol=0)


@pytest.fixture
def copied(script):
    if any(Path(folder, "dqn_vec_runtime").exists() for folder in site.getsitepackages()):
        pytest.skip("the runtime is installed among the libraries")
    shutil.copy(script.__file__, "mine.py")
    return [*SHORT, *FRAMES * (script is dqn_vec_atari)]


@pytest.fixture
def alone(script, monkeypatch):
    """The script's own `Support` in this process, which saves starting a Python."""
    monkeypatch.setitem(sys.modules, "dqn_vec_runtime", None)
    module = type(sys)("alone")
    monkeypatch.setitem(sys.modules, "alone", module)
    module.__file__ = script.__file__
    exec(compile(Path(script.__file__).read_text(), script.__file__, "exec"), vars(module))
    assert type(module.support) is module.Support
    threads = torch.get_num_threads()
    yield module
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


@one_script
def test_alone_its_async_workers_need_not_be_forked(copied):
    launch = ("import multiprocessing, runpy; multiprocessing.set_start_method('spawn'); "
              "runpy.run_path('mine.py', run_name='__main__')")  # fmt: skip
    assert "eval_return=" in run("-c", launch, *copied, "--vector-env", "async", "--num-envs", "1")


def test_alone_it_trains_logs_and_saves_what_it_does_in_a_clone(script, copied):
    output = run("mine.py", *copied, "--n-step", "2", "--log-frequency", "100")
    [folder] = Path().glob("runs/*__mine__1__*")
    script.main(["--config", f"{folder}/config.json", "--run-dir", "clone"])
    assert_same_model(folder, "clone")
    ours, theirs = (json.loads(Path(name, "summary.json").read_text()) for name in (folder, "clone"))
    assert ours["eval_returns"] == theirs["eval_returns"] and output.count("dqn_vec_runtime") == 1
    unlike = {"charts/SPS": None, "charts/reward_per_step": None}  # the runtime logs the second
    assert scalars(folder) | unlike == scalars("clone") | unlike
    assert script.train(script.Args(evaluate=folder))["eval_returns"] == ours["eval_returns"]


@one_script
def test_with_the_runtimes_folder_beside_it_a_copy_has_presets_and_resumes(script, copied):
    shutil.copytree(ROOT / "dqn_vec_runtime", "dqn_vec_runtime", symlinks=True)
    argv = ["--config", "acrobot", *copied, "--exp-name", "mine", "--checkpoint-frequency", "200", "--auto-resume"]
    script.main([*argv, "--run-dir", "whole"])
    go_back(shutil.copytree("whole", "run"))
    assert "Acrobot-v1 x 8 on" in (output := run("mine.py", *argv, "--run-dir", "run")) and "from step 200" in output
    assert_same_model("run", "whole")


def main_without_the_runtime(argv):
    sys.modules["dqn_vec_runtime"] = None
    run_as_main(argv)


@one_script
def test_alone_ctrl_c_keeps_the_model(script, copied):
    program = Program(main_without_the_runtime, ["mine.py", "--run-dir", "run", "--total-timesteps", "1e9"])
    wait_until(lambda: list(Path().glob("run/events*")))
    os.kill(program.process.pid, signal.SIGINT)
    status, output = program.wait()
    assert status == 130 and "without dqn_vec_runtime" in output and "Traceback" not in output
    assert script.train(script.Args(evaluate="run"))["eval_return"] > 0


@pytest.mark.parametrize(
    "line",
    ["--resume run", "--compile", "--wrappers TimeLimit(3)", "--config cartpole", "--upload-model", "--save-best",
     "--eval-frequency 10", "--init-from run", "--auto-resume", "--stop-return 3", "--log-info lives",
     "--checkpoint-frequency 5", "--keep-checkpoints 9", "--env-id env.py:Mine", "--evaluate dqn.cleanrl_model"],
)  # fmt: skip
def test_what_needs_the_runtime_gets_one_line_that_says_how_to_get_it(alone, line, capsys):
    assert "install dqn-vec, or copy that folder" in refusal(alone.main, line.split(), capsys)
    with pytest.raises(alone.UserError, match="load_policy needs dqn_vec_runtime"):
        alone.load_policy("run")
    assert not list(Path().iterdir())


@one_script
@pytest.mark.parametrize(
    "line",
    ["--env-id Taxi-v4 --action-masks --double-dqn --vector-env async --num-envs 2",
     '--env-id FrozenLake-v1 --env-kwargs {"is_slippery":false} --normalize-obs --anneal-lr',
     "--env-id Blackjack-v1 --hidden-sizes 8 --layer-norm --num-envs 3"],
)  # fmt: skip
def test_alone_other_envs_train_the_same_weights(script, alone, line, monkeypatch):
    alone.main([*SHORT, *line.split(), "--run-dir", "alone"])
    monkeypatch.setitem(sys.modules, "dqn_vec_runtime", script.runtime)
    script.main([*SHORT, *line.split(), "--run-dir", "clone"])
    assert_same_model("alone", "clone")
    saved = json.loads(Path("clone/summary.json").read_text())
    assert alone.train(alone.Args(evaluate="clone"))["eval_returns"] == saved["eval_returns"]


def test_alone_typed_flags_win_over_a_file_and_nonsense_is_refused(alone, capsys):
    Path("c.json").write_text('{"gamma": 0.5, "double_dqn": true, "total_timesteps": 1e4, "hidden_sizes": [3]}')
    args = alone.checked(alone.parse_args(["--config", "c.json", "--gamma=0.99", "--no-double-dqn"]))
    assert (args.gamma, args.double_dqn, args.total_timesteps, args.hidden_sizes) == (0.99, False, 10_000, (3,))
    Path("c.json").write_text('{"gama": 0.5}')
    assert "gama" in refusal(alone.main, ["--config", "c.json"], capsys)
    assert "1.5" in refusal(alone.main, ["--num-envs", "1.5"], capsys)
