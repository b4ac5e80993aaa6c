"""One preset on the 26 games of Atari-100k; a part is one game with one seed."""

import os
import shlex

from benchmarks.suite import AVX2_ALONE, Sweep
from dqn_vec_extras.report.several_envs.atari import RANDOM_AND_HUMAN

TAKES = "about 9 hours"
SEEDS = {1: "", 2: "seed-2/"}  # with how their parts' names begin; the preset was tuned on seeds above 100
FLAGS = "--config presets/atari-100k.json"
CLUSTER = os.environ.get("RAY_ADDRESS")  # as Ray's own tools and jobs have it
OPTIONS = f"--ray-address {shlex.quote(CLUSTER)}" if CLUSTER else ""


def game(name: str, seed: int) -> Sweep:
    part, env_id = SEEDS[seed] + name.lower(), f"{name}NoFrameskip-v4"
    return Sweep(part, "atari-100k", [seed], FLAGS, "dqn_vec_atari", AVX2_ALONE, env_id=env_id, options=OPTIONS)


PARTS = [game(name, seed) for seed in SEEDS for name in RANDOM_AND_HUMAN]
