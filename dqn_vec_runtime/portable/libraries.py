"""The libraries that pick their code by the CPU: the variables that steer each, and what each says that it has picked.

A library reads its variables once. NumPy, OpenBLAS and the C library do so as they load. torch and MKL do so at their
first use, and asking them counts as one.
"""

import ctypes
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

MKL_QUESTIONS = ("mkl_serv_cbwr_get", "mkl_vml_serv_cpu_detect")
MKL_ALL_SETTINGS, MKL_COMPATIBLE = -1, 3  # as in MKL's header
# MKL's sqrt, atan and others start from instructions that only estimate, and each maker's CPUs estimate differently.
# MKL_CBWR leaves that so. This number names the one set of its functions that has no such instruction.
MKL_WITHOUT_ESTIMATES = 1
BEYOND_AVX2 = re.compile(r"AVX512|AVX10|X86_V4")
HIDES_FMA = re.compile(r"glibc\.cpu\.hwcaps=[^:]*-(FMA|AVX|AVX2)(_Usable)?\b")


def mkl_function(name: str) -> Any:
    """None where torch has no MKL. torch has no call of its own that asks it."""
    with suppress(OSError, AttributeError):
        return getattr(ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so")), name)
    return None


def openblas_functions(name: str) -> list[Any]:
    """Of each OpenBLAS that NumPy's and SciPy's wheels have loaded."""
    functions = []
    with suppress(OSError):
        for path in sorted(set(re.findall(r"/.*/libscipy_openblas.*\.so", Path("/proc/self/maps").read_text()))):
            suffix = "64_" if "openblas64_" in Path(path).name else ""
            functions.append(getattr(ctypes.CDLL(path), f"scipy_openblas_{name}{suffix}"))
    return functions


def openblas_kernels() -> str:
    names = set()
    for function in openblas_functions("get_corename"):
        function.restype = ctypes.c_char_p
        names.add(function().decode())
    return " and ".join(sorted(names))


def numpy_features(kind: str) -> list[str]:
    """The instruction sets for which NumPy has code, and which it has "found" or "not found"."""
    config: Any = np.show_config(mode="dicts")
    return config["SIMD Extensions"].get(kind, [])


def mkl_kernels() -> str:
    """Unless they are the pinned ones, by MKL's own numbers."""
    ask_branch, ask_functions = map(mkl_function, MKL_QUESTIONS)
    if not (ask_branch and ask_functions):
        return "none"
    branch, functions = ask_branch(MKL_ALL_SETTINGS), ask_functions()
    is_pinned = (branch, functions) == (MKL_COMPATIBLE, MKL_WITHOUT_ESTIMATES)
    return "pinned" if is_pinned else f"branch {branch} with functions {functions}"


def variables() -> dict[str, str]:
    """What a process has to start with. An empty value is as good as none."""
    features = numpy_features("found") + numpy_features("not found")
    wanted = {
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_CBWR": "COMPATIBLE",
        "MKL_VML_DEBUG_CPU_TYPE": str(MKL_WITHOUT_ESTIMATES),
        "NPY_DISABLE_CPU_FEATURES": ",".join(filter(BEYOND_AVX2.search, features)),
        "OPENBLAS_CORETYPE": "Haswell",
        "OPENBLAS_NUM_THREADS": "1",
    }
    if os.environ.get("NPY_ENABLE_CPU_FEATURES"):  # NumPy refuses to have both
        wanted["NPY_ENABLE_CPU_FEATURES"] = ""
    if c_library_lacks_fma():
        wanted["GLIBC_TUNABLES"] = ""
    return wanted


def c_library_lacks_fma() -> bool:
    """Its sin, cos, exp, log and pow take the same code on all CPUs with AVX2 and FMA, unless those are hidden."""
    return bool(HIDES_FMA.search(os.environ.get("GLIBC_TUNABLES", "")))


def unfit_machine() -> str | None:
    """Why no variable would help."""
    cpu = torch.cpu.get_capabilities()
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return f"it needs an x86 CPU, and this one is {platform.machine()}"
    if not (cpu.get("avx2") and cpu.get("fma3")):
        return "this CPU has no AVX2 with FMA"
    if sys.platform != "linux":
        return f"it needs Linux, since the libraries for {platform.system()} compute differently"
    if not all(map(mkl_function, MKL_QUESTIONS)):
        return "this build of torch has no MKL that can be asked what it runs (those from PyPI have)"
    if not openblas_kernels():
        return "this build of NumPy has no OpenBLAS that can be asked what it runs (those from PyPI have)"
    return None


def loaded_unpinned() -> list[str]:
    """Those that picked other code as they loaded."""
    has_too_much = any(map(BEYOND_AVX2.search, numpy_features("found")))
    has_too_little = not all(map(BEYOND_AVX2.search, numpy_features("not found")))
    is_unpinned = {
        "NumPy": has_too_much or has_too_little,
        "OpenBLAS": openblas_kernels() != "Haswell",
        "the C library": c_library_lacks_fma(),
    }
    return [name for name in is_unpinned if is_unpinned[name]]


def used_unpinned() -> list[str]:
    """Those that picked other code at their first use, which may be this one."""
    is_unpinned = {"torch": torch.backends.cpu.get_cpu_capability() != "AVX2", "MKL": mkl_kernels() != "pinned"}
    return [name for name in is_unpinned if is_unpinned[name]]


def kernels_in_use() -> dict[str, str]:
    """For a run's summary, on any machine."""
    return {
        "torch": torch.backends.cpu.get_cpu_capability(),
        "MKL": mkl_kernels(),
        "NumPy": (numpy_features("found") or ["baseline"])[-1],
        "OpenBLAS": openblas_kernels() or "none",
    }
