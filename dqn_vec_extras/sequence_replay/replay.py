"""The replay: recording steps, and sampling windows."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dqn_vec_atari import Args, ReplayBuffer, Step, allocate, derive_seed, send
from dqn_vec_extras.labels import Label, read_label
from dqn_vec_extras.sequence_replay import npz
from dqn_vec_extras.sequence_replay.episode_ranking import EpisodeRanking
from dqn_vec_runtime.public.system import CPU, check_room, free_bytes

SMALL_ARRAYS = ("ages", "actions", "rewards", "terminated", "done", "void")  # of the ring; its file has each whole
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
        self,
        frame_shape: tuple[int, ...],
        labels: Mapping[str, Label] | None = None,
        *,
        history: int = 4,
        horizon: int = 4,
        elite_by: str = "return",
        device: torch.device | str = CPU,
        mask_size: int = 0,
        dtype: Any = np.uint8,
        **settings: Any,
    ) -> None:
        args = Args(**settings)
        device = torch.device(device)
        args.buffer_size = int(args.buffer_size)  # such as 1e6
        if not (1 <= history <= 255 and horizon >= 1 and args.num_envs >= 1):
            raise ValueError(f"history {history} (1 to 255), horizon {horizon} or num_envs is out of range")
        if args.buffer_size < (least := horizon * args.num_envs):
            raise ValueError(f"buffer_size {args.buffer_size} holds no window of each env; use at least {least}")
        self.labels = {
            name: Label(tuple(shape), np.dtype(dtype).type) for name, (shape, dtype) in (labels or {}).items()
        }
        self.horizon = horizon
        self.ranking = EpisodeRanking(args.num_envs, elite_by)
        label_bytes = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.labels.values())
        self.dtype = np.dtype(dtype)
        frame_bytes = math.prod(frame_shape) * self.dtype.itemsize
        needed = args.buffer_size * (frame_bytes + label_bytes)
        if device.type != "cuda" or needed > free_bytes(device):
            check_room(args.buffer_size, needed)
        super().__init__(args, (history, frame_bytes), device, mask_size)
        # The script's ring holds bytes, which are read here as frames of any type.
        typed = self.frames.view(getattr(torch, self.dtype.name))
        self.frames = self.ring["frames"] = typed.view(self.slots, *frame_shape)
        zeros = [np.zeros((self.slots, *shape), dtype) for shape, dtype in self.labels.values()]
        for name, array in zip(self.labels, allocate(zeros, self.frames.device), strict=True):
            self.ring[f"labels/{name}"] = array
        # The first ids of the whole windows, as a queue, so that drawing needs no search and no retries.
        self.starts = np.zeros(self.capacity, np.int64)
        self.starts_added = self.starts_dropped = 0
        self.void_ids = np.zeros(0, np.int64)  # in order: the steps that a batched env spent on a reset
        self.nbytes = sum(array.nbytes for array in self.ring.values()) + self.slots * self.starts.itemsize
        self.window_rng = np.random.default_rng(derive_seed(args.seed, WINDOW_SAMPLING))

    # ---- Storing

    def record(
        self,
        obs: np.ndarray,
        actions: np.ndarray,
        next_obs: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        info: dict[str, Any],
    ) -> None:
        """Store `record(obs, actions, *envs.step(actions))` of a Gymnasium vector env in SAME_STEP mode."""
        shape = (self.num_envs, *self.frames.shape[1:])
        if obs.shape != shape or obs.dtype != self.dtype:
            raise ValueError(f"the frames are {obs.dtype} of shape {obs.shape}, not {self.dtype} of shape {shape}")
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
            self.put(self.ring[f"labels/{name}"], self.row(row_id), values)

        while self.count_windows() and self.starts[self.starts_dropped % self.capacity] < self.oldest:
            self.starts_dropped += 1
        void = self.void[self.row(row_id)]
        whole = np.flatnonzero((self.ranking.running_lengths + 1 >= self.horizon) & ~void)  # a window is complete
        back = (self.starts_added + np.arange(len(whole))) % self.capacity
        self.starts[back] = row_id + whole - (self.horizon - 1) * self.num_envs
        self.starts_added += len(whole)
        self.ranking.add(row_id, step.rewards, step.done & ~void, self.oldest)
        if void.any():
            self.ranking.restart(void)
            self.void_ids = np.append(self.void_ids[self.void_ids >= self.oldest], row_id + np.flatnonzero(void))

    def truncate(self, envs: np.ndarray) -> None:
        """Close the running episodes of the envs in this mask. They did not finish, so they are not ranked."""
        super().truncate(envs)
        self.ranking.restart(envs)

    # ---- Sampling

    def partial_span(self) -> tuple[int, np.ndarray]:
        """How many ids, from the oldest on, are a horizon from the newest; and the places of the void ones there."""
        span = max(0, self.added - (self.horizon - 1) * self.num_envs - self.oldest)
        places = self.void_ids - self.oldest
        return span, places[(places >= 0) & (places < span)]

    def count_windows(self, partial: bool = False) -> int:
        if partial:
            span, void = self.partial_span()
            return span - len(void)
        return self.starts_added - self.starts_dropped

    def distinct(self, count: int, valid: int, kind: str) -> np.ndarray:
        if count > valid:
            raise TooFewWindows(f"{count} {kind} of {self.horizon} steps were asked for, and {valid} are valid")
        return self.window_rng.choice(valid, count, replace=False)

    def sample_windows(self, count: int, partial: bool = False) -> Windows:
        """Distinct windows, uniformly. Whole ones hold an episode's end only as their last step. With `partial`, those
        that an episode's end cuts short count too, so that ends are seen at every distance."""
        picks = self.distinct(count, self.count_windows(partial), "windows")
        if not partial:
            return self.windows(self.starts[(self.starts_dropped + picks) % self.capacity])
        _, void = self.partial_span()
        real_before = void - np.arange(len(void))
        skipped = real_before.searchsorted(picks, side="right")
        return self.windows(self.oldest + picks + skipped)

    def elite_counts(self, fraction: float, bar: float | None, partial: bool) -> tuple[np.ndarray, np.ndarray]:
        """The first id of each elite episode, and how many windows it has."""
        elite = self.ranking.elite(fraction, bar)
        lengths = self.ranking.lengths[elite]
        counts = lengths if partial else (lengths - self.horizon + 1).clip(0)
        return self.ranking.first_ids[elite], counts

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

    def steps_of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids of each window's steps, and which of them are its own. One that is cut short, by its episode's end
        or by the newest transition, repeats its last step."""
        offsets = np.arange(self.horizon)
        ahead = ids[:, None] + self.num_envs * offsets
        ends = self.done[ahead % self.slots] | (ahead >= self.added - self.num_envs)
        ends[:, -1] = True
        last = ends.argmax(1)[:, None]
        return ids[:, None] + self.num_envs * np.minimum(offsets, last), offsets <= last

    def windows(self, ids: np.ndarray) -> Windows:
        steps, is_own = self.steps_of(ids)
        past = self.history(ids)
        slots = steps % self.slots
        frames = self.take(self.frames, (steps + self.num_envs) % self.slots)
        lasts = (is_own.sum(1) - 1).tolist()
        for window in np.flatnonzero(self.done[slots[:, -1]]).tolist():
            frames[window, lasts[window] :] = self.final_frames[steps[window, -1]].to(self.device)
        past_actions = self.actions[past[:, :-1] % self.slots]
        past_actions[past[:, :-1] == past[:, 1:]] = -1
        return Windows(
            ids=torch.from_numpy(ids),
            history=self.take(self.frames, past % self.slots),
            past_actions=send(past_actions, self.device),
            actions=send(self.actions[slots], self.device),
            frames=frames,
            rewards=send(self.rewards[slots], self.device),
            terminated=send(self.terminated[slots], self.device),
            labels={name: self.take(self.ring[f"labels/{name}"], slots) for name in self.labels},
            mask=send(is_own, self.device),
        )

    # ---- Saving

    def state_dict(self) -> dict[str, Any]:
        """`arrays` are those whose entries change later. The final frames go as one tensor, since there is one for
        every episode."""
        finals = self.final_frames
        frames = torch.stack(list(finals.values())) if finals else self.frames[:0].clone()
        return super().state_dict() | {
            "arrays": {"starts": torch.from_numpy(self.starts[: self.starts_added])},
            "final_frames": {"ids": torch.tensor(list(finals), dtype=torch.int64), "frames": frames},
            "ranking": self.ranking.state_dict(),
            "queue": [self.starts_added, self.starts_dropped],
            "window_rng": self.window_rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        finals = zip(state["final_frames"]["ids"].tolist(), state["final_frames"]["frames"], strict=True)
        super().load_state_dict(state | {"final_frames": dict(finals)})
        for name, saved in state["arrays"].items():
            getattr(self, name)[: len(saved)] = saved.numpy()
        self.ranking.load_state_dict(state["ranking"])
        self.starts_added, self.starts_dropped = state["queue"]
        self.window_rng.bit_generator.state = state["window_rng"]
        ids = np.arange(self.oldest, self.added)
        self.void_ids = ids[self.void[ids % self.slots]]

    @property
    def bulk(self) -> dict[str, Tensor]:
        """The large arrays of the ring: frames, labels, and masks if there are any."""
        return {name: array for name, array in self.ring.items() if name not in SMALL_ARRAYS and array.numel()}

    def filled_slots(self, added: int) -> int:
        """The frames after the newest transitions count too."""
        return min(self.slots, added + self.num_envs)

    def save(self, path: str | Path) -> None:
        """Write one .npz file, all of it or nothing."""
        settings = {
            "buffer_size": self.args.buffer_size,
            "num_envs": self.args.num_envs,
            "batch_size": self.args.batch_size,
            "n_step": self.args.n_step,
            "gamma": self.args.gamma,
            "frame_shape": self.frames.shape[1:],
            "history": self.stack,
            "horizon": self.horizon,
            "labels": {name: (shape, dtype.__name__) for name, (shape, dtype) in self.labels.items()},
            "elite_by": self.ranking.by,
            "mask_size": self.masks.shape[1],
            "dtype": self.dtype.name,
        }
        state = self.state_dict()
        ring = state.pop("ring")
        state["arrays"] = {name: ring[name][: self.added] for name in SMALL_ARRAYS} | state["arrays"]
        filled = {name: array[: self.filled_slots(self.added)] for name, array in self.bulk.items()}
        npz.write(Path(path), settings, state, filled, self.nbytes // self.slots)

    @classmethod
    def load(cls, path: str | Path, device: torch.device | str = CPU) -> Self:
        """A new buffer that goes on exactly as the saved one would, or a ValueError."""
        with npz.opened(Path(path)) as archive:
            settings, state = npz.read_header(archive)
            replay = cls(**settings, device=device)
            npz.read_arrays(archive, state, replay.bulk, replay.filled_slots(state["added"]))
            state["arrays"].setdefault("void", torch.zeros(0, dtype=torch.bool))  # earlier releases had none
            state["ring"] = {name: state["arrays"].pop(name) for name in SMALL_ARRAYS}
            replay.load_state_dict(state)
        return replay
