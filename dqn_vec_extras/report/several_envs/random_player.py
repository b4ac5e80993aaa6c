"""A random player's return on an env, for which an older run or another tool's has no figure."""

from contextlib import closing

import gymnasium as gym
import numpy as np

from dqn_vec_extras.report.records import Record

EPISODES = 50


def is_as_registered(run: Record, time_limit: int) -> bool:
    changes = ("env_kwargs", "wrappers", "eval_env_kwargs", "eval_wrappers")
    cap = run.settings.get("eval_max_steps") or time_limit
    return not any(map(run.settings.get, changes)) and int(cap) >= time_limit


def play_episode(env: gym.Env, seed: int, uses_masks: bool) -> float:
    _, info = env.reset(seed=seed)
    score, done = 0.0, False
    while not done:
        mask = info.get("action_mask") if uses_masks else None
        _, reward, terminated, truncated, info = env.step(env.action_space.sample(mask))
        score += float(reward)
        done = terminated or truncated
    return score


def play_at_random(env_id: str, runs: list[Record]) -> float | None:
    """Only Gymnasium's own envs are played, as they are registered: a report runs no code that a run names."""
    spec = gym.registry.get(env_id)
    if not (spec and str(spec.entry_point).startswith("gymnasium.envs.") and spec.max_episode_steps):
        return None
    if not all(is_as_registered(run, spec.max_episode_steps) for run in runs):
        return None
    try:
        env = gym.make(spec)
    except (gym.error.Error, ImportError):  # such as for want of Box2D
        return None
    with closing(env):
        if not isinstance(env.action_space, gym.spaces.Discrete):
            return None
        env.action_space.seed(0)
        uses_masks = any(run.summary.get("used_masks") for run in runs)
        return float(np.mean([play_episode(env, seed, uses_masks) for seed in range(EPISODES)]))
