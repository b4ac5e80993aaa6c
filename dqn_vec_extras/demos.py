"""Record demonstrations: `python -m dqn_vec_extras.demos RUN_DIR --output DIR`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro

import dqn_vec
from dqn_vec import Args, UserError, parse_flags, plain_errors
from dqn_vec_extras import gail
from dqn_vec_extras.common.options import at_least
from dqn_vec_extras.gail.demo_files import write_episode


@dataclass
class Options:
    """Record a trained agent's episodes as .npz demonstrations."""

    run: tyro.conf.Positional[str]
    """a run folder of dqn_vec.py or GAIL, or a .cleanrl_model"""
    output: Path
    """the folder that gets one file for each episode"""
    episodes: int = 10
    epsilon: float = 0.0
    """chance of a random action"""
    seed: int = 1000
    """decides the episodes, and is part of the files' names"""
    env_id: str | None = None
    """for a model that has no config.json beside it"""


def episode_path(folder: Path, seed: int, number: int) -> Path:
    return folder / f"episode_{seed}_{number:06d}.npz"


def record(args: Args, policy: Callable[..., int], episodes: int, folder: Path) -> list[float]:
    """Write these many episodes of a policy, which maps a flat observation to an action counted from 0. With
    --action-masks it is also given the mask.

    They are training episodes, so that a held-out split stays unseen. Returns their scores.
    """
    scores = []
    with closing(dqn_vec.SeededEnv(dqn_vec.load_env(args, None), args, 0, 1, evaluation=False)) as env:
        env.cap = args.eval_max_steps
        for number in range(episodes):
            observations, actions, rewards = [env.reset()[0]], [], []
            while not env.finished:
                action = int(policy(observations[-1], *[env.game.mask] * args.action_masks))
                obs, reward, terminated, _, _ = env.step(action)
                observations.append(obs)
                actions.append(action + env.first_action)
                rewards.append(float(reward))
            write_episode(episode_path(folder, args.seed, number), observations, actions, rewards, terminated)
            scores.append(env.score)
    return scores


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "episodes")
        at_least(0, options, "seed")
        if not 0 <= options.epsilon <= 1:
            raise UserError(f"--epsilon {options.epsilon} is out of range; use from 0 to 1")
        if any(episode_path(options.output, options.seed, number).exists() for number in range(options.episodes)):
            raise UserError(f"--output {options.output} already has episodes of --seed {options.seed}; use another")
        flags = ["--evaluate", options.run, *(["--env-id", options.env_id] if options.env_id else [])]
        args = replace(gail.checked(gail.parse_args(flags)), seed=options.seed)  # its settings include the script's
        if args.codes > 1:
            raise UserError(f"{options.run} was trained with --codes {args.codes}, and such runs cannot be recorded")
        with dqn_vec.configured_torch(args):
            agent = dqn_vec.load_agent(args)

            def act(obs: np.ndarray, mask: np.ndarray | None = None) -> int:
                return agent.act(obs[None], options.epsilon, mask=None if mask is None else mask[None])[0]

            scores = record(args, act, options.episodes, options.output)
        print(f"wrote {len(scores)} episodes to {options.output}, with a mean return of {np.mean(scores):.1f}")


if __name__ == "__main__":
    main()
