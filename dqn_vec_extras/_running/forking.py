"""New processes that fork from a server which has imported the libraries already. This module imports none of them.

The server imports nothing of ours. It looks in the working folder first, so it might find another copy of a script
than the command has found. Each process gets the command's own `sys.path` before it imports anything more.
"""

import multiprocessing
import sys
from multiprocessing import forkserver
from typing import Any

LIBRARIES = ("gymnasium", "torch._dynamo", "torch.utils.tensorboard", "tyro")
CAN_FORK = sys.platform == "linux"


def process_context(*more_libraries: str) -> Any:
    """Its processes start at once, where forking is safe."""
    context = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
    context.set_forkserver_preload([*LIBRARIES, *more_libraries])
    return context


def start_server() -> None:
    """For a command that has yet to import torch. The server then does so at the same time, and not afterwards."""
    if CAN_FORK:
        process_context()
        forkserver.ensure_running()
