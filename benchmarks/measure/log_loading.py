"""The time and memory that a CSV log takes to load, beside the time of pandas.read_csv. Linux only."""

import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure.race import keep_to_one_core
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.offline.log import Log
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

EPISODES, STEPS = 50, 200  # of the block of rows that a file repeats
LAYOUTS = {"in order": 4, "interleaved": 8}  # with the numbers in an observation


@dataclass
class Options:
    """Load logs of several sizes, into log-loading.json."""

    sizes: tuple[int, ...] = (250_000, 1_000_000, 2_000_000)
    """rows in each log"""
    rounds: int = 5
    """times that each is read, by each reader in turn"""
    results: Path = Path("runs/figures")
    """folder of log-loading.json"""


def block_of_rows(layout: str) -> Any:
    """Interleaved, it also has next_obs_ columns."""
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(LAYOUTS[layout], EPISODES, STEPS + 1)).astype(np.float32)
    columns = {f"obs_{number}": values[:, :-1] for number, values in enumerate(obs)}
    columns["action"] = rng.integers(4, size=(EPISODES, STEPS))
    columns["reward"] = rng.normal(size=(EPISODES, STEPS)).astype(np.float32)
    is_last = np.tile(np.arange(STEPS) == STEPS - 1, (EPISODES, 1))
    terminates = rng.random((EPISODES, 1)) < 0.5
    columns |= {"terminated": is_last & terminates, "truncated": is_last & ~terminates}
    if layout == "interleaved":
        columns |= {f"next_obs_{number}": values[:, 1:] for number, values in enumerate(obs)}
        columns = {name: values.T for name, values in columns.items()}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def write_log(path: Path, layout: str, size: int) -> None:
    header, *lines = block_of_rows(layout).to_csv(index=False).splitlines(keepends=True)
    with open(path, "w") as file:
        file.write(f"episode,{header}" if layout == "interleaved" else header)
        for row in range(size):
            block, line = divmod(row, len(lines))
            episode = f"{block * EPISODES + line % EPISODES}," if layout == "interleaved" else ""
            file.write(episode + lines[line])


def load(path: Path, reader: str) -> dict[str, float]:
    if reader == "pandas_one_core":
        keep_to_one_core()
    memory_before = psutil.Process().memory_info().rss
    began = time.perf_counter()
    if reader != "ours":
        pd.read_csv(path)
        return {f"{reader}_seconds": time.perf_counter() - began}
    log = Log(str(path))
    seconds = time.perf_counter() - began
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory_before
    return {"seconds": seconds, "peak_bytes": peak, "array_bytes": sum(array.nbytes for array in log.transitions)}


def load_apart(path: Path, reader: str) -> dict[str, float]:
    """A process remembers only its highest memory of all, so each load has its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(load, path, reader).result()


def measure(layout: str, size: int, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        write_log(path := Path(folder, "log.csv"), layout, size)
        loads = [
            load_apart(path, "pandas") | load_apart(path, "pandas_one_core") | load_apart(path, "ours")
            for _ in range(rounds)
        ]
    medians = {name: round(statistics.median(each[name] for each in loads), 3) for name in loads[0]}
    return {"layout": layout, "rows": size} | medians


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1000, options, "sizes")
        at_least(1, options, "rounds")
        loads = [measure(layout, size, options.rounds) for layout in LAYOUTS for size in options.sizes]
        update_results(options.results / "log-loading.json", {"pandas": pd.__version__, "loads": loads})


if __name__ == "__main__":
    main()
