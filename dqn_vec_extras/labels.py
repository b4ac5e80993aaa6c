"""Labels: named values that an env reports in `info`, and getting them through a vector env unchanged."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

ALLOWED = {"uint8": "a whole number from 0 to 255", "bool": "a boolean"}


class Label(NamedTuple):
    shape: tuple[int, ...] = ()
    dtype: Any = np.float32

    @classmethod
    def like(cls, value: Any) -> "Label":
        """Booleans stay booleans, a 2-D array of integers is a map of up to 256 classes, and the rest is float32."""
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"it is a {type(value).__name__}, not a number or an array of numbers")
        if array.dtype == bool:
            return cls(array.shape, np.bool_)
        is_map = array.ndim == 2 and array.dtype.kind in "iu"
        return cls(array.shape, np.uint8 if is_map else np.float32)

    @property
    def is_map(self) -> bool:
        return len(self.shape) == 2 and np.dtype(self.dtype) == np.uint8


class CopyLabels(gym.Wrapper):
    """A vector env gives an `info` array the type of the first env's value, so 0 and then 0.7 arrive as 0 and 0. This
    passes on each label in a type that loses nothing. It copies labels and frames, since a vector env does not copy
    an episode's last ones before the reset can overwrite them."""

    def __init__(self, env: gym.Env, labels: Mapping[str, Label]) -> None:
        super().__init__(env)
        self.labels = {name: Label(*label) for name, label in labels.items()}

    def copied(self, info: dict[str, Any]) -> dict[str, Any]:
        copies = {name: np.array(info[name]) for name in self.labels if name in info}
        return info | {name: copy if self.labels[name].is_map else copy.astype(float) for name, copy in copies.items()}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return np.array(obs), reward, terminated, truncated, self.copied(info)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, self.copied(info)


def read_label(name: str, label: Label, info: Mapping[str, Any], done: np.ndarray) -> np.ndarray:
    """Each env's label of a vector step. Where an episode ended, the top of `info` is already of the next one."""
    values = np.zeros((len(done), *label.shape), label.dtype)
    for source, envs in [(info, ~done), (info.get("final_info", {}), done)]:
        if not envs.any():
            continue
        if (missing := envs & ~np.asarray(source.get(f"_{name}", name in source))).any():
            raise ValueError(f"env {missing.argmax()} reported no label {name!r}")
        reported = np.asarray(source[name])[envs]
        if reported.shape[1:] != values.shape[1:]:
            raise ValueError(f"the label {name!r} has the shape {reported.shape[1:]}, not {label.shape}")
        if reported.dtype.kind in "biu" and values.dtype.kind == "f":
            cause = f"the label {name!r} arrived as {reported.dtype}, so the vector env may have rounded it"
            raise ValueError(f"{cause}; wrap each env in CopyLabels")
        values[envs] = reported
        if not (np.isfinite(values).all() if values.dtype.kind == "f" else (values[envs] == reported).all()):
            raise ValueError(f"the label {name!r} has a value that is not {ALLOWED.get(values.dtype.name, 'finite')}")
    return values
