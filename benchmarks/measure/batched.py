"""Batched envs: races at 1,024 envs, ten times that many, and the time to a solved task."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from benchmarks.measure.race import Library, Program, keep_to_one_core, race, steady_speed
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.settings import parse_flags

CARTPOLE = "--hidden-sizes 100 100 --learning-starts 0 --buffer-size 102400 --log-frequency 10240 --eval-episodes 1"
OURS = "--compile --checkpoint-frequency 0 --vector-env"  # SB3 saves no checkpoints either
BACK_ENDS = ("sync", "envpool", "native")
UNTIL_GOOD = "--eval-episodes 8 --checkpoint-frequency 0"
FEWER_UPDATES = "--train-frequency 16 --target-network-frequency 200"
SOLVING = {  # the flags of both ways, and what the batched one adds
    "CartPole-v1": (
        "--config cartpole --stop-return 475 --eval-frequency 2560",
        f"--vector-env native --num-envs 32 {FEWER_UPDATES}",
    ),
    "Acrobot-v1": (
        "--config acrobot --stop-return -100 --eval-frequency 5120",
        f"--vector-env envpool --num-envs 16 {FEWER_UPDATES} --batch-size 64 --n-step 6 --exploration-fraction 0.08",
    ),
}
FIRST_SEED = 41  # those settings were chosen on seeds above 100


@dataclass
class Options:
    """Measure one part of the batched envs' figures, on one core. Run nothing else meanwhile."""

    part: tyro.conf.Positional[Literal["races", "more_envs", "solving"]]
    """what to measure"""
    rounds: int = 5
    """runs of each contender, taken in turn"""
    results: Path = Path("runs/figures")
    """folder of batched.json"""


def races(rounds: int) -> dict[str, Any]:
    found = {}
    for frequency, steps in [(10, 51_200), (256, 256_000)]:
        flags = f"{CARTPOLE} --num-envs 1024 --train-frequency {frequency} --total-timesteps {steps}".split()
        contenders: dict[str, Program | Library] = {"SB3": Program("peers", flags)}
        contenders |= {name: Program("dqn_vec", [*flags, *OURS.split(), name]) for name in BACK_ENDS}
        found[str(frequency)] = race(contenders, rounds, warm_at=steps // 5)
    return found


def run_command(flags: str, folder: Path) -> dict[str, Any]:
    """The summary of a run that is started as a user would, with its seconds from start to end and its peak memory."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "dqn_vec", *flags.split(), "--run-dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise UserError(f"this failed: {' '.join(command)}")
    measured = {"wall_seconds": round(time.perf_counter() - began, 1), "peak_bytes": usage.ru_maxrss * 1024}
    return json.loads((folder / "summary.json").read_text()) | measured


def more_envs(rounds: int) -> dict[str, Any]:
    found: dict[str, Any] = {str(count): {"steps_per_second": [], "peak_bytes": []} for count in (1024, 10_240)}
    for seed in range(1, 1 + rounds):
        for count, figures in found.items():
            flags = f"{CARTPOLE} {OURS} native --train-frequency 256 --total-timesteps 1024000"
            with tempfile.TemporaryDirectory() as folder:
                summary = run_command(f"{flags} --num-envs {count} --seed {seed}", Path(folder))
                figures["steps_per_second"].append(round(steady_speed(Path(folder), warm_at=204_800)))
            figures["peak_bytes"].append(summary["peak_bytes"])
    return found


def solving(rounds: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {"env_id": env_id, "added": added, "flags": f"{flags} {UNTIL_GOOD} {added}".strip(), "runs": []}
        for env_id, (flags, batched) in SOLVING.items()
        for added in ("", batched)
    ]
    for seed in range(FIRST_SEED, FIRST_SEED + rounds):
        for row in rows:
            with tempfile.TemporaryDirectory() as folder:
                summary = run_command(f"{row['flags']} --seed {seed}", Path(folder))
            kept = ("wall_seconds", "train_seconds", "stopped_step", "eval_return")
            row["runs"].append({"seed": seed} | {key: summary.get(key) for key in kept})
            print(row["flags"], row["runs"][-1], flush=True)
    return rows


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "rounds")
        keep_to_one_core()
        measure = {"races": races, "more_envs": more_envs, "solving": solving}[options.part]
        update_results(options.results / "batched.json", {options.part: measure(options.rounds)})


if __name__ == "__main__":
    main()
