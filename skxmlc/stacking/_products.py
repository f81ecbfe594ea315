"""Products of sparse rows: the highest of each row, or those of given pairs."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, readonly
from skxmlc._core.jit import frozen, helper, routine
from skxmlc._core.lanes import LANES, prefetch
from skxmlc._core.saving import Versioned, check_saved_array, shallow_copy
from skxmlc._core.select import pack, partition, score_of, write_best
from skxmlc._core.sparse import Rows, csr_of, is_canonical, longest_row, make_csr, rows_of

NOTHING = Rows(readonly([0, 0], OFFSET), readonly([], INDEX), readonly([], VALUE))
_MOST_PACKED_COLUMNS = 1 << 21  # That leaves a value its sign and ten bits.


class PackedRows(Versioned):
    """A sparse matrix in half the memory: an entry is one int32, whose low bits are its column.

    The whole entry is the nearest such multiple of `unit` to the value.
    """

    def __init__(self, matrix: Csr) -> None:
        self.shape, self.indptr = matrix.shape, matrix.indptr
        self.step = step = 1 << int(matrix.shape[1]).bit_length()
        self.unit = (float(np.abs(matrix.data).max(initial=0)) or 1) / (2**31 - 2 * step)
        steps = np.rint((matrix.data / np.float64(self.unit) - matrix.indices) / step)
        self.entries = steps.astype(INDEX) * INDEX(step) + matrix.indices.astype(INDEX)

    def _columns(self) -> Array:
        return self.entries & self.step - 1

    def tocsr(self) -> Csr:
        values = self.entries.astype(VALUE) * VALUE(self.unit)
        return make_csr(values, self._columns(), self.indptr, self.shape[1])

    def copy(self) -> "PackedRows":
        return shallow_copy(self)

    def resize(self, n_rows: int, n_columns: int) -> None:
        """Grow by empty rows and columns."""
        self.indptr = np.pad(self.indptr, (0, n_rows - self.shape[0]), "edge")
        self.shape = n_rows, n_columns

    def _check_loaded(self) -> None:
        check_saved_array(self.entries, "entries", INDEX, (None,))
        check_saved_array(self.indptr, "indptr", self.indptr.dtype, (self.shape[0] + 1,))
        matrix = sp.csr_array(self.shape)
        matrix.data, matrix.indices, matrix.indptr = self.entries, self._columns(), self.indptr
        is_canonical(matrix, "The saved index")


def packed(matrix: Csr) -> PackedRows | Csr:
    return PackedRows(matrix) if matrix.shape[1] < _MOST_PACKED_COLUMNS else matrix


class Lists(NamedTuple):
    """A model's CSR matrix or `PackedRows`, as kernels take them. Packed ones have no `data`."""

    indptr: Array
    indices: Array
    data: Array
    mask: int  # Of a column's bits.
    unit: float
    width: int


def as_lists(matrix: PackedRows | Csr) -> Lists:
    indptr, width = readonly(matrix.indptr), int(matrix.shape[1])
    if isinstance(matrix, PackedRows):
        mask = int(matrix.step) - 1
        return Lists(indptr, readonly(matrix.entries), NOTHING.data, mask, matrix.unit, width)
    entries = readonly(matrix.indices, INDEX), readonly(matrix.data, VALUE)
    return Lists(indptr, *entries, -1, 1.0, width)


@helper
def _entry(lists: Lists, at: int) -> tuple[Any, Any]:
    """Return a column, and its value in the lists' unit."""
    value = lists.data[at] if len(lists.data) else np.float32(lists.indices[at])
    return np.uint32(lists.indices[at] & lists.mask), value


@helper
def _fetch_list(lists: Lists, row: int, n_lines: int) -> None:
    start = np.int64(lists.indptr[np.uint32(row)])
    for at in range(start, start + n_lines * LANES, LANES):
        prefetch(lists.indices, at)
        if len(lists.data):
            prefetch(lists.data, at)


@helper
def _keep_largest(matrix: Rows, n_kept: int, with_ties: bool, keys: Array, out: tuple) -> Any:
    (indptr, columns, values), end = out, np.uint64(0)
    indptr[0] = 0
    for row in range(len(matrix.indptr) - 1):
        own = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        least, listed = pack(0.0, -1), matrix.indices[matrix.indptr[row] :]
        if len(own) > n_kept:
            for at in range(len(own)):
                keys[at] = pack(abs(own[at]), at)
            partition(keys, len(own), n_kept)
            least = max(least, keys[n_kept - 1] >> 32 << 32 if with_ties else keys[n_kept - 1])
        for at in range(len(own)):
            columns[end], values[end] = listed[at], own[at]
            end += np.uint64(pack(abs(own[at]), at) >= least)
        indptr[row + 1] = end
    return np.int64(end)


@routine
def largest(matrix: Rows, n_kept: int, with_ties: bool) -> Rows:
    """Return each row's non-zero entries of largest size, in their order."""
    n_rows, n_entries = len(matrix.indptr) - 1, len(matrix.data)
    room = 1 + (n_entries if with_ties else min(n_entries, n_rows * n_kept))
    out = np.empty(n_rows + 1, OFFSET), np.empty(room, INDEX), np.empty(room, VALUE)
    size = _keep_largest(matrix, n_kept, with_ties, np.empty(n_entries, np.int64), out)
    return Rows(frozen(out[0]), frozen(out[1][:size]), frozen(out[2][:size]))


def keep_largest(matrix: Csr, n_kept: int, with_ties: bool = False) -> Csr:
    """Do as `largest` for a SciPy array."""
    if longest_row(matrix) <= n_kept:
        return matrix
    return csr_of(largest(rows_of(matrix), n_kept, with_ties), matrix.shape[1])


