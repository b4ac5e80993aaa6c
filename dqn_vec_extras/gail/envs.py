"""The envs of a GAIL run, whose observations end in a style code when there are several."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import dqn_vec
from dqn_vec import Purpose
from dqn_vec_extras.gail.settings import Args


class CodedEnv(dqn_vec.SeededEnv):
    """Appends a one-hot style code to the observations. Evaluation episode k has the code k % codes."""

    def __init__(self, env: gym.Env, args: Args, index: int, num_envs: int, purpose: Purpose) -> None:
        super().__init__(env, args, index, num_envs, purpose)
        self.is_training = purpose == "training"
        self.codes = np.eye(args.codes, dtype=np.float32)
        self.fixed_code = None if self.is_training else args.code
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(self.space) + args.codes,))

    def encode(self, obs: Any) -> np.ndarray:
        episode = self.next_episode - self.num_envs
        # In training each env goes through all codes, or a code could be told from the env's share of the scenarios.
        turn = sum(divmod(episode, self.num_envs)) if self.is_training else episode
        code = turn % len(self.codes) if self.fixed_code is None else self.fixed_code
        return np.concatenate([super().encode(obs), self.codes[code]])


def make_env(args: Args, index: int, num_envs: int, purpose: Purpose, video_dir: Path | None) -> gym.Env:
    wrapper = CodedEnv if args.codes > 1 else dqn_vec.SeededEnv
    return wrapper(dqn_vec.support.load_env(args, video_dir), args, index, num_envs, purpose)
