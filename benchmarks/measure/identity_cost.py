"""What it costs at the start of a run to identify its data: the first time, and once it has been seen."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dqn_vec
from dqn_vec_extras import offline
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.scenarios.listing import list_files, originals_of
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.runs import identity_of
from dqn_vec_runtime.public.settings import parse_flags

SETTLING_SECONDS = 2.1  # a younger file's digest is not kept


@dataclass
class Options:
    """Measure it. The scenarios are sparse files, so the first time leaves out the disk's."""

    results: Path = Path("runs/figures")
    """folder of identity-cost.json"""


def twice(work: Callable[[], Any]) -> list[float]:
    time.sleep(SETTLING_SECONDS)
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        work()
        seconds.append(round(time.perf_counter() - began, 3))
    return seconds


def scenarios(folder: Path, count: int, size: int) -> list[float]:
    """With the search for copies, at its worst: all files have one size."""
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.bin").write_text(str(number))
        os.truncate(folder / f"{number}.bin", size)
    args = dqn_vec.Args(env_kwargs={"folder": str(folder)})
    return twice(lambda: (identity_of(args), originals_of(folder, list_files(folder, "*"))))


def log(path: Path, rows: int) -> list[float]:
    path.write_text(
        "obs_0,obs_1,obs_2,obs_3,action,reward,done\n" + "0.123456,1.23456,-12.3456,123.456,1,0.5,0\n" * rows
    )
    return twice(lambda: identity_of(offline.Args(log=str(path))))


def main(argv: list[str] | None = None) -> None:
    with plain_errors(), tempfile.TemporaryDirectory() as name:
        options = parse_flags(Options, argv)
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        seconds = {
            "10 GB of scenarios, in 1,000 files": scenarios(folder / "large", 1000, 10**7),
            "10 GB of scenarios, in 50,000 files": scenarios(folder / "many", 50_000, 2 * 10**5),
            "a log of a million rows": log(folder / "log.csv", 10**6),
        }
        update_results(options.results / "identity-cost.json", {"seconds": seconds})


if __name__ == "__main__":
    main()
