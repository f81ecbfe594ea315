"""The dtypes that kernels take, and the views that keep each kernel to one signature."""

import math
import threading
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Csr: TypeAlias = Any  # A scipy.sparse CSR array or matrix; SciPy ships no types.

VALUE = np.float32  # Features, weights and probabilities.
INDEX = np.int32  # Columns, rows and nodes.
OFFSET = np.int64  # Positions among the non-zeros.
MAX_INDEX = int(np.iinfo(INDEX).max)


class _OfThread(threading.local):
    zeros = np.zeros(0, VALUE)


_of_thread = _OfThread()


def readonly(array: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return a contiguous read-only view, copying only if the dtype or layout differs."""
    is_ready = type(array) is np.ndarray and dtype is None and array.flags.c_contiguous
    view: Any = array if is_ready else np.ascontiguousarray(array, dtype)
    view = view[...] if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = VALUE) -> Array:
    """Return zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def borrow_zeros(size: int) -> Array:
    """Return this thread's scratch array, for one call of a kernel that leaves it all zero.

    It has 16 numbers to spare, or more. Clearing a new array as wide as the features would take
    longer than the work on a few rows.
    """
    if _of_thread.zeros.size < size + 16:
        _of_thread.zeros = aligned_zeros((size + 16,))
    return _of_thread.zeros


def offsets_of(lengths: ArrayLike) -> Array:
    """Return where each of several consecutive runs starts, and where the last one ends."""
    lengths = np.asarray(lengths).ravel()
    offsets = np.zeros(len(lengths) + 1, OFFSET)
    offsets[1:] = lengths
    return np.add.accumulate(offsets, out=offsets)


def codes_of(texts: list[str]) -> tuple[Array, Array]:
    """Return the code points of all the texts, and where each text starts and the last ends."""
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    return codes, np.array([0, *accumulate(map(len, texts))], OFFSET)
