"""From a batch's observations to the arrays and masks that a script's own envs would have given."""

from contextlib import closing
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import AnyScript
from dqn_vec_runtime.envs.batched import arrays
from dqn_vec_runtime.envs.batched.loading import frame_size_of
from dqn_vec_runtime.envs.checking.boundary import CheckedEnv, boundary_of, seeded_layer
from dqn_vec_runtime.envs.checking.masks import KEY
from dqn_vec_runtime.envs.checking.rehearsal import Factory
from dqn_vec_runtime.envs.loading.wrappers import layers_of
from dqn_vec_runtime.envs.resuming.episodes import describe_env

STEPS = 8  # in which the script's own env is compared with the reader


class Reader:
    """It learns the spaces from the script's own env round a batch of one, and makes sure that it agrees with that."""

    def __init__(self, factory: Factory, args: Any, script: AnyScript) -> None:
        self.backend = args.vector_env
        self.usual_layers = (*script.env_layers, CheckedEnv)
        self.clips = args.clip_rewards if script.frames else None
        self.frame_size = frame_size_of(args)
        with closing(factory()) as env:
            self.boundary = boundary_of(env)
            self.check_layers(env)
            self.metadata = describe_env(env)
            self.observation_space, self.shape = env.observation_space, env.observation_space.shape or ()
            self.axes = getattr(seeded_layer(env), "axes", ())
            self.cap = seeded_layer(env).cap
            self.compare_with(env)

    def refuse(self, what: str) -> NoReturn:
        way = "do that in the batched env or in a vector wrapper, or use --vector-env sync"
        raise UserError(f"--vector-env {self.backend} steps no env by itself, so {what} cannot apply; {way}")

    def check_layers(self, env: gym.Env) -> None:
        for layer in layers_of(env):
            if not (isinstance(layer, self.usual_layers) or getattr(layer, "changes_nothing", False)):
                self.refuse(f"make_env's wrapper {type(layer).__name__}")

    def compare_with(self, env: gym.Env) -> None:
        boundary = self.boundary
        shown, info = env.reset()
        for _ in range(STEPS):
            batch = arrays.rows_of(boundary.own_space, [boundary.given_obs], np.zeros(1, int))
            ours = self.encode(batch, 1)[0]
            grey_level = 1 if self.frame_size else 0  # OpenCV may round a tall picture otherwise
            if ours.shape != shown.shape or not np.allclose(ours, shown, atol=grey_level, equal_nan=True):
                self.refuse("a change to how SeededEnv encodes an observation")
            action = boundary.actions.best(np.zeros(len(boundary.actions)), info[KEY] if boundary.uses_masks else None)
            shown, reward, terminated, truncated, info = env.step(action)
            paid = env.unwrapped.wrapped_reward  # type: ignore[attr-defined]
            if reward != (np.sign(paid) if self.clips else paid):
                self.refuse("a change to SeededEnv's rewards")
            if terminated or truncated:
                return

    def encode(self, batch: Any, count: int) -> np.ndarray:
        """A new array, because an env may reuse its own."""
        space = self.boundary.observation_space
        if self.boundary.drops_mask and len(self.boundary.own_space) == 2:
            batch = next(part for key, part in batch.items() if key != KEY)
        if self.frame_size:
            return arrays.grey_frames(arrays.read_array(space, batch, count), self.frame_size)
        obs = arrays.flatten(space, batch, count)
        if not arrays.all_of(finite := np.isfinite(obs)):
            raise arrays.Misfit("a NaN or infinite observation", ~finite)
        return arrays.as_grids(obs, space, self.axes)
