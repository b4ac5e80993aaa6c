"""The preset atari-100k-bbf, and other bundles of its parts, on games and a seed that it is tuned on."""

from benchmarks.suite import AVX2_ALONE, Sweep

TAKES = "about 3 hours"
SEED = 301
GAMES = ("CrazyClimber", "BankHeist", "Qbert", "Gopher", "Breakout", "RoadRunner")
BUNDLES = {
    "preset": "",
}


def game(bundle: str, name: str) -> Sweep:
    flags = f"--config presets/atari-100k-bbf.json {BUNDLES[bundle]}".strip()
    part = f"{bundle}/{name.lower()}"
    return Sweep(part, "atari-100k-bundles", [SEED], flags, "train", AVX2_ALONE, env_id=f"{name}NoFrameskip-v4")


PARTS = [game(bundle, name) for bundle in BUNDLES for name in GAMES]
