"""What `load_policy` gives: an agent that speaks in the env's own observations and actions."""

import copy
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_runtime.agents.batches import check_same_count, flags_of, length_of, one_each, rows_of, split
from dqn_vec_runtime.agents.raw import RawPolicy
from dqn_vec_runtime.agents.scoring import Rehearsed, rehearsed, used_masks
from dqn_vec_runtime.base.devices import in_float32, torch_threads
from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import BATCHED, Agent, Json, Make, Stacker
from dqn_vec_runtime.base.secrets import mask_text
from dqn_vec_runtime.envs.batched import arrays
from dqn_vec_runtime.envs.checking.boundary import boundary_of, seeded_layer
from dqn_vec_runtime.envs.spaces import conform
from dqn_vec_runtime.folder.identity import is_shipped
from dqn_vec_runtime.settings.values import in_this_process

LARGE_BATCH_WORK = 10**9  # observations times weights: some 20 ms on one core


class Memory(Protocol):
    """What an agent has besides, if it remembers."""

    previous_actions: np.ndarray

    def begin(self, num_envs: int) -> None: ...
    def remember(self, obs: np.ndarray, actions: np.ndarray) -> None: ...
    def forget(self, envs: np.ndarray) -> None: ...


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
            if rows_of(self.observation_space, boundary.given_obs):  # an undeclared axis would pass for a batch
                return conform(self.observation_space, boundary.given_obs), info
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
            terminated = "episode" in info  # the game may end while the next life starts
            score = self.boundary.earlier_ending.score if terminated else self.boundary.score
        if self.stack_frames:  # there, a step may be several frames
            reward = score - self.paid
            self.paid = score
        obs, info = self.look(frame, is_first=life_lost)
        return obs, reward, terminated, truncated, info


