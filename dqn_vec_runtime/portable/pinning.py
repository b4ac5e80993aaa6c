"""Pinning this process's arithmetic, and making sure that it has taken."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import torch

from dqn_vec_runtime.base.errors import UserError, tell
from dqn_vec_runtime.base.interface import AnyArgs, Settings
from dqn_vec_runtime.base.processes import in_worker
from dqn_vec_runtime.portable import libraries

WORKERS_PINS = ExitStack()  # never closed: they last as long as an async env's process


class NotPortable(UserError):
    def __init__(self, cause: str, way: str = "") -> None:
        super().__init__(f"--portable cannot be had: {cause}; {way}" if way else cause)
        self.cause = cause


def check_possible(args: Settings) -> None:
    if cause := libraries.unfit_machine():
        raise NotPortable(cause, "use --no-portable")
    device = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    if device != "cpu":
        raise NotPortable(f"the run would be on {device}, and GPUs differ in their arithmetic", "add --device cpu")
    if args.compile and not args.evaluate:
        raise NotPortable("--compile builds its code for the CPU at hand", "use --no-compile or --no-portable")
    if getattr(args, "precision", "fp32") != "fp32":
        raise NotPortable("each kind of CPU has its own bfloat16 arithmetic", "use --precision fp32")


@contextmanager
def with_variables() -> Iterator[None]:
    """For the libraries that have yet to read them, and for the processes that start meanwhile."""
    wanted = libraries.variables()
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(before)


def pin_libraries() -> list[str]:
    """Returns those for which it is too late. For the others it holds until the process ends."""
    if late := libraries.loaded_unpinned():
        return late
    with with_variables():
        return libraries.used_unpinned()


@contextmanager
def with_plain_kernels() -> Iterator[None]:
    """What can be switched at any time. oneDNN and NNPACK split a convolution's sums by the size of the caches."""
    with ExitStack() as stack:
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        stack.enter_context(torch.backends.nnpack.flags(enabled=False))

        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        getters, setters = map(libraries.openblas_functions, ("get_num_threads", "set_num_threads"))
        for get_threads, set_threads in zip(getters, setters, strict=True):
            stack.callback(set_threads, get_threads())
            set_threads(1)

        with suppress(ImportError):  # then no env can use it either
            import cv2

            stack.callback(cv2.setUseOptimized, cv2.useOptimized())
            cv2.setUseOptimized(False)
        yield


@contextmanager
def pinned(args: Settings) -> Iterator[None]:
    """The arithmetic that --portable promises, or a UserError. Without that flag it does nothing."""
    if not args.portable:
        yield
        return
    check_possible(args)
    if late := pin_libraries():
        words = " ".join(f"{name}={value}" for name, value in libraries.variables().items())
        raise NotPortable(f"it is too late to pin {' and '.join(late)} in this process", f"start Python with {words}")
    with with_variables(), with_plain_kernels():
        yield


@contextmanager
def pinned_for_scoring(args: AnyArgs) -> Iterator[AnyArgs]:
    """A portable run can be scored on any machine. Only a typed --portable insists."""
    with ExitStack() as stack:
        try:
            stack.enter_context(pinned(args))
        except NotPortable as error:
            if "portable" in args.chosen:
                raise
            tell(f"note: the score may differ from the run's own, since --portable cannot be had: {error.cause}")
            args = replace(args, portable=False)
        yield args


def pin_worker(args: Settings) -> None:
    """An async env's process inherits everything only if it is forked from the run's."""
    if in_worker():
        WORKERS_PINS.enter_context(pinned(args))
