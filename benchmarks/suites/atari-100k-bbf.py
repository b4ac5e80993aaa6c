"""The preset with BBF's parts on the 26 games of Atari-100k; a part is one game with one seed."""

from benchmarks.atari_100k import BBF, every_game

TAKES = "about 9 hours"

PARTS = every_game(BBF)
