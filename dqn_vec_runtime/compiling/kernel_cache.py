"""Inductor's finished libraries for a CPU, kept so that a later run loads them without starting the compiler.

A file's name has a digest of all that went into it, and one of its contents. A stale or damaged one is never loaded.
"""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dqn_vec_runtime.base.contents import cache_folder
from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.files import write_atomically

Kernel = Callable[[list[Tensor]], list[Tensor]]
ENTRY = "inductor_entry_cpp"  # the name of such a library's module, and of its one function
MOST_FILES = 200  # of some 200 kB each


def digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]


def key_of(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> str:
    """The graph's code holds every setting and edit that has a part in it."""
    made_from = [
        graph.code,
        [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in inputs],
        Path(__file__).with_name("kernels.py").read_bytes(),
        [os.environ.get(name) for name in ("CXX", "ATEN_CPU_CAPABILITY")],
        (sys.version, torch.__version__, torch.version.git_version, torch.get_num_threads()),
        sorted(torch.cpu.get_capabilities().items()),
    ]
    return digest(repr(made_from).encode())


def call_library(entry: Callable, tensors: list[Tensor]) -> list[Tensor]:
    handles: Any = torch._C._aoti
    return handles.alloc_tensors_by_stealing_from_void_ptrs(entry(handles.unsafe_alloc_void_ptrs_from_tensors(tensors)))


def import_library(path: Path) -> Kernel:
    guards: Any = torch._C._dynamo.guards
    os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(guards._torchinductor_pyobject_tensor_data_ptr)
    spec: Any = importlib.util.spec_from_file_location(ENTRY, path)
    return partial(call_library, getattr(importlib.util.module_from_spec(spec), ENTRY))


def load(key: str) -> Kernel | None:
    for path in (cache_folder() / "kernels").glob(f"{key}-*"):
        with suppress(OSError, ImportError, AttributeError):
            if path.stem == f"{key}-{digest(path.read_bytes())}":
                return import_library(path)
    return None


def store(key: str, compiled: Any) -> None:
    """`compiled` is what Inductor gives. Only a library that needs nothing besides its inputs is kept."""
    with suppress(UserError, OSError, AttributeError, TypeError, ValueError):  # the cache only saves time
        (cell,) = compiled.current_callable.__closure__
        library = Path(cell.cell_contents.__self__.__file__)
        if compiled.constants or cell.cell_contents.__name__ != ENTRY:
            return
        contents = library.read_bytes()
        folder = cache_folder() / "kernels"
        write_atomically(folder / f"{key}-{digest(contents)}{library.suffix}", lambda file: file.write(contents))
        for path in sorted(folder.iterdir(), key=os.path.getmtime)[:-MOST_FILES]:
            path.unlink()
