"""The preset atari-100k-bbf, and other bundles of its parts, on games and a seed that it is tuned on."""

from benchmarks.atari_100k import BBF, one_game

TAKES = "about 4 hours"
SEED = 301
BUNDLES = {
    "preset": "",
    "more-updates": "--train-frequency 4 --gradient-steps 3 --final-n-step 6",
}

PARTS = [
    one_game(BBF, game, SEED, f"{bundle}/{game.lower()}", "atari-100k-bundles", changes)
    for bundle, changes in BUNDLES.items()
    for game in BBF.tuned_on
]
