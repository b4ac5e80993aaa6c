"""The promises to users of a release, checked against that release's own code in tests/released/."""

import ast
import importlib
import inspect
import json
import shutil
import sys
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path

import pytest
import torch
from helpers import ALL_OPTIONS, ROOT, newest_checkpoint, same_weights, scalars, small, unpack

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import demos, sweep

# What the release's docs name.
DOCUMENTED = "Args Agent.loss QNetwork.forward Run.start UserError train main"
DOCUMENTED_EXTRAS = {
    "commonroad": "make", "demos": "main", "gail": "main", "highway": "main", "key_door": "KeyDoor",
    "labels": "CopyLabels Label", "peers": "main", "prediction_checks": "main", "profile_env": "main", "publish": "",
    "report": "main", "scenarios": "ScenarioStream", "self_imitation": "main", "sweep": "main",
    "sequence_replay": "TooFewWindows SequenceReplay.record SequenceReplay.truncate SequenceReplay.sample_windows "
    "SequenceReplay.sample_elite SequenceReplay.count_windows SequenceReplay.count_elite SequenceReplay.save "
    "SequenceReplay.load SequenceReplay",
}  # fmt: skip


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack(ROOT / "tests/released/cc56232.tar.xz", tmp_path_factory.mktemp("release"))


@contextmanager
def imported(release, name, replacing="dqn_vec"):
    """A module of the release, with the release's versions of the modules whose names start with `replacing`."""
    today = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(replacing)}
    sys.path.insert(0, str(release))
    try:
        module = importlib.import_module(name)
        assert Path(module.__file__).is_relative_to(release)
        yield module
    finally:
        sys.path.remove(str(release))
        for name in [name for name in sys.modules if name.startswith(replacing)]:
            del sys.modules[name]
        sys.modules.update(today)


def as_released(old, args, **changes):
    return old.Args(**{f.name: getattr(args, f.name) for f in fields(old.Args) if hasattr(args, f.name)} | changes)


def assert_still_callable(old_module, new_module, name):
    old, new = old_module, new_module
    for part in name.split("."):
        old, new = getattr(old, part), getattr(new, part)
    if inspect.isfunction(old) or (inspect.isclass(old) and inspect.isfunction(old.__init__) and part[-1] != "s"):
        before, now = (inspect.signature(function).parameters for function in (old, new))
        positional = [name for name in before if before[name].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD]
        assert list(now)[: len(positional)] == positional and before.keys() <= now.keys(), name
        assert all(now[added].default is not inspect.Parameter.empty for added in now.keys() - before.keys()), name


@pytest.mark.parametrize("name", ["dqn_vec", "dqn_vec_atari", "dqn_vec_extras.gail", "dqn_vec_extras.self_imitation"])
def test_every_flag_and_default(release, name):
    new = importlib.import_module(name)
    with imported(release, name) as old:
        defaults = asdict(old.parse_args([]))
    del defaults["files_read"]  # never a flag
    argv = []
    for setting, value in defaults.items():
        if isinstance(value, bool):
            argv.append(dqn_vec.flag(setting if value else f"no_{setting}"))
        else:
            argv += [dqn_vec.flag(setting), *map(str, value if isinstance(value, tuple) else [value])]
    for args in (new.parse_args([]), new.parse_args(argv)):
        assert {setting: getattr(args, setting) for setting in defaults} == defaults


def names_used_by_the_extras(release, script):
    """What the released tools and recipes import from a script, and the methods of its classes that they replace."""
    names = set()
    for path in release.glob("dqn_vec_extras/*.py"):
        nodes, own = list(ast.walk(ast.parse(path.read_text()))), set()
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module == script:
                own |= {alias.name for alias in node.names}
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == script:
                own.add(node.attr)
        for node in (node for node in nodes if isinstance(node, ast.ClassDef)):
            for base in {ast.unparse(base).removeprefix(f"{script}.") for base in node.bases} & own:
                names |= {f"{base}.{method.name}" for method in node.body if isinstance(method, ast.FunctionDef)}
        names |= own
    return names


def test_every_name_of_the_docs_and_the_recipes(release, script):
    used = names_used_by_the_extras(release, script.__name__)
    assert {"learning_due", "Agent.loss", "Run.example_batch"} < used
    with imported(release, script.__name__) as old:
        for name in {*DOCUMENTED.split(), *used}:
            owner, _, method = name.partition(".")
            if not method or hasattr(getattr(old, owner), method):
                assert_still_callable(old, script, name)


@pytest.mark.parametrize("module", DOCUMENTED_EXTRAS)
def test_documented_modules_stay(release, module, recwarn):
    new = importlib.import_module(f"dqn_vec_extras.{module}")
    registry = dict(dqn_vec.gym.registry)
    with imported(release, f"dqn_vec_extras.{module}") as old:
        dqn_vec.gym.registry.update(registry)
        for name in DOCUMENTED_EXTRAS[module].split():
            assert_still_callable(old, new, name)


