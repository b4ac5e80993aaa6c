"""Each of Rainbow's parts on two games; pip install minatar."""

from benchmarks.suite import Command, Part, Sweep
from benchmarks.suites.minatar import SEEDS, playing

TAKES = "25 minutes"
SWITCHES = ("dueling", "prioritized", "quantile", "noisy", "munchausen")


def with_only(variant: str) -> str:
    switches = " ".join(f"--{name}" if name == variant else f"--no-{name}" for name in SWITCHES)
    no_epsilon = " --start-e 0 --end-e 0" if variant == "noisy" else ""
    return f"--compile --total-timesteps 120000 --action-gap 0 --exp-name {variant} {switches}{no_epsilon}"


PARTS: list[Part] = [
    Sweep(f"ablation/{variant}/{game}", "rainbow", SEEDS, f"{playing(game)} {with_only(variant)}", script="rainbow")
    for variant in ("none", *SWITCHES)
    for game in ("breakout", "space_invaders")
]
PARTS.append(Command("sampling", "python -m benchmarks.measure.priority_sampling --results $RESULTS"))
