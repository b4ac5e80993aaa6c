"""The two scripts as files: what they share is the same in both, and they are plain programs."""

import ast
import re
import runpy
import sys
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import tyro
from helpers import ROOT, scalars

import dqn_vec
import dqn_vec_atari
from dqn_vec_runtime.base import seeds
from dqn_vec_runtime.base.devices import preserved_torch

# Functions that deal with frames in one script and with vectors in the other.
OWN = {
    "QNetwork": "__init__ forward",
    "ReplayBuffer": "__init__ add sample gather truncate state_dict load_state_dict",
    "SeededEnv": "__init__ encode reset step",
    "Envs": "__init__ show",
    "Support": "check_env",
}
# The only differences in all other functions: the Atari script's words, and dqn_vec.py's.
WORDS = {
    "self.obs[:, -1].copy()  # contiguous, for a quick upload": "self.obs",
    "self.show(new_obs, info, terminated | truncated)": "self.show(new_obs, info)",
    " | episodes_in(info)": "",
    "envs.mask_size)": "envs.mask_size, envs.obs_dtype)",
    "27_000": "10_000",
}


def functions(script):
    """The text of each function and method, in the file's order."""
    source, found = Path(script.__file__).read_text(), {}
    for node in ast.parse(source).body:
        prefix, members = (f"{node.name}.", node.body) if isinstance(node, ast.ClassDef) else ("", [node])
        for member in members:
            if isinstance(member, ast.FunctionDef):
                found[prefix + member.name] = ast.get_source_segment(source, member)
    return found


def test_what_the_scripts_share_is_the_same_and_in_the_same_order():
    ours, ataris = functions(dqn_vec), functions(dqn_vec_atari)
    assert [name for name in ours if name != "grid_axes"] == [name for name in ataris if name in ours]
    own = {f"{owner}.{method}" for owner, methods in OWN.items() for method in methods.split()}
    for name in ours.keys() & ataris.keys() - own - {"make_env"}:
        text = ataris[name]
        for theirs, plain in WORDS.items():
            text = text.replace(theirs, plain)
        assert text == ours[name], name


def test_a_script_and_the_runtime_derive_the_same_seeds(script):
    assert script.derive_seed(3, script.GLOBALS, script.TRAIN_EPISODES) == seeds.derive_seed(3, seeds.GLOBALS, 0)


def test_a_scripts_algorithm_knows_nothing_of_the_runtime(script):
    source = Path(script.__file__).read_text()
    algorithm = source[source.index("def learn(") : source.index("# ---- Envs")]
    assert not re.search("support|supervisor|runtime", algorithm, re.IGNORECASE)


def test_a_statement_of_a_script_assigns_one_thing(script):
    for node in ast.walk(ast.parse(Path(script.__file__).read_text())):
        if isinstance(node, ast.Assign):
            assert len(node.targets) == 1, node.lineno
            assert not isinstance(node.value, ast.Tuple) or not isinstance(node.targets[0], ast.Tuple), node.lineno


def test_private_torch_names_stay_behind_compile():
    for path in [*ROOT.glob("dqn_vec*.py"), *ROOT.glob("dqn_vec_runtime/**/*.py")]:
        source = path.read_text()
        assert path.parent.name == "compiling" or not re.search(r"torch(\.\w+)*\._[a-zA-Z]", source), path


def test_the_recipes_run_the_scripts_loop():
    own_loops = [path for path in ROOT.glob("dqn_vec_extras/**/*.py") if "agent.sync_target()" in path.read_text()]
    assert [path.parent.name for path in own_loops] == ["offline"]  # which alone has no env to step


@pytest.mark.parametrize("num_envs", [1, 7, 64])
def test_the_minimal_twin_trains_the_same_weights(num_envs):
    """Acrobot's episodes are truncated, and CartPole's terminate. The ring wraps, and the total fits no step."""
    env_id = "Acrobot-v1" if num_envs == 1 else "CartPole-v1"
    argv = (f"--env-id {env_id} --num-envs {num_envs} --total-timesteps 2005 --learning-starts 100 --buffer-size 1000 "
            "--target-network-frequency 70 --batch-size 32 --tau 0.9 --no-cuda --save-model").split()  # fmt: skip
    twin = runpy.run_path(str(ROOT / "docs/examples/minimal_dqn.py"))
    with preserved_torch():  # to undo its settings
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
    assert packages | {"psutil", "tensorboard"} == {line.partition(">")[0] for line in listed}
