"""What `pip install .` gives a user."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT


def test_the_wheel_holds_the_commands_all_extras_and_the_presets_and_nothing_else():
    pytest.importorskip("build")
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "videos", "build", "*.egg-info"))
    # With no --wheel, the wheel is built from the source distribution, so that is tested too.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "source"], check=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        [points] = [wheel.read(name).decode() for name in wheel.namelist() if name.endswith("entry_points.txt")]

    extras = {path.relative_to("source").as_posix() for path in Path("source/dqn_vec_extras").rglob("*.py")}
    presets = {f"dqn_vec_extras/presets/{path.name}" for path in Path("source/presets").glob("*.json")}
    assert names == {"dqn_vec.py", "dqn_vec_atari.py"} | extras | presets
    assert {"dqn_vec_extras/running/jobs.py", "dqn_vec_extras/presets/cartpole.json"} <= names
    assert "dqn-vec = dqn_vec:main" in points and "dqn-vec-atari = dqn_vec_atari:main" in points
