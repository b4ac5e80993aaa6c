"""A sequence replay whose batches hold what each of the three losses needs."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import dqn_vec_atari
from dqn_vec_atari import Batch, Step, UserError, send, tell
from dqn_vec_extras.labels import Label
from dqn_vec_extras.self_imitation.settings import REWARD, Args
from dqn_vec_extras.sequence_replay import SequenceReplay, Windows


class Sample(NamedTuple):
    """What one update needs. A loss that is turned off gets None."""

    batch: Batch
    elite: Windows | None
    achieved: Tensor | None  # the discounted return that followed each elite step
    windows: Windows | None


class Replay(SequenceReplay):
    args: Args

    def __init__(
        self, args: Args, obs_shape: tuple[int, ...], labels: dict[str, Label], device: torch.device, mask_size: int = 0
    ) -> None:
        settings = {setting.name: getattr(args, setting.name) for setting in fields(dqn_vec_atari.Args)}
        super().__init__(obs_shape[1:], labels, history=obs_shape[0], horizon=args.horizon, elite_by=args.elite_by,
                         mask_size=mask_size, **settings | {"device": device})  # fmt: skip
        self.args, self.warned = args, set[str]()
        self.achieved = np.zeros(self.slots, np.float32)  # infinite where it is unknown, or beside the point
        self.nbytes += self.achieved.nbytes

    def add(self, step: Step) -> None:
        lengths = np.minimum(self.ranking.running_lengths + 1, self.capacity // self.num_envs)
        try:
            super().add(step)
        except ValueError as error:
            raise UserError(f"--labels: at step {self.added + self.num_envs}, {error}") from None
        self.achieved[self.row(self.added - self.num_envs)] = np.inf
        for env in np.flatnonzero(step.terminated) if self.args.elite_by == "return" else ():
            slots = (self.added + env - self.num_envs * np.arange(1, lengths[env] + 1)) % self.slots  # last step first
            returns = accumulate(self.rewards[slots].tolist(), lambda later, reward: reward + self.args.gamma * later)
            self.achieved[slots] = list(returns)
        for name in (name for name, label in self.labels.items() if label.is_map):
            if name not in self.warned and (top := int(self.newest(name).max())) >= self.args.map_classes:
                self.warned.add(name)
                tell(f"warning: {name!r} has a class {top}; pixels of --map-classes {self.args.map_classes} and "
                     "above are not learned")  # fmt: skip

    def newest(self, name: str) -> Tensor:
        row = self.row(self.added - self.num_envs)
        return send(self.rewards[row], self.device) if name == REWARD else self.bulk[f"labels/{name}"][row]

    def blank(self) -> Windows:
        """A batch that counts for nothing. It stands in until there are enough, so that an update keeps one shape."""
        first_id = max(0, self.added - self.horizon * self.num_envs)
        windows = self.windows(np.full(self.args.sequence_batch_size, first_id))
        return windows._replace(mask=torch.zeros_like(windows.mask))

    def sample(self, batches: int) -> Iterator[Sample]:
        args, size = self.args, self.args.sequence_batch_size
        for batch in super().sample(batches):
            elite = achieved = windows = None
            if args.imitation_weight:
                enough = self.count_elite(args.elite_fraction, args.elite_bar, partial=True) >= size
                elite = self.sample_elite(size, args.elite_fraction, args.elite_bar, True) if enough else self.blank()
                achieved = send(self.achieved[elite.ids.numpy() % self.slots], self.device)
            if args.prediction_weight:
                windows = self.sample_windows(size, True) if self.count_windows(True) >= size else self.blank()
            yield Sample(batch, elite, achieved, windows)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["arrays"]["achieved"] = torch.from_numpy(self.achieved[: self.added])
        return state
