"""The best few entries of each row of a score matrix."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, Array, Csr, offsets_of
from skxmlc._core.heap import offer, sort_best_first
from skxmlc._core.jit import kernel
from skxmlc._core.sparse import (
    Rows,
    as_csr,
    longest_row,
    make_csr,
    row_blocks,
    row_entries,
    rows_of,
    stack_rows,
)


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
    """SciPy would copy a matrix to take all its rows."""
    return matrix if rows.stop - rows.start == matrix.shape[0] else matrix[rows]


def top_k(matrix: Any, k: int) -> tuple[Array, Array]:
    """Return the columns and scores of each row's k best entries, best first.

    `matrix` is an ndarray or canonical CSR, of which only stored entries count. Short rows are
    padded with column -1 and score 0.
    """
    shape = matrix.shape[0], k
    columns, scores = np.empty(shape, INDEX), np.empty(shape)
    for rows in row_blocks(matrix) if k else ():
        _select(rows_of(_take_rows(matrix, rows), np.float64), columns[rows], scores[rows])
    return columns, scores


def padded_to_csr(columns: Array, values: Array, n_columns: int) -> Csr:
    """Turn rows of distinct columns, padded with -1, into canonical CSR."""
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


def fill_rows(columns: Array, spares: Array) -> None:
    """Replace each row's trailing -1 with the first of `spares` that the row lacks.

    `spares` holds at least as many distinct columns as a row is long.
    """
    if not columns.size:
        return
    k = columns.shape[1]
    short = np.flatnonzero(columns[:, -1] < 0)
    merged = np.hstack([columns[short], np.tile(spares[:k], (len(short), 1))])
    order = np.argsort(merged, axis=1, kind="stable")
    ascending = np.take_along_axis(merged, order, axis=1)
    skipped = np.empty(merged.shape, bool)
    np.put_along_axis(skipped, order, np.diff(ascending, axis=1, prepend=-1) == 0, axis=1)
    columns[short] = np.take_along_axis(merged, np.argsort(skipped, kind="stable")[:, :k], axis=1)
