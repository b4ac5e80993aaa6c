"""A sequence replay whose batches hold what each of the three losses needs."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn_vec_atari import Batch, Step, send
from dqn_vec_extras.labels import Label
from dqn_vec_extras.self_imitation.settings import REWARD, Args
from dqn_vec_extras.sequence_replay import SequenceReplay, Windows
from dqn_vec_runtime import UserError

NO_CLASS = 255  # a map's pixel that is not to be learned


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
        history, *frame_shape = obs_shape
        super().__init__(
            tuple(frame_shape),
            labels,
            history=history,
            horizon=args.horizon,
            elite_by=args.elite_by,
            device=device,
            mask_size=mask_size,
            buffer_size=args.buffer_size,
            num_envs=args.num_envs,
            seed=args.seed,
        )
        self.args = args
        self.checks_classes = True
        self.achieved = np.zeros(self.slots, np.float32)  # infinite where it is unknown, or beside the point
        self.nbytes += self.achieved.nbytes

    def add(self, step: Step) -> None:
        lengths = np.minimum(self.ranking.running_lengths + 1, self.capacity // self.num_envs)
        try:
            super().add(step)
        except ValueError as error:
            raise UserError(f"--labels: at step {self.added + self.num_envs}, {error}") from None
        self.achieved[self.row(self.added - self.num_envs)] = np.inf
        if self.args.elite_by == "return":
            for env in np.flatnonzero(step.terminated).tolist():
                self.note_returns(env, lengths[env])
        if self.checks_classes:
            self.check_classes()

    def note_returns(self, env: int, length: int) -> None:
        """Of each step of the episode that this env has just ended."""
        slots = (self.added + env - self.num_envs * np.arange(1, length + 1)) % self.slots  # last step first
        returns = accumulate(self.rewards[slots].tolist(), lambda later, reward: reward + self.args.gamma * later)
        self.achieved[slots] = list(returns)

    def check_classes(self) -> None:
        for name, label in self.labels.items():
            if not label.is_map:
                continue
            classes = self.newest(name)
            if (top := int(classes.where(classes != NO_CLASS, 0).max())) >= self.args.map_classes:
                way = f"start a run with --map-classes {top + 1} or more, or report pixels to ignore as {NO_CLASS}"
                raise UserError(f"--labels: {name!r} has a class {top}, which would not be learned; {way}")

    def newest(self, name: str) -> Tensor:
        row = self.row(self.added - self.num_envs)
        return send(self.rewards[row], self.device) if name == REWARD else self.ring[f"labels/{name}"][row]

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
        return state | {"checks_classes": self.checks_classes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.checks_classes = state.get("checks_classes", False)  # an earlier release's run ignores the higher ones
