"""The two decorators through which all code is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit
from numba.extending import register_jitable

from skxmlc._core.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the reference-counting runtime a kernel cannot allocate, and passing arrays is free.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable."""
    options = {"nogil": True, **_OPTIONS}
    dispatcher = njit(**options)(function)
    dispatcher._cache = KernelCache(function, options)
    return dispatcher


def helper(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python for everyone else."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
