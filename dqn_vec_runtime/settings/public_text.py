"""The text in an env's arguments that can be shown: what a preset, the env's registration or a sweep's grid gave."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.secrets import ENV_KWARGS
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.folder.record import read_record
from dqn_vec_runtime.folder.stored import read_settings
from dqn_vec_runtime.settings.configs import PRESETS

FROM_A_GRID = "public_text.json"  # which a sweep or a search leaves in a run's folder


def text_in(value: Any) -> set[str]:
    return {leaf for _, leaf in leaves(value) if isinstance(leaf, str)}


@cache
def text_of_presets() -> set[str]:
    presets = [json.loads(path.read_bytes()) for path in PRESETS.glob("*.json")]
    return text_in([preset.get(name, {}) for preset in presets for name in ENV_KWARGS])


def text_of_registration(env_id: str) -> set[str]:
    """Of every id with the same entry point, as FrozenLake8x8-v1 has the "8x8" that FrozenLake-v1 takes."""
    own = gym.registry.get(env_id.rpartition(":")[2])
    return text_in([spec.kwargs for spec in gym.registry.values() if own and spec.entry_point == own.entry_point])


def public_text_of(settings: Json, run_dir: Path | None = None) -> set[str]:
    known = text_of_presets() | text_of_registration(str(settings.get("env_id")))
    if run_dir:
        known |= text_in(read_record(run_dir).get("public_text", []))
        if (run_dir / FROM_A_GRID).is_file():
            known |= text_in(read_settings(run_dir / FROM_A_GRID))
    return known & text_in([settings.get(name) for name in ENV_KWARGS])