def test_the_default_command_trains_the_released_weights(release):
    argv = ["--num-envs", "8", "--total-timesteps", "12000", "--no-cuda", "--run-dir"]
    dqn_vec.main([*argv, "new"])
    with imported(release, "dqn_vec") as old:
        old.main([*argv, "old"])
    assert same_weights("old", "new")


@pytest.mark.parametrize("options", [{}, ALL_OPTIONS], ids=["plain", "options"])
def test_the_released_weights_logs_and_summary(release, script, options):
    args = small(script, num_envs=7, log_frequency=50, eval_frequency=100, run_dir="new", **options)
    summary = script.train(args)
    with imported(release, script.__name__) as old:
        released = old.train(as_released(old, args, run_dir="old"))
    assert same_weights("old", "new") and released.keys() <= summary.keys()
    assert released["eval_returns"] == summary["eval_returns"]
    logged = scalars("new")
    assert all(logged[tag] == series for tag, series in scalars("old").items() if tag != "charts/SPS")


@pytest.mark.parametrize("helpers", ["its own helpers", "today's helpers"])
@pytest.mark.parametrize("recipe", ["gail", "self_imitation"])
def test_a_released_recipe_runs_unchanged(release, recipe, helpers):
    if recipe == "gail":
        args, own = small(dqn_vec), {"demos": "demos", "codes": 2, "critic_sizes": (8,), "n_step": 2}
        demos.record(args, lambda _: 1, 6, Path("demos"))
    else:
        args, own = small(dqn_vec_atari, "Labelled"), {"labels": "moved,level,map", "sequence_batch_size": 4}
    own |= {"checkpoint_frequency": 150, "elite_fraction" if recipe != "gail" else "env_weight": 0.5}
    with imported(release, f"dqn_vec_extras.{recipe}") as old:
        released = old.train(as_released(old, args, run_dir="old", **own))
    shutil.copy(release / f"dqn_vec_extras/{recipe}.py", release / f"my_{recipe}.py")
    name, replacing = (f"dqn_vec_extras.{recipe}", "dqn_vec_extras") if "own" in helpers else (f"my_{recipe}", "my_")
    with imported(release, name, replacing) as on_today:
        assert on_today.Agent in (dqn_vec.Agent, dqn_vec_atari.Agent)
        on_today.train(as_released(on_today, args, run_dir="new", **own))
        dqn_vec.list_checkpoints(Path("new"))[-1].unlink()
        on_today.main(["--resume", "new"])
        on_today.main(["--evaluate", "new"])
    importlib.import_module(f"dqn_vec_extras.{recipe}").train(as_released(on_today, args, run_dir="today", **own))
    assert same_weights("old", "new") and same_weights("old", "today")
    assert json.loads(Path("new/summary.json").read_text())["eval_returns"] == released["eval_returns"]


def test_a_users_copy_of_the_released_script_can_be_swept(release):
    shutil.copy(release / "dqn_vec.py", "my_old_copy.py")
    argv = "--total-timesteps 80 --learning-starts 0 --eval-episodes 1".split()
    assert list(sweep.sweep(sweep.Options(script="my_old_copy.py", seeds=(1,)), argv).values()) == [None]


def test_the_released_gail_still_compiles(release, traced_only):
    args = small(dqn_vec, compile=True)
    demos.record(args, lambda _: 1, 6, Path("demos"))
    with imported(release, "dqn_vec_extras.gail", "dqn_vec_extras") as gail:
        gail.train(as_released(gail, args, demos="demos", run_dir="run", total_timesteps=100))
        assert gail.train(gail.Args(resume="run", total_timesteps=160))["compiled"]


@pytest.mark.parametrize("name", ["dqn_vec", "dqn_vec_atari", "dqn_vec_extras.gail", "dqn_vec_extras.self_imitation"])
def test_a_version_1_run_resumes_to_the_released_codes_weights(release, name, capsys):
    unpack(ROOT / f"tests/formats/v1/{name.rpartition('.')[2]}.tar.xz")
    shutil.copytree("run", "old")
    saved, before = json.loads(Path("run/summary.json").read_text()), newest_checkpoint("run")["agent"]
    new, more = importlib.import_module(name), ["--total-timesteps", str(saved["global_step"] + 120)]
    assert new.train(new.Args(evaluate="run"))["eval_returns"] == saved["eval_returns"]
    new.main(["--resume", "run", *more])
    assert "warning" not in capsys.readouterr().err
    with imported(release, name) as old:
        old.main(["--resume", "old", *more])
    ours, theirs = (newest_checkpoint(folder)["agent"] for folder in ("run", "old"))
    assert ours["counts"] == theirs["counts"] != before["counts"]
    torch.testing.assert_close(ours["q_network"], theirs["q_network"], atol=1e-7, rtol=1e-6)
