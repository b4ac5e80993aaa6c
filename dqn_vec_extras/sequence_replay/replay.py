"""The replay: recording steps, sampling windows, and its file."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dqn_vec_atari import (
    CPU,
    PIECE_BYTES,
    Args,
    ReplayBuffer,
    Step,
    allocate,
    derive_seed,
    place_replay,
    put,
    send,
    take,
    write_atomically,
)
from dqn_vec_extras.labels import Label, read_label
from dqn_vec_extras.sequence_replay.episode_ranking import EpisodeRanking

SEQUENCE_VERSION = 1
WINDOW_SAMPLING = 18  # the number of a random stream


class TooFewWindows(ValueError):
    """Fewer windows are valid than were asked for."""


class Windows(NamedTuple):
    """A batch. Step k of a window takes `actions[:, k]`, which gives `frames[:, k]` and each label's `[:, k]`."""

    ids: Tensor  # of each window's first transition; always on the CPU
    history: Tensor  # the frames up to the one acted on first; an episode's first frame repeats to fill them
    past_actions: Tensor  # those between the frames of `history`, or -1 before the episode began
    actions: Tensor
    frames: Tensor
    rewards: Tensor
    terminated: Tensor
    labels: dict[str, Tensor]
    mask: Tensor  # false past the episode's end, where a partial window repeats its last step


