"""What --portable costs: the CPU time of the same stretch of training with it and without, in alternating runs."""

import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.check.trials import in_a_process
from dqn_vec_runtime.public.runs import SeenEnough, watched

WARM_UP_UPDATES = 3
# Each: the script, its flags, and the updates that are timed, with the steps between them.
CASES = {
    "CartPole, the defaults": ("dqn_vec", "--learning-starts 500", 500),
    "Acrobot's preset": ("dqn_vec", "--config acrobot --learning-starts 500", 400),
    "MinAtar's preset": ("dqn_vec", "--config minatar --learning-starts 500 --buffer-size 10000", 100),
    "Pong": ("dqn_vec_atari", "--env-id PongNoFrameskip-v4 --num-envs 2 --learning-starts 50 --buffer-size 1000", 12),
}


@dataclass
class Options:
    results: Path
    """the folder for portable_cost.json"""
    pairs: int = 3
    """runs of each kind"""


def seconds_of(script: str, flags: list[str], updates: int) -> float:
    times = []

    def watch(run: Any) -> None:
        if run.agent.updates >= WARM_UP_UPDATES:
            times.append(time.process_time())
        if run.agent.updates >= WARM_UP_UPDATES + updates:
            raise SeenEnough

    with tempfile.TemporaryDirectory() as folder, watched(watch):
        load_script(script).main([*flags, "--run-dir", folder, "--device", "cpu", "--torch-threads", "1"])
    return times[-1] - times[0]


def main() -> None:
    options = tyro.cli(Options)
    figures = {}
    for name, (script, flags, updates) in CASES.items():
        ratios = []
        for _ in range(options.pairs):
            plain = in_a_process(seconds_of, script, flags.split(), updates)
            portable = in_a_process(seconds_of, script, [*flags.split(), "--portable"], updates, is_portable=True)
            ratios.append(round(portable / plain, 3))
        figures[name] = {"updates": updates, "ratios": ratios}
        print(f"{name}: {statistics.median(ratios):.2f} times", flush=True)
    update_results(options.results / "portable_cost.json", {"cases": figures})


if __name__ == "__main__":
    main()
