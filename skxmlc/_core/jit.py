"""Compile kernels with numba, keep them on disk, and use one only while it matches the code.

numba's own cache watches just a kernel's file, and unpickles what it finds before checking it.
Here each compiled variant has one file, which starts with a checksum of the machine code and of
all the Python code and constants that the kernel can reach. A file that is stale, damaged or half
written fails this check, so the kernel is compiled again and the file is replaced.
"""

import atexit
import gc
import hashlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import joblib
import llvmlite
import numba
import numpy as np
from numba import njit, types
from numba.core import caching, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.typing.templates import infer_global
from numba.extending import intrinsic, is_jitted, models, register_model
from numba.misc.appdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the reference-counting runtime a kernel cannot allocate, and passing arrays is free.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_helpers: list[Any] = []  # numba refers to them only weakly.
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_SLOWEST = "skxmlc.tree.search._search._run_rounds", "skxmlc.inference._ascent_kernel.sweep"
_OF_A_FIT = "skxmlc.text.", "skxmlc.tree.shape.", "skxmlc.tree.solving."
# Every row has every label, so the fit trains no node.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from skxmlc import PLTClassifier, inference
inference.greedy(PLTClassifier().fit([[1.0], [2.0]], [["a", "b"]] * 2).predict_proba([[1.0]]), k=1)
"""
_started: list[subprocess.Popen | None] = []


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


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, without the GIL, and cache on disk where a folder is writable."""
    options = {"nogil": True, **_OPTIONS, **options}
    dispatcher = njit(**options, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = KernelCache(function, options)
    return dispatcher


def routine(function: Callable[..., Any]) -> Any:
    """Compile a kernel that allocates its own arrays, and may return them.

    It counts references, so its long loops belong in helpers. Those must return no array to it.
    """
    return kernel(function, _nrt=True)


def helper(function: Function, **options: Any) -> Function:
    """Let kernels call a function, which stays plain Python for everyone else.

    `register_jitable` would compile it twice: for the kernels that call it, and for other helpers.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS, **options}
    _helpers.append(njit(**options, pipeline_class=_HelperCompiler)(function))
    infer_global(function, _HelperType(_helpers[-1]))
    return function


def subroutine(function: Function) -> Function:
    """Let routines call a function that allocates arrays or returns them."""
    return helper(function, _nrt=True)


@intrinsic
def frozen(typing_context: Any, array: Any) -> Any:
    """Make a routine's array read-only, which is how other kernels take their inputs."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.nrt.incref(builder, array, args[0])
        return args[0]

    return array.copy(readonly=True)(array), emit


class KernelCache(caching.NullCache):
    """Takes the place of a numba dispatcher's cache.

    A cache only saves time, so every error counts as a miss: a full disk, no writable folder, or
    a change in numba's internals.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function = function
        self.options = options

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):
            name = self._file_name(signature, context.codegen())
            writable, read_only = _folders(self.function.__code__.co_filename)
            paths = [folder / name for folder in writable + read_only]
            payload = self._read(paths, signature)
            while payload is None and writable and is_coming(self.function):
                time.sleep(0.1)
                payload = self._read(paths, signature)
            return payload and CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def _read(self, paths: list[Path], signature: Any) -> bytes | None:
        for path in paths:
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
                if checksum == self._checksum(signature, payload):
                    return payload
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            if not compiled.library.has_dynamic_globals:  # Those are addresses in this process.
                payload = serialize.dumps(compiled._reduce())
                (folder,), _ = _folders(self.function.__code__.co_filename)
                path = folder / self._file_name(signature, compiled.codegen)
                path.write_bytes(self._checksum(signature, payload) + payload)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        """Give a file of its own to each variant that may be in use beside the others."""
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        variant = str(signature), codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK
        digest = hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
        return (
            f"{self.function.__module__.rpartition('.')[2]}.{self.function.__name__}-{digest}.nbc"
        )

    def _checksum(self, signature: Any, payload: bytes) -> bytes:
        source = self.options, list(_tuple_fields(signature)), self.description
        return hashlib.sha256(repr(source).encode() + payload).digest()

    @cached_property
    def description(self) -> list:
        packages = {"skxmlc", self.function.__module__.partition(".")[0]}
        return list(_describe(self.function, packages, set()))


def _folders(source: str) -> tuple[list[Path], list[Path]]:
    """Return the first writable one of numba's folders for a source file, and the read-only ones.

    numba would pass over the latter, and so over the cache in a read-only image.
    """
    own, chosen = caching._CacheLocator.get_suitable_cache_subpath(source), numba.config.CACHE_DIR
    folders = [Path(chosen, own)] if chosen else []
    folders += Path(source).with_name("__pycache__"), Path(user_cache_dir("numba", False), own)
    read_only = [folder for folder in folders if not os.access(folder, os.W_OK)]
    for folder in folders:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return [folder], read_only
    return [], read_only


def cache_folder() -> str:
    """Return the folder under which kernels are cached, or refuse if none can be written."""
    for own in _folders(__file__)[0]:
        return str(own.parents[own.name == "__pycache__"])
    raise ValueError("No folder for compiled code is writable. Set NUMBA_CACHE_DIR.")


def _tuple_fields(numba_types: Any) -> Iterator:
    """Yield the class and fields of each named tuple, since compiled code knows them by place."""
    for member in numba_types:
        if isinstance(member, numba.types.BaseTuple):
            yield getattr(member, "instance_class", None), getattr(member, "fields", None)
            yield from _tuple_fields(member)


def _describe(value: Any, packages: set[str], seen: set[FunctionType]) -> Iterator:
    """Yield plain data that changes when `value` does, following the functions of `packages`."""
    function = getattr(value, "__wrapped__", value)
    if isinstance(function, FunctionType):
        yield function.__module__, function.__qualname__
        if function.__module__.partition(".")[0] in packages and function not in seen:
            seen.add(function)
            if function is not value and not is_jitted(value):
                # An intrinsic also relies on the types and operators that its file registers.
                yield hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).digest()
            for part in _parts_of(function, packages):
                yield from _describe(part, packages, seen)
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for part in value:
            yield from _describe(part, packages, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, value.co_argcount
        yield from _describe(value.co_consts, packages, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, ModuleType):
        yield value.__name__
    else:
        yield repr(value), getattr(value, "_fields", None), getattr(value, "_field_defaults", None)


def _parts_of(function: FunctionType, packages: set[str]) -> Iterator:
    """Yield a function's code, and each value that it may use other than its arguments."""
    yield function.__code__
    yield function.__defaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = sorted(set(_names_in(function.__code__)))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        yield value
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in packages:
            yield from (vars(value)[name] for name in names if name in vars(value))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _second_process() -> subprocess.Popen | None:
    """Start a process that compiles the two slowest kernels, while a first fit compiles the others.

    numba compiles under one lock, so a thread could not help. None is started if there is no core
    for it, or this is a worker or an embedded Python.
    """
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if joblib.cpu_count() < 2 or multiprocessing.parent_process() or not is_python:
        return None
    nowhere = subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
        stdin=nowhere, stdout=nowhere, stderr=nowhere, env=os.environ | {"LOKY_MAX_CPU_COUNT": "1"},
    )  # fmt: skip
    atexit.register(process.wait)
    atexit.register(process.kill)  # This runs first.
    return process


def is_coming(kernel: Callable[..., Any]) -> bool:
    """Tell whether to wait for a kernel that the cache lacks. One of a fit starts the process."""
    name = f"{kernel.__module__}.{kernel.__name__}"
    if name.startswith(_OF_A_FIT) and not _started:
        _started.append(None)  # If it cannot start, do not try again.
        _started[0] = _second_process()
    return name in _SLOWEST and any(one and one.poll() is None for one in _started)
