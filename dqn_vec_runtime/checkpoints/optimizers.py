"""What a resumed optimizer's rate and other options are.

They are the saved ones, which a scheduler may have moved. But an option with which this run's optimizer starts
otherwise than the saved run's did has been changed on purpose, as by --learning-rate or --device, and keeps that value.
"""

import copy
from typing import Any

from torch import Tensor

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.states import dicts_with, first_difference

Groups = dict[str, list[dict[str, Any]]]  # each optimizer's `param_groups`, by its place in a checkpoint


def groups_in(states: dict[str, Any]) -> Groups:
    return {path: copy.deepcopy(state["param_groups"]) for path, state in dicts_with("param_groups", states)}


def apply_changed_options(states: dict[str, Any], saved_start: Groups, own_start: Groups, reset_rate: bool) -> None:
    for path, state in dicts_with("param_groups", states):
        if path not in own_start:
            continue
        if path not in saved_start:  # before version 3, no options were saved
            state["param_groups"] = copy.deepcopy(own_start[path])
            continue
        if len(saved_start[path]) != len(own_start[path]):
            raise UserError(f"--resume: the checkpoint's {path} has other groups of parameters than this script's")
        for group, before, now in zip(state["param_groups"], saved_start[path], own_start[path], strict=False):
            for key, value in now.items():
                if first_difference(before.get(key), value) is not None or (key == "lr" and reset_rate):
                    group[key] = value.clone() if isinstance(value, Tensor) else value
