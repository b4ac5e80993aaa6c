"""Finding a local Minari data set, and holding it to the env's spaces."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_extras._common.messages import reason_of
from dqn_vec_extras._common.options import require
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.envs import Actions, parts_of

MASK = "action_mask"
UNBOUNDED = 1e30  # releases of one env write "no bound" as infinity or as the largest float


def find_data(demos: str) -> Path | None:
    """The data folder of the set that has this folder or local id."""
    path = Path(demos).expanduser()
    if not path.exists():
        with suppress(ImportError, OSError):
            from minari.storage import get_dataset_path

            path = get_dataset_path(demos)
    return path / "data" if (path / "data" / "metadata.json").is_file() else None


def same_part(stored: Any, own: Any) -> bool:
    if not (isinstance(stored, gym.spaces.Box) and isinstance(own, gym.spaces.Box)):
        return bool(stored == own)
    bounds = [np.array([box.low, box.high], float).clip(-UNBOUNDED, UNBOUNDED) for box in (stored, own)]
    return stored.shape == own.shape and np.allclose(bounds[0], bounds[1])


def same_space(stored: gym.Space, own: gym.Space) -> bool:
    """A Dict's parts are matched by name."""
    theirs, ours = dict(parts_of(stored)), dict(parts_of(own))
    return theirs.keys() == ours.keys() and all(same_part(theirs[path], ours[path]) for path in ours)


def without_mask(observations: Any) -> Any:
    """What the agent sees of a Dict that holds a mask, or of its space."""
    rest = {key: part for key, part in observations.items() if key != MASK}
    if len(rest) == 1:
        return next(iter(rest.values()))
    return gym.spaces.Dict(rest) if isinstance(observations, gym.Space) else rest


class MinariSet:
    def __init__(self, data: Path, observation_space: Any, action_space: Any, option: str) -> None:
        """A space that is None is the set's own."""
        minari = require("minari", "minari")
        self.name = f"{option} {data.parent}"
        try:
            if not {"observation_space", "action_space"} <= json.loads((data / "metadata.json").read_bytes()).keys():
                raise ValueError("its metadata lacks the spaces")  # Minari would run the code that the file names
            self.dataset = minari.MinariDataset(data)
        except Exception as error:
            raise UserError(f"{self.name} cannot be read as a Minari data set: {reason_of(error)}") from None
        stored = self.dataset.observation_space
        has_mask = isinstance(stored, gym.spaces.Dict) and MASK in stored.keys()
        if observation_space is None:
            observation_space = without_mask(stored) if has_mask else stored
        if action_space is None:
            action_space = self.dataset.action_space
            if isinstance(action_space, gym.spaces.MultiBinary):
                action_space = gym.spaces.MultiDiscrete(np.full(action_space.shape, 2))
            if not isinstance(action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
                raise UserError(f"{self.name} has the actions {action_space}; DQN needs discrete ones")
        else:
            self.check_space("actions", self.dataset.action_space, action_space)
        self.choices = Actions(action_space, self.name)
        self.observation_space, self.action_space = observation_space, action_space
        self.drops_mask = has_mask and not same_space(stored, observation_space)
        seen = without_mask(stored) if self.drops_mask else stored
        self.is_as_given = same_space(seen, observation_space)
        if not same_space(seen, gym.spaces.flatten_space(observation_space)):
            self.check_space("observations", seen, observation_space)
        self.has_mask = has_mask

    def check_space(self, kind: str, stored: gym.Space, own: gym.Space) -> None:
        if not same_space(stored, own):
            way = "give the --env-id, --env-kwargs and --wrappers that it was recorded with"
            raise UserError(f"{self.name} has the {kind} {stored}, and the env has {own}; {way}")

    def check_lossless(self) -> None:
        from minari.dataset.minari_storage import is_image_space

        has_images = any(is_image_space(part) for _, part in parts_of(self.dataset.observation_space))
        if has_images and self.dataset.storage.jpeg_encoding:
            cause = "holds its images as JPEG, whose artefacts alone would tell them from the env's"
            raise UserError(f"{self.name} {cause}; record it with jpeg_encoding=False")

    def names(self) -> list[str]:
        return [f"episode {number}" for number in range(self.dataset.total_episodes)]

    def read(self, name: str) -> dict[str, Any]:
        """Joint actions come by their numbers."""
        arrays = vars(self.dataset[int(name.split()[1])]) | {"is_as_given": self.is_as_given}
        shown = arrays["observations"] if self.has_mask else arrays.get("infos") or {}
        if isinstance(shown.get(MASK), np.ndarray):
            arrays["masks"] = shown[MASK]
        if self.drops_mask:
            arrays["observations"] = without_mask(arrays["observations"])
        if not self.choices.is_single:
            from_0 = arrays["actions"] - self.choices.table[0]
            arrays["actions"] = np.ravel_multi_index(from_0.reshape(len(from_0), -1).T, self.choices.sizes)
        return arrays
