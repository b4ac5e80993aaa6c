"""A sequence replay's file: replay.json, its small arrays as GROUP/NAME.npy, and large ones as bulk/NAME/START.npy."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from dqn_vec_runtime import Json
from dqn_vec_runtime.public.system import write_atomically

SEQUENCE_VERSION = 1
PIECE_BYTES = 2**25  # of all large arrays together, so that saving and loading add little memory
GROUPS = ("arrays", "final_frames", "ranking")  # the parts of a replay's state that hold tensors


def write(path: Path, settings: Json, state: dict[str, Any], bulk: dict[str, Tensor], slot_bytes: int) -> None:
    plain = {name: value for name, value in state.items() if name not in GROUPS}
    header = {"format_version": SEQUENCE_VERSION, "settings": settings, "state": plain}
    tensors = {f"{group}/{name}": tensor for group in GROUPS for name, tensor in state[group].items()}
    rows = max(1, PIECE_BYTES // slot_bytes)
    for name, array in bulk.items():
        tensors |= {f"bulk/{name}/{start}": array[start : start + rows] for start in range(0, len(array), rows)}

    def write_members(file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("replay.json", json.dumps(header, default=lambda number: number.item()))
            for name, tensor in tensors.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, tensor.cpu().numpy(), allow_pickle=False)

    write_atomically(path, write_members)


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Damage shows as many kinds of error, in reading or in using what was read. All become one ValueError."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} is not a whole sequence replay: {error}") from None


def read_header(archive: zipfile.ZipFile) -> tuple[Json, Json]:
    """The constructor's settings, and the state without its tensors."""
    header = json.loads(archive.read("replay.json"))
    if (version := header["format_version"]) != SEQUENCE_VERSION:
        raise ValueError(f"it has format_version {version!r}; this release reads {SEQUENCE_VERSION}")
    return header["settings"], header["state"]


def read_arrays(archive: zipfile.ZipFile, state: dict[str, Any], bulk: dict[str, Tensor], filled_slots: int) -> None:
    """Put the small arrays into `state`, and the pieces of the large ones straight into `bulk`."""
    rows_read = 0
    for member in archive.namelist():
        if not member.endswith(".npy"):
            continue
        with archive.open(member) as file:
            tensor = torch.from_numpy(np.load(file, allow_pickle=False))
        group, _, name = member.removesuffix(".npy").partition("/")
        if group == "bulk":
            name, _, start = name.rpartition("/")
            bulk[name][int(start) : int(start) + len(tensor)] = tensor
            rows_read += len(tensor)
        else:
            state.setdefault(group, {})[name] = tensor
    if rows_read != filled_slots * len(bulk):
        raise ValueError("some of its frames or labels are missing")
