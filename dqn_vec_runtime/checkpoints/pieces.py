"""A replay's ring on disk. Each slot is written once, into a piece that all later checkpoints share."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dqn_vec_runtime.base.errors import DamagedFile, tell
from dqn_vec_runtime.base.interface import Replay
from dqn_vec_runtime.folder.tensors import STEP_PATTERN, read_tensors, step_of, write_tensors

PIECE_BYTES = 2**25  # the most in one file
THREADS = 2  # so that one piece is checksummed while another waits for the disk


def in_threads(function: Callable, items: Iterable[Any]) -> Generator[Future, None, None]:
    """In order, and only a few ahead of the caller, since each may hold a piece in memory."""
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > THREADS:
                yield pending.popleft()
        yield from pending


def rows_of(array: Tensor, start: int, stop: int) -> Tensor:
    """On the host, with a storage that holds no other rows. They are copied only if they have to be."""
    first = start % len(array)
    rows = array[first : first + stop - start]
    if len(rows) < stop - start:  # they go round the ring's end
        rows = torch.cat([rows, array[: stop - start - len(rows)]])
    return torch.from_dlpack(rows.cpu())


class Pieces:
    def __init__(self, replay: Replay, ring: dict[str, Tensor], folder: Path) -> None:
        self.replay, self.ring, self.folder = replay, ring, folder
        self.is_whole = True  # no piece had to be done without
        self.lost_until = 0  # the ids before this one were in a damaged piece
        self.contents: dict[int, set[str]] = {}  # the arrays in each piece, by the id after its last

    def path(self, end: int) -> Path:
        return self.folder / f"frames_{end:012d}.pt"

    def cut(self, start: int, stop: int) -> dict[str, Any]:
        return {"first_id": start, "bulk": {name: rows_of(array, start, stop) for name, array in self.ring.items()}}

    def write(self, ids: range) -> int:
        write_tensors(self.path(ids.stop), self.cut(ids.start, ids.stop))
        return ids.stop

    def read(self, end: int) -> dict[str, Any]:
        if not self.path(end).exists():
            raise DamagedFile(f"{self.path(end)} is missing")
        return read_tensors(self.path(end), mapped=True)

    def paste(self, piece: dict[str, Any]) -> None:
        for name, saved in piece["bulk"].items():
            array = self.ring[name]
            if not (array.numel() and saved.numel()):  # masks, where there are none
                continue
            first = piece["first_id"] % len(array)
            before_the_end = saved[: len(array) - first]
            wrapped = saved[len(before_the_end) :]
            array[first : first + len(before_the_end)] = before_the_end
            array[: len(wrapped)] = wrapped

    def save(self) -> dict[str, Any]:
        """Write what is new. Returns what `load` needs, with the rest that is too small for a file of its own."""
        replay = self.replay
        settled = replay.added - replay.num_envs  # a resume may yet close the newest step's episodes
        head = replay.added + replay.num_envs  # a ring of frames holds the one after the newest transition too
        oldest = max(0, head - replay.slots)
        most = max(1, PIECE_BYTES * replay.slots // sum(array.nbytes for array in self.ring.values()))
        self.contents = {end: names for end, names in self.contents.items() if end > oldest}
        start = max([oldest, *self.contents])
        new_pieces = []
        while settled - start > min(most, replay.slots // 256):
            end = min(settled, start + min(most, 1 + replay.slots // 4))
            new_pieces.append(range(start, end))
            start = end
        with closing(in_threads(self.write, new_pieces)) as writings:
            for writing in writings:
                self.contents[writing.result()] = set(self.ring)
        return {"ends": list(self.contents), "newest": self.cut(start, head), "lost_until": self.lost_until}

    def unsaved(self) -> dict[str, Tensor]:
        """The arrays that an earlier release's pieces lack. While those serve, each checkpoint holds these whole."""
        lacking = {name for names in self.contents.values() for name in self.ring.keys() - names}
        return {name: self.ring[name][: self.replay.added] for name in sorted(lacking)}

    def load(self, saved: dict[str, Any], added: int, salvage: bool) -> None:
        self.contents = {}
        self.lost_until = saved.get("lost_until", 0)  # version 1 has none
        with closing(in_threads(self.read, saved["ends"])) as readings:
            for end, reading in zip(saved["ends"], readings, strict=True):
                try:
                    piece = reading.result()
                except DamagedFile as error:
                    if not salvage:
                        raise
                    self.do_without(end, added, error)
                else:
                    self.paste(piece)
                    self.contents[end] = set(piece["bulk"])
        self.paste(saved["newest"])

    def do_without(self, end: int, added: int, error: DamagedFile) -> None:
        self.lost_until = min(added, end + self.replay.slots - self.replay.capacity)  # stacks reach back
        self.is_whole = False
        kept = f"the weights and the {added - self.lost_until:,} newer transitions"
        tell(f"warning: {error}; carrying on with {kept}, so this run is not bit-exact")

    def prune(self, oldest_step: int) -> None:
        """Delete the pieces that had left the ring by that step."""
        for path in self.folder.glob(f"frames_{STEP_PATTERN}.pt"):
            if step_of(path) <= oldest_step + self.replay.num_envs - self.replay.slots:
                path.unlink()
