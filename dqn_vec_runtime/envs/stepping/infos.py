"""Putting the envs' infos together as a Gymnasium vector env does, in less time."""

from typing import Any

import numpy as np

from dqn_vec_runtime.base.interface import Json

NUMBERS = (int, float, bool)


def empty_column(value: Any, num_envs: int) -> Any:
    if type(value) in NUMBERS or isinstance(value, np.number):
        return np.zeros(num_envs, type(value))
    if isinstance(value, np.ndarray):
        return np.zeros((num_envs, *value.shape), value.dtype)
    return {} if isinstance(value, dict) else np.empty(num_envs, object)


def add_value(infos: Json, key: str, value: Any, env: int, num_envs: int) -> None:
    """`infos[key]` has a row for each env, and `infos["_" + key]` marks those that gave one.

    A value that does not go with the other envs' is left out.
    """
    marks = f"_{key}"
    if key not in infos:
        infos[key] = empty_column(value, num_envs)
        infos[marks] = np.zeros(num_envs, bool)
    column = infos[key]
    if isinstance(value, dict) != isinstance(column, dict):
        return
    try:
        if isinstance(value, dict):
            for name, part in value.items():
                add_value(column, name, part, env, num_envs)
        else:
            column[env] = value
        infos[marks][env] = True
    except Exception:  # converting an env's own object may raise anything
        return
