"""Demonstrations to sample from, in bounded memory however many there are on disk."""

import zlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from dqn_vec_extras._common.messages import reason_of, warn
from dqn_vec_extras.demos.files import Demonstration, as_demonstration, open_source
from dqn_vec_extras.scenarios.listing import digest, pass_order
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.system import check_room, derive_seed

DEMO_SAMPLING = 17  # the number of a random stream


class DemoPool:
    """A ring of up to `capacity` transitions.

    A set that fits is read once. A larger one rotates through the ring in seeded passes without replacement, at the
    pace that has each transition sampled `reuse` times on average. A saved state of other data is refused, unless
    `accept_new_data` is set.
    """

    def __init__(
        self, demos: str, env: gym.Env, capacity: int, reuse: float, seed: int, accept_new_data: bool = False
    ) -> None:
        self.demos, self.accept_new_data = demos, accept_new_data
        self.is_exact = True  # until a resume changes the data
        self.spaces = (env.observation_space, env.action_space)
        self.source = open_source(demos, *self.spaces)
        self.capacity, self.reuse, self.seed = capacity, reuse, seed
        self.time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        size = gym.spaces.flatdim(env.observation_space)
        check_room(capacity, capacity * (4 * size + 9), "--demo-buffer-size")
        self.ring = Demonstration(
            obs=np.zeros((capacity, size), np.float32),
            actions=np.zeros(capacity, np.int64),
            terminated=np.zeros(capacity, bool),
        )
        self.rng = np.random.default_rng(derive_seed(seed, DEMO_SAMPLING))
        self.skipped: dict[str, str] = {}
        self.untold: list[str] = []  # of `skipped`
        self.added = self.taken = 0  # transitions put in the ring, and turns given to files
        self.owed = 0.0  # transitions that should have come in by now
        self.order = np.empty(0, int)  # of the files, in the pass `ordered_pass`
        self.ordered_pass = -1
        while self.added <= capacity and self.taken < len(self.source.names):
            self.take_next()
        self.rotates = self.added > capacity
        self.owed = 0.0
        self.check_some_are_valid()
        # Other demonstrations often have the same file names, so what was read from them counts too.
        checksums = [zlib.crc32(ring[: self.added].data) for ring in self.ring]
        self.fingerprint = digest("\n".join([*self.source.names, str(checksums)])).hex()
        self.contents = self.source.digest() if self.rotates else None  # else all of it has been read

    def files_reached(self, samples: int) -> int:
        """About how many files will have had a turn after this many more samples."""
        return round(self.taken * (1 + samples / self.reuse / self.added))

    def check_some_are_valid(self) -> None:
        if len(self.skipped) == len(self.source.names):
            example = "".join(f" ({name}: {reason})" for name, reason in list(self.skipped.items())[:1])
            raise UserError(f"--demos {self.demos} holds no valid demonstration{example}")

    def take_next(self) -> None:
        passes, cursor = divmod(self.taken, len(self.source.names))
        if self.ordered_pass != passes:
            self.order = pass_order(len(self.source.names), self.seed, DEMO_SAMPLING, 0, passes)
            self.ordered_pass = passes
        name = self.source.names[self.order[cursor]]
        self.taken += 1
        if name in self.skipped:
            return
        try:
            episode = as_demonstration(self.source.read(name), *self.spaces, self.time_limit)
        except Exception as error:  # a damaged file fails in many ways
            self.skipped[name] = reason_of(error)
            self.untold.append(name)
            return
        # Shuffled, so that what is left of an episode longer than the ring, or half overwritten, is a fair sample.
        steps = self.rng.permutation(len(episode.actions))
        slots = (self.added + np.arange(len(steps)))[-self.capacity :] % self.capacity
        for ring, values in zip(self.ring, episode, strict=True):
            ring[slots] = values[steps[-self.capacity :]]
        self.added += len(steps)
        self.owed = max(self.owed - len(steps), -self.capacity)

    def tell_skipped(self) -> None:
        """Not at once, since a resume may yet refuse the whole set."""
        for name in self.untold:
            warn(f"skipping {name} of {self.demos}: {self.skipped[name]}")
        self.untold.clear()

    def sample(self, count: int) -> Demonstration:
        self.owed += count / self.reuse
        while self.rotates and self.owed > 0:
            self.check_some_are_valid()
            self.take_next()
        self.tell_skipped()
        slots = self.rng.integers(min(self.added, self.capacity), size=count)
        return Demonstration(*(ring[slots] for ring in self.ring))

    def state_dict(self) -> dict[str, Any]:
        return {
            "files": self.fingerprint,
            "contents": self.contents,
            "is_exact": self.is_exact,
            "counts": [self.added, self.taken, self.owed],
            "skipped": self.skipped,
            "rng": self.rng.bit_generator.state,
            "ring": [torch.from_numpy(ring[: self.added]) for ring in self.ring],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (state["files"], state.get("contents", self.contents)) != (self.fingerprint, self.contents):
            if not self.accept_new_data:
                way = f"put them back, or add --demos {self.demos} to go on with these"
                raise UserError(f"the demonstrations in {self.demos} are not those of the saved run; {way}")
            self.is_exact = False
            return
        self.is_exact = state.get("is_exact", True)
        self.added, self.taken, self.owed = state["counts"]
        self.skipped = self.skipped | state["skipped"]
        self.rng.bit_generator.state = state["rng"]
        for ring, saved in zip(self.ring, state["ring"], strict=True):
            ring[: len(saved)] = saved.numpy()
