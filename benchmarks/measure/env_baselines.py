"""For benchmark.sh: a random player's return in each run's env, and how often the trained agents' moves are illegal."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import Policy, plain_errors
from dqn_vec_runtime.public.settings import parse_flags

Player = Callable[[Any, Any], Any]  # from an observation and a mask, or None, to an action
MOST_EPISODES = 200  # for counting an agent's illegal moves


def play(policy: Policy, player: Player, episodes: int) -> dict[str, Any]:
    """A run's evaluation episodes. The player sees the env's masks only if the run did."""
    returns = []
    moves = illegal = 0
    with closing(policy.make_env()) as env:
        for _ in range(episodes):
            obs, info = env.reset()
            score = 0.0
            done = False
            while not done:
                mask = info.get("action_mask")
                action = player(obs, mask if env.boundary.uses_masks else None)
                if mask is not None:
                    moves += 1
                    illegal += not mask[action]
                obs, reward, terminated, truncated, info = env.step(action)
                score += float(reward)
                done = terminated or truncated
            returns.append(score)
    return {"return": round(float(np.mean(returns)), 4), "masked_moves": moves, "illegal_moves": illegal}


def random_player(policy: Policy) -> Player:
    space = policy.reader.action_space
    space.seed(0)
    return lambda _, mask: space.sample(None if mask is None else np.asarray(mask, np.int8))


@dataclass
class Options:
    """Score a random player in the envs of these runs, grouped by their --exp-name."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    save: Path = Path("runs/figures/env-baselines.json")


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        tasks: dict[str, dict[str, Any]] = {}
        policies = map(load_script("dqn_vec").load_policy, options.runs)
        for policy in sorted(policies, key=lambda policy: policy.args.seed):
            name = policy.args.exp_name
            episodes = policy.args.eval_episodes
            if name not in tasks:
                tasks[name] = {"random": play(policy, random_player(policy), episodes), "agents": {}}
            if tasks[name]["random"]["masked_moves"]:
                tasks[name]["agents"][policy.args.seed] = play(policy, policy, min(episodes, MOST_EPISODES))
        update_results(options.save, tasks)


if __name__ == "__main__":
    main()
