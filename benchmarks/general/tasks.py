"""The tasks. Those that are kept out played no part in tuning the preset."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.general import envs

OURS = "benchmarks.general.envs"
THRESHOLD = "Gymnasium's reward threshold"
IMAGE_ONLY = ("minigrid.wrappers:ImgObsWrapper",)


@dataclass(frozen=True)
class Task:
    env_id: str
    steps: int
    episodes: int  # in the evaluation
    good: float | Callable[[Any, Any], int]  # a score, or a rule that takes the bare env and an observation
    source: str
    more: dict[str, Any] = field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        return {"env_id": self.env_id, "total_timesteps": self.steps, "eval_episodes": self.episodes} | self.more


def bsuite(name: str, scale: float) -> dict[str, Any]:
    return {"env_kwargs": {"name": name, "scale": scale}}


TUNED_ON = {
    "CartPole": Task("CartPole-v1", 50_000, 20, 475, THRESHOLD),
    "Acrobot": Task("Acrobot-v1", 50_000, 20, -100, THRESHOLD),
    "MountainCar": Task("MountainCar-v0", 100_000, 50, -110, THRESHOLD),
    "LunarLander": Task("LunarLander-v3", 100_000, 50, 200, THRESHOLD),
    "Taxi": Task("Taxi-v4", 50_000, 100, 8, THRESHOLD),
    "FrozenLake": Task("FrozenLake-v1", 50_000, 500, 0.7, THRESHOLD),
    "Pendulum": Task(
        "Pendulum-v1", 50_000, 100, -157, "the RL Zoo's SAC", more={"wrappers": ("DiscretizeAction(bins=9)",)}
    ),
    "DoorKey": Task(
        "minigrid:MiniGrid-DoorKey-5x5-v0",
        50_000,
        24,
        envs.shortest_way,
        "shortest ways",
        more={"wrappers": IMAGE_ONLY},
    ),
    "Catch x 0.001": Task(f"{OURS}:Bsuite", 20_000, 200, 0.001, "every ball caught", more=bsuite("catch", 0.001)),
    "Deadlines": Task(f"{OURS}:Deadlines", 60_000, 1000, envs.own_rule, "the apparent-tardiness-cost rule"),
    "Warehouse": Task(
        f"{OURS}:Warehouse", 40_000, 8, envs.own_rule, "an order-up-to rule", more={"eval_max_steps": 700}
    ),
    "Pricing": Task(f"{OURS}:Pricing", 30_000, 2000, envs.own_rule, "the best price"),
}
KEPT_OUT = {
    "Blackjack": Task("Blackjack-v1", 50_000, 5000, envs.basic_strategy, "basic strategy"),
    "CliffWalking": Task(
        "CliffWalking-v1", 30_000, 8, -13, "the shortest way", more={"env_kwargs": {"max_episode_steps": 200}}
    ),
    "MountainCarContinuous": Task(
        "MountainCarContinuous-v0", 50_000, 16, 90, THRESHOLD, more={"wrappers": ("DiscretizeAction(bins=5)",)}
    ),
    "LavaGap": Task(
        "minigrid:MiniGrid-LavaGapS5-v0", 50_000, 24, envs.shortest_way, "shortest ways", more={"wrappers": IMAGE_ONLY}
    ),
    "Flappy Bird": Task(
        "flappy_bird_gymnasium:FlappyBird-v0",
        100_000,
        50,
        49.1,
        "passing all ten pipes",
        more={"env_kwargs": {"use_lidar": False, "score_limit": 10}},
    ),
    "bsuite cartpole x 1,000": Task(
        f"{OURS}:Bsuite", 50_000, 16, 1_001_000, "upright throughout", more=bsuite("cartpole", 1000)
    ),
}
TASKS = TUNED_ON | KEPT_OUT
