"""CommonRoad scenarios: what the driving env needs of one, and reading that from 2018b and 2020a XML."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

VERSIONS = ("2018b", "2020a")
MAX_FILE_BYTES = 64 * 2**20
MAX_STEPS = 100_000
MAX_STATES = 5_000_000  # time steps times obstacles
MAX_NUMBER = 1e8  # metres on any map of the Earth stay below this
SEAM = 0.1  # metres of slack, since recorded lanes do not meet exactly
Interval = tuple[float, float]


@dataclass
class Lanelet:
    left: np.ndarray  # (points, 2), in the direction of travel
    right: np.ndarray

    @property
    def outline(self) -> np.ndarray:
        return np.concatenate([self.left, self.right[::-1]])


@dataclass
class Goal:
    """Reached when all of its conditions hold at once. None sets no condition."""

    steps: Interval
    outlines: list[np.ndarray]  # the car's centre must lie in one of them, if there are any
    speed: Interval | None = None
    heading: Interval | None = None


@dataclass
class Scenario:
    time_step: float  # seconds
    lanelets: list[Lanelet]  # that a car may use
    shapes: list[list[np.ndarray]]  # each obstacle's outlines, around its own position and heading
    traffic: np.ndarray  # (time steps, obstacles, 4): x, y, heading and speed, or NaN while it is absent
    start: np.ndarray  # the same four for the car
    start_step: int
    goals: list[Goal]  # any one will do
    structures: list[np.ndarray] = field(default_factory=list)  # outlines of buildings, pillars and median strips


def area_of(outlines: list[np.ndarray], margin: float = 0.0) -> shapely.Geometry:
    area = shapely.union_all(shapely.make_valid([shapely.Polygon(outline) for outline in outlines]))
    area = area.buffer(margin, join_style="bevel") if margin else area
    shapely.prepare(area)
    return area


def placed(points: np.ndarray, x: float, y: float, heading: float) -> np.ndarray:
    """Points given around an object, in the frame where that object has this pose."""
    cos, sin = math.cos(heading), math.sin(heading)
    return points @ np.array([[cos, sin], [-sin, cos]]) + (x, y)


def rectangle(length: float, width: float) -> np.ndarray:
    return np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * (length / 2, width / 2)


def child(element: Element, tag: str) -> Element:
    if (found := element.find(tag)) is None:
        raise ValueError(f"<{element.tag}> has no <{tag}>")
    return found


def number(text: str | None, name: str) -> float:
    try:
        if abs(value := float(text or "")) < MAX_NUMBER:
            return value
    except ValueError:
        pass
    raise ValueError(f"{name} is {(text or '').strip()[:30]!r}, not a number below {MAX_NUMBER:.0e}")


def read_number(element: Element, tag: str) -> float:
    return number(child(element, tag).text, tag)


def read_interval(element: Element) -> Interval:
    if element.find("exact") is not None:
        return (value := read_number(element, "exact")), value
    low, high = read_number(element, "intervalStart"), read_number(element, "intervalEnd")
    if low > high:
        raise ValueError(f"<{element.tag}> runs backwards, from {low} to {high}")
    return low, high


def read_value(state: Element, tag: str) -> float:
    """An exact value, or the middle of an interval."""
    return sum(read_interval(child(state, tag))) / 2


def read_point(point: Element) -> tuple[float, float]:
    return read_number(point, "x"), read_number(point, "y")


def read_points(element: Element, least: int) -> np.ndarray:
    if len(points := element.findall("point")) < least:
        raise ValueError(f"<{element.tag}> has fewer than {least} points")
    return np.array([read_point(point) for point in points])


def read_outlines(element: Element, lanelets: dict[str | None, Lanelet]) -> list[np.ndarray]:
    outlines = []
    for shape in element:
        centre = (0.0, 0.0) if shape.find("center") is None else read_point(child(shape, "center"))
        if shape.tag == "rectangle":
            heading = 0.0 if shape.find("orientation") is None else read_number(shape, "orientation")
            corners = rectangle(read_number(shape, "length"), read_number(shape, "width"))
            outlines.append(placed(corners, *centre, heading))
        elif shape.tag == "circle":
            angles = np.linspace(0, math.tau, 24, endpoint=False)
            outlines.append(read_number(shape, "radius") * np.column_stack([np.cos(angles), np.sin(angles)]) + centre)
        elif shape.tag == "polygon":
            outlines.append(read_points(shape, 3))
        elif shape.tag == "lanelet":
            if shape.get("ref") not in lanelets:
                raise ValueError(f"there is no lanelet {shape.get('ref')}")
            outlines.append(lanelets[shape.get("ref")].outline)
    if not outlines:
        raise ValueError(f"<{element.tag}> has no rectangle, circle, polygon or lanelet")
    return outlines


def read_state(state: Element, lanelets: dict[str | None, Lanelet]) -> tuple[int, list[float]]:
    """The time step, and x, y, heading and speed. A position given as a shape stands for its centre."""
    position = child(state, "position")
    if (point := position.find("point")) is not None:
        x, y = read_point(point)
    else:
        x, y = area_of(read_outlines(position, lanelets)).centroid.coords[0]
    speed = math.nan if state.find("velocity") is None else read_value(state, "velocity")
    if (step := round(read_value(state, "time"))) < 0:
        raise ValueError(f"time step {step} is negative")
    return step, [x, y, read_value(state, "orientation"), speed]


def read_lanelet(element: Element) -> Lanelet:
    left, right = (read_points(child(element, side), 2) for side in ("leftBound", "rightBound"))
    if len(left) != len(right):
        raise ValueError(f"its bounds have {len(left)} and {len(right)} points")
    if not np.diff(left + right, axis=0).any():
        raise ValueError("it has no length")
    return Lanelet(left, right)


def is_sidewalk(lanelet: Element) -> bool:
    """A lanelet may have several types, and one that is also of another type is road."""
    return {(kind.text or "").strip().lower() for kind in lanelet.iterfind("laneletType")} == {"sidewalk"}


def read_goal(element: Element, lanelets: dict[str | None, Lanelet]) -> Goal:
    position, speed, heading = (element.find(tag) for tag in ("position", "velocity", "orientation"))
    return Goal(
        read_interval(child(element, "time")),
        [] if position is None else read_outlines(position, lanelets),
        None if speed is None else read_interval(speed),
        None if heading is None else read_interval(heading),
    )


def read_track(obstacle: Element, lanelets: dict[str | None, Lanelet], steps: int, time_step: float) -> np.ndarray:
    """An obstacle's state at each time step. Gaps in a recording are filled in along straight lines."""
    if obstacle.find("trajectory") is None and any(part.tag in ("occupancySet", "probabilityDistribution")
                                                   for part in obstacle):  # fmt: skip
        raise ValueError("its motion is a prediction, not a recorded trajectory")
    recorded = [child(obstacle, "initialState"), *obstacle.iterfind("trajectory/state")]
    by_time = dict(read_state(state, lanelets) for state in recorded)
    times = sorted(by_time)
    states = np.array([by_time[time] for time in times])
    if obstacle.tag == "staticObstacle" or obstacle.findtext("role", "").strip() == "static":
        return np.tile([*states[0, :3], 0.0], (steps, 1))
    states[:, 2] = np.unwrap(states[:, 2])
    if (unknown := np.isnan(states[:, 3])).any():
        motion = np.gradient(states[:, :2], times, axis=0) if len(times) > 1 else np.zeros((1, 2))
        states[unknown, 3] = np.hypot(*motion.T)[unknown] / time_step
    return np.column_stack([np.interp(np.arange(steps), times, values, np.nan, np.nan) for values in states.T])


