"""Generated highway scenarios, and their CommonRoad 2020a XML."""

import math
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from dqn_vec_extras.commonroad.commonroad_xml import Goal, Lanelet, Scenario, rectangle

TIME_STEP = 0.1
STEPS = 150
LANES = 3
LANE_WIDTH = 3.75
ROAD_BEHIND, ROAD_AHEAD = 40, 440  # metres from the car's start
GOAL_LENGTH = 40


def generate(seed: int) -> Scenario:
    """A bending road whose lanes flow at different speeds, with the goal in any one of them."""
    rng = np.random.default_rng(seed)
    curvature = rng.choice([-1, 1]) / rng.uniform(1000, 5000)

    def position(along: Any, lane: Any) -> np.ndarray:
        """Lane 0 is the rightmost, and halves are the lanes' bounds."""
        angle = along * curvature
        radius = 1 / curvature - (lane - (LANES - 1) / 2) * LANE_WIDTH
        return np.stack([radius * np.sin(angle), 1 / curvature - radius * np.cos(angle)], -1)

    def stretch(along: np.ndarray, lane: int) -> Lanelet:
        return Lanelet(position(along, lane + 0.5), position(along, lane - 0.5))

    own_lane, goal_lane = rng.integers(LANES, size=2).tolist()
    lane_speeds = rng.uniform(13, 17) + 3.0 * np.arange(LANES)
    lanes = np.repeat(np.arange(LANES), 5)
    starts = (rng.uniform(35, 75, (LANES, 5)).cumsum(1) - rng.uniform(100, 160, (LANES, 1))).ravel()
    keep = (lanes != own_lane) | (abs(starts) > 20)
    lanes, starts = lanes[keep], starts[keep]
    # Each vehicle surges and slows around its lane's speed, by less than would close the gap to the next one.
    seconds = TIME_STEP * np.arange(STEPS + 1)[:, None]
    sway, rate, phase = rng.uniform([0, 0.2, 0], [5, 0.5, math.tau], (len(lanes), 3)).T
    along = starts + lane_speeds[lanes] * seconds + sway * (np.sin(rate * seconds + phase) - np.sin(phase))
    speeds = lane_speeds[lanes] + sway * rate * np.cos(rate * seconds + phase)
    traffic = np.dstack([position(along, lanes), along * curvature, speeds])
    traffic[(along < -ROAD_BEHIND) | (along > ROAD_AHEAD)] = np.nan
    shapes = [[rectangle(12, 2.5) if is_truck else rectangle(4.6, 1.9)] for is_truck in rng.random(len(lanes)) < 0.15]

    goal = stretch(rng.uniform(160, 200) + np.linspace(0, GOAL_LENGTH, 3), goal_lane)
    lanelets = [stretch(np.arange(-ROAD_BEHIND, ROAD_AHEAD + 1, 20), lane) for lane in range(LANES)]
    start = np.array([*position(0.0, own_lane), 0.0, lane_speeds[own_lane] + rng.uniform(-2, 6)])
    return Scenario(TIME_STEP, lanelets, shapes, traffic, start, 0, [Goal((0, STEPS), [goal.outline])])


def to_xml(scenario: Scenario, name: str) -> bytes:
    """A scenario from `generate`, to a tenth of a millimetre."""

    def add(parent: Element, tag: str, **values: Any) -> Element:
        element = SubElement(parent, tag)
        for key, value in values.items():
            SubElement(element, key).text = f"{value:.4f}" if isinstance(value, float) else str(value)
        return element

    def add_points(parent: Element, points: np.ndarray) -> None:
        for x, y in points.tolist():
            add(parent, "point", x=x, y=y)

    def add_state(parent: Element, tag: str, step: int, state: np.ndarray) -> Element:
        element = add(parent, tag)
        add_points(add(element, "position"), state[None, :2])
        for key, value in [("orientation", state[2]), ("time", step), ("velocity", state[3])]:
            add(element, key, exact=value)
        return element

    root = Element("commonRoad", commonRoadVersion="2020a", benchmarkID=name, timeStepSize=str(scenario.time_step),
                   author="dqn-vec", affiliation="dqn-vec", source="generated", date="2026-12-25")  # fmt: skip
    add(root, "location", geoNameId=-999, gpsLatitude=999, gpsLongitude=999)
    add(add(root, "scenarioTags"), "highway")
    for number, lanelet in enumerate(scenario.lanelets, 1):
        element = SubElement(root, "lanelet", id=str(number))
        add_points(add(element, "leftBound"), lanelet.left)
        add_points(add(element, "rightBound"), lanelet.right)
        for tag, other in [("adjacentLeft", number + 1), ("adjacentRight", number - 1)]:
            if 1 <= other <= len(scenario.lanelets):
                SubElement(element, tag, ref=str(other), drivingDir="same")
        SubElement(element, "laneletType").text = "highway"
    for index, (outline,) in enumerate(scenario.shapes):
        if len(present := np.flatnonzero(~np.isnan(scenario.traffic[:, index, 0]))) < 2:
            continue
        element = SubElement(root, "dynamicObstacle", id=str(100 + index))
        length, width = np.ptp(outline, axis=0)
        SubElement(element, "type").text = "truck" if length > 8 else "car"
        add(add(element, "shape"), "rectangle", length=length, width=width)
        add_state(element, "initialState", present[0], scenario.traffic[present[0], index])
        trajectory = add(element, "trajectory")
        for step in present[1:]:
            add_state(trajectory, "state", step, scenario.traffic[step, index])
    problem = SubElement(root, "planningProblem", id="999")
    start = add_state(problem, "initialState", scenario.start_step, scenario.start)
    for tag in ("yawRate", "slipAngle"):
        add(start, tag, exact=0.0)
    for goal in scenario.goals:
        element = add(problem, "goalState")
        add_points(add(add(element, "position"), "polygon"), goal.outlines[0])
        add(element, "time", intervalStart=goal.steps[0], intervalEnd=goal.steps[1])
    return tostring(root, encoding="utf-8", xml_declaration=True)
