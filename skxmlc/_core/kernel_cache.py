"""Keep compiled kernels on disk, and use one only while it matches the code.

numba's own cache watches just a kernel's file, and unpickles what it finds before checking it.
Here each compiled variant has one file, which starts with a checksum of the machine code and of
all the Python code and constants that the kernel can reach. A file that is stale, damaged or half
written fails this check, so the kernel is compiled again and the file is replaced.
"""

import hashlib
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.extending import is_jitted

from skxmlc._core.ahead import is_coming

_CHECKSUM_SIZE = hashlib.sha256().digest_size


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
            path = self._path(signature, context.codegen())
            while (payload := self._read(path, signature)) is None and is_coming(self.function):
                time.sleep(0.1)
            return payload and self._numba.rebuild(context, pickle.loads(payload))
        return None

    def _read(self, path: Path, signature: Any) -> bytes | None:
        content = path.read_bytes() if path.exists() else b""
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        return payload if content and checksum == self._checksum(signature, payload) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            if self._numba.check_cachable(compiled):
                payload = serialize.dumps(self._numba.reduce(compiled))
                self._numba.locator.ensure_cache_path()
                path = self._path(signature, compiled.codegen)
                path.write_bytes(self._checksum(signature, payload) + payload)

    @cached_property
    def _numba(self) -> Any:
        """The part of numba that chooses a folder and serialises machine code."""
        return caching.CompileResultCacheImpl(self.function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        """Give a file of its own to each variant that may be in use beside the others."""
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        variant = str(signature), codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK
        digest = hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
        name = f"{self.function.__module__.rpartition('.')[2]}.{self.function.__name__}"
        return Path(self._numba.locator.get_cache_path(), f"{name}-{digest}.nbc")

    def _checksum(self, signature: Any, payload: bytes) -> bytes:
        source = self.options, list(_tuple_fields(signature)), self.description
        return hashlib.sha256(repr(source).encode() + payload).digest()

    @cached_property
    def description(self) -> list:
        packages = {"skxmlc", self.function.__module__.partition(".")[0]}
        return list(_describe(self.function, packages, set()))


def cache_folder() -> str:
    """Return the folder under which kernels are cached, or refuse if none can be written."""
    try:
        own = Path(KernelCache(cache_folder, {})._numba.locator.get_cache_path())
    except RuntimeError:
        raise ValueError("No folder for compiled code is writable. Set NUMBA_CACHE_DIR.") from None
    return str(own.parents[own.name == "__pycache__"])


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
