"""The curves of several seeds on one axis."""

import numpy as np

from dqn_vec_extras.report.records import CURVE_POINTS, Record

AXES = {"steps": 0, "seconds": 1}  # the column of `Record.curve`


def aligned(runs: list[Record], tag: str, against: str) -> tuple[np.ndarray, np.ndarray]:
    """Points on the axis, as far as all seeds got, and one row of values for each seed that logged the tag."""
    curves = [curve for run in runs if len(curve := run.curve(tag))]
    lacking = [run for run in runs if run.state != "finished" and not len(run.curve(tag))]
    if lacking or not curves:  # the mean of those that are left would flatter
        return np.empty(0), np.empty((0, 0))
    return on_one_grid([curve[:, AXES[against]] for curve in curves], [curve[:, 2] for curve in curves])


def on_one_grid(places: list[np.ndarray], values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Points that all these curves cover, and a row for each curve with its values there."""
    end = min(place[-1] for place in places)
    start = min(end, max(place[0] for place in places))
    grid = np.unique(np.concatenate(places))
    grid = grid[(start <= grid) & (grid <= end)]
    if len(grid) > max(map(len, places)):  # the seeds logged at different points
        grid = np.linspace(start, end, max(CURVE_POINTS, *map(len, places)))
    return grid, np.array([np.interp(grid, *curve) for curve in zip(places, values, strict=True)])