@helper
def _add_lists(queries: Rows, row: int, lists: Lists, sums: Array, touched: Array) -> Any:
    """Add up a row's lists, and return how many of the sums that has touched."""
    features, size = queries.indices[queries.indptr[row] : queries.indptr[row + 1]], np.uint64(0)
    for feature in features:
        prefetch(lists.indptr, feature)
    for entry, feature in enumerate(features):
        _fetch_list(lists, features[min(entry + 4, len(features) - 1)], 2)
        factor = queries.data[queries.indptr[row] + entry] if len(queries.data) else 1
        factor = np.float32(factor * lists.unit)
        for at in range(np.uint64(lists.indptr[feature]), np.uint64(lists.indptr[feature + 1])):
            item, value = _entry(lists, at)
            before, touched[size] = sums[item], item
            size += np.uint64(before == 0)
            after = before + factor * value
            sums[item] = after if after != 0 else np.float32(-1e-30)  # Zero means untouched.
    return size


@helper
def _collect(sums: Array, touched: Array, width: int, keys: Array) -> Any:
    """Pack the positive sums that may be among the best, and clear all of them.

    Cutting back to the best whenever the buffer is full raises the bar for the rest.
    """
    size, bar = np.uint64(0), np.float32(0)
    for item in touched:
        score, sums[item] = sums[item], 0
        keys[size] = pack(score, item)
        size += np.uint64(score > bar)
        if size == len(keys):
            partition(keys, len(keys), width)
            size, bar = np.uint64(width), score_of(keys[width - 1])
    return np.int64(size)


@routine
def best_products(queries: Rows, lists: Lists, barred: Rows, zeros: Array, width: int) -> tuple:
    """Do as `top_products`. Queries without `data` are ones, and `zeros` cover the columns."""
    n_rows = len(queries.indptr) - 1
    items, scores = np.empty((n_rows, width), INDEX), np.empty((n_rows, width), VALUE)
    touched, keys = np.empty(lists.width + 1, np.uint32), np.empty(4 * width, np.int64)
    for row in range(n_rows):
        own = row if len(barred.indices) else 0
        left_out = barred.indices[barred.indptr[own] : barred.indptr[own + 1]]
        for item in left_out:
            zeros[item] = -np.inf  # It then never counts as touched.
        size = _add_lists(queries, row, lists, zeros, touched)
        for item in left_out:
            zeros[item] = 0
        write_best(keys, _collect(zeros, touched[:size], width, keys), items[row], scores[row])
    return items, scores


def top_products(
    queries: Csr, lists: Csr, width: int, barred: Csr | None = None
) -> tuple[Array, Array]:
    """Return the columns and values of the highest positive entries of `queries @ lists`.

    Each row has `width` of them, in no order; a row with fewer ends in column -1. The entries of
    `barred`, which has the shape of the product, are left out.
    """
    left_out = NOTHING if barred is None else rows_of(barred)
    zeros = borrow_zeros(lists.shape[1])
    return best_products(rows_of(queries), as_lists(lists), left_out, zeros, int(width))


@helper
def _multiply_pairs(
    queries: Rows, vectors: Lists, indptr: Array, items: Array, spread: Array, out: Array
) -> None:
    for row in range(len(indptr) - 1):
        for pair in range(indptr[row], indptr[row + 1]):
            prefetch(vectors.indptr, items[pair])
        for at in range(queries.indptr[row], queries.indptr[row + 1]):
            spread[queries.indices[at]] = queries.data[at]
        for pair in range(indptr[row], indptr[row + 1]):
            _fetch_list(vectors, max(items[min(pair + 3, len(items) - 1)], 0), 4)
            item, total = items[pair], np.float32(0)
            if item >= 0:
                start, stop = np.uint64(vectors.indptr[item]), np.uint64(vectors.indptr[item + 1])
                for at in range(start, stop):
                    column, value = _entry(vectors, at)
                    total += spread[column] * value
            out[pair] = total * vectors.unit
        for at in range(queries.indptr[row], queries.indptr[row + 1]):
            spread[queries.indices[at]] = 0


@routine
def products_of(queries: Rows, vectors: Lists, indptr: Array, items: Array, zeros: Array) -> Array:
    """Do as `pair_products`. The `zeros` cover the columns."""
    out = np.empty(len(items), VALUE)
    _multiply_pairs(queries, vectors, indptr, items, zeros, out)
    return out


def pair_products(queries: Csr, vectors: Csr, indptr: Array, items: Array) -> Array:
    """Return the product of each query with its run of `items`, rows of `vectors`; 0 for -1."""
    pairs = readonly(indptr, OFFSET), readonly(items, INDEX)
    return products_of(rows_of(queries), as_lists(vectors), *pairs, borrow_zeros(queries.shape[1]))


@routine
def unit(vectors: Rows) -> Rows:
    """Scale sparse rows to length 1."""
    values = np.empty(len(vectors.data), VALUE)
    for row in range(len(vectors.indptr) - 1):
        start, stop = np.uint64(vectors.indptr[row]), np.uint64(vectors.indptr[row + 1])
        square = 1e-300
        for at in range(start, stop):
            square += np.float64(vectors.data[at]) ** 2
        scale = 1 / np.sqrt(square)
        for at in range(start, stop):
            values[at] = vectors.data[at] * scale
    return Rows(vectors.indptr, vectors.indices, frozen(values))


def unit_rows(vectors: Any) -> Any:
    """Return float32 rows of length 1, sparse or dense as they were."""
    if sp.issparse(vectors):
        values = unit(rows_of(vectors)).data.copy()
        return make_csr(values, vectors.indices, vectors.indptr, vectors.shape[1])
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return (vectors / np.where(lengths, lengths, 1)[:, None]).astype(VALUE)
