"""A small task that needs a camera, a sensor and an order at once: fetch the right parcel. Registers Parcels-v0."""

from typing import Any

import gymnasium as gym
import numpy as np

LEFT, RIGHT, GRAB = range(3)
PLACES = 4
COLOURS = np.array([[255, 0, 0], [0, 255, 0]], np.uint8)


class Parcels(gym.Env):
    """A gripper runs on a rail above a red and a green parcel. A grab ends the episode, and pays 1 if it is right.

    The camera shows the parcels but not the gripper, the sensor gives the gripper's place, and the order is a colour.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, parcel_pixels: int = 9, render_mode: str | None = None) -> None:
        self.render_mode, self.size, self.side = render_mode, parcel_pixels, PLACES * parcel_pixels
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Dict(
            camera=gym.spaces.Box(0, 255, (self.side, self.side, 3), np.uint8),
            sensor=gym.spaces.Box(-1, 1, (1,)),
            order=gym.spaces.Discrete(len(COLOURS)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        places = self.np_random.permutation(PLACES)[: len(COLOURS)]
        self.camera = self.np_random.integers(0, 40, (self.side, self.side, 3), np.uint8)  # no two pictures are alike
        for place, colour in zip(places, COLOURS, strict=True):
            top, left = self.np_random.integers(self.side - self.size + 1), place * self.size
            self.camera[top : top + self.size, left : left + self.size] = colour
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
        rail = np.zeros((self.size, self.side, 3), np.uint8)
        rail[:, self.place * self.size : (self.place + 1) * self.size] = COLOURS[self.order]
        return np.vstack([rail, self.camera]).repeat(8, 0).repeat(8, 1)


gym.register("Parcels-v0", f"{__name__}:Parcels", max_episode_steps=10)