class Policy:
    """A trained agent: `policy(obs)` is its greedy action, both in the env's own terms, or a batch of each."""

    def __init__(self, agent: Agent, make: Make, stack_frames: Stacker | None) -> None:
        self.agent = agent
        self.args = agent.args
        self.unrehearsed_make = make
        self.stack_frames = stack_frames
        has_masks = used_masks(self.args)
        if has_masks is None:
            has_masks = self.make.findings.has_masks
        with closing(PolicyEnv(make(in_this_process(self.args), 0, 1, "scoring", None), stack_frames)) as env:
            self.reader = env  # closed, and kept for what it knows of the spaces
        self.actions = env.boundary.actions
        self.weight_count = sum(weight.numel() for weight in agent.q_network.parameters())
        self.has_our_encoding = is_shipped(Path(env.get_wrapper_attr("encode").__code__.co_filename))
        self.remembered: int | None = None  # how many episodes at once, if the agent has a memory
        if env.boundary.wants_masks is None:  # and it was never reset, so it has not seen whether there are any
            env.boundary.uses_masks |= has_masks

    @cached_property
    def make(self) -> Rehearsed:
        """A rehearsal takes longer than all else in loading, and only playing the env needs it."""
        with in_float32():
            return rehearsed(self.unrehearsed_make, in_this_process(self.args), together=False)

    @property
    def memory(self) -> Memory | None:
        return cast(Memory, self.agent) if hasattr(self.agent, "remember") else None

    def make_env(self, **env_kwargs: Any) -> PolicyEnv:
        """The env as it was trained on, with these arguments changed, such as `render_mode="human"`."""
        args = in_this_process(replace(self.args, env_kwargs=self.args.env_kwargs | env_kwargs))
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

    def rows(self, obs: Any) -> tuple[list[Any], bool]:
        """The observations that were given, and whether they came as a batch."""
        space: Any = self.reader.observation_space
        if self.is_board_and_mask(obs):
            masks = gym.spaces.MultiBinary(len(self.actions))
            space = gym.spaces.Dict(observation=space, action_mask=masks)
            obs = {key: obs[key] for key in space}
        return split(space, obs)

    def begin_memory(self, count: int) -> None:
        if self.memory:
            if self.remembered is None:
                self.memory.begin(count)
                self.remembered = count
            check_same_count(self.remembered, count)

    def encode_all(self, rows: list[Any]) -> np.ndarray:
        return np.array([self.encode(obs) for obs in rows])

    def encode_whole(self, obs: Any) -> np.ndarray | None:
        """The same for a batch of arrays, all at once. Anything unusual is left to be read row by row."""
        space = self.reader.observation_space
        if not (count := length_of(space, obs)):
            return None
        if self.stack_frames:
            return np.array(obs) if obs.dtype == np.uint8 else None
        if self.has_our_encoding and not self.reader.boundary.masks.in_obs:
            with suppress(arrays.Misfit):
                flat = arrays.flatten(space, obs, count)
                return arrays.as_grids(flat, space, seeded_layer(self.reader).axes)
        return None

    def has_plain_masks(self, masks: Any, count: int) -> bool:
        if masks is None:
            return not self.reader.boundary.uses_masks
        is_table = type(masks) is np.ndarray and masks.shape == (count, len(self.actions))
        if not (is_table and self.actions.is_single and masks.dtype.kind in "biu"):
            return False
        return bool(masks.min() >= 0 and (masks.max(1) == 1).all())

    def legal(self, obs: Any, mask: Any) -> np.ndarray:
        boundary = self.reader.boundary
        if mask is None and not boundary.uses_masks:
            return np.ones(len(self.actions), bool)
        if mask is None:
            if not (isinstance(obs, dict) and "action_mask" in obs):
                raise UserError('this policy was trained with masks; call policy(obs, info["action_mask"])')
            mask = obs["action_mask"]
            if boundary.masks.tap:  # it is stacked with the rest, and the newest is the last
                mask = np.asarray(mask)[-1]
        if not (legal := self.actions.legal(mask)).any():
            raise UserError("the mask has no legal action")
        return legal

    def q_values(self, obs: Any) -> np.ndarray:
        """One value for each action, legal or not, in the order of `policy.actions.table`. A memory stays as it is."""
        is_batch = True
        if (encoded := self.encode_whole(obs)) is None:
            rows, is_batch = self.rows(obs)
            encoded = self.encode_all(rows)
        self.begin_memory(len(encoded))
        with torch_threads(self.threads_for(encoded)):
            values = self.agent.q_values(torch.from_numpy(encoded).to(self.agent.device)).cpu().numpy()
        return values if is_batch else values[0]

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        if (encoded := self.encode_whole(obs)) is not None and self.has_plain_masks(mask, len(encoded)):
            return self.actions.own_batch(self.best(encoded, None if mask is None else mask > 0))
        rows, is_batch = self.rows(obs)
        actions = self.choose(rows, one_each(mask, len(rows), "masks") if is_batch else [mask])
        return np.array(actions) if is_batch else actions[0]

    def choose(self, rows: list[Any], masks: list[Any]) -> list[Any]:
        encoded, legal = self.encode_all(rows), None
        if self.reader.boundary.uses_masks or any(mask is not None for mask in masks):
            legal = np.stack([self.legal(obs, mask) for obs, mask in zip(rows, masks, strict=True)])
        return [self.actions.own(choice) for choice in self.best(encoded, legal)]

    def threads_for(self, encoded: np.ndarray) -> int:
        """The run's, unless the batch is large enough to repay waking all of the process's."""
        is_large = len(encoded) * self.weight_count >= LARGE_BATCH_WORK
        return 0 if is_large and "torch_threads" not in self.args.chosen else self.args.torch_threads

    def best(self, encoded: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        self.begin_memory(len(encoded))
        with torch_threads(self.threads_for(encoded)):
            choices = self.agent.greedy(encoded, legal)
            if self.memory:
                self.memory.remember(encoded, choices)
        return choices

    def reset(self, ended: Any = None) -> None:
        """A new episode begins: everywhere, or in those rows of the batch where `ended` is true."""
        if ended is None:
            self.remembered = None
        elif self.memory and self.remembered:
            self.memory.forget(flags_of(ended, self.remembered))

    def played(self, action: Any) -> None:
        """Tell a policy that remembers that its newest choice was overruled by this action, or batch of actions."""
        if self.memory and self.remembered:
            actions = np.reshape(action, (self.remembered, -1))
            self.memory.previous_actions = np.array([self.actions.index_of(own) for own in actions], np.int64)

    def raw(self) -> RawPolicy:
        """This policy for the env as it is without --wrappers, or an error that names the one in the way."""
        if self.stack_frames:
            raise UserError("dqn_vec_atari.py's own wrappers prepare its frames; take them from policy.make_env()")
        if self.args.wrappers and self.args.vector_env in BATCHED:
            names = mask_text(" ".join(self.args.wrappers))
            raise UserError(f"--wrappers {names} are of a whole batch of envs; apply them, and use the policy itself")
        twin = copy.copy(self)  # with a memory of its own
        twin.agent = copy.copy(self.agent)
        twin.reset()
        return RawPolicy(twin)
