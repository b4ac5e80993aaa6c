"""Statistics of one method's scores on several envs, with stratified bootstrap intervals.

Every env counts the same, however many runs it has. So each run has a weight, and a resample is only another set
of weights: how often each run was drawn. A statistic gives one value for each set.
"""

from typing import Any, NamedTuple

import numpy as np

from dqn_vec_extras.report.intervals import RESAMPLES

Scores = list[np.ndarray]  # for each env, its runs' scores


class Estimate(NamedTuple):
    centre: Any
    low: Any
    high: Any


class Weights(NamedTuple):
    """Row 0 is the data as it is, and each further row is a resample. Every row sums to 1."""

    envs: np.ndarray
    runs: list[np.ndarray]  # within each env

    def pooled(self) -> np.ndarray:
        return np.hstack([self.envs[:, [env]] * runs for env, runs in enumerate(self.runs)])


def resampled(count: int, rng: np.random.Generator) -> np.ndarray:
    even = np.full(count, 1 / count)
    return np.vstack([even, rng.multinomial(count, even, RESAMPLES) / count])


def has_a_lone_run(scores: Scores) -> bool:
    return any(len(runs) == 1 for runs in scores)


def draw_weights(scores: Scores, seed: int = 0, envs_too: bool = False) -> Weights:
    """Runs are redrawn within each env. A lone run would always draw itself, so then the envs are redrawn too."""
    rng = np.random.default_rng(seed)
    envs = resampled(len(scores), rng)
    if not (envs_too or has_a_lone_run(scores)):
        envs[1:] = envs[0]
    return Weights(envs, [resampled(len(runs), rng) for runs in scores])


def estimate(values: np.ndarray) -> Estimate:
    """From a statistic's value for each row of weights: the data's own, and the 95% percentile interval."""
    return Estimate(values[0], *np.percentile(values[1:], [2.5, 97.5], axis=0))


def trimmed_mean(values: np.ndarray, weights: np.ndarray, cut: float) -> np.ndarray:
    """For each row of weights: the mean, without `cut` of the weight at the low end and as much at the high end."""
    values = np.atleast_2d(values)
    order = values.argsort(axis=1)
    up_to = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    kept = np.diff(up_to.clip(cut, 1 - cut), axis=1, prepend=cut)
    return (kept * np.take_along_axis(values, order, axis=1)).sum(axis=1) / (1 - 2 * cut)


def env_means(scores: Scores, weights: Weights) -> np.ndarray:
    return np.column_stack([shares @ runs for shares, runs in zip(weights.runs, scores, strict=True)])


def iqm(scores: Scores, weights: Weights) -> np.ndarray:
    """Of all runs. As in rliable, the quarter that is cut from each end is rounded down to whole runs."""
    runs = np.concatenate(scores)
    return trimmed_mean(runs, weights.pooled(), cut=len(runs) // 4 / len(runs))


def mean(scores: Scores, weights: Weights) -> np.ndarray:
    return weights.pooled() @ np.concatenate(scores)


def median(scores: Scores, weights: Weights) -> np.ndarray:
    """Of the envs' means: all are cut but the middle one or two."""
    return trimmed_mean(env_means(scores, weights), weights.envs, cut=(len(scores) - 1) // 2 / len(scores))


def optimality_gap(scores: Scores, weights: Weights) -> np.ndarray:
    """How far a run falls short of 1, on average. One that passes 1 makes up for no other."""
    return weights.pooled() @ np.maximum(0, 1 - np.concatenate(scores))


STATISTICS = {"iqm": iqm, "mean": mean, "median": median, "optimality_gap": optimality_gap}


def aggregates(scores: Scores) -> dict[str, Estimate]:
    weights = draw_weights(scores)
    return {name: estimate(statistic(scores, weights)) for name, statistic in STATISTICS.items()}


def profile(scores: Scores, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold."""
    is_above = np.concatenate(scores)[:, None] > thresholds
    return estimate(draw_weights(scores).pooled() @ is_above)


def iqm_curve(curves: Scores) -> Estimate:
    """From an array for each env, with a row for each run and a column for each point of training."""
    weights = draw_weights(curves)
    points = range(curves[0].shape[1])
    return estimate(np.column_stack([iqm([runs[:, point] for runs in curves], weights) for point in points]))


def probability_of_improvement(ours: Scores, theirs: Scores) -> Estimate:
    """That a run of ours beats one of theirs, on an env picked at random. A tie counts half."""
    our_weights = draw_weights(ours, envs_too=has_a_lone_run(theirs))
    their_weights = draw_weights(theirs, seed=1)
    chances = []
    for env in range(len(ours)):
        wins = (1 + np.sign(ours[env][:, None] - theirs[env])) / 2
        chances.append((our_weights.runs[env] @ wins * their_weights.runs[env]).sum(axis=1))
    return estimate((our_weights.envs * np.column_stack(chances)).sum(axis=1))
