"""Reading a log of any kind."""

import zlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_extras.demos.files import open_source
from dqn_vec_extras.offline import spaces
from dqn_vec_extras.offline.csv_header import read_header
from dqn_vec_extras.offline.csv_rows import read_csv
from dqn_vec_extras.offline.episode_rows import read_episodes
from dqn_vec_extras.offline.ordering import transitions_of
from dqn_vec_extras.offline.rows import Rows
from dqn_vec_runtime import UserError


class Log:
    """A log's transitions, with flat observations. A space that is not given is found in the log.

    A checkpoint holds only a checksum of it. A resume refuses another log, unless `accepts_new_data` is set.
    """

    observation_space: gym.Space
    action_space: gym.spaces.Discrete

    def __init__(self, name: str, observation_space: Any = None, action_space: Any = None) -> None:
        self.name, self.observation_space, self.action_space = name, observation_space, action_space
        self.columns: list[str] = []  # of a CSV file's observations
        self.accepts_new_data = False
        self.is_exact = True  # until a resume changes the data
        path = Path(name).expanduser()
        try:
            rows = self.read_table(path) if path.is_file() and path.suffix.lower() != ".npz" else self.read_files()
        except OSError as error:
            raise UserError(f"--log {name} cannot be read: {error.strerror}") from None
        if self.action_space is None:
            self.action_space = spaces.actions_in(rows)
        spaces.count_actions_from_0(rows, self.action_space)
        self.transitions, self.returns = transitions_of(rows)
        if not len(self.transitions.done):
            raise UserError(f"--log {name} has no step whose next observation is known; add next_obs_ columns")
        self.checksums = [zlib.crc32(array.data) for array in self.transitions]

    def read_table(self, path: Path) -> Rows:
        header = read_header(path)
        rows = read_csv(path, header)
        self.columns = header.observed()
        if self.observation_space is None:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.columns),))
        spaces.fit_columns(self.name, rows, self.columns, self.observation_space)
        return rows

    def read_files(self) -> Rows:
        source = open_source(self.name, self.observation_space, self.action_space, "--log")
        rows, self.observation_space = read_episodes(self.name, source, source.observation_space)
        self.action_space = source.action_space
        return rows

    def describe(self) -> str:
        first, count = self.action_space.start, self.action_space.n
        steps = f"{len(self.transitions.done):,} transitions, with the actions {first} to {first + count - 1},"
        if self.returns is None:
            return f"{steps} in no order, so each is learned from alone, whatever --n-step is"
        return f"{steps} in {len(self.returns):,} episodes, whose mean return is {self.returns.mean():.2f}"

    def state_dict(self) -> dict[str, Any]:
        return {"checksums": self.checksums, "is_exact": self.is_exact}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        is_same = state["checksums"] == self.checksums
        if not (is_same or self.accepts_new_data):
            way = f"put it back, or add --log {self.name} to go on with this one"
            raise UserError(f"the log in {self.name} is not that of the saved run; {way}")
        self.is_exact = is_same and state["is_exact"]
