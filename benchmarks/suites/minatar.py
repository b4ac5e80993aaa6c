"""Five games, and SB3 on two; pip install minatar."""

from benchmarks.suite import Sweep

TAKES = "45 minutes"
SEEDS = (51, 52, 53)  # the preset was tuned on others


def playing(game: str) -> str:
    return f"""--config presets/minatar.json --env-kwargs '{{"game": "{game}"}}' --eval-episodes 4"""


PARTS = []
for game in ("asterix", "freeway", "breakout", "space_invaders", "seaquest"):
    PARTS.append(Sweep(f"{game}/dqn-vec", "minatar", SEEDS, f"{playing(game)} --compile"))
for game in ("breakout", "space_invaders"):
    PARTS.append(Sweep(f"{game}/sb3", "minatar", SEEDS[:1], playing(game), script="peers"))
