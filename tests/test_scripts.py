"""The two scripts as files: each stands alone, and what they share is the same in both."""

import inspect
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

import pytest
import torch
import tyro
from helpers import ROOT, scalars

import dqn_vec
import dqn_vec_atari


def parts(script):
    return re.split(r"(?m)^(?=# ==== Part 2)", Path(script.__file__).read_bytes().decode())


def test_part_2_is_the_same_in_both():
    assert parts(dqn_vec)[1] == parts(dqn_vec_atari)[1]


@pytest.mark.parametrize("name", ["learn", "Batch", "Agent", "learning_due", "epsilon_at", "ReplayBuffer.look_ahead"])
def test_the_algorithm_is_the_same_in_both(name):
    assert inspect.getsource(attrgetter(name)(dqn_vec)) == inspect.getsource(attrgetter(name)(dqn_vec_atari))


def test_part_1_is_ordinary_pytorch_and_no_recipe_has_a_loop_of_its_own(script):
    assert not re.search(r"torch\._|inference_mode|autograd\.grad", parts(script)[0])
    assert not [path for path in ROOT.glob("dqn_vec_extras/**/*.py") if "learning_due" in path.read_text()]


@pytest.mark.parametrize("num_envs", [1, 7, 64])
def test_the_minimal_twin_trains_the_same_weights(num_envs):
    """Acrobot's episodes are truncated, and CartPole's terminate. The ring wraps, and the total fits no step."""
    env_id = "Acrobot-v1" if num_envs == 1 else "CartPole-v1"
    argv = (f"--env-id {env_id} --num-envs {num_envs} --total-timesteps 2005 --learning-starts 100 --buffer-size 1000 "
            "--target-network-frequency 70 --batch-size 32 --tau 0.9 --no-cuda --save-model").split()  # fmt: skip
    twin = runpy.run_path(str(ROOT / "docs/examples/minimal_dqn.py"))
    with dqn_vec.configured_torch(dqn_vec.Args()):  # to undo its settings
        twin["train"](tyro.cli(twin["Args"], args=argv))
    dqn_vec.main([*argv, "--eval-episodes", "1"])
    ours, theirs = (torch.load(path) for path in Path().glob("runs/*/*.cleanrl_model"))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    assert len({str(scalars(folder)["charts/episodic_length"]) for folder in Path("runs").iterdir()}) == 1
    assert asdict(twin["Args"](exp_name="dqn_vec")).items() < asdict(dqn_vec.Args()).items()


def test_the_header_lists_what_a_script_imports(script):
    source = Path(script.__file__).read_text()
    header = re.match(r"# /// script\n(.*?)# ///\n", source, re.DOTALL)[1]
    listed = tomllib.loads(re.sub(r"(?m)^# ?", "", header))["dependencies"]
    assert set(listed) <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    imported = set(re.findall(r"(?m)^(?:from|import) (\w+)", source)) - sys.stdlib_module_names
    packages = {"opencv-python-headless" if name == "cv2" else name.replace("_", "-") for name in imported}
    assert packages == {line.partition(">")[0] for line in listed}
    assert not re.search(r"(from|import) dqn_vec", source)


def test_a_script_trains_alone_in_an_empty_folder(script):
    shutil.copy(script.__file__, "my_dqn.py")
    flags = "--total-timesteps 16 --learning-starts 0 --buffer-size 200 --num-envs 2 --eval-episodes 1".split()
    done = subprocess.run([sys.executable, "-I", "my_dqn.py", *flags, "--eval-max-steps", "3"], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert list(Path().glob("runs/*__my_dqn__1__*/summary.json"))
