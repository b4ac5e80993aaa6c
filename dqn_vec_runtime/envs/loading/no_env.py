"""A run that learned from a log and had no env. Its folder has the spaces, which is all that a policy needs."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.files import write_json
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.envs.layout import plain_name
from dqn_vec_runtime.envs.spaces import example_of
from dqn_vec_runtime.folder.stored import folder_of, read_settings

NO_ENV = "none"  # as --env-id
NO_RETURN = "no return was measured, since the run has no env"
NAME_ONE = "the run learned from a log and has no env; name one with --env-id"


class StandIn(gym.Env):
    """Shows random observations, so that an agent can be built, and an export compared with it. It is never scored."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return example_of(self.observation_space), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Json]:
        return self.observation_space.sample(), 0.0, False, False, {}


def as_json(space: gym.Space) -> Json:
    """Without a Box's bounds, which nothing is held to."""
    if isinstance(space, gym.spaces.Dict):
        return {"kind": "Dict", "parts": {key: as_json(part) for key, part in space.items()}}
    if isinstance(space, gym.spaces.Tuple):
        return {"kind": "Tuple", "parts": [as_json(part) for part in space]}
    if isinstance(space, gym.spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, gym.spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, gym.spaces.Text):
        return {"kind": "Text", "max_length": space.max_length, "characters": "".join(space.character_list)}
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return {"kind": "Box", "shape": list(space.shape)}
    raise UserError(f"the observations {space} have no fixed size")


def from_json(saved: Json) -> gym.Space:
    if saved["kind"] == "Dict":
        return gym.spaces.Dict([(key, from_json(part)) for key, part in saved["parts"].items()])
    if saved["kind"] == "Tuple":
        return gym.spaces.Tuple(map(from_json, saved["parts"]))
    if saved["kind"] == "Discrete":
        return gym.spaces.Discrete(saved["n"], start=saved["start"])
    if saved["kind"] == "MultiDiscrete":
        return gym.spaces.MultiDiscrete(saved["nvec"], start=saved["start"])
    if saved["kind"] == "Text":
        return gym.spaces.Text(saved["max_length"], min_length=0, charset=saved["characters"])
    return gym.spaces.Box(-np.inf, np.inf, saved["shape"])


def write_spaces(run_dir: Path, observation_space: gym.Space, action_space: gym.Space, columns: list[str]) -> None:
    spaces = {"observations": as_json(observation_space), "actions": as_json(action_space), "columns": columns}
    write_json(run_dir / "spaces.json", spaces)


def columns_of(weights: str | Path) -> list[str]:
    """The names of the network's inputs, if it learned from a table with no env."""
    path = folder_of(weights) / "spaces.json"
    columns = read_settings(path).get("columns") if path.is_file() else None
    return [plain_name(str(name)) for name in columns] if isinstance(columns, list) else []


def stand_in_for(weights: str | None) -> StandIn:
    """For the saved agent that is being loaded. If there is none, this is a run that would play."""
    if not (weights and (path := folder_of(weights) / "spaces.json").is_file()):
        raise UserError(NAME_ONE)
    saved = read_settings(path)
    try:
        return StandIn(from_json(saved["observations"]), from_json(saved["actions"]))
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"{path} is damaged; restore it, or name an env with --env-id") from None
