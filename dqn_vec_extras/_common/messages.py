"""Warnings and reasons in one line. It imports no torch, so an env's worker process can use it."""

import sys


def warn(message: str) -> None:
    print("warning: " + " ".join(message.split()), file=sys.stderr, flush=True)


def reason_of(error: Exception) -> str:
    return (str(error) or type(error).__name__)[:200]
