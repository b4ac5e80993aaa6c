"""An env whose true Q-values are known, and what each way of missing them points to."""

from enum import IntEnum
from typing import Any

import gymnasium as gym
import numpy as np

GAMMA = 0.6
TOLERANCE = 0.15


class State(IntEnum):
    FIRST = 0  # action 1 pays 0 and action 0 pays -1; both lead to SECOND
    SECOND = 1  # action 0 pays 1 and action 1 pays -1; both terminate
    ENDS = 2  # pays 1 and terminates, with its own observation as the final one
    LOOPS = 3  # pays 1 and would go on so for ever, but a time limit cuts it off


TRUE_VALUES = {State.FIRST: GAMMA, State.SECOND: 1.0, State.ENDS: 1.0, State.LOOPS: 1 / (1 - GAMMA)}


class Probe(gym.Env):
    """Each state lights a quarter of the observation. An n-step return counts the action that was played in SECOND,
    not the best, so with `n_step` both pay 1 there."""

    def __init__(self, shape: list[int], pixels: bool, n_step: bool) -> None:
        self.bright, self.n_step = (255 if pixels else 1), n_step
        self.observation_space = gym.spaces.Box(0, self.bright, tuple(shape), np.uint8 if pixels else np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self.state = State.FIRST

    def observe(self) -> np.ndarray:
        obs = np.zeros(self.observation_space.shape or (), self.observation_space.dtype)
        np.array_split(obs.reshape(-1), len(State))[self.state][:] = self.bright
        return obs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = State(self.np_random.choice([State.FIRST, State.ENDS, State.LOOPS]))
        return self.observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.state == State.FIRST:
            self.state = State.SECOND
            return self.observe(), 0.0 if action == 1 else -1.0, False, False, {}
        is_mistake = self.state == State.SECOND and action == 1 and not self.n_step
        is_cut_off = self.state == State.LOOPS
        return self.observe(), -1.0 if is_mistake else 1.0, not is_cut_off, is_cut_off, {}


def fault_in(q_values: dict[State, np.ndarray]) -> str | None:
    """Only the best action's value is judged, since --action-gap lowers the other's on purpose."""
    values = {state: float(q.max()) for state, q in q_values.items()}
    wrong = [state for state in State if not abs(values[state] - TRUE_VALUES[state]) <= TOLERANCE]

    def missed(state: State, what: str) -> str:
        return f"{what} is worth {TRUE_VALUES[state]:.2f}, and {values[state]:.2f} was learned"

    if State.ENDS in wrong and values[State.ENDS] > 1.5:
        where = "Look at the target in Agent.loss, and `discounts` in the replay: after `terminated` they must be 0"
        return f"{missed(State.ENDS, 'a last step that pays 1')}, so it bootstraps through a termination. {where}"
    if wrong_end := [state for state in (State.ENDS, State.SECOND) if state in wrong]:
        where = "Look at the loss, the optimizer, and which reward and action the replay gives with an observation"
        return f"{missed(wrong_end[0], 'a last step that pays 1')}. {where}"
    if State.FIRST in wrong:
        where = "Look at the target in Agent.loss (the best next action, and the discount) and at Agent.sync_target"
        return f"{missed(State.FIRST, 'the step before one that pays 1')}. {where}"
    if q_values[State.FIRST].argmax() != 1:
        return "the worse of two actions has the higher value. Look at which action's value Agent.loss moves"
    if State.LOOPS in wrong and abs(values[State.LOOPS] - 1) < 2 * TOLERANCE:
        where = "Only `terminated` may stop the bootstrap, not `done`: look at the replay's `add` and `look_ahead`"
        return f"{missed(State.LOOPS, 'a step at a time limit')}, so a time limit counts as the end. {where}"
    if State.LOOPS in wrong:
        where = "Look at `next_obs` in Envs.step, which must be the final observation, and at where n-step returns stop"
        return f"{missed(State.LOOPS, 'a step at a time limit')}. {where}"
    return None
