"""The logs of two mediocre, noisy players, as CSV files, and what those players score."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

NOISE = 0.2  # the share of random actions
ROWS = {"CartPole-v1": 20_000, "LunarLander-v3": 100_000}
QUIET_EPISODES = 100


@dataclass
class Options:
    """Write a log for each env, and its player's returns into offline-players.json."""

    output: Path = Path("runs/logs")
    """folder of the logs"""
    seed: int = 1
    results: Path = Path("runs/figures")
    """folder of offline-players.json"""


def rule(env: gym.Env, obs: np.ndarray) -> int:
    if env.spec and env.spec.id == "CartPole-v1":
        return int(obs[3] > 0)  # pushes the way that the pole is turning, wherever the pole and the cart are
    from gymnasium.envs.box2d.lunar_lander import heuristic

    misread = obs.copy()
    misread[3] *= 0.75  # Gymnasium's own pilot, who takes the lander to fall a quarter slower than it does
    return int(heuristic(env, misread))


def play(env: Any, noise: float, rng: np.random.Generator) -> Iterator[list[Any]]:
    """One episode's rows."""
    obs, _ = env.reset(seed=int(rng.integers(2**31)))
    terminated = truncated = False
    while not (terminated or truncated):
        action = int(rng.integers(env.action_space.n)) if rng.random() < noise else rule(env, obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        yield [*obs, action, float(reward), terminated, truncated]
        obs = next_obs


def mean_return(episodes: list[list[list[Any]]]) -> float:
    return sum(reward for episode in episodes for *_, reward, _, _ in episode) / len(episodes)


def write_log(env_id: str, options: Options) -> dict[str, float]:
    rng = np.random.default_rng(options.seed)
    with gym.make(env_id) as env:
        episodes: list[list[list[Any]]] = []
        while sum(map(len, episodes)) < ROWS[env_id]:
            episodes.append(list(play(env, NOISE, rng)))
        quiet = [list(play(env, 0, rng)) for _ in range(QUIET_EPISODES)]
        observed = [f"obs_{number}" for number in range(gym.spaces.flatdim(env.observation_space))]
    with open(options.output / f"{env_id}.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*observed, "action", "reward", "terminated", "truncated"])
        for episode in episodes:
            writer.writerows(episode)
    size = {"rows": sum(map(len, episodes)), "episodes": len(episodes)}
    return size | {"return": mean_return(episodes), "return_without_noise": mean_return(quiet)}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        options.output.mkdir(parents=True, exist_ok=True)
        players = {env_id: write_log(env_id, options) for env_id in ROWS}
        update_results(options.results / "offline-players.json", players)


if __name__ == "__main__":
    main()
