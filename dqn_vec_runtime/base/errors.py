"""What the user is told: lines above the progress bar, and errors in one line with no traceback."""

import errno
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import gymnasium as gym
from tqdm import tqdm

# Something that the user can put right. Being Gymnasium's class, it is the same one in a script that runs alone.
UserError = gym.error.Error


class DamagedFile(UserError):
    """A file that cannot be trusted. An older one may still serve."""


class WrongBackEnd(UserError):
    """The env is not of the kind that --vector-env says."""


class IdleSetting(UserError):
    """A setting was asked for that would have no effect."""


class EnvFault(UserError):
    """One env of a vector has given something wrong."""

    def __init__(self, message: "str | EnvFault", index: int = 0) -> None:
        super().__init__(str(message))
        # Gymnasium raises a worker's error again, as a new one of its class that is given the old.
        self.index: int = message.index if isinstance(message, EnvFault) else index


class Stopped(KeyboardInterrupt):
    """A signal ended the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def briefly(value: object) -> str:
    return textwrap.shorten(repr(value), 60)


def say(message: str, file: TextIO | None = None) -> None:
    """Print a line above the progress bar. A closed pipe or a lost terminal is no reason to lose a run."""
    file = file or sys.stdout
    try:
        tqdm.write(message, file, nolock=True)
        file.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def tell(message: str) -> None:
    say(message, sys.stderr)


@contextmanager
def explained_system_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise UserError(f"{error}; most systems' limit for a name is 255 bytes") from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(f"cannot write: {error}; the earlier checkpoints are unchanged") from None
        raise


@contextmanager
def plain_errors() -> Iterator[None]:
    """For the command line of a tool or a recipe, which then ends as a script's does."""
    try:
        with explained_system_errors():
            yield
    except UserError as error:
        tell("error: " + " ".join(str(error).split()))
        sys.exit(2)
    except KeyboardInterrupt as stop:
        sys.exit(getattr(stop, "exit_code", 130))
