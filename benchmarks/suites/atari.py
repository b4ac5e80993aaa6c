"""Pong, every game's first steps, and a full buffer's memory."""

from benchmarks.suite import Command, Sweep

TAKES = "45 minutes"
PONG = "--config presets/pong.json --torch-threads 1 --eval-episodes 30"

PARTS = [
    Sweep("pong", "pong", (43, 44), PONG, script="dqn_vec_atari"),
    Command("games", "python -m benchmarks.atari_games --results $RESULTS"),
    Command("memory", "python -m benchmarks.atari_memory --results $RESULTS"),
    Command("clip", "python -m benchmarks.atari_clip $SUITE/pong/*__43__* --output $RESULTS/pong.gif", needs=["pong"]),
]
