"""Check that every ALE game starts and takes a few steps."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import dqn_vec_atari as atari
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags


@dataclass
class Options:
    """Count the games that start, in atari.json."""

    results: Path = Path("runs/figures")
    """folder of atari.json"""


def step_every_game() -> dict[str, Any]:
    games = [spec.id for spec in gym.registry.values() if spec.namespace == "ALE"]
    for env_id in games:
        with closing(atari.Envs(atari.Args(env_id=env_id, num_envs=1))) as envs:
            envs.reset()
            for action in range(20):
                envs.step(np.array([action % envs.num_actions]))
    return {"games_started": len(games)}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        update_results(options.results / "atari.json", step_every_game())


if __name__ == "__main__":
    main()
