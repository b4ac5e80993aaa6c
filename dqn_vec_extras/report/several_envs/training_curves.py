"""The IQM over training, on envs whose runs may differ in length."""

from typing import NamedTuple

import numpy as np

from dqn_vec_extras.report.curves import on_one_grid
from dqn_vec_extras.report.records import EVALUATION, Record
from dqn_vec_extras.report.several_envs.aggregates import Estimate, iqm_curve
from dqn_vec_extras.report.several_envs.scales import Runs, Scale
from dqn_vec_extras.report.states import TRAINING

SAME_LENGTH = 0.99  # a run overshoots its end by up to a step of all its envs


class Curves(NamedTuple):
    tag: str
    in_steps: bool  # or else in shares of the env's longest run
    by_method: dict[str, tuple[np.ndarray, Estimate]]


def has_its_own_evaluation_env(run: Record) -> bool:
    return bool(run.settings.get("eval_env_kwargs")) or run.settings.get("eval_wrappers") is not None


def choose_tag(runs: list[Record], score: str) -> str | None:
    """Training returns serve where there were no periodic evaluations, if they are of the env that the scale is of."""
    tags = [EVALUATION] if score == "eval_return" else []
    if not any(map(has_its_own_evaluation_env, runs)):
        tags.append(TRAINING)
    return next((tag for tag in tags if all(len(run.curve(tag)) > 1 for run in runs)), None)


def curve_of(runs: Runs, tag: str, scale: Scale, units: dict[str, float]) -> tuple[np.ndarray, Estimate]:
    """As far as all of one method's runs got."""
    curves = [(env_id, run.curve(tag)) for env_id, seeds in runs.items() for run in seeds]
    places = [curve[:, 0] / units[env_id] for env_id, curve in curves]
    grid, rows = on_one_grid(places, [scale.ends[env_id].normalise(curve[:, 2]) for env_id, curve in curves])
    if max(place[0] for place in places) > grid[-1]:  # one run had ended before another's first point
        return grid[:0], Estimate(*np.empty((3, 0)))
    last_rows = np.cumsum([len(seeds) for seeds in runs.values()])
    return grid, iqm_curve(np.split(rows, last_rows[:-1]))


def training_curves(methods: dict[str, Runs], scale: Scale, score: str) -> Curves | None:
    runs = {env_id: [run for its in methods.values() for run in its[env_id]] for env_id in scale.ends}
    tag = choose_tag([run for seeds in runs.values() for run in seeds], score)
    if not tag:
        return None
    lengths = {env_id: float(max(run.summary["global_step"] for run in seeds)) for env_id, seeds in runs.items()}
    in_steps = min(lengths.values()) >= SAME_LENGTH * max(lengths.values())
    units = dict.fromkeys(lengths, 1.0) if in_steps else lengths
    return Curves(tag, in_steps, {name: curve_of(its, tag, scale, units) for name, its in methods.items()})
