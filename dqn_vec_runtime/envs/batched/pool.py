"""One of EnvPool's envs as a vector env that follows Gymnasium's rules."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from dqn_vec_runtime.base.errors import UserError, WrongBackEnd
from dqn_vec_runtime.base.interface import Json

GAME_OVER = "dqn_vec_game_over"  # in a step's info, where not every termination ends the episode
OURS = ("batch_size", "seed", "env_seed", "max_num_players")  # of EnvPool's options
OURS_IN_GAMES = ("stack_num", "img_height", "img_width", "episodic_life", "reward_clip")


class Pool(gym.vector.VectorEnv):
    """EnvPool takes its seed only when it is built, so a seeded reset builds it."""

    def __init__(self, env_id: str, num_envs: int, kwargs: Json, frame_size: int | None, has_lives: bool) -> None:
        """`frame_size` is the Atari script's. With `has_lives`, a lost life ends an episode for learning."""
        import envpool

        if env_id not in envpool.list_all_envs():
            raise WrongBackEnd(f"--env-id {env_id} is none of EnvPool's, which envpool.list_all_envs() lists")
        options = envpool.make_spec(env_id).config._asdict()
        self.is_game = "episodic_life" in options
        if self.is_game and not frame_size:
            raise UserError(f"--env-id {env_id} is one of EnvPool's Atari games; use dqn_vec_atari.py")
        for key in kwargs.keys() - {"render_mode"}:
            if key not in options or key in OURS or (self.is_game and key in OURS_IN_GAMES):
                raise UserError(f"--env-kwargs: with --vector-env envpool, {env_id} takes no argument {key!r}")
        if self.is_game:  # the script stacks the frames, and the score is counted before any clipping
            kwargs = kwargs | dict(zip(OURS_IN_GAMES, (1, frame_size, frame_size, has_lives, False), strict=True))
        self.env_id, self.num_envs, self.kwargs = env_id, num_envs, kwargs
        self.render_mode = kwargs.get("render_mode")
        try:
            spec = envpool.make_spec(env_id, **{key: value for key, value in kwargs.items() if key != "render_mode"})
        except (TypeError, RuntimeError):
            raise UserError(f"--env-kwargs: a value does not have the type that EnvPool's {env_id} needs") from None
        if spec.config.max_num_players != 1:
            raise UserError(f"--env-id {env_id} has several players, and DQN trains one")
        self.config = spec.config
        self.max_episode_steps = self.config.max_episode_steps
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP, "render_fps": 30}
        self.single_observation_space = spec.gymnasium_observation_space
        self.single_action_space = spec.gymnasium_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.pool: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        import envpool

        if seed is not None or self.pool is None:
            self.close_extras()
            first_seed = (seed or 0) % 2**30  # env i gets it plus i, which must fit in an int32
            self.pool = envpool.make_gymnasium(self.env_id, num_envs=self.num_envs, seed=first_seed, **self.kwargs)
        return self.pool.reset()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Json]:
        obs, rewards, terminated, truncated, info = self.pool.step(actions)
        if self.is_game:
            info[GAME_OVER] = truncated | (info["terminated"] > 0)
        return obs, rewards, terminated, truncated, info

    def render(self) -> Any:
        return self.pool.render()

    def close_extras(self, **_: Any) -> None:
        if self.pool is not None:
            self.pool.close()
        self.pool = None
