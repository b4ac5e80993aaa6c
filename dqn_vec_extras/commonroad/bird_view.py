"""A driving scenario from above, as a map of classes with the car heading up."""

import cv2
import numpy as np

from dqn_vec_extras.commonroad.commonroad_xml import Scenario, placed

OFFROAD, ROAD, GOAL, VEHICLE, CAR = range(5)
COLOURS = np.array([[10, 30, 10], [80, 80, 90], [80, 220, 90], [255, 210, 150], [255, 255, 255]], np.uint8)
MARKING = (115, 115, 115)
FRACTION_BITS = 4  # of the pixel coordinates that OpenCV draws with
CAR_ROW = 0.75  # how far down the picture the car is


class BirdView:
    """`metres` of the road, across and along, on `pixels` columns and rows."""

    def __init__(self, scenario: Scenario, car: np.ndarray, pixels: tuple[int, int], metres: tuple[float, float]):
        self.scenario, self.car, self.pixels = scenario, car, pixels
        self.scale = np.divide(pixels, metres) * 2**FRACTION_BITS
        self.centre = (np.multiply(pixels, (0.5, CAR_ROW)) - 0.5) * 2**FRACTION_BITS
        self.reach = np.hypot(*metres) + np.array([np.abs(np.concatenate(shape)).max() for shape in scenario.shapes])
        self.road = [lanelet.outline for lanelet in scenario.lanelets]

    def draw(self, state: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The classes and the RGB picture, which also shows the lanes' bounds."""
        cos, sin = np.cos(state[2]), np.sin(state[2])
        matrix = np.array([[sin, -cos], [-cos, -sin]]) * self.scale
        offset = self.centre - state[:2] @ matrix

        def project(outlines: list[np.ndarray]) -> list[np.ndarray]:
            return [(outline @ matrix + offset).clip(-(2**30), 2**30).astype(np.int32) for outline in outlines]

        scenario = self.scenario
        traffic = self.scenario.traffic[step]
        near = np.flatnonzero(np.abs(traffic[:, :2] - state[:2]).max(1) < self.reach)
        vehicles = [placed(outline, *traffic[i, :3]) for i in near for outline in scenario.shapes[i]]
        layers = {
            ROAD: project(self.road),
            GOAL: project([outline for goal in scenario.goals for outline in goal.outlines]),
            VEHICLE: project(vehicles + scenario.structures),
            CAR: project([placed(self.car, *state[:3])]),
        }
        classes = np.zeros(self.pixels[::-1], np.uint8)
        for kind, outlines in layers.items():
            for outline in outlines:  # one at a time, or overlaps would cancel
                cv2.fillPoly(classes, [outline], kind, shift=FRACTION_BITS)
        bounds = cv2.polylines(np.zeros_like(classes), layers[ROAD], True, 1, shift=FRACTION_BITS)
        picture = COLOURS.take(classes, 0)
        picture[(bounds == 1) & (classes == ROAD)] = MARKING
        return classes, picture
