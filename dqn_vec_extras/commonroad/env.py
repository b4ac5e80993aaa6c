"""The driving env: the road, the car, and what it observes."""

import cmath
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import shapely

from dqn_vec_extras.commonroad import highways
from dqn_vec_extras.commonroad.bird_view import BirdView
from dqn_vec_extras.commonroad.commonroad_xml import SEAM, Goal, Scenario, area_of, placed, read_scenario, rectangle
from dqn_vec_extras.scenarios import ScenarioError, ScenarioStream

CAR_LENGTH, CAR_WIDTH = 4.5, 1.6
CAR = rectangle(CAR_LENGTH, CAR_WIDTH)
ACTION_SECONDS = 0.4
ACCELERATIONS = (-3.0, 0.0, 2.0)  # m/s², for action // 3
STEERING = (1, 0, -1)  # left, straight or right, for action % 3
SIDEWAYS_ACCELERATION = 2.5
TIGHTEST_RADIUS = 6.0
TOP_SPEED = 40.0
SIGHT = 60.0  # metres
LANE_WIDTH = 3.6  # of the three strips in which neighbours are looked for
SIDEWAYS = np.arange(1, 13) * 0.5  # metres at which the road's edge is looked for
PROBES = np.array([(0.0, side * metres) for side in (1, -1) for metres in SIDEWAYS])
VIEW_METRES = (24.0, 64.0)  # across and along


def wrapped(angle: Any) -> Any:
    return (angle + math.pi) % math.tau - math.pi


class Road:
    """The drivable area, and the lanes' centre lines as short straight pieces in the complex plane."""

    def __init__(self, scenario: Scenario) -> None:
        self.area = area_of([lanelet.outline for lanelet in scenario.lanelets], SEAM)
        if not shapely.contains_xy(self.area, placed(CAR, *scenario.start[:3])).all():  # it starts where the map does
            self.area = self.area.union(area_of([placed(CAR, *scenario.start[:3])], margin=0.5))
            shapely.prepare(self.area)
        centres = [(lanelet.left + lanelet.right) @ (0.5, 0.5j) for lanelet in scenario.lanelets]
        starts = np.concatenate([centre[:-1] for centre in centres])
        spans = np.concatenate([np.diff(centre) for centre in centres])
        self.starts = starts[spans != 0]
        self.lengths = abs(spans[spans != 0])
        self.directions = spans[spans != 0] / self.lengths

    def nearest_lane(self, place: complex, heading: complex) -> tuple[complex, float]:
        """Its direction, and how far `place` is to its left. Where lanes cross, the one along `heading` wins."""
        local = (place - self.starts) / self.directions
        distances = abs(local - local.real.clip(0, self.lengths))
        piece = (distances + 2 * abs(self.directions - heading)).argmin()
        return complex(self.directions[piece]), float(local[piece].imag)


