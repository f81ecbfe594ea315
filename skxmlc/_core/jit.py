"""The two decorators through which all code is compiled."""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from skxmlc._core.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the reference-counting runtime a kernel cannot allocate, and passing arrays is free.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _KernelCompiler(Compiler):
    """Pause the garbage collector, whose passes over numba's many small objects free little."""

    def compile_extra(self, function: Any) -> Any:
        collects = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()


class _HelperLibrary(JITCodeLibrary):
    """Keep a helper as LLVM's intermediate code, for the kernels that inline it.

    numba would also make machine code of it, and again of each helper that calls it, which takes a
    third of all compiling. Nothing runs that code, so it has no address and no environment.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)


class _HelperCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable."""
    options = {"nogil": True, **_OPTIONS}
    dispatcher = njit(**options, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = KernelCache(function, options)
    return dispatcher


def helper(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python for everyone else."""
    options = {"forceinline": True, "pipeline_class": _HelperCompiler, **_OPTIONS}
    return register_jitable(**options)(function)