def read_root(path: Path) -> Element:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"its {size:,} bytes are over the limit of {MAX_FILE_BYTES:,}")
    try:
        root = ElementTree.parse(path).getroot()
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are never expanded") from None
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    for element in root.iter() if root.tag.startswith("{") else ():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != "commonRoad":
        raise ValueError(f"its root is <{root.tag}>, not <commonRoad>")
    if (version := root.get("commonRoadVersion", "")).strip().lower() not in VERSIONS:
        raise ValueError(f"its commonRoadVersion is {version!r}, not {' or '.join(VERSIONS)}")
    return root


def read_scenario(path: str | Path) -> Scenario:
    """The file's first planning problem, or a ValueError that says why it cannot be driven."""
    root = read_root(Path(path))
    if (time_step := number(root.get("timeStepSize"), "timeStepSize")) <= 0:
        raise ValueError(f"its timeStepSize {time_step} is not positive")
    if (problem := root.find("planningProblem")) is None:
        raise ValueError("it has no planning problem, so there is nothing to drive")
    if all(map(is_sidewalk, root.iterfind("lanelet"))):
        raise ValueError("it has no lanelet to drive on")
    obstacles = [element for element in root if element.tag in ("obstacle", "dynamicObstacle", "staticObstacle")]
    lanelets: dict[str | None, Lanelet] = {}
    try:
        for part in root.iterfind("lanelet"):
            if part.get("id") in lanelets:
                raise ValueError("its id is used twice")
            lanelets[part.get("id")] = read_lanelet(part)
        road = [lanelets[lanelet.get("id")] for lanelet in root.iterfind("lanelet") if not is_sidewalk(lanelet)]
        structures = []
        for part in root.iterfind("environmentObstacle"):  # it has no state: its shape is drawn where it stands
            structures += read_outlines(child(part, "shape"), lanelets)
        part = problem
        start_step, start = read_state(child(problem, "initialState"), lanelets)
        start[3] = read_value(child(problem, "initialState"), "velocity")
        goals = [read_goal(goal, lanelets) for goal in problem.iterfind("goalState")]
        steps = int(max((goal.steps[1] for goal in goals), default=0)) + 1
        if steps <= start_step + 1:
            raise ValueError("it has no goal that lies after its start")
        if steps > MAX_STEPS or steps * len(obstacles) > MAX_STATES:
            raise ValueError(f"{steps:,} time steps of {len(obstacles):,} obstacles are over the limits of "
                             f"{MAX_STEPS:,} steps and {MAX_STATES:,} states")  # fmt: skip
        shapes = []
        traffic = np.empty((steps, len(obstacles), 4))
        for index, part in enumerate(obstacles):
            outlines = read_outlines(child(part, "shape"), lanelets)
            centre = area_of(outlines).centroid.coords[0]  # a shape turns around this, wherever it is drawn
            shapes.append([outline - centre for outline in outlines])
            traffic[:, index] = read_track(part, lanelets, steps, time_step) + (*centre, 0, 0)
    except ValueError as error:
        raise ValueError(f"{part.tag} {part.get('id')}: {error}") from None
    return Scenario(time_step, road, shapes, traffic, np.array(start), start_step, goals, structures)
