"""The preset atari-100k-bbf, with more updates, and without each of its parts, on games that it was tuned on."""

from benchmarks.atari_100k import BBF, one_game

TAKES = "about 7 hours"
SEED = 301
COMPARED_ON = ("Breakout", "CrazyClimber", "Gopher", "Qbert")
BUNDLES = {
    "preset": "",
    "more-updates": "--train-frequency 4 --gradient-steps 3 --final-n-step 6",
    "no-schedules": "--final-n-step 10 --gamma 0.99",
    "no-reset": "--reset-at",
    "no-averaged-target": "--no-average-target --target-network-frequency 400",
    "no-weight-decay": "--weight-decay 0",
    "no-categorical": "--no-categorical --huber",
    "no-conv-norm": "--no-conv-norm",
    "holds-in-all-envs": "--hold-share 1",
}

PARTS = [
    one_game(BBF, game, SEED, f"{bundle}/{game.lower()}", "atari-100k-bundles", changes)
    for bundle, changes in BUNDLES.items()
    for game in (COMPARED_ON if changes else BBF.tuned_on)
]
