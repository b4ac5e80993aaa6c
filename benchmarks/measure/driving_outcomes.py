"""For benchmark.sh: how often trained agents, and constant actions, reach the goal of held-out generated highways."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import Policy, UserError, plain_errors
from dqn_vec_runtime.public.runs import settings_near
from dqn_vec_runtime.public.settings import parse_flags
from dqn_vec_runtime.public.system import configured_torch

OUTCOMES = ("is_success", "collision", "offroad")
SEED = 0  # of the highways, which every policy shares


def outcomes(policy: Policy, player: Callable[[Any], Any], episodes: int) -> dict[str, float]:
    """The share of the episodes that end in each way, in the policy's env."""
    counts: Counter[str] = Counter()
    with closing(policy.make_env()) as env:
        for _ in range(episodes):
            obs, info = env.reset()
            terminated = False
            while not terminated:
                obs, _, terminated, _, info = env.step(player(obs))
            counts.update(name for name in OUTCOMES if info[name])
    return {name: counts[name] / episodes for name in OUTCOMES}


def always(action: Any) -> Callable[[Any], Any]:
    return lambda _: action


@dataclass
class Options:
    """Score driving runs beside the nine constant actions."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    episodes: int = 200
    save: Path = Path("runs/figures/driving.json")


def main(argv: list[str] | None = None) -> None:
    with plain_errors(), configured_torch(SEED, threads=1):
        options = parse_flags(Options, argv)
        at_least(1, options, "episodes")
        if not options.runs:
            raise UserError("name at least one run folder")
        agents = {}
        for run in options.runs:
            policy = load_script("dqn_vec").load_policy(run, seed=SEED)
            agents[settings_near(run)["seed"]] = outcomes(policy, policy, options.episodes)
        constants = [outcomes(policy, always(action), options.episodes) for action in policy.actions.table]
        figures = {"episodes": options.episodes, "agents": agents, "constant_actions": constants}
        update_results(options.save, {"hardware": describe_hardware()} | figures)


if __name__ == "__main__":
    main()
