"""A short GIF of the agent."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from dqn_vec_extras._common.film import Film, filming, write_gif
from dqn_vec_runtime import Policy

MOST_FRAMES = 500
FEWEST_STEPS = 30  # short episodes are shown one after another


def pictures(film: Film) -> Iterator[np.ndarray]:
    steps = 0
    while steps < FEWEST_STEPS:
        yield from film.episode()
        steps += film.steps


def write_short_gif(policy: Policy, path: Path) -> None:
    with filming(policy) as film:
        write_gif(islice(pictures(film), MOST_FRAMES), film.rate, path)
