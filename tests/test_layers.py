"""Imports go one way, as docs/reference/map.md draws them."""

import ast

import pytest
from helpers import ROOT

RUNTIME = [
    "base",
    "folder",
    "settings",
    "envs.spaces",
    "envs.layout",
    "envs.loading",
    "envs.checking",
    "envs.resuming",
    "envs.stepping",
    "envs.batched",
    "agents",
    "checkpoints",
    "compiling",
    "portable",
    "runs",
    "support",
    "public",
]
LAYERS = [f"dqn_vec_runtime.{name}" for name in RUNTIME]
LAYERS += ["dqn_vec_runtime", "dqn_vec", "dqn_vec_atari", "dqn_vec_extras", "benchmarks"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                place = ROOT / whole.replace(".", "/")
                is_module = place.is_dir() or place.with_suffix(".py").is_file()
                yield whole if is_module else node.module


def layer_of(module):
    """None for a library."""
    return next((index for index, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")), None)


@pytest.mark.parametrize("pattern", ["dqn_vec*.py", "dqn_vec_runtime/**/*.py", "dqn_vec_extras/**/*.py"])
def test_a_module_imports_only_from_its_own_layer_and_those_below(pattern):
    for path in ROOT.glob(pattern):
        own = layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        upward = [module for module in imports_of(path) if (layer_of(module) or 0) > own]
        assert upward == [], path


def test_every_module_of_the_runtime_is_in_a_layer():
    modules = [path.relative_to(ROOT) for path in ROOT.glob("dqn_vec_runtime/**/*.py") if path.stem != "__init__"]
    outside = [path for path in modules if layer_of(".".join(path.with_suffix("").parts)) >= len(RUNTIME)]
    assert outside == []


def test_the_extras_use_only_the_runtimes_public_face():
    for path in ROOT.glob("dqn_vec_extras/**/*.py"):
        inner = [module for module in imports_of(path) if module.startswith("dqn_vec_runtime.")]
        assert [module for module in inner if not module.startswith("dqn_vec_runtime.public.")] == [], path
