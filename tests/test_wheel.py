"""What `pip install .` gives a user."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT


def not_source(folder, names):
    """What git ignores. Only at the top is `runs` such a folder."""
    at_the_top = ["runs", "videos", "build"] if Path(folder) == ROOT else []
    return shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", *at_the_top)(folder, names)


def test_the_wheel_holds_the_commands_both_packages_and_the_presets_and_nothing_else():
    pytest.importorskip("build")
    shutil.copytree(ROOT, "source", symlinks=True, ignore=not_source)
    # With no --wheel, the wheel is built from the source distribution, so that is tested too.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "source"], check=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        [points] = [wheel.read(name).decode() for name in wheel.namelist() if name.endswith("entry_points.txt")]
        wheel.extractall("installed")

    modules = {path.relative_to("source").as_posix() for path in Path("source").glob("dqn_vec_*/**/*.py")}
    presets = {f"dqn_vec_runtime/presets/{path.name}" for path in Path("source/presets").glob("*.json")}
    others = {"dqn_vec_runtime/py.typed", "dqn_vec_runtime/shipped.txt"}
    assert names == {"dqn_vec.py", "dqn_vec_atari.py"} | modules | presets | others
    assert {"dqn_vec_extras/_running/jobs.py", "dqn_vec_runtime/runs/claiming.py"} <= names
    assert "dqn-vec = dqn_vec_extras.__main__:main" in points
    assert "dqn-vec-atari = dqn_vec_atari:main" in points

    program = "import dqn_vec as d; print(d.runtime.__file__, d.checked(d.Args(config='acrobot')).env_id)"
    printed = subprocess.run([sys.executable, "-c", program], cwd="installed", capture_output=True, text=True).stdout
    assert printed == f"{Path('installed/dqn_vec_runtime/__init__.py').resolve()} Acrobot-v1\n"
