"""A small pixel task with one reward: fetch the key, open the door, and reach the goal. Registers KeyDoor-v0."""

from typing import Any

import gymnasium as gym
import numpy as np

FLOOR, WALL, DOOR, GOAL, KEY, AGENT = range(6)
GREYS = np.array([0, 60, 110, 150, 200, 255], np.uint8)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
SIDE = 6
WALL_COLUMN = 3
CELL_PIXELS = 6


class KeyDoor(gym.Env):
    """Two rooms. The agent starts anywhere in the left one, and the way leads through three far corners."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.observation_space = gym.spaces.Box(0, 255, (SIDE * CELL_PIXELS,) * 2, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = divmod(int(self.np_random.integers(1, SIDE * WALL_COLUMN)), WALL_COLUMN)
        self.grid = np.full((SIDE, SIDE), FLOOR, np.uint8)
        self.has_key = False
        self.grid[:, WALL_COLUMN] = WALL
        self.grid[0, 0], self.grid[-1, WALL_COLUMN], self.grid[0, -1] = KEY, DOOR, GOAL
        return self.observe(bumped=False)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        row, column = self.place[0] + MOVES[action][0], self.place[1] + MOVES[action][1]
        ahead = int(self.grid[row, column]) if 0 <= row < SIDE and 0 <= column < SIDE else WALL
        bumped = ahead == WALL or (ahead == DOOR and not self.has_key)
        if not bumped:
            self.place = (row, column)
            self.has_key = self.has_key or ahead == KEY
            self.grid[row, column] = FLOOR
        obs, info = self.observe(bumped)
        return obs, float(ahead == GOAL), ahead == GOAL, False, info

    def observe(self, bumped: bool) -> tuple[np.ndarray, dict[str, Any]]:
        classes = self.grid.copy()
        classes[self.place] = AGENT
        picture = GREYS[classes].repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
        return picture, {"has_key": self.has_key, "bumped": bumped, "segmentation": classes}

    def render(self) -> Any:
        return np.dstack([self.observe(bumped=False)[0].repeat(8, 0).repeat(8, 1)] * 3)


gym.register("KeyDoor-v0", f"{__name__}:KeyDoor", max_episode_steps=80)
