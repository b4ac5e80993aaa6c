"""Statistics over seeds, with their intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dqn_vec_extras._common.options import require

RESAMPLES = 2000
VALUES_AT_ONCE = 2**21  # of the resamples, which together would take megabytes for each seed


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
    batch = max(1, VALUES_AT_ONCE // values.size)
    rng = np.random.default_rng(0)
    result = bootstrap((values,), statistic, n_resamples=RESAMPLES, batch=batch, method="percentile", rng=rng)
    return centre, *result.confidence_interval


def share_interval(count: int, total: int) -> tuple[float, float, float]:
    """A share with its exact (Clopper-Pearson) 95% interval, which stays wide when every seed succeeds."""
    low, high = require("scipy.stats", "bench").binomtest(count, total).proportion_ci()
    return count / total, float(low), float(high)


def difference_interval(values: list[float], baseline: list[float]) -> tuple[float, float, float]:
    """The difference of two means, with Welch's 95% interval. A bootstrap of few seeds finds too many differences."""
    difference = float(np.mean(values) - np.mean(baseline))
    if min(len(values), len(baseline)) < 2:
        return difference, np.nan, np.nan
    variances = [np.var(sample, ddof=1) / len(sample) for sample in (values, baseline)]
    if not sum(variances):
        return difference, difference, difference
    freedom = sum(variances) ** 2 / (variances[0] ** 2 / (len(values) - 1) + variances[1] ** 2 / (len(baseline) - 1))
    margin = float(require("scipy.stats", "bench").t.ppf(0.975, freedom) * np.sqrt(sum(variances)))
    return difference, difference - margin, difference + margin


def digits_for(values: list[Any]) -> int:
    """Decimals enough for returns of hundreds and for success rates alike."""
    largest = max((abs(value) for value in values if value is not None), default=0)
    return 1 if largest >= 10 or not largest else max(2, 1 - int(np.floor(np.log10(largest))))


def describe(values: list[Any], statistic: Callable = np.mean, digits: int = 1) -> str:
    if not values or None in values:
        return "-"
    centre, low, high = (f"{number:.{digits}f}" for number in interval(values, statistic))
    return f"{centre} ({low} to {high})" if len(values) > 1 else centre


def describe_share(count: int, total: int) -> str:
    _, low, high = share_interval(count, total)
    return f"{count} of {total} ({low:.0%} to {high:.0%})"


def describe_difference(values: list[Any], baseline: list[Any]) -> str:
    if None in values + baseline:
        return "-"
    numbers = difference_interval(values, baseline)
    centre, low, high = (f"{number:+.{digits_for(values + baseline)}f}" for number in numbers)
    return f"{centre} ({low} to {high})" if np.isfinite(numbers[1]) else centre
