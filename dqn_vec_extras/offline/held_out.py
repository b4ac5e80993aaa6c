"""How well an agent fits the episodes of the log that it has not learned from."""

import copy

import numpy as np
import torch

from dqn_vec import Agent, only_legal
from dqn_vec_extras.offline.learners import Cloner
from dqn_vec_extras.offline.replay import LogReplay

BLOCK = 2048  # transitions that the network is given at once


@torch.no_grad()
def measure(agent: Agent, replay: LogReplay, ids: np.ndarray) -> dict[str, float]:
    """The mean absolute TD error, and the share of steps in which the greedy action is the logged one."""
    if not len(ids):
        return {}
    own_target = copy.copy(agent)  # so that the error does not jump at each sync
    own_target.target_network = agent.q_network
    td_errors = agreements = 0.0
    for start in range(0, len(ids), BLOCK):
        batch = replay.gather(ids[start : start + BLOCK])
        if agent.args.normalize_rewards:
            batch = batch._replace(returns=batch.returns * agent.reward_factor())
        _, metrics = Agent.loss(own_target, batch)
        td_errors += metrics["losses/td_errors"].abs().sum().item()
        greedy = only_legal(agent.q_network(batch.obs), batch.mask).argmax(1)
        agreements += (greedy == batch.actions).sum().item()
    if isinstance(agent, Cloner):  # its outputs are no values
        return {"agreement": agreements / len(ids)}
    return {"td_error": td_errors / len(ids), "agreement": agreements / len(ids)}


def describe(figures: dict[str, float], transitions: int) -> str:
    words = " ".join(f"held_out_{name}={value:.3g}" for name, value in figures.items())
    return f"{words} (over {transitions:,} transitions; this is a fit to the log, and not a return)"
