"""The fast path: our unedited methods call their kernels directly, or as a CUDA graph. No bit of a result changes."""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dqn_vec_runtime.base.states import first_difference
from dqn_vec_runtime.compiling.direct import DirectCall
from dqn_vec_runtime.compiling.exact_rewrites import EXACT_REWRITES
from dqn_vec_runtime.compiling.recording import copies, overwrite, record
from dqn_vec_runtime.compiling.replayed import ReplayedCall, has_room
from dqn_vec_runtime.compiling.unedited import FAST_CLASS, Unchanged, Witness, is_debugged, is_trusted_class

FIRST_WAIT = 20  # calls; a recording takes about as long as so many updates
LONGEST_WAIT = 5000
LAYOUT = operator.attrgetter("shape", "dtype", "requires_grad")


class Stage(Enum):
    PLAIN = auto()  # the Python runs, until the wait is over
    RECORDED = auto()  # the next call is made both ways
    DIRECT = auto()


def inputs_of(argument: Any) -> list[Tensor]:
    """The tensors of a batch, which may hold another."""
    if isinstance(argument, Tensor):
        return [argument]
    inputs = []
    for part in argument.values() if isinstance(argument, dict) else argument:
        if part is not None:
            inputs += [part] if isinstance(part, Tensor) else inputs_of(part)
    return inputs


def layout_of(inputs: list[Tensor]) -> list[Any]:
    return [*map(LAYOUT, inputs), *map(Tensor.stride, inputs)]


def gpus_of(inputs: list[Tensor]) -> list[torch.device]:
    return [inputs[0].device] if inputs[0].is_cuda else []


def random_states(inputs: list[Tensor]) -> list[Tensor]:
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus_of(inputs))]


@contextmanager
def deterministic_cudnn() -> Iterator[None]:
    """Also under --no-torch-deterministic. Other kernels would fail the comparison, and gain far less than a graph."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


class FastMethod:
    """A method that takes a tensor or a batch. Whenever anything about it changes, its Python runs again for a
    while, and it is then recorded anew if it is still all ours."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner = owner
        self.plain_class = type(owner)
        self.name = name
        self.thread = threading.get_ident()  # calls from two threads at once would share the recording's buffers
        self.stage = Stage.PLAIN
        self.wait = FIRST_WAIT
        self.plain_calls = 0
        self.direct_calls = 0  # since the latest recording
        self.was_used = False
        self.direct: Callable[[list[Tensor]], Any]

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        """On which all of this method's CUDA graphs are recorded."""
        return torch.cuda.Stream()

    def plain(self, argument: Any) -> Any:
        return getattr(self.plain_class, self.name)(self.owner, argument)

    def __get__(self, instance: Any, _class: type) -> Any:
        return self if instance is self.owner else getattr(self.plain_class, self.name).__get__(instance, _class)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != 1 or is_debugged() or threading.get_ident() != self.thread:
            return getattr(self.plain_class, self.name)(self.owner, *arguments, **named)
        [argument] = arguments
        if self.stage is Stage.PLAIN:
            self.plain_calls += 1
            return self.plain(argument) if self.plain_calls <= self.wait else self.call_and_record(argument)
        if not self.unchanged.holds():
            self.begin_again()
            return self.plain(argument)
        if type(argument) is not self.kind or layout_of(inputs := inputs_of(argument)) != self.layout:
            return self.plain(argument)
        if self.stage is Stage.RECORDED:
            return self.call_both_ways(argument, inputs)
        self.direct_calls += 1
        self.was_used = True
        return self.direct(inputs)

    def begin_again(self) -> None:
        """The wait grows, so that something that changes all the time costs next to nothing."""
        self.stage = Stage.PLAIN
        self.wait = FIRST_WAIT if self.direct_calls > FIRST_WAIT else min(2 * self.wait, LONGEST_WAIT)
        self.plain_calls = 0
        self.direct_calls = 0

    def call_and_record(self, argument: Any) -> Any:
        """The call that counts is the first. Only if it ran no code of the user's is a second made, and undone."""
        witness = Witness()
        with witness.watching():
            result = self.plain(argument)
        with suppress(Exception):  # no result depends on the fast path
            if witness.saw_only_ours(self.owner):
                self.record(argument, witness)
        if self.stage is Stage.PLAIN:
            self.begin_again()
        return result

    @deterministic_cudnn()
    def record(self, argument: Any, witness: Witness) -> None:
        inputs = inputs_of(argument)
        if not all(tensor.is_contiguous() and not tensor.requires_grad for tensor in inputs):
            return
        if not all(map(has_room, gpus_of(inputs))):
            return
        parts = [part for part in witness.parts.values() if isinstance(part, torch.nn.Module)]
        gradients = {weight: weight.grad for part in parts for weight in part.parameters()}
        try:
            with torch.random.fork_rng(gpus_of(inputs)):
                recording = record(self.plain, argument, {} if gpus_of(inputs) else EXACT_REWRITES)
                overwrite(recording.held, recording.before)
                self.direct = ReplayedCall(recording, inputs, self.stream) if gpus_of(inputs) else DirectCall(recording)
        finally:
            for weight, gradient in gradients.items():
                weight.grad = gradient
        self.kind = type(argument)
        self.layout = layout_of(inputs)
        self.unchanged = Unchanged(self.owner, witness, recording.held, list(recording.gradients))
        self.stage = Stage.RECORDED

    @deterministic_cudnn()
    def call_both_ways(self, argument: Any, inputs: list[Tensor]) -> Any:
        """On another batch than the recorded one, and the plain call is the one that counts."""
        held = self.unchanged.held
        before = copies(held)
        try:
            with torch.random.fork_rng(gpus_of(inputs)):
                direct = [self.direct(inputs), copies(held), random_states(inputs)]
        except Exception:
            direct = []
        overwrite(held, before)
        result = self.plain(argument)
        if first_difference(direct, [result, held, random_states(inputs)]) is None:
            self.stage = Stage.DIRECT
        else:
            self.begin_again()
        return result


@contextmanager
def fast_methods(owner: Any, *names: str) -> Iterator[list[FastMethod]]:
    """Meanwhile, this one object is of a subclass that has these methods on the fast path. Its copies are not."""
    plain_class = type(owner)
    methods = [FastMethod(owner, name) for name in names]
    if not all(map(is_trusted_class, plain_class.__mro__)):  # an edited script's objects are left wholly alone
        yield methods
        return

    def as_plain_object(self: Any, _protocol: int) -> tuple[Any, ...]:
        return object.__new__, (plain_class,), vars(self)

    members: dict[str, Any] = {method.name: method for method in methods}
    members |= {"__reduce_ex__": as_plain_object, "__module__": plain_class.__module__, FAST_CLASS: True}
    owner.__class__ = type(plain_class.__name__, (plain_class,), members)
    try:
        yield methods
    finally:
        owner.__class__ = plain_class
