"""Statistics over seeds, with their intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dqn_vec_extras.common.options import require


def iqm(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The interquartile mean: the mean of the middle half."""
    return require("scipy.stats", "bench").trim_mean(values, 0.25, axis=axis)


def interval(values: Any, statistic: Callable = np.mean) -> tuple[Any, Any, Any]:
    """A statistic over the first axis, with its 95% percentile bootstrap interval."""
    values = np.asarray(values, float)
    centre = statistic(values, axis=0)
    if len(values) < 2:
        return centre, centre, centre
    bootstrap = require("scipy.stats", "bench").bootstrap
    result = bootstrap((values,), statistic, n_resamples=2000, method="percentile", rng=np.random.default_rng(0))
    return centre, *result.confidence_interval


def describe(values: list[Any], statistic: Callable = np.mean, digits: int = 1) -> str:
    if not values or None in values:
        return "-"
    centre, low, high = (f"{number:.{digits}f}" for number in interval(values, statistic))
    return f"{centre} ({low} to {high})" if len(values) > 1 else centre
