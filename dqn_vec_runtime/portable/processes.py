"""Where it is too late for this process, a new one starts with the variables set."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from dqn_vec_runtime.base.processes import start_plainly
from dqn_vec_runtime.portable import libraries
from dqn_vec_runtime.portable.pinning import pin_libraries, with_variables

RESTARTED = "DQN_VEC_RESTARTED"  # holds the id of the process, which a restart keeps


def can_restart() -> bool:
    """IPython's %run and a sweep's worker set `sys.argv` themselves, and a program from stdin cannot be read again."""
    words = sys.argv[1:]
    is_whole_command = bool(words) and sys.orig_argv[-len(words) :] == words and sys.argv[0] not in ("", "-")
    return is_whole_command and os.environ.get(RESTARTED) != str(os.getpid())


def pin_or_restart() -> None:
    """For a command that has done nothing yet but read its settings. If neither works, `pinned` will say why."""
    if libraries.unfit_machine() or not pin_libraries() or not can_restart():
        return
    sys.stdout.flush()
    sys.stderr.flush()
    environment = os.environ | libraries.variables() | {RESTARTED: str(os.getpid())}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def can_fork() -> bool:
    """Whether a copy of a process that has only imported the libraries can still pin them."""
    return not libraries.loaded_unpinned() and torch.backends.cpu.get_cpu_capability() == "AVX2"


def start_portably(context: Any, target: Callable, *arguments: Any) -> Any:
    """A started process of this multiprocessing context, or a fresh one where a portable run needs that."""
    if libraries.unfit_machine() or can_fork():
        return start_plainly(context, target, *arguments)
    with with_variables():
        return start_plainly(multiprocessing.get_context("spawn"), target, *arguments)


def starter(is_portable: bool) -> Callable[..., Any]:
    return start_portably if is_portable else start_plainly
