"""The two scripts as files: each stands alone, and what they share is the same in both."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT

# All that Atari may change or add. A class stands for all of its methods.
ATARI_CHANGES = {
    "Args", "FIXED_ON_RESUME", "checked", "choose_device", "SeededEnv", "make_env", "make_vector_env", "Envs.__init__",
    "Envs.show", "QNetwork", "ReplayBuffer.__init__", "ReplayBuffer.add", "ReplayBuffer.truncate",
    "ReplayBuffer.gather", "ReplayBuffer.state_dict", "ReplayBuffer.load_state_dict", "Run.load", "Run.store",
}  # fmt: skip


def definitions(name):
    """The code of each function, method, field and constant, in order."""
    found = {}
    for top in ast.parse((ROOT / name).read_text()).body:
        prefix, nodes = (f"{top.name}.", top.body) if isinstance(top, ast.ClassDef) else ("", [top])
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.Assign | ast.AnnAssign):
                label = node.name if isinstance(node, ast.FunctionDef) else re.split(":| =", ast.unparse(node))[0]
                found[prefix + label] = ast.unparse(node)
    return found


def test_shared_code_has_not_drifted():
    vector, atari = definitions("dqn_vec.py"), definitions("dqn_vec_atari.py")
    assert [name for name in vector if name not in atari] == ["as_function"]
    assert [name for name in atari if name in vector] == [name for name in vector if name in atari]
    for name in vector.keys() & atari.keys():
        if name not in ATARI_CHANGES and name.partition(".")[0] not in ATARI_CHANGES:
            assert atari[name] == vector[name]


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


def test_the_wheel_holds_both_commands_and_the_extras():
    pytest.importorskip("build")
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "videos", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", "source"], check=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {"dqn_vec.py", "dqn_vec_atari.py", "dqn_vec_extras/sweep.py"} <= set(wheel.namelist())
        [points] = [wheel.read(name).decode() for name in wheel.namelist() if name.endswith("entry_points.txt")]
    assert "dqn-vec = dqn_vec:main" in points and "dqn-vec-atari = dqn_vec_atari:main" in points
