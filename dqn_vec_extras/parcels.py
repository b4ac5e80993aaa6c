"""A small task that needs a camera, a sensor and an order at once: fetch the right parcel. Registers Parcels-v0."""

from typing import Any

import gymnasium as gym
import numpy as np

LEFT, RIGHT, GRAB = range(3)
PLACES = 4
COLOURS = np.array([[255, 0, 0], [0, 255, 0]], np.uint8)
CELL_PIXELS = 9
SIDE = PLACES * CELL_PIXELS


class Parcels(gym.Env):
    """A gripper runs on a rail above a red and a green parcel. A grab ends the episode, and pays 1 if it is right.

    The camera shows the parcels but not the gripper, the sensor gives the gripper's place, and the order is a colour.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Dict(
            camera=gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
            sensor=gym.spaces.Box(-1, 1, (1,)),
            order=gym.spaces.Discrete(len(COLOURS)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        places = self.np_random.permutation(PLACES)[: len(COLOURS)]
        self.camera = self.np_random.integers(0, 40, (SIDE, SIDE, 3), np.uint8)  # so that no two pictures are the same
        for place, colour in zip(places, COLOURS, strict=True):
            top, left = self.np_random.integers(SIDE - CELL_PIXELS + 1), place * CELL_PIXELS
            self.camera[top : top + CELL_PIXELS, left : left + CELL_PIXELS] = colour
        self.order = int(self.np_random.integers(len(COLOURS)))
        self.goal = int(places[self.order])
        self.place = int(self.np_random.integers(PLACES))
        return self.observe(), {}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if action == GRAB:
            return self.observe(), float(self.place == self.goal), True, False, {}
        self.place = max(0, self.place - 1) if action == LEFT else min(PLACES - 1, self.place + 1)
        return self.observe(), 0.0, False, False, {}

    def observe(self) -> dict[str, Any]:
        sensor = np.array([2 * self.place / (PLACES - 1) - 1], np.float32)
        return {"camera": self.camera.copy(), "sensor": sensor, "order": self.order}

    def render(self) -> Any:
        """The camera's picture, under a rail on which the gripper has the order's colour."""
        rail = np.zeros((CELL_PIXELS, SIDE, 3), np.uint8)
        rail[:, self.place * CELL_PIXELS : (self.place + 1) * CELL_PIXELS] = COLOURS[self.order]
        return np.vstack([rail, self.camera]).repeat(8, 0).repeat(8, 1)


gym.register("Parcels-v0", f"{__name__}:Parcels", max_episode_steps=10)
