"""`dqn-vec`, and --help."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import ROOT

import dqn_vec
from dqn_vec_extras import __main__ as command
from dqn_vec_extras import rainbow


def run(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["dqn-vec", *line.split()])
    command.main()


def test_listing_imports_no_torch():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "dqn_vec_extras"], capture_output=True, text=True)
    assert "Recipes:" in done.stdout
    assert "torch" not in done.stderr


def test_every_module_that_can_be_run_is_listed(monkeypatch, capsys):
    extras = ROOT / "dqn_vec_extras"
    runnable = {path.parent.name for path in extras.glob("*/__main__.py")}
    runnable |= {path.stem for path in extras.glob("[!_]*.py") if '== "__main__"' in path.read_text()}
    run("--help", monkeypatch)
    lines = capsys.readouterr().out.splitlines()
    assert {line.split()[0] for line in lines if line.startswith("  ") and line[2] != " "} == runnable


@pytest.mark.parametrize("name", [*command.RECIPES, *command.TOOLS])
def test_each_command_has_its_own_help(name, monkeypatch, capsys):
    with pytest.raises(SystemExit) as stop:
        run(f"{name} --help", monkeypatch)
    assert stop.value.code == 0
    assert "--" in capsys.readouterr().out


def test_a_command_gets_the_rest_of_the_line_and_flags_alone_train(monkeypatch):
    run("--total-timesteps 16 --eval-episodes 1 --run-dir run", monkeypatch)
    run("report run --output out --formats svg", monkeypatch)
    assert "CartPole-v1" in Path("out/report.md").read_text()


def test_a_misspelt_command_gets_the_nearest(monkeypatch, capsys):
    with pytest.raises(SystemExit) as stop:
        run("swep", monkeypatch)
    assert stop.value.code == 2
    assert "did you mean sweep?" in capsys.readouterr().err


@pytest.mark.parametrize("program", [dqn_vec, rainbow])
def test_help_has_examples_and_presets_and_then_every_flag_in_a_group(program, capsys):
    with pytest.raises(SystemExit):
        program.main(["--help"])
    text = capsys.readouterr().out
    assert text.index("Examples:") < text.index("lunarlander, ") < text.index("\nexploration:")
    listed = {line.split()[0].replace("[no-]", "") for line in text.splitlines() if line.startswith("  --")}
    assert listed == {"--" + setting.name.replace("_", "-") for setting in fields(program.Args) if setting.compare}
