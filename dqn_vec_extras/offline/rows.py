"""A log as its readers give it, before it is put in order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.system import CPU, free_bytes

COPIES = 3  # of its arrays that a log may need while it is loaded


@dataclass
class Rows:
    """Arrays with a row for each step: obs, action, reward, terminated and truncated, and any of next_obs, episode
    and step. An observation's last columns may be its mask."""

    arrays: dict[str, np.ndarray]
    place: Callable[[int], str]  # of the row that was read as this one, for a message
    step_title: str = "step"

    def refuse(self, index: int, problem: str) -> UserError:
        return UserError(f"{self.place(index)}: {problem}")


class Collector:
    """Joins the pieces in which a log is read, and refuses a log that memory cannot hold."""

    def __init__(self, log: str) -> None:
        self.log, self.limit = log, free_bytes(CPU) / COPIES
        self.buffers: dict[str, bytearray] = {}  # which grow in place, where joining arrays would need room for both
        self.row_types: dict[str, np.dtype] = {}

    def add(self, piece: dict[str, np.ndarray], share_read: float = 1.0) -> None:
        for name, values in piece.items():
            self.buffers.setdefault(name, bytearray()).extend(values.tobytes())
            self.row_types[name] = np.dtype((values.dtype, values.shape[1:]))
        if (expected := sum(map(len, self.buffers.values())) / share_read) > self.limit:
            limit = f"the limit of a third of the free memory, {self.limit / 1e9:.2g} GB"
            raise UserError(f"--log {self.log} needs {expected / 1e9:.2g} GB or more, over {limit}; use fewer rows")

    def joined(self) -> dict[str, np.ndarray]:
        return {name: np.frombuffer(buffer, self.row_types[name]) for name, buffer in self.buffers.items()}
