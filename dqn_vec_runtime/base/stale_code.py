"""Modules whose files were edited after they were imported, as happens in a notebook."""

import ast
import importlib.util
import os
import sys
import types
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.user_code import instructions_of

SEEN: dict[Path, bytes] = {}  # each of the user's files, as an earlier run of this process found it


def inode_of(file: str | Path) -> tuple[int, int] | None:
    """Far quicker than resolving the path, which counts where every package has an __init__.py."""
    with suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def modules_of(files: Collection[Path]) -> dict[str, types.ModuleType]:
    names = tuple(file.name for file in files)
    inodes = set(map(inode_of, files))
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        may_be_one = isinstance(file, str) and file.endswith(names) and inode_of(file) in inodes
        if may_be_one and Path(str(file)).resolve() in files:
            found[name] = module
    return {name: module for name, module in found.items() if name not in ("__main__", "__mp_main__")}


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for part in code.co_consts:
        if isinstance(part, types.CodeType):
            yield from codes_in(part)


def functions_in(values: Iterable[Any], file: str) -> Iterator[types.FunctionType]:
    for value in values:
        members = vars(value).values() if isinstance(value, type) else [value]
        yield from (it for it in members if isinstance(it, types.FunctionType) and it.__code__.co_filename == file)


def was_written_lately(file: Path) -> bool:
    """Since this process began, or else it cannot have changed under it."""
    return file.stat().st_mtime > psutil.Process().create_time()


def is_stale(module: types.ModuleType, more: Iterable[Any] = ()) -> bool:
    """Does a function or a constant differ from the file's? `more` are objects that came from the module."""
    file = str(module.__file__)
    if not was_written_lately(Path(file)):
        return False
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (SyntaxError, ValueError):
        return True
    written = [instructions_of(code) for code in codes_in(compile(tree, file, "exec", dont_inherit=True))]
    if any(instructions_of(it.__code__) not in written for it in functions_in([*vars(module).values(), *more], file)):
        return True
    assigned_later = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    constants = {}
    for node in tree.body:
        for target in node.targets if isinstance(node, ast.Assign) else ():
            constants[ast.unparse(target)] = node.value  # type: ignore[attr-defined]
    return any(
        isinstance(value, ast.Constant) and name.isupper() and vars(module).get(name) != value.value
        for name, value in constants.items()
        if name not in assigned_later
    )


def forget_edited(files: list[Path]) -> None:
    """So that they are imported anew. Called before a run and not during it, so that no run mixes two versions."""
    if not files:
        return
    modules = modules_of(files)
    contents = {file: file.read_bytes() for file in files}
    has_changed = any(SEEN[file] != contents[file] for file in files if file in SEEN)
    unseen = [module for module in modules.values() if Path(str(module.__file__)).resolve() not in SEEN]
    if has_changed or any(map(is_stale, unseen)):
        for name in modules:
            del sys.modules[name]
        for file in files:  # Python would miss an edit of the same length in the same second
            with suppress(OSError):
                os.unlink(importlib.util.cache_from_source(str(file)))
        importlib.invalidate_caches()
    SEEN.update(contents)


def refuse_stale(files: list[Path], given: Any) -> None:
    """For a class or a function that the caller has imported, which only the caller can load again."""
    for name, module in modules_of(files).items() if files else ():
        if is_stale(module, [given]):
            way = f"import it again with importlib.reload({name}), or restart Python"
            raise UserError(f"{module.__file__} was edited after it was imported, so the old code would run; {way}")
