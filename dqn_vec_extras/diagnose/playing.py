"""Playing a few episodes through the script's own `Envs`, so that inputs and rewards are those that it learns from."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from dqn_vec_extras.diagnose.subject import Subject
from dqn_vec_runtime import Policy
from dqn_vec_runtime.public.envs import Actions, Branches, rehearsed
from dqn_vec_runtime.public.settings import in_this_process
from dqn_vec_runtime.public.system import seeded_globals

FEWEST_EPISODES, MOST_EPISODES = 10, 200
ENOUGH_STEPS = 2_000  # short episodes are cheap and their returns noisy, so more of them are played


class Trajectory(NamedTuple):
    """An episode as learning sees it, which in Atari's games is one life."""

    rewards: np.ndarray
    predicted: np.ndarray  # the value of the best legal action at each step; none for a random player
    terminated: bool

    def earned(self, gamma: float) -> np.ndarray:
        """The discounted return from each step on. Past a time limit, the mean reward is taken to go on."""
        later = 0.0 if self.terminated or gamma == 1 else self.rewards.mean() / (1 - gamma)
        returns = np.zeros(len(self.rewards))
        for step in reversed(range(len(returns))):
            later = returns[step] = self.rewards[step] + gamma * later
        return returns

    def unseen_share(self, gamma: float) -> np.ndarray:
        """The weight that all past a time limit has in each of those returns."""
        return gamma ** np.arange(len(self.rewards), 0, -1) * (not self.terminated)


@dataclass
class Play:
    space: Any  # of the observations, before they are flattened
    num_actions: int
    scores: list[float] = field(default_factory=list)  # the env's own returns
    trajectories: list[Trajectory] = field(default_factory=list)
    choices: list[int] = field(default_factory=list)  # the best action, wherever more than one was legal
    was_capped: bool = False  # so its scores cannot be compared with those of training
    lowest: Any = np.inf  # of each of the network's inputs
    highest: Any = -np.inf

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return float(np.std(self.scores) / np.sqrt(len(self.scores)))

    @property
    def rewards(self) -> np.ndarray:
        return np.concatenate([trajectory.rewards for trajectory in self.trajectories])

    @property
    def predicted(self) -> np.ndarray:
        return np.concatenate([trajectory.predicted for trajectory in self.trajectories])

    def earned(self, gamma: float) -> np.ndarray:
        return np.concatenate([trajectory.earned(gamma) for trajectory in self.trajectories])

    def is_enough(self, episodes: int | None) -> bool:
        if episodes:
            return len(self.scores) >= episodes
        steps = sum(len(trajectory.rewards) for trajectory in self.trajectories)
        return len(self.scores) >= (FEWEST_EPISODES if steps >= ENOUGH_STEPS else MOST_EPISODES)


class Player:
    """A policy as it is evaluated, or with none a random player. It adds what it meets to `play`."""

    def __init__(self, policy: Policy | None, seed: int, play: Play) -> None:
        self.policy, self.play = policy, play
        self.rng = np.random.default_rng(seed)
        self.memory = policy.memory if policy else None
        if self.memory:
            self.memory.begin(1)

    def choose(self, envs: Any) -> tuple[Any, float | None]:
        """An action, and the value of the best one. With --branching, that is the mean over its parts."""
        legal = np.ones(envs.num_actions, bool) if envs.mask is None else envs.mask[0]
        space = envs.vector.single_action_space
        actions = (Branches if space.shape else Actions)(space, "")
        random_action = actions.random(self.rng, legal)
        if not self.policy:
            return random_action, None
        agent = self.policy.agent
        values = agent.q_values(torch.from_numpy(envs.obs).to(agent.device))[0].cpu().numpy()
        best = actions.best(values, legal)
        if legal.sum() > np.size(best):
            self.play.choices += np.ravel(best).tolist()
        explores = self.rng.random() < self.policy.args.eval_epsilon
        factor = float(agent.reward_factor()) if agent.args.normalize_rewards else 1.0  # type: ignore[attr-defined]
        return random_action if explores else best, float(np.mean(values[best])) / factor

    def play_trajectory(self, envs: Any) -> None:
        play = self.play
        rewards, predicted = [], []
        while True:
            play.lowest = np.minimum(play.lowest, envs.obs[0])
            play.highest = np.maximum(play.highest, envs.obs[0])
            action, value = self.choose(envs)
            step = envs.step(np.array([action]))
            rewards.append(step.rewards[0])
            if value is not None:
                predicted.append(value)
            if self.memory:
                self.memory.remember(step.obs, step.actions)
                self.memory.forget(step.done)
            if step.done[0]:
                break
        play.trajectories.append(Trajectory(np.array(rewards, float), np.array(predicted), bool(step.terminated[0])))
        for episode in step.finished.values():
            play.scores.append(episode.score)
            play.was_capped |= episode.capped


def play(subject: Subject, policy: Policy | None, episodes: int | None, max_steps: int) -> Play:
    """Every player gets the same episodes, which are the first of the evaluation's."""
    cap = min(subject.args.eval_max_steps or max_steps, max_steps)
    args = in_this_process(replace(subject.args, num_envs=1, eval_max_steps=cap))
    make = policy.make if policy else rehearsed(subject.script.make_env, args, together=False)
    with seeded_globals(args.seed), closing(subject.script.make_envs(args, None, "scoring", make)) as envs:
        envs.reset()
        player = Player(policy, args.seed, Play(envs.vector.metadata.get("observation_space"), envs.num_actions))
        while not player.play.is_enough(episodes):
            player.play_trajectory(envs)
    return player.play
