"""One preset on the 26 games of Atari-100k; each game is a part."""

import os
import shlex

from benchmarks.suite import AVX2_ALONE, Sweep
from dqn_vec_extras.report.several_envs.atari import RANDOM_AND_HUMAN

TAKES = "about 5 hours"
SEEDS = (1,)  # the preset was tuned on seeds above 100
FLAGS = "--config presets/atari-100k.json"
CLUSTER = os.environ.get("RAY_ADDRESS")  # as Ray's own tools and jobs have it
OPTIONS = f"--ray-address {shlex.quote(CLUSTER)}" if CLUSTER else ""


def game(name: str) -> Sweep:
    env_id = f"{name}NoFrameskip-v4"
    return Sweep(name.lower(), "atari-100k", SEEDS, FLAGS, "dqn_vec_atari", AVX2_ALONE, env_id=env_id, options=OPTIONS)


PARTS = [game(name) for name in RANDOM_AND_HUMAN]
