"""The two decorators through which all code is compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# numba watches only a kernel's own file. Compiled helpers that other files call live in these,
# and their digest is part of every cache key.
SHARED_SOURCES = (
    "_core/jit.py",
    "_core/heap.py",
    "_core/lanes.py",
    "_core/hashing.py",
    "_core/packed.py",
    "_core/sparse.py",
    "plt/_dual.py",
    "plt/_scoring.py",
    "plt/_weights.py",
    "text/_terms.py",
    "text/_tokens.py",
    "utilities/_formulas.py",
)
# Without the reference-counting runtime a kernel cannot allocate, and passing arrays is free.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _digest() -> str:
    paths = (Path(__file__).parents[1] / name for name in SHARED_SOURCES)
    return hashlib.sha256(b"".join(p.read_bytes() for p in paths if p.is_file())).hexdigest()[:8]


_DIGEST = _digest()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(nogil=True, **_OPTIONS)(function)


def helper(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python for everyone else."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
