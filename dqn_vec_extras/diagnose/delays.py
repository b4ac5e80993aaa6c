"""How many steps lie between the start of an effort and the reward for it."""

import numpy as np

from dqn_vec_extras.diagnose.evidence import LENGTHS, RETURNS, Evidence
from dqn_vec_extras.diagnose.playing import Trajectory


def surprises(trajectory: Trajectory, usual: float) -> np.ndarray:
    """How far each reward is from the usual one. A termination counts too, since it ends the usual ones."""
    sizes = np.abs(trajectory.rewards - usual)
    if trajectory.terminated:
        sizes[-1] = max(sizes[-1], abs(usual))
    return sizes


def way_in_training(evidence: Evidence) -> float | None:
    """The shortest of the training episodes that ended early with a prize which no player has reached here."""
    returns, lengths = evidence.curve(RETURNS).values, evidence.curve(LENGTHS).values
    if not len(returns) or returns.max() <= evidence.best_played:
        return None
    shortest = lengths[returns > (evidence.best_played + returns.max()) / 2].min()
    return float(shortest) if shortest < lengths.max() else None


def way_to_reward(evidence: Evidence) -> float | None:
    """On the short side, since a poor player takes a long way round. None if no reward stands out."""
    usual = float(np.median(evidence.rewards))
    sizes = [surprises(trajectory, usual) for played in evidence.plays for trajectory in played.trajectories]
    pays_only_at_the_end = usual <= 0 and not any(size[:-1].any() for size in sizes)
    if pays_only_at_the_end and (way := way_in_training(evidence)):
        return way
    if not (largest := max(size.max() for size in sizes)):
        return None
    waits = [np.diff(np.flatnonzero(size >= largest / 2), prepend=-1) for size in sizes]
    return float(np.quantile(np.concatenate(waits), 0.25))
