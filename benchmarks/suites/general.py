"""One preset on 18 small tasks, beside SB3; pip install minigrid bsuite flappy-bird-gymnasium."""

from benchmarks.suite import Command

TAKES = "about an hour"


def method(name: str, options: str = "") -> Command:
    return Command(name, f"python -m benchmarks.general {name} --runs $SUITE --results $RESULTS {options}".strip())


PARTS = [method(name) for name in ("random", "good", "preset", "defaults", "dqn", "ppo", "zoo")]