class SequenceReplay(ReplayBuffer):
    """Also still a DQN replay: `sample` gives its usual batches, and drawing windows does not disturb them.

    `settings` are those of dqn_vec_atari.Args, such as `buffer_size`, `num_envs` and `seed`.
    """

    def __init__(
        self, frame_shape: tuple[int, ...], labels: Mapping[str, Label] | None = None, *, history: int = 4,
        horizon: int = 4, elite_by: str = "return", device: torch.device | str = CPU, mask_size: int = 0,
        **settings: Any,
    ) -> None:  # fmt: skip
        args, device = Args(**settings), torch.device(device)
        args.buffer_size = int(args.buffer_size)  # such as 1e6
        if not (1 <= history <= 255 and horizon >= 1 and args.num_envs >= 1):
            raise ValueError(f"history {history} (1 to 255), horizon {horizon} or num_envs is out of range")
        if args.buffer_size < (least := horizon * args.num_envs):
            raise ValueError(f"buffer_size {args.buffer_size} holds no window of each env; use at least {least}")
        self.labels = {
            name: Label(tuple(shape), np.dtype(dtype).type) for name, (shape, dtype) in (labels or {}).items()
        }
        self.horizon, self.ranking = horizon, EpisodeRanking(args.num_envs, elite_by)
        extra = 8 + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.labels.values())
        storage = place_replay(args.buffer_size, args.buffer_size * (math.prod(frame_shape) + extra), device)
        super().__init__(args, (history, *frame_shape), storage, mask_size)
        self.device, self.nbytes = device, self.nbytes + self.slots * extra
        for name, (shape, dtype) in self.labels.items():
            self.bulk[f"labels/{name}"] = allocate((self.slots, *shape), dtype, self.storage)
        # The first ids of the whole windows, as a queue, so that drawing needs no search and no retries.
        self.starts, self.starts_added, self.starts_dropped = np.zeros(self.capacity, np.int64), 0, 0
        self.window_rng = np.random.default_rng(derive_seed(args.seed, WINDOW_SAMPLING))

    # ---- Storing

    @property
    def oldest(self) -> int:
        return max(self.lost_until, self.added - self.capacity)

    def record(
        self, obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray, rewards: np.ndarray,
        terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any],
    ) -> None:  # fmt: skip
        """Store `record(obs, actions, *envs.step(actions))` of a Gymnasium vector env in SAME_STEP mode."""
        shape = (self.num_envs, *self.frames.shape[1:])
        if obs.shape != shape or obs.dtype != np.uint8:
            raise ValueError(f"the frames are {obs.dtype} of shape {obs.shape}, not uint8 of shape {shape}")
        if (done := terminated | truncated).any():
            if "final_obs" not in info:
                raise ValueError("info has no final_obs; make the envs with autoreset_mode=AutoresetMode.SAME_STEP")
            next_obs = next_obs.copy()
            next_obs[done] = np.stack(info["final_obs"][done])
        if self.added:  # envs that were reset by hand, or made anew after a `load`, are in another episode
            moved = (self.frames[self.row(self.added)].cpu().numpy() != obs).reshape(self.num_envs, -1).any(1)
            self.truncate(moved)
        self.add(Step(obs, actions, rewards, next_obs, terminated, done, {}, info))

    def add(self, step: Step) -> None:
        labels = {name: read_label(name, label, step.info, step.done) for name, label in self.labels.items()}
        row_id = self.added
        super().add(step)
        self.keep_final_frames(step.terminated)  # DQN has no use for the frame of a crash, but a window has
        for name, values in labels.items():
            put(self.bulk[f"labels/{name}"], self.row(row_id), values)

        while self.count_windows() and self.starts[self.starts_dropped % self.capacity] < self.oldest:
            self.starts_dropped += 1
        whole = np.flatnonzero(self.ranking.running_lengths + 1 >= self.horizon)  # envs whose step completes a window
        back = (self.starts_added + np.arange(len(whole))) % self.capacity
        self.starts[back] = row_id + whole - (self.horizon - 1) * self.num_envs
        self.starts_added += len(whole)
        self.ranking.add(row_id, step.rewards, step.done, self.oldest)

    def truncate(self, envs: np.ndarray) -> None:
        """Close the running episodes of the envs in this mask. They did not finish, so they are not ranked."""
        super().truncate(envs)
        self.ranking.restart(envs)

    # ---- Sampling

    def count_windows(self, partial: bool = False) -> int:
        if partial:
            return max(0, self.added - (self.horizon - 1) * self.num_envs - self.oldest)
        return self.starts_added - self.starts_dropped

    def distinct(self, count: int, valid: int, kind: str) -> np.ndarray:
        if count > valid:
            raise TooFewWindows(f"{count} {kind} of {self.horizon} steps were asked for, and {valid} are valid")
        return self.window_rng.choice(valid, count, replace=False)

    def sample_windows(self, count: int, partial: bool = False) -> Windows:
        """Distinct windows, uniformly. Whole ones hold an episode's end only as their last step. With `partial`, those
        that an episode's end cuts short count too, so that ends are seen at every distance."""
        picks = self.distinct(count, self.count_windows(partial), "windows")
        return self.windows(
            self.oldest + picks if partial else self.starts[(self.starts_dropped + picks) % self.capacity]
        )

    def elite_counts(self, fraction: float, bar: float | None, partial: bool) -> tuple[np.ndarray, np.ndarray]:
        """The first id of each elite episode, and how many windows it has."""
        elite = self.ranking.elite(fraction, bar)
        return self.ranking.first_ids[elite], (self.ranking.lengths[elite] - (0 if partial else self.horizon - 1)).clip(
            0
        )

    def count_elite(self, fraction: float = 0.1, bar: float | None = None, partial: bool = False) -> int:
        return int(self.elite_counts(fraction, bar, partial)[1].sum())

    def sample_elite(
        self, count: int, fraction: float = 0.1, bar: float | None = None, partial: bool = False
    ) -> Windows:
        """Distinct windows, uniformly, of the top `fraction` of finished episodes whose score also exceeds `bar`."""
        first_ids, counts = self.elite_counts(fraction, bar, partial)
        ends = counts.cumsum()
        picks = self.distinct(count, int(counts.sum()), "elite windows")
        episodes = ends.searchsorted(picks, side="right")
        return self.windows(first_ids[episodes] + (picks - ends[episodes] + counts[episodes]) * self.num_envs)

    def windows(self, ids: np.ndarray) -> Windows:
        offsets = np.arange(self.horizon)
        ends = self.done[(ids[:, None] + self.num_envs * offsets) % self.slots]
        ends[:, -1] = True
        last = ends.argmax(1)[:, None]
        steps, past = ids[:, None] + self.num_envs * np.minimum(offsets, last), self.history(ids)
        slots = steps % self.slots
        frames = take(self.frames, (steps + self.num_envs) % self.slots)
        for window, offset in np.argwhere(self.done[slots]).tolist():
            frames[window, offset] = self.final_frames[steps[window, offset]]
        past_actions = np.where(past[:, :-1] < past[:, 1:], self.actions[past[:, :-1] % self.slots], -1)
        device = self.device
        return Windows(
            torch.from_numpy(ids), take(self.frames, past % self.slots).to(device), send(past_actions, device),
            send(self.actions[slots], device), frames.to(device), send(self.rewards[slots], device),
            send(self.terminated[slots], device),
            {name: take(self.bulk[f"labels/{name}"], slots).to(device) for name in self.labels},
            send(offsets <= last, device),
        )  # fmt: skip

    # ---- Saving

    def state_dict(self) -> dict[str, Any]:
        """All but `bulk`. The final frames go as one tensor, since there is one for every episode."""
        state, finals = super().state_dict(), self.final_frames
        state["arrays"]["starts"] = torch.from_numpy(self.starts[: self.starts_added])
        frames = torch.stack(list(finals.values())) if finals else self.frames[:0].clone()
        return state | {
            "final_frames": {"ids": torch.tensor(list(finals), dtype=torch.int64), "frames": frames},
            "ranking": self.ranking.state_dict(),
            "queue": [self.starts_added, self.starts_dropped],
            "window_rng": self.window_rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        finals = zip(state["final_frames"]["ids"].tolist(), state["final_frames"]["frames"], strict=True)
        super().load_state_dict(state | {"final_frames": dict(finals)})
        self.ranking.load_state_dict(state["ranking"])
        self.starts_added, self.starts_dropped = state["queue"]
        self.window_rng.bit_generator.state = state["window_rng"]

    def pieces(self) -> dict[str, Tensor]:
        """Views of the filled part of `bulk`, small enough that saving and loading add little memory."""
        size, filled = max(1, PIECE_BYTES * self.slots // self.nbytes), min(self.slots, self.added + self.num_envs)
        return {f"bulk/{name}/{start}": array[start : min(filled, start + size)]
                for name, array in self.bulk.items() for start in range(0, filled, size)}  # fmt: skip

    def save(self, path: str | Path) -> None:
        """Write one .npz file, all of it or nothing."""
        state = self.state_dict()
        tensors = {f"{group}/{name}": tensor for group in ("arrays", "final_frames", "ranking")
                   for name, tensor in state.pop(group).items()}  # fmt: skip
        settings = {
            name: getattr(self.args, name) for name in ("buffer_size", "num_envs", "batch_size", "n_step", "gamma")
        }
        settings |= {
            "frame_shape": self.frames.shape[1:], "history": self.stack, "horizon": self.horizon,
            "labels": {name: (shape, dtype.__name__) for name, (shape, dtype) in self.labels.items()},
            "elite_by": self.ranking.by,
        }  # fmt: skip

        def write(file: IO[bytes]) -> None:
            with zipfile.ZipFile(file, "w") as archive:
                contents = {"format_version": SEQUENCE_VERSION, "settings": settings, "state": state}
                archive.writestr("replay.json", json.dumps(contents, default=lambda number: number.item()))
                for name, tensor in (tensors | self.pieces()).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, tensor.cpu().numpy(), allow_pickle=False)

        write_atomically(Path(path), write)

    @classmethod
    def load(cls, path: str | Path, device: torch.device | str = CPU) -> Self:
        """A new buffer that goes on exactly as the saved one would, or a ValueError."""
        try:
            with zipfile.ZipFile(path) as archive:
                contents = json.loads(archive.read("replay.json"))
                if (version := contents["format_version"]) != SEQUENCE_VERSION:
                    raise ValueError(f"it has format_version {version!r}; this release reads {SEQUENCE_VERSION}")
                replay, state, filled = cls(**contents["settings"], device=device), contents["state"], 0
                for member in archive.namelist():
                    if member.endswith(".npy"):
                        with archive.open(member) as file:
                            tensor = torch.from_numpy(np.load(file, allow_pickle=False))
                        group, _, name = member.removesuffix(".npy").partition("/")
                        if group == "bulk":
                            name, _, start = name.rpartition("/")
                            replay.bulk[name][int(start) : int(start) + len(tensor)] = tensor
                            filled += len(tensor)
                        else:
                            state.setdefault(group, {})[name] = tensor
                replay.load_state_dict(state)
                if filled != sum(map(len, replay.pieces().values())):
                    raise ValueError("some of its frames or labels are missing")
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError, RuntimeError) as error:
            raise ValueError(f"{path} is not a whole sequence replay: {error}") from None
        return replay
