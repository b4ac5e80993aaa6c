"""Pong, every game's first steps, a full buffer's memory, and the profile of the Atari-100k preset."""

from benchmarks.suite import AVX2_ALONE, Command, Sweep

TAKES = "50 minutes"
PONG = "--config presets/pong.json --torch-threads 1 --eval-episodes 30"
CLIP = "python -m benchmarks.measure.atari_clip $SUITE/pong/*__43__* --output $RESULTS/pong.gif"

PARTS = [
    Sweep("pong", "pong", (43, 44), PONG, script="dqn_vec_atari"),
    Command("games", "python -m benchmarks.measure.atari_games --results $RESULTS"),
    Command("memory", "python -m benchmarks.measure.atari_memory --results $RESULTS"),
    Command("100k-profile", f"{AVX2_ALONE} python -m benchmarks.measure.atari_100k_profile --results $RESULTS"),
    Command("clip", CLIP, needs=["pong"]),
]
