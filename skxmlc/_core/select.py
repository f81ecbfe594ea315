"""The best few entries of each row of a score matrix, and the two ways in which kernels find them.

A heap lies in two arrays, with the worst entry on top. A packed value holds a float32 score and its
item in one int64, for selection without branches. In both, an entry is worse when its score is
lower or, at equal scores, its item is higher. That is how ties go to the lower column everywhere.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, Array, Csr, offsets_of
from skxmlc._core.jit import helper, kernel
from skxmlc._core.sparse import (
    Rows,
    as_csr,
    longest_row,
    make_csr,
    new_rows,
    row_blocks,
    row_entries,
    rows_of,
    stack_rows,
)

_FEW = 24
MAX_SORTED = 256
_LOW = 0x7FFFFFFF
_NONE = -1, np.float32(0)


@helper
def is_worse(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item > other_item))


@helper
def push(keys: Array, items: Array, size: int, key: float, item: int) -> int:
    """Add an entry, for which there must be room, and return the new size."""
    at = size
    while at > 0:
        above = (at - 1) >> 1
        if not is_worse(key, item, keys[above], items[above]):
            break
        keys[at], items[at] = keys[above], items[above]
        at = above
    keys[at], items[at] = key, item
    return size + 1


@helper
def replace_top(keys: Array, items: Array, size: int, key: float, item: int) -> None:
    at, below = 0, 1
    while below < size:
        if below + 1 < size:
            below += is_worse(keys[below + 1], items[below + 1], keys[below], items[below])
        if not is_worse(keys[below], items[below], key, item):
            break
        keys[at], items[at] = keys[below], items[below]
        at, below = below, 2 * below + 1
    keys[at], items[at] = key, item


@helper
def pop(keys: Array, items: Array, size: int) -> int:
    """Move the top entry to just past the end, and return the new size."""
    key, item = keys[0], items[0]
    size -= 1
    replace_top(keys, items, size, keys[size], items[size])
    keys[size], items[size] = key, item
    return size


@helper
def offer(keys: Array, items: Array, size: int, key: float, item: int) -> int:
    """Keep the best `len(keys)` entries offered so far, and return the new size."""
    if size < len(keys):
        return push(keys, items, size, key, item)
    if is_worse(keys[0], items[0], key, item):
        replace_top(keys, items, size, key, item)
    return size


@helper
def sort_best_first(keys: Array, items: Array, size: int) -> None:
    while size > 1:
        size = pop(keys, items, size)


@helper
def kth_lower_bound(keys: Array, k: int) -> float:
    """Cut into k runs, the keys have k maxima; the k-th best key is not below the least of them."""
    run, bar = len(keys) // k, np.inf
    for first in range(k):
        highest = -np.inf
        for at in range(np.uint64(first * run), np.uint64((first + 1) * run)):
            highest = keys[at] if keys[at] > highest else highest
        bar = min(bar, highest)
    return bar


@helper
def choose(
    keys: Array, bar: float, floor: float, scratch: Array, best_keys: Array, best: Array
) -> int:
    """Write the highest keys and their positions, best first; return how many were eligible.

    Those are the keys at or above `bar` and above `floor`. A good bar leaves so few that their
    ranks can be counted, without the heap's mispredicted branches. `keys` is overwritten.
    """
    n_left = np.uint64(0)
    for at in range(len(keys)):
        key = keys[at]
        keys[n_left], scratch[n_left] = key, at
        n_left += np.uint64((key >= bar) & (key > floor))
    if n_left <= _FEW:
        for left in range(n_left):
            rank = np.uint64(0)
            for other in range(n_left):
                rank += np.uint64(is_worse(keys[left], left, keys[other], other))
            if rank < len(best):
                best_keys[rank], best[rank] = keys[left], scratch[left]
    else:
        size = np.int64(0)
        for left in range(n_left):
            size = offer(best_keys, best, size, keys[left], scratch[left])
        sort_best_first(best_keys, best, size)
    return np.int64(n_left)


@kernel
def _select(rows: Rows, columns: Array, scores: Array) -> None:
    for row in range(len(columns)):
        keys, items, size = scores[row], columns[row], np.int64(0)
        listed, values = row_entries(rows, row)
        for at in range(len(listed)):
            size = offer(keys, items, size, values[at], listed[at])
        sort_best_first(keys, items, size)
        for at in range(size, len(items)):
            keys[at], items[at] = 0, -1


def store_all(dense: Array) -> Csr:
    """Return CSR that stores every entry, the zeros too."""
    n_rows, n_columns = dense.shape
    columns = np.tile(np.arange(n_columns, dtype=INDEX), n_rows)
    return make_csr(dense.ravel(), columns, np.arange(n_rows + 1) * n_columns, n_columns)


def _take_rows(matrix: Any, rows: slice) -> Any:
    """Return some rows, without the copy that SciPy would make for all of them."""
    return matrix if rows.stop - rows.start == matrix.shape[0] else matrix[rows]


def top_k(matrix: Any, k: int) -> tuple[Array, Array]:
    """Return the columns and scores of each row's k best entries, best first.

    `matrix` is an ndarray, or canonical CSR or `Rows`, of which only stored entries count. Short
    rows are padded with column -1 and score 0.
    """
    is_small = type(matrix) is Rows
    shape = (matrix.indptr.size - 1 if is_small else matrix.shape[0]), k
    columns, scores = np.empty(shape, INDEX), np.empty(shape)
    if k and is_small:
        _select(new_rows(matrix.indptr, matrix.indices, matrix.data.astype(float)), columns, scores)
    elif k:
        for rows in row_blocks(matrix):
            _select(rows_of(_take_rows(matrix, rows), np.float64), columns[rows], scores[rows])
    return columns, scores


def padded_to_csr(columns: Array, values: Array, n_columns: int) -> Csr:
    """Turn rows of distinct columns, padded with -1, into canonical CSR. A 0 stays stored."""
    present = columns >= 0
    indptr = offsets_of(present.sum(axis=1))
    matrix = make_csr(values[present], columns[present], indptr, n_columns)
    matrix.sort_indices()
    return matrix


def keep_top(matrix: Any, k: int) -> Csr:
    """Return CSR with each row's k best entries, a block of rows at a time."""
    k = min(k, matrix.shape[1])
    if sp.issparse(matrix) and longest_row(matrix) <= k:
        return matrix
    parts = []
    for rows in row_blocks(matrix):
        columns, scores = top_k(_take_rows(matrix, rows), k)
        parts.append(padded_to_csr(columns, scores.astype(matrix.dtype), matrix.shape[1]))
    return stack_rows(parts) if parts else as_csr(matrix, "scores", None)


