"""Knowing that a method runs only torch's code and ours, as it was released, and noticing when that may end."""

import gc
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch._C._dynamo.guards import GlobalStateGuard, dict_version
from torch.optim import Optimizer

from dqn_vec_runtime.compiling.hooks import HOOK_KINDS, global_hooks, has_hooks
from dqn_vec_runtime.folder.identity import is_shipped

LIBRARIES = {"torch", "dqn_vec_runtime", *sys.stdlib_module_names} - {"unittest"}  # whose mocks are patches
# These change all the time, and none of the methods that are recorded reads them.
CHANGING = {"updates", "target_syncs", "metrics", "last_actions", "steps_to_hold", "previous_actions", "state"}
MONITORING = getattr(sys, "monitoring", None)  # which debuggers use from Python 3.12 on
FAST_CLASS = "is_on_fast_path"  # marks the subclasses that the fast path makes
REQUIRES_GRAD = operator.attrgetter("requires_grad")
GRADIENT_HOOKS = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


def is_debugged() -> bool:
    return bool(sys.gettrace() or (MONITORING and MONITORING.get_tool(MONITORING.DEBUGGER_ID)))


def is_trusted(module: Mapping[str, Any]) -> bool:
    """`module` is the globals of some code."""
    name = module.get("__name__", "")
    if name.partition(".")[0] in LIBRARIES or name.startswith("namedtuple_"):
        return True
    return is_shipped(Path(module.get("__file__") or ""))


def is_trusted_class(kind: type) -> bool:
    """Its module may be in no list of modules, as when a script is loaded by its path."""
    methods = [value for value in vars(kind).values() if isinstance(value, FunctionType)]
    modules = [method.__globals__ for method in methods if method.__module__ == kind.__module__]
    module = sys.modules.get(kind.__module__)
    return FAST_CLASS in vars(kind) or is_trusted(modules[0] if modules else vars(module) if module else {})


class Witness:
    """Sees which code a call runs, and the modules, optimizers and recipes' objects that it uses."""

    def __init__(self) -> None:
        self.namespaces: dict[int, dict[str, Any]] = {}
        self.parts: dict[int, Any] = {}
        self.saw_generated_code = False

    def see(self, frame: FrameType, *_: Any) -> None:
        self.namespaces[id(frame.f_globals)] = frame.f_globals
        if frame.f_code.co_filename.startswith("<") and "__file__" in frame.f_globals:
            self.saw_generated_code |= frame.f_globals["__name__"].partition(".")[0] not in LIBRARIES
        part = frame.f_locals.get("self")
        if isinstance(part, nn.Module | Optimizer) or type(part).__module__.startswith("dqn_vec_extras."):
            self.parts[id(part)] = part

    @contextmanager
    def watching(self) -> Iterator[None]:
        was_collecting = gc.isenabled()
        gc.disable()  # or it might run anybody's finalizers
        tracer: Callable = self.see
        sys.settrace(tracer)
        try:
            yield
        finally:
            if sys.gettrace() is tracer:  # or a breakpoint has started a debugger
                sys.settrace(None)
            if was_collecting:
                gc.enable()

    def saw_only_ours(self, owner: Any) -> bool:
        if self.saw_generated_code or not all(map(is_trusted, self.namespaces.values())):
            return False
        parts = self.parts.values()
        kinds = {kind for part in (owner, *parts) for kind in type(part).__mro__}
        return all(map(is_trusted_class, kinds)) and not any(map(has_hooks, parts))

    def dicts(self, owner: Any) -> list[dict[Any, Any]]:
        """All in which the call can have looked anything up, besides the owner's own."""
        found = [*self.namespaces.values(), *global_hooks()]
        if hasattr(owner, "args"):
            found.append(vars(owner.args))
        parts = [owner, *self.parts.values()]
        for part in parts:
            if part is not owner and hasattr(part, "__dict__"):
                found.append(vars(part))
            if isinstance(part, nn.Module):
                found += [part._parameters, part._buffers, part._modules]
            if isinstance(part, Optimizer):
                found += [part.state, *part.state.values(), *part.param_groups]
            found += [hooks for kind in HOOK_KINDS if isinstance(hooks := getattr(part, kind, None), dict)]
        for kind in {kind for part in parts for kind in type(part).__mro__}:
            found += gc.get_referents(vars(kind))  # the dict behind a class's read-only view
        return list({id(one): one for one in found}.values())


def has_same_objects(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, [*now, *now.values()], [*before, *before.values()]))


class Unchanged:
    """Remembers all that decides which kernels a method calls, and on which tensors."""

    def __init__(self, owner: Any, witness: Witness, held: list[Tensor], trained: list[Tensor]) -> None:
        """`trained` are the weights that the method gives a gradient."""
        self.own = vars(owner)
        self.read_own = operator.itemgetter(*(self.own.keys() - CHANGING))
        self.own_values = self.read_own(self.own)
        dicts = witness.dicts(owner)
        self.dicts = [one for one in dicts if one]
        self.empty_dicts = [one for one in dicts if not one]  # most are, and those are quicker to check
        self.version = sum(map(dict_version, self.dicts))  # any change to a dict raises its version
        self.copies = [dict(one) for one in self.dicts]
        optimizers = [part for part in witness.parts.values() if isinstance(part, Optimizer)]
        self.sized = [self.own, *(optimizer.param_groups for optimizer in optimizers)]
        self.held = held
        self.weights = [tensor for tensor in held if isinstance(tensor, nn.Parameter)]
        self.trained = trained
        self.torch_state = GlobalStateGuard()
        self.marks = self.read_marks()

    def read_marks(self) -> list[Any]:
        return [*map(len, self.sized), *map(Tensor.data_ptr, self.held), *map(REQUIRES_GRAD, self.weights)]

    def has_gradient_hooks(self) -> bool:
        return any(map(any, map(GRADIENT_HOOKS, self.trained)))

    def are_dicts_as_before(self) -> bool:
        version = sum(map(dict_version, self.dicts))
        if version != self.version:  # an evaluation, for one, changes the layers' modes and then changes them back
            if not all(map(has_same_objects, self.dicts, self.copies)):
                return False
            self.version = version
        return not any(self.empty_dicts)

    def holds(self) -> bool:
        if not (self.are_dicts_as_before() and self.read_marks() == self.marks and self.torch_state.check()):
            return False
        return all(map(operator.is_, self.read_own(self.own), self.own_values)) and not self.has_gradient_hooks()
