"""Telling whether a data set's files still hold what they did, wherever the folder lies and however large it is."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

MOST_BYTES, MOST_FILES = 2**26, 4096  # that are read


def excerpts(path: str, size: int, allowance: int) -> bytes:
    """The whole file if the allowance covers it, or else its start, its middle and its end."""
    with open(path, "rb") as file:
        if size <= allowance:
            return file.read(size)
        length = allowance // 3
        pieces = []
        for start in (0, (size - length) // 2, size - length):
            file.seek(start)
            pieces.append(file.read(length))
        return b"".join(pieces)


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:  # such as a link to nothing
        return -1


def contents_digest(folder: Path, names: list[str]) -> str:
    """Of every file's size, and of all the bytes of a small set or an even sample of a large one's."""
    paths = [f"{folder}/{name}" for name in names]
    sizes = [size_of(path) for path in paths]
    digest = hashlib.blake2b(str(sizes).encode(), digest_size=8)
    sampled = range(0, len(paths), max(1, -(-len(paths) // MOST_FILES)))
    fits = sum(sizes[index] for index in sampled) <= MOST_BYTES
    for index in sampled:
        if sizes[index] > 0:  # a pipe has none, and opening it would wait for ever
            with suppress(OSError):
                digest.update(excerpts(paths[index], sizes[index], MOST_BYTES if fits else MOST_BYTES // len(sampled)))
    return digest.hexdigest()