class Driving(gym.Env):
    """Drives `options["scenario"]`, or a generated highway if a reset gives none."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / ACTION_SECONDS}
    keeps_own_state = True  # a reset sets all else anew

    def __init__(self, pixels: int = 0, shaping: bool = True, render_mode: str | None = None) -> None:
        if type(pixels) is not int or not (pixels == 0 or 16 <= pixels <= 1024):
            raise ScenarioError(f"pixels {pixels!r} is neither 0 (a vector) nor a picture's side from 16 to 1024")
        if type(shaping) is not bool:
            raise ScenarioError(f"shaping {shaping!r} is neither true nor false")
        self.pixels, self.shaping, self.render_mode = pixels, shaping, render_mode
        self.action_space = gym.spaces.Discrete(len(ACCELERATIONS) * len(STEERING))
        picture = gym.spaces.Box(0, 255, (pixels, pixels, 3), np.uint8)
        vector = gym.spaces.Box(-5, 5, (32,))
        self.observation_space = picture if pixels else vector
        self.run_state: dict[str, Any] = {"evaluation": False}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        # Evaluation gets the odd highways and training the even ones, so they share none. Validation and test
        # have seeds of their own.
        number = 2 * int(self.np_random.integers(2**62)) + self.run_state["evaluation"]
        self.scenario: Scenario = (options or {}).get("scenario") or highways.generate(number)
        self.road = Road(self.scenario)
        self.state = self.scenario.start.copy()
        self.time = self.scenario.start_step
        outlines = [np.concatenate(shape) for shape in self.scenario.shapes]
        self.radii = np.array([np.hypot(*outline.T).max() for outline in outlines])
        self.half_lengths = np.array([np.ptp(outline[:, 0]) / 2 for outline in outlines])
        self.structures = area_of(self.scenario.structures) if self.scenario.structures else None
        self.goal_areas = [area_of(goal.outlines) if goal.outlines else None for goal in self.scenario.goals]
        self.view = BirdView(self.scenario, CAR, (self.pixels, self.pixels), VIEW_METRES) if self.pixels else None
        vars(self).pop("goal_point", None)
        self.locate()
        return self.observe(collision=False, offroad=False, is_success=False)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        path, times = self.drive(ACCELERATIONS[action // 3], STEERING[action % 3])
        events = np.array([self.collisions(path, times), self.off_road(path), self.arrivals(path, times)])
        last = int(events.any(0).argmax()) if events.any() else len(path) - 1  # the episode ends at the first event
        collision, offroad, arrived = events[:, last].tolist()
        crashed = collision or offroad
        before = self.potential()
        self.state = path[last]
        self.time = int(times[last])
        self.locate()
        reward = -1.0 if crashed else float(arrived)
        if self.shaping and not (crashed or arrived):
            reward += self.potential() - before
        obs, info = self.observe(collision=collision, offroad=offroad, is_success=arrived and not crashed)
        late = self.time == len(self.scenario.traffic) - 1  # the deadline is part of the task, so it terminates
        return obs, reward, crashed or arrived or late, False, info

    def drive(self, acceleration: float, steering: int) -> tuple[np.ndarray, np.ndarray]:
        """The car's state at each of the scenario's time steps during one action, and those steps."""
        dt = self.scenario.time_step
        x, y, heading, speed = self.state.tolist()
        count = min(max(1, round(ACTION_SECONDS / dt)), len(self.scenario.traffic) - 1 - self.time)
        path = []
        for _ in range(count):
            next_speed = min(max(0.0, speed + acceleration * dt), max(TOP_SPEED, speed))
            mean = (speed + next_speed) / 2
            turn = steering * mean * dt / max(TIGHTEST_RADIUS, mean**2 / SIDEWAYS_ACCELERATION)
            x, y = x + mean * dt * math.cos(heading + turn / 2), y + mean * dt * math.sin(heading + turn / 2)
            heading = heading + turn
            speed = next_speed
            path.append((x, y, heading, speed))
        return np.array(path), np.arange(self.time + 1, self.time + 1 + count)

    def collisions(self, path: np.ndarray, times: np.ndarray) -> np.ndarray:
        traffic = self.scenario.traffic[times]
        hit = np.zeros(len(path), bool)
        apart = np.hypot(traffic[..., 0] - path[:, :1], traffic[..., 1] - path[:, 1:2])
        for moment, other in np.argwhere(apart < self.radii + math.hypot(CAR_LENGTH, CAR_WIDTH) / 2).tolist():
            car = shapely.polygons(placed(CAR, *path[moment, :3]))
            for outline in self.scenario.shapes[other]:
                hit[moment] |= car.intersects(shapely.polygons(placed(outline, *traffic[moment, other, :3])))
        if self.structures is not None:
            cars = shapely.polygons([placed(CAR, *state[:3]) for state in path])
            hit |= shapely.intersects(self.structures, cars)
        return hit

    def off_road(self, path: np.ndarray) -> np.ndarray:
        corners = path[:, :1] + 1j * path[:, 1:2] + np.exp(1j * path[:, 2:3]) * (CAR @ (1, 1j))
        return ~shapely.contains_xy(self.road.area, corners.real, corners.imag).all(1)

    def arrivals(self, path: np.ndarray, times: np.ndarray) -> np.ndarray:
        arrived = np.zeros(len(path), bool)
        for goal, area in zip(self.scenario.goals, self.goal_areas, strict=True):
            met = (goal.steps[0] <= times) & (times <= goal.steps[1])
            if area is not None:
                met &= shapely.intersects_xy(area, path[:, 0], path[:, 1])
            if goal.speed:
                met &= (goal.speed[0] <= path[:, 3]) & (path[:, 3] <= goal.speed[1])
            if goal.heading:
                met &= (path[:, 2] - goal.heading[0]) % math.tau <= goal.heading[1] - goal.heading[0]
            arrived |= met
        return arrived

    @cached_property
    def goal_point(self) -> tuple[complex, complex] | None:
        """A place in the middle of the first goal, and the lane's direction there."""
        if (area := self.goal_areas[0]) is None or area.is_empty:
            return None
        centre = area.centroid if area.contains(area.centroid) else area.representative_point()
        place = complex(centre.x, centre.y)
        return place, self.road.nearest_lane(place, self.lane)[0]

    def locate(self) -> None:
        self.place = complex(*self.state[:2])
        self.heading = complex(math.cos(self.state[2]), math.sin(self.state[2]))
        self.lane, self.lane_offset = self.road.nearest_lane(self.place, self.heading)
        self.to_goal = 0j  # metres along the road, and to the left
        if self.goal_point:
            # A chord runs midway between the directions at its ends, so in this frame a bend is no sideways offset.
            place, direction = self.goal_point
            self.to_goal = (place - self.place) / (self.lane * (direction / self.lane) ** 0.5)

    def potential(self) -> float:
        return -abs(self.to_goal.real) / 200 - abs(self.to_goal.imag) / 10

    def neighbours(self) -> list[float]:
        """Gap, speed difference and sideways offset of the nearest obstacle ahead and behind, in each of 3 strips."""
        nearest = [[1.0, 0.0, 0.0] for _ in range(6)]
        traffic = self.scenario.traffic[self.time].tolist()
        speed = float(self.state[3])
        for (x, y, heading, other_speed), half_length in zip(traffic, self.half_lengths.tolist(), strict=True):
            offset = (complex(x, y) - self.place) / self.lane
            if abs(offset.real) < SIGHT + half_length and abs(offset.imag) < 1.5 * LANE_WIDTH:  # NaN is neither
                strip = round(offset.imag / LANE_WIDTH)
                gap = (abs(offset.real) - half_length - CAR_LENGTH / 2) / SIGHT
                if gap < nearest[slot := 2 * (strip + 1) + (offset.real < 0)][0]:
                    closing = other_speed * (complex(math.cos(heading), math.sin(heading)) / self.lane).real - speed
                    nearest[slot] = [gap, closing / 10, offset.imag / LANE_WIDTH - strip]
        for slot, gap, sideways in self.structures_in_sight():
            if gap < nearest[slot][0]:
                nearest[slot] = [gap, -speed / 10, sideways]
        return [value for slot in nearest for value in slot]

    def structures_in_sight(self) -> Iterator[tuple[int, float, float]]:
        """The slot, gap and offset of each strip's nearest piece of structure. A wall's centre would say little."""
        if self.structures is None:
            return
        for slot in range(6):
            strip = slot // 2 - 1
            ahead = -1 if slot % 2 else 1
            window = rectangle(SIGHT, LANE_WIDTH) + (ahead * SIGHT / 2, strip * LANE_WIDTH)
            window = placed(window, self.place.real, self.place.imag, cmath.phase(self.lane))
            corners = shapely.get_coordinates(self.structures.intersection(shapely.Polygon(window)))
            if len(corners):
                offsets = (corners @ (1, 1j) - self.place) / self.lane
                gap = (abs(offsets.real).min() - CAR_LENGTH / 2) / SIGHT
                yield slot, gap, (offsets.imag.min() + offsets.imag.max()) / 2 / LANE_WIDTH - strip

    def features(self) -> np.ndarray:
        goal: Goal = self.scenario.goals[0]
        speed = self.state[3]
        seconds = (np.subtract(goal.steps, self.time) * self.scenario.time_step).clip(0)
        askew = self.heading / self.lane
        bend = self.road.nearest_lane(self.place + 15 * self.lane, self.lane)[0]
        on_road = shapely.contains_xy(self.road.area, placed(PROBES, *self.state[:3])).reshape(2, -1)
        low, high = goal.speed or (speed, speed)
        return np.array([
            speed / 20, math.atan2(askew.imag, askew.real) * 5, speed * askew.imag / 2, self.lane_offset / 2,
            (bend / self.lane).imag * 5, *on_road.cumprod(1).mean(1),
            self.to_goal.real / 100, self.to_goal.imag / 4, *seconds / 10, (low - speed) / 10, (high - speed) / 10,
            wrapped(sum(goal.heading) / 2 - self.state[2]) if goal.heading else 0.0,
            *self.neighbours(),
        ], np.float32).clip(-5, 5)  # fmt: skip

    def observe(self, **events: bool) -> tuple[np.ndarray, dict[str, Any]]:
        info: dict[str, Any] = events | {"speed": float(self.state[3])}
        if not self.view:
            return self.features(), info
        info["segmentation"], picture = self.view.draw(self.state, self.time)
        # The view moves with the car, so its speed is shown as a bar along the bottom.
        bar = (self.state[3] / TOP_SPEED * self.pixels - np.arange(self.pixels)).clip(0, 1)
        picture[-max(1, self.pixels // 16) :] = 255 * bar[:, None]
        return picture, info

    def render(self) -> Any:
        return BirdView(self.scenario, CAR, (256, 512), (40.0, 80.0)).draw(self.state, self.time)[1]


def make(
    scenarios: str | None = None, held_out: float = 0.1, cache_bytes: float = 2**28,
    pixels: int = 0, shaping: bool = True, render_mode: str | None = None,
    env_index: int = 0, num_envs: int = 1, evaluation: bool = False,
) -> gym.Env:  # fmt: skip
    """The env on a folder of CommonRoad files, or on generated highways. The scripts set the last three."""
    env = Driving(pixels, shaping, render_mode)
    env.run_state["evaluation"] = evaluation
    if scenarios is None:
        return env
    return ScenarioStream(env, scenarios, read_scenario, pattern="*.xml", held_out=held_out, cache_bytes=cache_bytes,
                          env_index=env_index, num_envs=num_envs, evaluation=evaluation)  # fmt: skip
