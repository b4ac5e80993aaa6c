"""All that is known of a run: its logs, and how its networks and a random player do."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dqn_vec_extras.diagnose.playing import Play, play
from dqn_vec_extras.diagnose.subject import Subject
from dqn_vec_extras.report.records import read_all_events
from dqn_vec_runtime import UserError

RETURNS, LENGTHS, REWARD_PER_STEP = "charts/episodic_return", "charts/episodic_length", "charts/reward_per_step"
EVALUATIONS, VALUES, LOSS = "eval/episodic_return", "losses/q_values", "losses/td_loss"
STRETCHES, FEWEST_IN_A_STRETCH = 20, 10  # into which the training episodes are cut, to be averaged


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray


class Logs:
    """All there is of a run that has no env to play in."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.args = subject, subject.args
        self.scalars = read_all_events(subject.folder)[0]
        if VALUES in self.scalars:  # in the units of the rewards
            steps, values, times = self.scalars[VALUES]
            self.scalars[VALUES] = (steps, values / subject.reward_factor, times)
        self.step = int(max([subject.network_step() or 0, *(steps[-1] for steps, _, _ in self.scalars.values())]))

    def curve(self, tag: str) -> Curve:
        """Empty if the run did not log it."""
        return Curve(*self.scalars[tag][:2]) if tag in self.scalars else Curve(np.empty(0), np.empty(0))

    def stretches(self) -> list[Curve]:
        """The training episodes, cut by step into parts that each have enough of them for a mean."""
        steps, returns = self.curve(RETURNS)
        parts, start = [], 0
        for end in np.searchsorted(steps, np.linspace(0, self.step, STRETCHES + 1)[1:], side="right"):
            if end - start >= FEWEST_IN_A_STRETCH:
                parts.append(Curve(steps[start:end], returns[start:end]))
                start = end
        return parts


class Evidence(Logs):
    def __init__(self, subject: Subject, episodes: int | None, max_steps: int) -> None:
        super().__init__(subject)
        self.policy = subject.load(subject.folder) if subject.has_network else None
        self.random = play(subject, None, episodes, max_steps)
        self.agent = play(subject, self.policy, episodes, max_steps) if self.policy else None
        self.plays = [self.random, self.agent] if self.agent else [self.random]
        is_as_evaluated = episodes is None and not (subject.typed or subject.has_evaluation_env)
        self.has_own_scores = bool(self.agent) and is_as_evaluated and subject.summary.get("random_return") is not None
        self.random_return = subject.summary["random_return"] if self.has_own_scores else self.random.mean
        self.earlier: dict[Path, Play] = {}
        could_be_much_worse = self.progress < 0.5
        for path in subject.earlier_networks() if could_be_much_worse else ():
            with suppress(UserError):  # a live run may have pruned it just now
                self.earlier[path] = play(subject, subject.load(path), episodes, max_steps)

    def input_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value that each of the network's inputs had."""
        lowest = np.min([played.lowest for played in self.plays], 0)
        highest = np.max([played.highest for played in self.plays], 0)
        return lowest.ravel(), highest.ravel()

    @property
    def horizon(self) -> float:
        """The steps over which a reward loses about two thirds of its weight."""
        return 1 / (1 - self.args.gamma) if self.args.gamma < 1 else math.inf

    @property
    def rewards(self) -> np.ndarray:
        return np.concatenate([played.rewards for played in self.plays])

    @property
    def largest_earned(self) -> float:
        return max(np.abs(played.earned(self.args.gamma)).max() for played in self.plays)

    @property
    def best_played(self) -> float:
        return max(max(played.scores) for played in self.plays)

    @property
    def beats_random(self) -> bool:
        return self.agent is not None and is_clearly_above(self.agent, self.random)

    @property
    def progress(self) -> float:
        """The share of the way that the agent has come, from the random player to the best episode of anyone's."""
        if not (self.agent and self.beats_random):
            return 0.0
        best = self.curve(RETURNS).values.max(initial=self.best_played)
        return (self.agent.mean - self.random.mean) / (best - self.random.mean)


def is_clearly_above(first: Play, second: Play) -> bool:
    return first.mean - second.mean > 2 * math.hypot(first.error, second.error)
