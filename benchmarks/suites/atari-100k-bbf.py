"""The preset with BBF's parts on the 26 games of Atari-100k, one game and seed to a part; and its peak memory."""

from benchmarks.atari_100k import BBF, every_game
from benchmarks.suite import AVX2_ALONE, Command

TAKES = "about 9 hours"

PARTS = [
    *every_game(BBF),
    Command("memory", f"{AVX2_ALONE} python -m benchmarks.measure.atari_100k_memory --results $RESULTS"),
]
