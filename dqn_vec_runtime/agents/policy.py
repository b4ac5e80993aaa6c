"""What `load_policy` gives: an agent that speaks in the env's own observations and actions."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.envs.checked import boundary_of
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import Agent, Json, Make

Stacker = Callable[[np.ndarray | None, np.ndarray, np.ndarray], np.ndarray]


class PolicyEnv(gym.Wrapper):
    """An env's own observations (stacks, if frames are stacked), actions and rewards, with one episode a game.
    Resets with no seed play evaluation's episodes, in order."""

    def __init__(self, env: gym.Env, stack_frames: Stacker | None) -> None:
        super().__init__(env)
        self.boundary, self.stack_frames = boundary_of(env), stack_frames
        self.action_space = self.boundary.env.action_space
        self.observation_space = self.boundary.env.observation_space
        if stack_frames:
            frames = np.zeros((1, *(env.observation_space.shape or ())), np.uint8)
            self.stacks = stack_frames(None, frames, np.ones(1, bool))
            self.observation_space = gym.spaces.Box(0, 255, self.stacks.shape[1:], np.uint8)

    def look(self, frame: np.ndarray, is_first: bool) -> tuple[Any, Json]:
        boundary = self.boundary
        info = dict(boundary.given_info or {})
        if boundary.uses_masks and not boundary.over:
            info["action_mask"] = boundary.offered_mask()
        if not self.stack_frames:
            return boundary.given_obs, info
        self.stacks = self.stack_frames(self.stacks, frame[None], np.array([is_first]))
        return self.stacks[0], info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        self.paid = 0.0
        self.boundary.was_seeded &= seed is None  # a seed of the caller's always reaches the env
        frame, _ = self.env.reset(seed=seed, options=options)
        return self.look(frame, is_first=True)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        frame, _, terminated, truncated, _ = self.env.step(self.boundary.actions.index_of(action))
        reward, score = self.boundary.own_reward, self.boundary.score
        life_lost = terminated and not (truncated or self.boundary.over)
        if life_lost:
            frame, info = self.env.reset()
            finished = info["dqn_vec_finished"]  # the game may end while the next life starts
            terminated = bool(finished)
            score = finished[0] if finished else self.boundary.score
        if self.stack_frames:  # there, a step may be several frames
            reward = score - self.paid
            self.paid = score
        obs, info = self.look(frame, is_first=life_lost)
        return obs, reward, terminated, truncated, info


class Policy:
    """A trained agent: `policy(obs)` is its greedy action, both in the env's own terms."""

    def __init__(self, agent: Agent, make: Make, stack_frames: Stacker | None, has_masks: bool) -> None:
        self.agent, self.args, self.make, self.stack_frames = agent, agent.args, make, stack_frames
        with closing(self.make_env()) as env:
            self.reader = env  # closed, and kept for what it knows of the spaces
        self.actions = env.boundary.actions
        if env.boundary.wants_masks is None:  # and it was never reset, so it has not seen whether there are any
            env.boundary.uses_masks |= has_masks

    def make_env(self, **env_kwargs: Any) -> PolicyEnv:
        """The env as it was trained on, with these arguments changed, such as `render_mode="human"`."""
        args = replace(self.args, env_kwargs=self.args.env_kwargs | env_kwargs)
        return PolicyEnv(self.make(args, 0, 1, "scoring", None), self.stack_frames)

    def is_board_and_mask(self, obs: Any) -> bool:
        """As PettingZoo's own game gives it, where the agent was trained on the board alone."""
        takes_it_whole = self.reader.boundary.masks.in_obs
        return not takes_it_whole and isinstance(obs, dict) and {"observation", "action_mask"} <= obs.keys()

    def encode(self, obs: Any) -> np.ndarray:
        """The network's input for one observation."""
        if self.is_board_and_mask(obs):
            obs = obs["observation"]
        if not self.stack_frames:
            return self.reader.get_wrapper_attr("encode")(self.reader.boundary.read_obs(obs))
        if (obs := np.array(obs)) not in self.reader.observation_space:
            wanted = f"{self.reader.observation_space}, as policy.make_env() gives"
            raise UserError(f"this policy takes {wanted}, and not {obs.dtype} of shape {obs.shape}")
        return obs

    def q_values(self, obs: Any) -> np.ndarray:
        """One value for each action, legal or not, in the order of `policy.actions.table`."""
        batch = torch.from_numpy(self.encode(obs)[None]).to(self.agent.device)
        return self.agent.q_values(batch)[0].cpu().numpy()

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        boundary, encoded = self.reader.boundary, self.encode(obs)
        if mask is None and boundary.uses_masks:
            if not (isinstance(obs, dict) and "action_mask" in obs):
                raise UserError('this policy was trained with masks; call policy(obs, info["action_mask"])')
            mask = obs["action_mask"]
            if boundary.masks.tap:  # it is stacked with the rest, and the newest is the last
                mask = np.asarray(mask)[-1]
        legal = None if mask is None else self.actions.legal(mask)[None]
        if legal is not None and not legal.any():
            raise UserError("the mask has no legal action")
        return self.actions.own(self.agent.greedy(encoded[None], legal)[0])
