"""Digests of what files, arrays, tables and functions hold, by which two experiments are told apart."""

import ast
import dis
import hashlib
import inspect
import json
import os
import stat
import sys
import textwrap
import time
import types
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.files import write_atomically
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.base.user_code import instructions_of, is_library

MOST_BYTES = 2 * 10**10  # that are read of one folder. Past that, each file is known by its size and three excerpts
RECENT_NANOSECONDS = 2 * 10**9  # a file that is younger could change again without a change in its times
MOST_DEPTH = 8
UNREADABLE = "unreadable"  # in the place of a digest
Stamp = list[int]  # what the file system says of a file. While that stays the same, so does the file


def short_digest(*parts: bytes | memoryview | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()[:16]


# ---- Files


def files_in(root: Path) -> list[str]:
    """At any depth, relative to it, and without hidden ones."""
    names = []
    visited = set()
    for parent, folders, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # a link back into the folder
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        names += [prefix + name for name in files if not name.startswith(".")]
    return sorted(names)


def stamps_in(root: Path) -> dict[str, Stamp]:
    """Of a file, or of a folder's regular files."""
    if not root.is_dir():
        return stamps_of(root.parent, [root.name])
    return stamps_of(root, [name for name in files_in(root) if "__pycache__/" not in name])


def stamps_of(folder: Path, names: Iterable[str]) -> dict[str, Stamp]:
    stamps = {}
    for name in names:
        with suppress(OSError):  # such as a link to nothing
            status = os.stat(f"{folder}/{name}")
            if stat.S_ISREG(status.st_mode):
                stamps[name] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return stamps


def read_digest(path: str, size: int, allowance: int) -> str:
    try:
        with open(path, "rb") as file:
            if size <= allowance:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
            length = min(allowance // 3, 2**26)
            excerpts = []
            for start in (0, (size - length) // 2, size - length):
                file.seek(start)
                excerpts.append(file.read(length))
            return short_digest(str(size), *excerpts)
    except OSError:
        return UNREADABLE


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dqn-vec")


def file_digests(folder: Path, stamps: dict[str, Stamp]) -> dict[str, str]:
    """A file is read once, and again only when its stamp has changed."""
    cache = cache_folder() / "contents" / f"{short_digest(str(folder.resolve()))}.json"
    known: Json = {}
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads(cache.read_bytes()))
    total = sum(stamp[0] for stamp in stamps.values())
    allowance = MOST_BYTES if total <= MOST_BYTES else MOST_BYTES // len(stamps)
    settled_before = time.time_ns() - RECENT_NANOSECONDS
    digests = {}
    has_news = False
    for name, stamp in stamps.items():
        key = [*stamp, min(stamp[0], allowance)]
        if isinstance(entry := known.get(name), list) and entry[:-1] == key:
            digests[name] = entry[-1]
            continue
        digests[name] = read_digest(f"{folder}/{name}", stamp[0], allowance)
        if max(stamp[1], stamp[2]) < settled_before:
            known[name] = [*key, digests[name]]
            has_news = True
    if has_news:
        with suppress(UserError):  # the cache only saves time
            write_atomically(cache, lambda file: file.write(json.dumps(known).encode()))
    return digests


def path_digest(path: Path) -> str:
    """Wherever it lies. A folder's files count with their names."""
    if path.is_dir():
        return short_digest(json.dumps(file_digests(path, stamps_in(path))))
    return short_digest(*file_digests(path.parent, stamps_in(path)).values())


# ---- Python values


def value_digest(value: Any, depth: int = MOST_DEPTH) -> str:
    """Data counts by its contents, the user's own functions and classes by their code, and other objects by class."""

    def of_all(*parts: Any) -> str:
        return short_digest(*(value_digest(part, depth - 1) for part in parts)) if depth else ""

    pandas = sys.modules.get("pandas")
    if isinstance(value, bool | int | float | str | bytes | np.generic | os.PathLike | Enum | range | None):
        return short_digest(repr(value))
    if isinstance(value, torch.Tensor):
        return of_all(value.detach().cpu().double().numpy())
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return of_all(value.tolist())
        return short_digest(str(value.dtype), str(value.shape), np.ascontiguousarray(value).ravel().view(np.uint8).data)
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        table = pandas.DataFrame(value)
        texts = table.astype({name: str for name in table.select_dtypes("object")})  # a cell may hold a list
        return of_all(list(map(str, table.columns)), pandas.util.hash_pandas_object(texts).to_numpy())
    if isinstance(value, dict):
        return of_all(*sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, list | tuple):
        return of_all(*value)
    if isinstance(value, set | frozenset):
        return of_all(*sorted(value, key=str))
    if isinstance(value, partial):
        return of_all(value.func, value.args, value.keywords)
    if isinstance(value, types.FunctionType) and not is_library(Path(value.__code__.co_filename)):
        return of_all(code_text(value), value.__defaults__, value.__kwdefaults__, constants_of(value))
    if isinstance(value, type):
        return of_all(value.__qualname__, *(methods_of(base) for base in value.__mro__))
    if is_dataclass(value):
        return of_all(type(value).__qualname__, {part.name: getattr(value, part.name) for part in fields(value)})
    return short_digest(str(getattr(value, "__qualname__", type(value).__qualname__)))


def methods_of(kind: type) -> dict[str, Any]:
    """With its constants, if the user has written it."""
    methods = {name: part for name, part in vars(kind).items() if isinstance(part, types.FunctionType)}
    if all(is_library(Path(method.__code__.co_filename)) for method in methods.values()):
        return {}
    return methods | {name: part for name, part in vars(kind).items() if name.isupper() and is_constant(part)}


def is_constant(value: Any) -> bool:
    return isinstance(value, int | float | str | tuple | np.ndarray) or hasattr(value, "to_numpy")


def code_text(function: types.FunctionType) -> str:
    with suppress(OSError, SyntaxError):  # one that was typed at a prompt has no source, and a lambda none of its own
        if function.__name__ != "<lambda>":
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    return repr(instructions_of(function.__code__))


def constants_of(function: types.FunctionType) -> dict[str, Any]:
    """What it reads from around it, and never assigns."""
    code = function.__code__
    found = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    assigned = {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return {name: value for name, value in found.items() if name not in assigned and is_constant(value)}
