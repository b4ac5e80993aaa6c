"""Reading a log of any kind."""

import zlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_vec_extras._common.tables import Table
from dqn_vec_extras.demos.files import open_source
from dqn_vec_extras.offline import spaces
from dqn_vec_extras.offline.csv_columns import EXPECTED, Columns, is_known
from dqn_vec_extras.offline.csv_rows import read_csv
from dqn_vec_extras.offline.episode_rows import read_episodes
from dqn_vec_extras.offline.ordering import transitions_of
from dqn_vec_extras.offline.rows import Rows
from dqn_vec_runtime import UserError, briefly
from dqn_vec_runtime.public.envs import Actions, Layout, columns_by_part, describe_space, in_order_of_numbers, layout_of

CHECKSUM_CELLS = 2**22  # that are made one-hot at once


class Log:
    """A log's transitions. A space that is not given is found in the log.

    With no env, `like` says what an earlier network's inputs were: its columns, or the layout of its env.
    A checkpoint holds only a checksum of the log. A resume refuses another, unless `accepts_new_data` is set.
    """

    observation_space: gym.Space
    action_space: gym.Space

    def __init__(
        self,
        name: str,
        observation_space: Any = None,
        action_space: Any = None,
        uses_masks: bool = True,
        like: list[str] | Layout | None = None,
    ) -> None:
        self.name = name
        self.observation_space = observation_space
        self.action_space = action_space
        self.uses_masks = uses_masks
        self.columns: list[str] = []  # of a CSV file's observations
        self.notes: list[str] = []
        self.one_hot: spaces.OneHot | None = None
        self.accepts_new_data = False
        self.is_exact = True  # until a resume changes the data
        path = Path(name).expanduser()
        is_table = path.exists() and not path.is_dir() and path.suffix.lower() != ".npz"
        try:
            rows, width, mask_size = self.read_table(path, like) if is_table else self.read_files()
        except OSError as error:
            raise UserError(f"--log {name} cannot be read: {error.strerror}") from None
        self.uses_masks &= mask_size > 0
        if self.action_space is None:
            self.action_space = spaces.actions_in(rows, mask_size * self.uses_masks)
        self.choices = Actions(self.action_space, f"of --log {name}")
        spaces.count_actions_from_0(rows, self.choices)
        if self.uses_masks:
            spaces.check_masks(rows, mask_size, self.choices)
        self.transitions, self.returns = transitions_of(rows)
        if not len(self.transitions.done):
            raise UserError(f"--log {name} has no step whose next observation is known; add next_obs_ columns")
        self.take_masks_out(width, mask_size)
        self.checksums = [self.checksum(name, array) for name, array in self.transitions._asdict().items()]

    def read_table(self, path: Path, like: list[str] | Layout | None) -> tuple[Rows, int, int]:
        """Also returns how many of an observation's columns are inputs, and how many, at its end, are its mask."""
        label = f"--log {self.name}"
        columns = Columns(Table(path, label, is_known, EXPECTED))
        masks = in_order_of_numbers([name for name in columns.observed if name.startswith("obs_action_mask_")])
        space = self.observation_space
        layout = layout_of(describe_space(space)) if space else None
        shows_masks = "obs_action_mask" in layout if layout else columns.masks_are_observed
        inputs = [name for name in columns.observed if shows_masks or name not in masks]
        parts = [in_order_of_numbers(inputs)]
        if layout:
            parts = columns_by_part(inputs, layout, label)
        elif isinstance(like, dict):
            parts = columns_by_part(inputs, like, label)
        elif like:
            if set(like) != set(inputs):
                raise UserError(f"the saved agent had the columns {like}; give {label} those")
            parts = [like]
        self.columns = [name for part in parts for name in part]
        rows = read_csv(columns, self.columns + masks)
        if space:
            self.one_hot = spaces.one_hot_for(rows, space, [len(part) for part in parts])
        else:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(inputs),))
        if columns.ignored:
            titles = briefly([columns.table.titles[place] for place in columns.ignored])
            self.notes.append(f"the columns {titles} are left out; an input's name begins with obs_")
        if columns.places.keys() & {"terminated", "truncated", "done"} == {"done"}:
            self.notes.append("`done` is taken as the end of the task; mark time limits in a column named truncated")
        return rows, len(inputs), len(masks)

    def read_files(self) -> tuple[Rows, int, int]:
        source = open_source(self.name, self.observation_space, self.action_space, "--log", may_be_lossy=True)
        rows, self.observation_space, widths = read_episodes(self.name, source)
        self.action_space = source.action_space
        self.one_hot = spaces.one_hot_for(rows, self.observation_space, widths)
        return rows, sum(widths), rows.arrays["obs"].shape[1] - sum(widths)

    def take_masks_out(self, width: int, mask_size: int) -> None:
        steps = self.transitions
        self.masks = self.next_masks = np.ones((len(steps.done), 0), bool)
        if self.uses_masks:
            self.masks = spaces.legal_actions(steps.obs[:, width:], self.choices)
            self.next_masks = spaces.legal_actions(steps.next_obs[:, width:], self.choices)
        if mask_size:
            self.transitions = steps._replace(
                obs=steps.obs[:, :width].copy(), next_obs=steps.next_obs[:, :width].copy()
            )

    def checksum(self, name: str, array: np.ndarray) -> int:
        """Of observations as the network sees them, so that it does not matter in which form the log has them."""
        if not (self.one_hot and name in ("obs", "next_obs")):
            return zlib.crc32(array.data)
        checksum = 0
        for block in np.array_split(array, 1 + len(array) * len(self.one_hot.columns) // CHECKSUM_CELLS):
            checksum = zlib.crc32(self.one_hot.widen(block).data, checksum)
        return checksum

    def describe(self) -> str:
        first = self.choices.table[0] if self.choices.is_single else 0
        actions = f"the actions {first} to {first + len(self.choices) - 1}{' and masks' if self.uses_masks else ''}"
        steps = f"{len(self.transitions.done):,} transitions, with {actions},"
        if self.returns is None:
            return f"{steps} in no order, so each is learned from alone, whatever --n-step is"
        return f"{steps} in {len(self.returns):,} episodes, whose mean return is {self.returns.mean():.2f}"

    def state_dict(self) -> dict[str, Any]:
        return {"checksums": self.checksums, "is_exact": self.is_exact, "uses_masks": self.uses_masks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        is_same = state["checksums"] == self.checksums
        if not (is_same or self.accepts_new_data):
            way = f"put it back, or add --log {self.name} to go on with this one"
            raise UserError(f"the log in {self.name} is not that of the saved run; {way}")
        self.is_exact = is_same and state["is_exact"]
        self.uses_masks &= state.get("uses_masks", False)  # an earlier release read none