def keep_above(matrix: Any, floor: float) -> Csr:
    """Return CSR with the entries above a floor that is not negative."""
    return as_csr(as_csr(matrix > floor, "scores", bool).multiply(matrix), "scores", None)


def keep_entries(matrix: Csr, kept: Array) -> Csr:
    """Return CSR with the stored entries that a mask keeps."""
    places = np.flatnonzero(kept)
    indptr = np.searchsorted(places, matrix.indptr)
    return make_csr(matrix.data[places], matrix.indices[places], indptr, matrix.shape[1])


def without_zeros(matrix: Csr) -> Csr:
    has_none = np.count_nonzero(matrix.data) == len(matrix.data)
    return matrix if has_none else keep_entries(matrix, matrix.data != 0)


@helper
def pack(score: float, item: int) -> Any:
    bits = np.int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # No -0.
    return (bits ^ ((bits >> 31) & _LOW)) << 32 | (_LOW - item)


@helper
def item_of(packed: int) -> int:
    return _LOW - (packed & _LOW)


@helper
def score_of(packed: int) -> Any:
    return np.int32((packed >> 32) ^ ((packed >> 63) & _LOW)).view(np.float32)


@helper
def partition(packed: Array, size: int, n_first: int) -> None:
    """Move the `n_first` greatest of `size` values to the front, with the least of them last."""
    low, high = np.int64(0), size
    while high - low > 1 and low < n_first <= high:
        a, b, c = packed[low], packed[(low + high) >> 1], packed[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        packed[low if pivot == a else (low + high) >> 1 if pivot == b else high - 1] = c
        end = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high - 1)):
            value = packed[at]
            packed[at] = packed[end]
            packed[end] = value
            end += np.uint64(value > pivot)
        packed[high - 1] = packed[end]
        packed[end] = pivot
        place = np.int64(end)
        low, high = (place + 1, high) if place < n_first else (low, place)


@helper
def write_best(packed: Array, size: int, items: Array, scores: Array) -> None:
    """Unpack as many of the greatest values as there is room for, in no order; then -1 and 0."""
    if size > len(items):
        partition(packed, size, len(items))
    for at in range(len(items)):
        items[at], scores[at] = (item_of(packed[at]), score_of(packed[at])) if at < size else _NONE


@helper
def write_by_item(packed: Array, scratch: Array, items: Array, scores: Array) -> None:
    """Unpack up to MAX_SORTED values in the order of their items, and more in no order.

    An item's place is the number of smaller ones, which vector code counts without a branch.
    """
    unsorted = scratch[: len(packed)]
    for i in range(len(unsorted)):
        unsorted[i] = item_of(packed[i])
    for i in range(len(unsorted)):
        item, place = unsorted[i], np.int32(i)
        if len(unsorted) <= MAX_SORTED:
            place = np.int32(0)
            for j in range(len(unsorted)):
                place = np.int32(place + (unsorted[j] < item))
        items[place], scores[place] = item, score_of(packed[i])
