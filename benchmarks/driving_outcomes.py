"""For benchmark.sh: how often trained agents, and constant actions, reach the goal of held-out generated highways."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import dqn_vec
from dqn_vec_extras.common.machine import describe_hardware
from dqn_vec_extras.common.options import at_least
from dqn_vec_extras.common.writing import update_results

OUTCOMES = ("is_success", "collision", "offroad")
SEED = 0  # of the highways, which every policy shares


def outcomes(args: dqn_vec.Args, policy: Callable[[np.ndarray], Any], episodes: int) -> dict[str, float]:
    """The share of the episodes that end in each way."""
    counts: Counter[str] = Counter()
    with closing(dqn_vec.make_env(replace(args, seed=SEED), 0, 1, evaluation=True, video_dir=None)) as env:
        for _ in range(episodes):
            (obs, info), terminated = env.reset(), False
            while not terminated:
                obs, _, terminated, _, info = env.step(policy(obs))
            counts.update(name for name in OUTCOMES if info[name])
    return {name: counts[name] / episodes for name in OUTCOMES}


def agent_outcomes(args: dqn_vec.Args, episodes: int) -> dict[str, float]:
    with dqn_vec.configured_torch(args):
        agent = dqn_vec.load_agent(args)
        return outcomes(args, lambda obs: agent.act(obs[None], 0.0)[0], episodes)


@dataclass
class Options:
    """Score driving runs beside the nine constant actions."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    episodes: int = 200
    save: Path = Path("results/driving.json")


def main(argv: list[str] | None = None) -> None:
    with dqn_vec.plain_errors():
        options = dqn_vec.parse_flags(Options, argv)
        at_least(1, options, "episodes")
        if not (runs := [dqn_vec.checked(dqn_vec.Args(evaluate=run)) for run in options.runs]):
            raise dqn_vec.UserError("name at least one run folder")
        agents = {args.seed: agent_outcomes(args, options.episodes) for args in runs}
        constants = [outcomes(runs[0], lambda _, a=action: a, options.episodes) for action in range(9)]  # type: ignore
        figures = {"episodes": options.episodes, "agents": agents, "constant_actions": constants}
        update_results(options.save, {"hardware": describe_hardware()} | figures)


if __name__ == "__main__":
    main()
