"""The files of a data set, and the orders in which they are visited."""

import fnmatch
import hashlib
import os
import re
import weakref
from collections import Counter
from pathlib import Path

import numpy as np

from dqn_vec_extras._common.messages import warn
from dqn_vec_extras.scenarios.contents import contents_digest
from dqn_vec_extras.scenarios.splits import Cuts
from dqn_vec_runtime.public.system import UNREADABLE, file_digests, files_in, stamps_of

SHUFFLING = 16  # the number of a random stream, apart from those of the scripts


def list_files(folder: Path, pattern: str) -> list[str]:
    """The matching files at any depth, relative to `folder`. Letter case is ignored, and so are hidden names."""
    matches = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
    return [name for name in files_in(folder) if matches(name.rpartition("/")[2])]


def digest(text: str) -> bytes:
    return hashlib.blake2b(os.fsencode(text), digest_size=8).digest()


def pass_order(count: int, seed: int, *stream: int) -> np.ndarray:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(SHUFFLING, *stream))).permutation(count)


def originals_of(folder: Path, names: list[str]) -> dict[str, str]:
    """For each file, the first that has its bytes. Only files that share their size are read."""
    stamps = stamps_of(folder, names)
    sizes = Counter(stamp[0] for stamp in stamps.values())
    suspects = {name: stamp for name, stamp in stamps.items() if stamp[0] > 0 and sizes[stamp[0]] > 1}
    originals = dict(zip(names, names, strict=True))
    first_with: dict[str, str] = {}
    for name, contents in file_digests(folder, suspects).items():
        if contents != UNREADABLE:
            originals[name] = first_with.setdefault(contents, name)
    return originals


class Listing:
    """A folder's file names. The open envs of a process share one, so a large folder is walked once."""

    in_use: weakref.WeakValueDictionary[tuple[Path, str], "Listing"] = weakref.WeakValueDictionary()
    kept: "Listing | None" = None  # from one copy of a rehearsal to the next, and to the run's envs

    def __init__(self, folder: Path, pattern: str) -> None:
        # In the order of a hash, the held-out files are a fair sample, and the same ones for every seed.
        self.names = sorted(list_files(folder, pattern), key=digest)
        self.fingerprint = digest("\n".join(self.names)).hex()
        self.contents = contents_digest(folder, self.names)
        self.originals = originals_of(folder, self.names)
        self.distinct = [name for name in self.names if self.originals[name] == name]  # which the splits divide
        self.cuts: dict[float, Cuts] = {}  # by the held-out share
        self.invalid: set[Path] = set()

    def training_files(self, first_training: int) -> list[str]:
        """With their copies, so that a scenario is played as often as the folder has it."""
        if len(self.distinct) == len(self.names):
            return self.names[first_training:]
        held_out = set(self.distinct[:first_training])
        return [name for name in self.names if self.originals[name] not in held_out]

    def report_invalid(self, path: Path, reason: str) -> None:
        if path not in self.invalid:
            self.invalid.add(path)
            warn(f"skipping {path}: {reason} ({len(self.invalid)} of {len(self.names)} files so far)")
