"""Comparing an ONNX file with the policy that it was made from, on states that the policy meets."""

import copy
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from dqn_vec import UserError
from dqn_vec_extras.common.options import require

RANDOM_SHARE = 0.25  # of the actions, so that a policy that is stuck still sees several states
TOLERANCE = 1e-4  # as a share of the largest Q-value


class States(NamedTuple):
    observations: list[Any]
    masks: list[np.ndarray]  # empty for a policy that has none
    q_values: np.ndarray
    actions: np.ndarray


def play(policy: Any, steps: int) -> States:
    rng, game = np.random.default_rng(0), policy.reader.game
    observations, masks, q_values, actions = [], [], [], []
    with closing(policy.make_env()) as env:
        obs, info = env.reset()
        for _ in range(steps):
            mask, legal = None, np.ones(len(game.actions), bool)
            if game.uses_masks:
                offered = info["action_mask"]
                mask = np.array(np.hstack(offered) if isinstance(offered, list | tuple) else offered, bool).ravel()
                masks.append(mask)
                legal = game.read_mask(mask)
            observations.append(copy.deepcopy(obs))  # an env may reuse its array
            q_values.append(policy.q_values(obs))
            actions.append(action := policy(obs, mask))
            if rng.random() < RANDOM_SHARE:
                action = game.own_action(rng.choice(legal.nonzero()[0]))
            obs, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                obs, info = env.reset()
    return States(observations, masks, np.array(q_values), np.array(actions))


def compare(model: bytes, inputs: dict[str, np.ndarray], states: States, game: Any) -> tuple[float, int]:
    """The largest difference in a Q-value, and how many actions differ because two of them are all but tied."""
    session = require("onnxruntime", "export").InferenceSession(model, providers=["CPUExecutionProvider"])
    first, rest = (session.run(None, {name: values[rows] for name, values in inputs.items()})
                   for rows in (slice(1), slice(1, None)))  # fmt: skip
    actions, q_values = map(np.concatenate, zip(first, rest, strict=True))
    gap, allowed = np.abs(q_values - states.q_values).max(), TOLERANCE * max(1, np.abs(states.q_values).max())
    if not gap <= allowed:
        raise UserError(f"the exported Q-values differ from the network's by {gap:.3g}, so nothing was written; "
                        "a layer that draws random numbers, such as dropout, has this effect")  # fmt: skip
    ties = 0
    for exported, own, values in zip(actions, states.actions, states.q_values, strict=True):
        if abs(values[game.index_of(exported)] - values[game.index_of(own)]) > 2 * gap:
            raise UserError(f"the exported policy plays {exported} where the network plays {own}; nothing was written")
        ties += not np.array_equal(exported, own)
    return float(gap), ties
