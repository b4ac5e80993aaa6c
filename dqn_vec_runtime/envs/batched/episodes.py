"""The running episodes of a batch: their returns, lengths and --log-info figures."""

import numpy as np
import torch

from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.envs.batched.arrays import one_each
from dqn_vec_runtime.envs.checking.boundary import SUCCESS
from dqn_vec_runtime.envs.stepping.tally import Tally


class Episodes:
    def __init__(self, num_envs: int, log_keys: tuple[str, ...]) -> None:
        self.returns, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self.figures = {key: np.full(num_envs, np.nan) for key in log_keys}  # the latest value of each
        self.flags = {key for key in log_keys if key.lower() in SUCCESS}  # which are false where they are missing

    def note_figures(self, info: Json, envs: np.ndarray) -> None:
        """`envs` is a mask of those whose values in this info count."""
        for key, latest in self.figures.items():
            if info.get(key) is not None:
                values = one_each(info[key], len(latest), f"info[{key!r}] for --log-info")
                np.copyto(latest, values, where=envs & info.get(f"_{key}", True))
                if values.dtype == bool:
                    self.flags.add(key)

    def figures_of(self, env: int) -> dict[str, float]:
        latest = {key: float(values[env]) for key, values in self.figures.items()}
        return latest | {key: bool(np.nan_to_num(latest[key])) for key in self.flags}

    def end(self, envs: np.ndarray, tally: Tally) -> None:
        """`envs` are indices."""
        figures = {key: latest[envs] for key, latest in self.figures.items()}
        for key in self.flags:
            figures[key] = np.nan_to_num(figures[key])
        tally.add_episodes(envs, self.returns[envs], self.lengths[envs], figures)
        self.returns[envs] = self.lengths[envs] = 0
        for latest in self.figures.values():
            latest[envs] = np.nan

    def state_dict(self) -> Json:
        figures = {key: torch.tensor(latest) for key, latest in self.figures.items()}
        return {"returns": torch.tensor(self.returns), "lengths": torch.tensor(self.lengths), "figures": figures}

    def load_state_dict(self, state: Json) -> None:
        self.returns[:], self.lengths[:] = state["returns"].numpy(), state["lengths"].numpy()
        for key in self.figures.keys() & state["figures"].keys():
            self.figures[key][:] = state["figures"][key].numpy()
