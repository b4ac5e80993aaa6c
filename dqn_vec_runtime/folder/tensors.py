"""Files of tensors. Only tensors and plain data are accepted, so such a file cannot run code."""

import io
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dqn_vec_runtime.base.errors import DamagedFile, UserError
from dqn_vec_runtime.base.files import write_atomically
from dqn_vec_runtime.base.states import leaves
from dqn_vec_runtime.folder.foreign import refuse_as_model

CHECKPOINT_VERSION = 4
STEP_PATTERN = "[0-9]" * 12


def checkpoint_path(run_dir: Path, step: int) -> Path:
    return run_dir / "checkpoints" / f"step_{step:012d}.pt"


def list_checkpoints(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run_dir.glob(f"checkpoints/step_{STEP_PATTERN}.pt"))


def step_of(path: Path) -> int:
    return int(path.stem[-12:])


def write_tensors(path: Path, contents: dict[str, Any]) -> None:
    write_atomically(path, partial(torch.save, contents))


def read_tensors(path: Path, mapped: bool = False) -> dict[str, Any]:
    """A checkpoint, a piece or a model. `mapped` saves a copy, but Windows cannot delete the file while it is held."""
    if not path.exists():
        hint = f"; did you mean {path}.zip?" if Path(f"{path}.zip").is_file() else ""  # SB3 lets one leave that out
        raise UserError(f"there is no file or folder {path}{hint}")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch itself ignores the checksums
                raise ValueError
        contents = dict(torch.load(path, map_location="cpu", weights_only=True, mmap=mapped))
    except Exception as error:  # damage shows as almost any kind
        refuse_as_model(path)
        raise DamagedFile(f"{path} is damaged, or holds more than tensors ({type(error).__name__})") from None
    if (version := contents.get("format_version", 1)) not in range(1, CHECKPOINT_VERSION + 1):
        raise UserError(f"{path} has format_version {version!r}; this release reads 1 to {CHECKPOINT_VERSION}")
    return contents


def is_loadable(state: Any) -> bool:
    file = io.BytesIO()
    with suppress(Exception):
        torch.save(state, file)
        file.seek(0)
        torch.load(file, map_location="cpu", weights_only=True)
        return True
    return False


def check_loadable(name: str, state: Any) -> None:
    """Find out at the start, and not at a resume, that `read_tensors` would reject this state."""
    if not is_loadable(state):
        key, value = next(((key, value) for key, value in leaves(state) if not is_loadable(value)), ("", state))
        way = "convert it with torch.as_tensor or tolist(), or leave it out, since attributes are saved by themselves"
        raise UserError(
            f"{name}.state_dict() has a {type(value).__name__} under {key!r}, which is no plain data; {way}"
        )
