"""One preset on 18 small tasks, beside SB3; pip install minigrid bsuite flappy-bird-gymnasium."""

from benchmarks.general.methods import VARIATIONS
from benchmarks.suite import Command

TAKES = "three hours"
SEEDS = {"no-holds": "1 2 3"}  # of a variation, where it has more than one


def method(part: str, options: str = "") -> Command:
    name = part.rpartition("/")[2]
    return Command(part, f"python -m benchmarks.general {name} --runs $SUITE --results $RESULTS {options}".strip())


PARTS = [method(name) for name in ("random", "good", "preset", "defaults", "dqn")]
PARTS += [method("ppo"), method("zoo")]
PARTS += [method(f"variations/{name}", f"--only-tuned-on --seeds {SEEDS.get(name, '1')}") for name in VARIATIONS]
