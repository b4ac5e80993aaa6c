"""The speed figures: ratios to the peers in alternating runs, and where the time goes."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import tyro

from benchmarks.measure.race import GPU, Library, Program, keep_to_one_core, race
from benchmarks.measure.time_split import time_split
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

Contenders = dict[str, Program | Library]
Part = Literal["cartpole", "whole_command", "few_updates", "native", "num_envs", "pong", "pong_time_split"]
CARTPOLE_STEPS = 30_000
CARTPOLE = f"--total-timesteps {CARTPOLE_STEPS} --learning-starts 1000 --hidden-sizes 100 100 --eval-episodes 1".split()
PONG_STEPS = 4000 if GPU else 800
PONG = ("--env-id PongNoFrameskip-v4 --buffer-size 20000 --batch-size 32 --train-frequency 4 --learning-rate 1e-4 "
        "--target-network-frequency 1000 --exploration-fraction 0.1 --end-e 0.01 --torch-threads 0 --log-frequency 40 "
        f"--eval-episodes 1 --total-timesteps {PONG_STEPS} --learning-starts 80").split()  # fmt: skip
# The frame limit shortens the final evaluation. No game in the timed part gets that far.
PONG += ["--env-kwargs", json.dumps({"max_num_frames_per_episode": PONG_STEPS // 2 + 200})]


@dataclass
class Options:
    """Measure one part of the speed figures. Run nothing else meanwhile."""

    part: tyro.conf.Positional[Part]
    """what to measure"""
    rounds: int = 5
    """runs of each contender, taken in turn"""
    results: Path = Path("runs/figures")
    """folder of speed-DEVICE.json"""


def cartpole(rounds: int) -> dict[str, Any]:
    # The closest rivals run one after the other, so that a drift in the machine's speed hits them alike.
    contenders: Contenders = {"SB3": Program("peers", CARTPOLE)}
    if not GPU:
        contenders["Tianshou"] = Library("tianshou", 8, CARTPOLE_STEPS // 3)  # these two take far longer
        contenders["TorchRL"] = Library("torchrl", 8, CARTPOLE_STEPS // 3)
    contenders["dqn-vec --no-fast-path"] = Program("dqn_vec", [*CARTPOLE, "--no-fast-path"])
    contenders["dqn-vec"] = Program("dqn_vec", CARTPOLE)
    if GPU:
        contenders["dqn-vec --device cpu"] = Program("dqn_vec", [*CARTPOLE, "--device", "cpu"])
    else:
        contenders["SBX"] = Program("peers", [*CARTPOLE, "--peer", "sbx"])
    contenders["dqn-vec --compile"] = Program("dqn_vec", [*CARTPOLE, "--compile"])
    return {"cartpole": race(contenders, rounds, warm_at=3000)}


def whole_command(rounds: int) -> dict[str, Any]:
    """From start to exit, with the defaults. SBX needs two layers of the same width."""
    commands = {"SBX": ["dqn_vec_extras.peers", "--peer", "sbx"], "dqn-vec": ["dqn_vec"]}
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for seed in range(1, rounds + 1):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as folder:
                flags = f"--hidden-sizes 100 100 --seed {seed} --run-dir".split()
                began = time.perf_counter()
                subprocess.run([sys.executable, "-m", *command, *flags, folder], check=True, capture_output=True)
                seconds[name].append(round(time.perf_counter() - began, 1))
    return {"whole_command": seconds}


def few_updates(rounds: int) -> dict[str, Any]:
    figures = {}
    for count, steps in [(8, 81_920), (1024, 122_880)]:
        more = f"--num-envs {count} --total-timesteps {steps} --train-frequency 256 --log-frequency 1024"
        flags = [*CARTPOLE, *more.split(), "--learning-starts", "1024"]
        contenders: Contenders = {"SB3": Program("peers", flags), "dqn-vec": Program("dqn_vec", flags)}
        figures[count] = race(contenders, rounds, warm_at=10_240)
    return {"few_updates": figures}


def native(rounds: int) -> dict[str, Any]:
    """rejax has two layers of 64, whatever it is asked for."""
    figures = {}
    for count in (10, 1000):
        more = f"--num-envs {count} --total-timesteps 100000 --hidden-sizes 64 64 --vector-env native --compile"
        contenders: Contenders = {
            "rejax": Library("rejax", count, 100_000),
            "dqn-vec": Program("dqn_vec", [*CARTPOLE, *more.split()]),
        }
        figures[count] = race(contenders, rounds, warm_at=10_000)
    return {"native": figures}


def num_envs(rounds: int) -> dict[str, Any]:
    flags = [*CARTPOLE, "--total-timesteps", "10240", "--log-frequency", "1024"]
    contenders: Contenders = {
        " ".join([str(count), *option]): Program("dqn_vec", [*flags, "--num-envs", str(count), *option])
        for count in (1, 8, 64, 512)
        for option in ([], ["--compile"])
    }
    return {"num_envs": race(contenders, rounds, warm_at=2048)}


def pong(rounds: int) -> dict[str, Any]:
    contenders: Contenders = {
        "SB3": Program("peers", [*PONG, "--atari"]),
        "dqn-vec": Program("dqn_vec_atari", PONG),
        "dqn-vec --compile": Program("dqn_vec_atari", [*PONG, "--compile"]),
    }
    if GPU or torch.backends.cpu.get_cpu_capability() == "AVX512":
        contenders["dqn-vec --precision bf16"] = Program("dqn_vec_atari", [*PONG, "--precision", "bf16"])
    if GPU:
        contenders["dqn-vec --no-fast-path"] = Program("dqn_vec_atari", [*PONG, "--no-fast-path"])
        contenders["dqn-vec --vector-env ale"] = Program("dqn_vec_atari", [*PONG, "--vector-env", "ale"])
    return {"pong": race(contenders, rounds, warm_at=PONG_STEPS * 2 // 5)}


def pong_time_split(rounds: int) -> dict[str, Any]:
    """One run is enough, because a drift in the machine's speed hits all of its parts alike."""
    return {"pong_time_split": time_split(PONG)}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "rounds")
        keep_to_one_core()
        figures = globals()[options.part](options.rounds)
        path = options.results / f"speed-{'cuda' if GPU else 'cpu'}.json"
        update_results(path, figures | {"hardware": describe_hardware()})


if __name__ == "__main__":
    main()
