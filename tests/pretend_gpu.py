"""A pretend GPU: real CPU arithmetic behind tensors that report another device and refuse to mix with the CPU's.

It counts transfers, and says nothing of speed, Triton or graph capture. Importing it registers a torch back end,
which is global and must come before any backward pass, so it needs a process of its own.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("gpu")
torch.gpu.get_amp_supported_dtype = lambda: [torch.bfloat16]
torch.__future__.set_swap_module_params_on_conversion(True)  # CUDA keeps the Parameter objects too
GPU, CPU = torch.device("gpu", 0), torch.device("cpu")
transfers = Counter()  # of "upload", "blocking upload" and "download"


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=GPU
        )
        self.inner = inner
        return self

    def __repr__(self):
        return f"OnGpu({self.inner})"

    def __reduce_ex__(self, protocol):
        return self.inner.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(id(self), torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


def count_transfer(source, to_gpu, non_blocking=False):
    if to_gpu != isinstance(source, OnGpu):
        transfers["download" if not to_gpu else "upload" if non_blocking else "blocking upload"] += 1


def map_only(kind, change, value):
    """Through an operator's arguments or results. torch's own tree_map would take most of these tests' time."""
    if isinstance(value, list | tuple):
        return type(value)([map_only(kind, change, part) for part in value])
    if isinstance(value, dict):
        return {name: map_only(kind, change, part) for name, part in value.items()}
    return change(value) if isinstance(value, kind) else value


def run(operator, args, kwargs):
    name, tensors = operator._schema.name[6:], []
    map_only(torch.Tensor, tensors.append, (args, kwargs))
    any_there = any(isinstance(tensor, OnGpu) for tensor in tensors)
    result_there = kwargs["device"].type == "gpu" if kwargs.get("device") else any_there
    if not (any_there or result_there):
        return operator(*args, **kwargs)
    if name == "copy_":
        count_transfer(args[1], isinstance(args[0], OnGpu), *args[2:])
    elif name == "_to_copy":
        count_transfer(args[0], result_there, kwargs.get("non_blocking"))
    elif name == "_local_scalar_dense":
        count_transfer(args[0], False)
    elif any(tensor.ndim and not isinstance(tensor, OnGpu) for tensor in tensors):
        raise RuntimeError(f"{operator} mixes devices")
    plain = map_only(torch.device, lambda _: CPU, map_only(OnGpu, lambda t: t.inner, (args, kwargs)))
    with torch._C._DisableTorchDispatch():
        result = operator(*plain[0], **plain[1])
    if name.endswith("_"):
        return args[0] if isinstance(result, torch.Tensor) else result
    return map_only(torch.Tensor, OnGpu, result) if result_there else result


class Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator._schema.name == "aten::to":
            with self:
                return operator.decompose(*args, **kwargs or {})
        return run(operator, args, kwargs or {})


@contextmanager
def pretend(*scripts, free_bytes=1e12, small_observation=0):
    """Inside, the scripts train on the pretend GPU unless they are given --device cpu."""
    make_tensor = torch.tensor

    def choose_device(args):
        return CPU if args.device == "cpu" else GPU

    def tensor(data, device=None, **options):
        return make_tensor(data, **options).to(device or CPU)

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch, "tensor", tensor))
        stack.enter_context(patch.object(torch.cuda, "mem_get_info", lambda device: (free_bytes, 1e12)))
        for script in scripts:
            stack.enter_context(patch.object(script, "choose_device", choose_device))
            stack.enter_context(patch.object(script, "SMALL_OBSERVATION", small_observation))
        stack.enter_context(Dispatch())
        yield
