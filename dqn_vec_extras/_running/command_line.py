"""The command line of a tool that starts runs: its own options, then `--` and the runs' flags."""

import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

T = TypeVar("T")


def run_tool(tool: Callable[[Any, list[str]], T], options_class: type, argv: list[str] | None) -> T:
    words = sys.argv[1:] if argv is None else argv
    split = words.index("--") if "--" in words else len(words)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # wait for the runs to save, as on Ctrl-C
    try:
        with plain_errors():
            return tool(parse_flags(options_class, words[:split]), words[split + 1 :])
    finally:
        signal.signal(signal.SIGTERM, previous)
