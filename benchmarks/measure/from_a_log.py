"""Following docs/guides/from-a-log.md as it is written, over several seeds."""

import importlib
import re
import shlex
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness.results import ROOT
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

PAGE = ROOT / "docs/guides/from-a-log.md"


@dataclass
class Options:
    """Run the page's steps up to the export, and put its profits into from-a-log.json."""

    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    results: Path = Path("runs/figures")
    """folder of from-a-log.json"""


def run_command(line: str) -> None:
    """A `dqn-vec` command, in this process."""
    _, *words = shlex.split(line.replace("\\\n", ""))
    module = "dqn_vec" if words[0].startswith("-") else f"dqn_vec_extras.{words.pop(0)}"
    importlib.import_module(module).main(words)


def follow(page: str) -> dict[str, Any]:
    """Run a page's steps in the working folder. Returns the names that its Python has defined."""
    _install, (_, env), *steps = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    Path("shop.py").write_text(env)
    sys.path.insert(0, str(Path.cwd()))
    names: dict[str, Any] = {}
    for language, code in steps:
        if language == "python":
            exec(code, names)
        else:
            run_command(code)
    return names


def profits_of(seed: int) -> dict[str, float]:
    page, _, _ = PAGE.read_text(encoding="utf-8").partition("## 6. Export it")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        profits = follow(page.replace("--run-dir", f"--seed {seed} --run-dir"))["profits"]
    del sys.modules["shop"]
    return {name: round(float(profit), 2) for name, profit in profits.items()}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        by_seed = {seed: profits_of(seed) for seed in options.seeds}
        update_results(options.results / "from-a-log.json", {"profits": by_seed})


if __name__ == "__main__":
    main()
