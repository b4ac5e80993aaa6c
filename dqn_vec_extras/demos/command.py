"""Recording a policy's episodes as demonstrations."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tyro

from dqn_vec_extras._agent.flags import NoParts
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.programs import load_script, open_run
from dqn_vec_extras.demos.files import write_episode
from dqn_vec_runtime import Settings, UserError, plain_errors
from dqn_vec_runtime.public.envs import CheckedEnv, boundary_of
from dqn_vec_runtime.public.settings import in_this_process, parse_flags
from dqn_vec_runtime.public.system import configured_torch

MAX_EPISODES = 1_000_000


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


def demonstrated_columns(boundary: CheckedEnv) -> np.ndarray | None:
    """A network of the user's also sees a mask that is in the observation, and a demonstration leaves that out."""
    space: Any = boundary.observation_space
    if not (boundary.uses_masks and isinstance(space, gym.spaces.Dict) and len(space) > 1):
        return None
    return np.repeat([key != "action_mask" for key in space], list(map(gym.spaces.flatdim, space.values())))


def record(args: Settings, policy: Callable[..., int], episodes: int, folder: Path) -> list[float]:
    """Write these many episodes of a policy, which maps a flat observation to an action counted from 0. Where
    masks are in use, it is also given the mask.

    They are training episodes, so that a held-out split stays unseen. Returns their scores.
    """
    scores = []
    script = load_script("dqn_vec")
    with closing(script.make_env(in_this_process(args), 0, 1, "training", None)) as env:
        env.cap = script.eval_cap(args, env)
        boundary = boundary_of(env)
        choices = boundary.actions
        shown = demonstrated_columns(boundary)
        for number in range(episodes):
            obs, info = env.reset()
            observations, actions, rewards = [obs], [], []
            terminated = truncated = False
            while not (terminated or truncated):
                action = int(policy(obs, info["action_mask"]) if boundary.uses_masks else policy(obs))
                obs, reward, terminated, truncated, info = env.step(action)
                observations.append(obs)
                actions.append(choices.own(action) if choices.is_single else action)  # a joint one goes by its number
                rewards.append(float(reward))
            if shown is not None:
                observations = [obs[shown] for obs in observations]
            if env.axes:  # back from the network's order to the env's
                observations = [obs.transpose(np.argsort(env.axes)) for obs in observations]
            write_episode(episode_path(folder, args.seed, number), observations, actions, rewards, terminated)
            scores.append(boundary.score)
    return scores


def check_options(options: Options) -> None:
    at_least(1, options, "episodes")
    at_least(0, options, "seed")
    if options.episodes > MAX_EPISODES:
        raise UserError(f"--episodes {options.episodes} is out of range; use at most {MAX_EPISODES:,}")
    if not 0 <= options.epsilon <= 1:
        raise UserError(f"--epsilon {options.epsilon} is out of range; use from 0 to 1")
    if any(episode_path(options.output, options.seed, number).exists() for number in range(options.episodes)):
        raise UserError(f"--output {options.output} already has episodes of --seed {options.seed}; use another")


def settings_to_record(options: Options) -> Settings:
    run = open_run(options.run, None)
    args = run.settings_for(options.run, **{"env_id": options.env_id} if options.env_id else {})
    is_usual = run.script.evaluate is load_script("dqn_vec").evaluate or isinstance(args, NoParts)
    if run.script.frames or not is_usual or getattr(args, "recurrent", False) or args.reading.branches:
        only = "only agents of flat observations, with no memory or branches, are recorded"
        raise UserError(f"{options.run} was made by {run.command}, and {only}")
    if getattr(args, "codes", 1) > 1:
        raise UserError(f"{options.run} was trained with --codes {args.codes}, and such runs cannot be recorded")
    return replace(args, seed=options.seed)


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        check_options(options)
        args = settings_to_record(options)
        with configured_torch(args.seed, args.torch_threads, args.torch_deterministic):
            script = load_script("dqn_vec")
            agent = script.support.policy_of(args).agent

            def act(obs: np.ndarray, mask: np.ndarray | None = None) -> int:
                masks = None if mask is None else mask[None]
                return script.epsilon_greedy(agent, obs[None], options.epsilon, agent.rng, masks)[0]

            scores = record(args, act, options.episodes, options.output)
        print(f"wrote {len(scores)} episodes to {options.output}, with a mean return of {np.mean(scores):.1f}")
