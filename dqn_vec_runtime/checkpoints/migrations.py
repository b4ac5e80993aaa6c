"""Reading the checkpoints of earlier releases as today's."""

import json
from collections.abc import Collection
from typing import Any

from torch import Tensor

from dqn_vec_runtime.base.states import dicts_with
from dqn_vec_runtime.envs.resuming.episodes import Start
from dqn_vec_runtime.envs.stepping.tally import Tally
from dqn_vec_runtime.folder.migrations import (
    as_they_took_effect,
    has_batch_masks,
    lacked_inner_masks,
    with_earlier_behaviour,
)


def upgrade(checkpoint: dict[str, Any], parts: Collection[str], ring: Collection[str]) -> None:
    """`parts` names what the run saves today, and `ring` the arrays that its replay keeps by slot."""
    if checkpoint["format_version"] < 2:
        from_version_1(checkpoint)
    if checkpoint["format_version"] < 3:
        from_version_2(checkpoint, parts, ring)
    for _, agent in dicts_with("counts", checkpoint["agent"]):  # from before --exploration-hold
        agent.setdefault("holds", [[0] * checkpoint["settings"]["num_envs"]] * 2)
    checkpoint["counters"].setdefault("tally", Tally().state_dict())
    if checkpoint["format_version"] < 4:
        from_version_3(checkpoint)


def from_version_3(checkpoint: dict[str, Any]) -> None:
    if lacked_inner_masks(checkpoint["settings"]) and not has_batch_masks(checkpoint):
        checkpoint["settings"]["action_masks"] = False
    checkpoint["settings"] = with_earlier_behaviour(checkpoint["settings"])
    checkpoint["counters"]["tally"]["longest_episode"] = 0
    checkpoint["added_state"] = {"values": {}, "lost": []}
    if "snapshot" in checkpoint["envs"]:
        checkpoint["envs"] |= {"lost": [], "is_whole": True}


def from_version_1(checkpoint: dict[str, Any]) -> None:
    for _, agent in dicts_with("optimizer", checkpoint["agent"]):
        # Adam's one count, then every first average, then every second one.
        step, *averages = agent["optimizer"]
        count = len(averages) // 2
        agent["optimizer"] = [step] * count + averages
        agent["optimizer_keys"] = [(index, key) for key in ("step", "exp_avg", "exp_avg_sq") for index in range(count)]
    checkpoint["counters"] = {"best": {}, "stopped": {}} | checkpoint["counters"]
    checkpoint["envs"].setdefault("rewards", None)
    checkpoint["random"].setdefault("cuda", [])
    checkpoint.setdefault("frames", None)  # dqn_vec.py had its observations in the checkpoint


def from_version_2(checkpoint: dict[str, Any], parts: Collection[str], ring: Collection[str]) -> None:
    for _, agent in dicts_with("optimizer_keys", checkpoint["agent"]):
        by_param: dict[int, dict[str, Any]] = {}
        for (index, key), value in zip(agent.pop("optimizer_keys"), agent["optimizer"], strict=True):
            by_param.setdefault(index, {})[key] = value.clone() if isinstance(value, Tensor) else value
        agent["optimizer"] = {"state": by_param, "param_groups": []}
    checkpoint["first_groups"] = {}
    for name in parts:  # GAIL kept its judges inside the agent
        if name not in checkpoint and name in checkpoint["agent"]:
            checkpoint[name] = checkpoint["agent"].pop(name)
    if ring and "arrays" in checkpoint["replay"]:
        arrays = checkpoint["replay"]["arrays"]
        checkpoint["replay"]["ring"] = {name: arrays.pop(name) for name in ring if name in arrays}
    checkpoint["envs"]["starts"] = [read_start(text)._asdict() for text in checkpoint["envs"]["starts"]]
    checkpoint["random"]["mps"] = None
    checkpoint["counters"]["reproducible"] = True  # as far as is known
    checkpoint["settings"] = as_they_took_effect(checkpoint["settings"])


def read_start(text: str) -> Start:
    episode, run_state, *later = json.loads(text)
    emulator = json.dumps(later[0]) if later and later[0] else None
    return Start(episode, json.dumps(run_state), emulator, is_complete=later[1:] != [False])
