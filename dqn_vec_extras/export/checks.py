"""Comparing an ONNX file with the policy that it was made from, on states that the policy meets."""

import copy
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from dqn_vec_extras.export.graph import STATE
from dqn_vec_runtime import Policy, UserError
from dqn_vec_runtime.public.envs import Actions, flat_mask

RANDOM_SHARE = 0.25  # of the actions, so that a policy that is stuck still sees several states
CHUNK = 256  # states that the file is given at once
TOLERANCE = 1e-4  # as a share of the largest Q-value


class States(NamedTuple):
    observations: list[Any]
    masks: list[np.ndarray]  # empty for a policy that has none
    q_values: np.ndarray
    actions: np.ndarray
    played: list[Any]  # the column of the action that the env then got, which may be a random one
    ended: list[bool]  # whether that ended the episode


def play(policy: Policy, steps: int) -> States:
    rng = np.random.default_rng(0)
    observations, masks, q_values, actions = [], [], [], []
    played, ended = [], []
    with closing(policy.make_env()) as env:
        obs, info = env.reset()
        for _ in range(steps):
            mask = None
            legal = np.ones(len(policy.actions), bool)
            if env.boundary.uses_masks:
                mask = flat_mask(info["action_mask"])
                masks.append(mask)
                legal = policy.actions.legal(mask)
            observations.append(copy.deepcopy(obs))  # an env may reuse its array
            q_values.append(policy.q_values(obs))
            action = policy(obs, mask)
            actions.append(action)
            if rng.random() < RANDOM_SHARE:
                action = policy.actions.own(policy.actions.random(rng, legal))
                policy.played(action)
            played.append(policy.actions.index_of(action))
            obs, _, terminated, truncated, info = env.step(action)
            ended.append(terminated or truncated)
            if ended[-1]:
                obs, info = env.reset()
                policy.reset()
    return States(observations, masks, np.array(q_values), np.array(actions), played, ended)


def carry_state(session: Any, inputs: dict[str, np.ndarray], states: States) -> None:
    """Fill in the state input, which is all zeros, with what the file itself gives from one step to the next."""
    for step in range(len(states.played) - 1):
        if not states.ended[step]:
            [[state]] = session.run(["next_state"], {name: values[step : step + 1] for name, values in inputs.items()})
            state[-np.size(states.played[step]) :] = 1 + states.played[step]
            inputs[STATE][step + 1] = state


def compare(session: Any, inputs: dict[str, np.ndarray], states: States, choices: Actions) -> tuple[float, int]:
    """The largest difference in a Q-value, and how many actions differ because two of them are all but tied."""
    chunks = [slice(1), *(slice(start, start + CHUNK) for start in range(1, len(states.actions), CHUNK))]
    feeds = ({name: values[rows] for name, values in inputs.items()} for rows in chunks)
    outputs = [session.run(["action", "q_values"], feed) for feed in feeds]
    actions, q_values = map(np.concatenate, zip(*outputs, strict=True))
    gap = np.abs(q_values - states.q_values).max()
    allowed = TOLERANCE * max(1, np.abs(states.q_values).max())
    if not gap <= allowed:
        raise UserError(f"the exported Q-values differ from the network's by {gap:.3g}, so nothing was written; "
                        "a layer that draws random numbers even in eval() mode has this effect")  # fmt: skip
    ties = 0
    for exported, own, values in zip(actions, states.actions, states.q_values, strict=True):
        if np.abs(values[choices.index_of(exported)] - values[choices.index_of(own)]).max() > 2 * gap:
            cause = f"the file would play {exported}, the best Q-value's action, where the agent plays {own}"
            way = "an edited `greedy` is not exported, so move its rule into the network's `forward`"
            raise UserError(f"{cause}, and nothing was written; {way}")
        ties += not np.array_equal(exported, own)
    return float(gap), ties
