"""The GPU tests, a learning check and the races; needs .[dev]."""

import torch

from benchmarks.suite import Command, Sweep

TAKES = "about 12 minutes"

PARTS = [
    Command("tests", "python -m pytest -q -m gpu -n 4"),
    Sweep("agents/default", "gpu", (1, 2, 3), "--config cartpole --device cuda"),
    Sweep("agents/compiled", "gpu", (1, 2, 3), "--config cartpole --device cuda --compile"),
    Command("learning", "python -m benchmarks.measure.gpu_learning $SUITE/agents/*/*/", needs=["agents"]),
    Command("cartpole", "python -m benchmarks.measure.speed cartpole --rounds 3 --results $RESULTS"),
    Command("pong", "python -m benchmarks.measure.speed pong --rounds 3 --results $RESULTS"),
]


def obstacle() -> str | None:
    return None if torch.cuda.is_available() else "torch finds no CUDA GPU here"
