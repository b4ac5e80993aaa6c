"""usage: bash benchmark.sh SUITE [PART ...]            run a suite, or some of its parts, into runs/
       bash benchmark.sh list SUITE [PART ...]       show each part's name and command
       bash benchmark.sh publish SUITE [PART ...]    take those into results/, and rewrite the docs' tables and plots
       bash benchmark.sh publish                     only rewrite the tables and plots

SUITE is one of those below, or the path of your own copy of one. The times are for two slow cores.
The suites need: pip install ".[bench,sbx,driving,games,tune]"
"""

import os
import sys
from pathlib import Path

from benchmarks.harness.publishing import publish_suite
from benchmarks.harness.results import ROOT
from benchmarks.harness.running import run_suite
from benchmarks.suite import Suite, load_suite, suite_names
from dqn_vec_runtime import plain_errors


def suite_called(name: str) -> Suite:
    return load_suite(name, Path(os.environ.get("RUNS", "runs/benchmark")))


def show_usage() -> None:
    print(__doc__)
    for suite in map(suite_called, suite_names()):
        print(f"  {suite.name:18} {suite.takes:>16}   {suite.about}")


def show_parts(suite: Suite, patterns: list[str]) -> None:
    for part in suite.choose(patterns):
        print(f"{part.name}\n    {suite.spell(part.command, part)}")


def rewrite_docs() -> None:
    from benchmarks.harness import publish

    publish.main()


def main(words: list[str]) -> None:
    with plain_errors():
        match words:
            case [] | ["list" | "-h" | "--help"]:
                show_usage()
            case ["list", name, *patterns]:
                show_parts(suite_called(name), patterns)
            case ["publish"]:
                rewrite_docs()
            case ["publish", name, *patterns]:
                publish_suite(suite_called(name), patterns, ROOT)
                rewrite_docs()
            case [name, *patterns]:
                run_suite(suite_called(name), patterns)


if __name__ == "__main__":
    main(sys.argv[1:])
