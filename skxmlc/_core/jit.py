"""The two decorators through which all code is compiled."""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from numba import njit, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import infer_global
from numba.extending import models, register_model

from skxmlc._core.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the reference-counting runtime a kernel cannot allocate, and passing arrays is free.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_helpers: list[Any] = []  # numba refers to them only weakly.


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


class _HelperType(types.Dispatcher):
    """Compile a helper once for all constants of a type."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return super().get_call_type(context, tuple(map(types.unliteral, args)), kws)


register_model(_HelperType)(models.OpaqueModel)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable."""
    options = {"nogil": True, **_OPTIONS}
    dispatcher = njit(**options, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = KernelCache(function, options)
    return dispatcher


def helper(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python for everyone else.

    `register_jitable` would compile it twice: for the kernels that call it, and for other helpers.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    _helpers.append(njit(**options, pipeline_class=_HelperCompiler)(function))
    infer_global(function, _HelperType(_helpers[-1]))
    return function
