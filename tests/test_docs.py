import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import ROOT, flags, same_weights, small

import dqn_vec
from benchmarks.harness.pages import pages, with_fresh_tables
from dqn_vec_extras import train
from dqn_vec_runtime.settings.values import settings_of


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_tables_are_those_of_the_results_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert with_fresh_tables(text) == text, "run: bash benchmark.sh publish"
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()] == []


def block(page, containing):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(code for code in blocks if containing in code)


def test_the_readmes_lines_are_the_twins():
    twin = {line.strip() for line in (ROOT / "docs/examples/minimal_dqn.py").read_text().splitlines()}
    shown = {line.partition("  #")[0].strip() for line in block("README.md", "SAME_STEP").splitlines()}
    assert shown - twin == {"..."}


def test_the_examples_of_using_an_agent_run():
    dqn_vec.main("--config cartpole --run-dir runs/mine --total-timesteps 80".split())
    for page in ("README.md", "docs/guides/agents.md", "docs/start/sb3.md", "docs/guides/parts.md"):
        exec(block(page, "load_policy"), names := {})
        assert names["reward"] == 1


def test_the_examples_of_a_network_and_of_callbacks_run():
    Path("my_net.py").write_text(block("docs/guides/own-network.md", "class Encoder"))
    _, _, *words = shlex.split(block("docs/guides/own-network.md", "my_net.py"))
    assert train.train(train.parse_args([*words, "--total-timesteps", "1080"]))["updates"] == 10
    exec(block("docs/guides/callbacks.md", "StopEarly"), names := {})
    assert names["summary"]["stopped_step"] < 1000
    shown = textwrap.indent(block("docs/guides/callbacks.md", "is_mastered"), "    ")
    assert shown in (ROOT / "docs/examples/callbacks.py").read_text()


def test_the_slurm_script_survives_requeueing():
    """The env sends Slurm's warning to the batch shell in the first turn."""
    Path("bin").mkdir()
    Path("bin/scontrol").write_text('#!/bin/sh\necho "$@" >> requeued\n')
    Path("bin/scontrol").chmod(0o755)
    Path("warned.py").write_text(
        "import os, pathlib, signal, time, probe_envs\n"
        "class Env(probe_envs.Walk):\n"
        "    def step(self, action):\n"
        "        if self.steps == 20 and self.run_state['env_index'] == 0 and not pathlib.Path('requeued').exists():\n"
        "            os.kill(os.getppid(), signal.SIGUSR1), time.sleep(60)\n"
        "        return super().step(action)\n"
    )
    ours = f"{sys.executable} {dqn_vec.__file__} {' '.join(flags(small(dqn_vec, env_id='warned.py:Env')))}"
    job = block("docs/reference/runs.md", "SBATCH").replace("python dqn_vec_atari.py --config pong", ours)
    slurm = {"SLURM_JOB_ID": "7", "PATH": f"bin:{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "tests")}
    outputs = [subprocess.run(["bash", "-c", job], env=os.environ | slurm, capture_output=True) for _ in range(2)]
    dqn_vec.train(small(dqn_vec, run_dir="whole"))
    assert Path("requeued").read_text() == "requeue 7\n" and b"from step 80" in outputs[1].stdout
    assert outputs[1].returncode == 0 and same_weights("runs/pong-7", "whole")


def test_the_observations_page_prints_what_it_says(capsys):
    code = block("docs/reference/observations.md", "flatten")
    exec(code)
    assert re.findall(r"\d+", capsys.readouterr().out) == re.findall(r"\d+", code.partition("#")[2])


def test_the_settings_page_lists_the_general_preset():
    table = (ROOT / "docs/start/settings.md").read_text().partition("## What the preset sets")[2]
    listed = dqn_vec.checked(dqn_vec.parse_args(" ".join(re.findall(r"^\| `(.*?)`", table, re.MULTILINE)).split()))
    assert settings_of(listed) == settings_of(dqn_vec.checked(dqn_vec.Args(config="general")))


def test_the_flags_page_gives_each_scripts_own_meaning():
    [row] = re.findall(r"^\| --eval-max-steps .*", (ROOT / "docs/reference/flags.md").read_text(), re.MULTILINE)
    assert row.index("10,000") < row.index("Atari") < row.index("27,000")
