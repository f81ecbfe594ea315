"""Products of sparse rows: the highest of each row, or those of given pairs."""

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, offsets_of, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import prefetch
from skxmlc._core.packed import item_of, pack, partition, score_of
from skxmlc._core.sparse import Rows, longest_row, make_csr, row_lengths, rows_of, stored_rows

_NOTHING = Rows(readonly([0, 0], OFFSET), readonly([], INDEX), readonly([], VALUE))


@kernel
def _keep_largest(matrix: Rows, indptr: Array, keys: Array, columns: Array, values: Array) -> None:
    for row in range(len(indptr) - 1):
        start, stop, end = matrix.indptr[row], matrix.indptr[row + 1], indptr[row]
        n_kept, least = indptr[row + 1] - end, np.int64(-1)
        if stop - start > n_kept:
            for at in range(stop - start):
                keys[at] = pack(abs(matrix.data[start + at]), at)
            partition(keys, stop - start, n_kept)
            least = keys[n_kept - 1]
        for at in range(stop - start):
            if pack(abs(matrix.data[start + at]), at) >= least:
                columns[end], values[end] = matrix.indices[start + at], matrix.data[start + at]
                end += 1


def keep_largest(matrix: Csr, n_kept: int) -> Csr:
    """Return each row's entries of largest size, in their order."""
    if (longest := longest_row(matrix)) <= n_kept:
        return matrix
    indptr = offsets_of(np.minimum(row_lengths(matrix), n_kept))
    out = np.empty(indptr[-1], INDEX), np.empty(indptr[-1], VALUE)
    _keep_largest(rows_of(matrix), indptr, np.empty(longest, np.int64), *out)
    return make_csr(out[1], out[0], indptr, matrix.shape[1])


@kernel
def _top_products(
    queries: Rows,
    lists: Rows,
    barred: Rows,
    sums: Array,
    touched: Array,
    keys: Array,
    items: Array,
    scores: Array,
) -> None:
    for row in range(len(items)):
        n_touched, own = np.uint64(0), row if len(barred.indices) else 0
        for entry in range(barred.indptr[own], barred.indptr[own + 1]):
            sums[barred.indices[entry]] = -np.inf  # It then never counts as touched.
        for entry in range(queries.indptr[row], queries.indptr[row + 1]):
            feature, value = queries.indices[entry], queries.data[entry]
            for at in range(np.uint64(lists.indptr[feature]), np.uint64(lists.indptr[feature + 1])):
                item = np.uint32(lists.indices[at])
                before, touched[n_touched] = sums[item], item
                n_touched += np.uint64(before == 0)
                after = before + value * lists.data[at]
                sums[item] = after if after != 0 else np.float32(-1e-30)  # Zero means untouched.
        for entry in range(barred.indptr[own], barred.indptr[own + 1]):
            sums[barred.indices[entry]] = 0
        # Cutting back to the best whenever the buffer is full raises the bar for the rest.
        size, bar, width = np.uint64(0), np.float32(0), items.shape[1]
        for at in range(n_touched):
            item = np.uint32(touched[at])
            score, sums[item] = sums[item], 0
            if score > bar:
                keys[size] = pack(score, np.int64(item))
                size += np.uint64(1)
                if size == len(keys):
                    partition(keys, np.int64(size), width)
                    size, bar = np.uint64(width), score_of(keys[width - 1])
        if size > width:
            partition(keys, np.int64(size), width)
        for at in range(width):
            items[row, at] = item_of(keys[at]) if at < size else -1
            scores[row, at] = score_of(keys[at]) if at < size else 0


def top_products(
    queries: Csr, lists: Csr, width: int, barred: Csr | None = None
) -> tuple[Array, Array]:
    """Return the columns and values of the highest positive entries of `queries @ lists`.

    Each row has `width` of them, in no order; a row with fewer ends in column -1. The entries of
    `barred`, which has the shape of the product, are left out.
    """
    n_items, shape = lists.shape[1], (queries.shape[0], width)
    work = borrow_zeros(n_items), np.empty(n_items + 1, INDEX), np.empty(4 * width, np.int64)
    items, scores = np.empty(shape, INDEX), np.empty(shape, VALUE)
    left_out = _NOTHING if barred is None else rows_of(barred)
    _top_products(rows_of(queries), stored_rows(lists), left_out, *work, items, scores)
    return items, scores


@kernel
def _pair_products(
    queries: Rows, vectors: Rows, indptr: Array, items: Array, spread: Array, out: Array
) -> None:
    for row in range(len(indptr) - 1):
        for at in range(queries.indptr[row], queries.indptr[row + 1]):
            spread[queries.indices[at]] = queries.data[at]
        for pair in range(indptr[row], indptr[row + 1]):
            ahead = vectors.indptr[max(items[min(pair + 2, len(items) - 1)], 0)]
            for line in range(4):
                prefetch(vectors.indices, ahead + 16 * line)
                prefetch(vectors.data, ahead + 16 * line)
            item, total = items[pair], np.float32(0)
            if item >= 0:
                start, stop = np.uint64(vectors.indptr[item]), np.uint64(vectors.indptr[item + 1])
                for at in range(start, stop):
                    total += spread[np.uint32(vectors.indices[at])] * vectors.data[at]
            out[pair] = total
        for at in range(queries.indptr[row], queries.indptr[row + 1]):
            spread[queries.indices[at]] = 0


def pair_products(queries: Csr, vectors: Csr, indptr: Array, items: Array) -> Array:
    """Return the product of each query with its run of `items`, rows of `vectors`; 0 for -1."""
    out, spread = np.empty(len(items), VALUE), borrow_zeros(queries.shape[1])
    pairs = readonly(indptr, OFFSET), readonly(items, INDEX)
    _pair_products(rows_of(queries), stored_rows(vectors), *pairs, spread, out)
    return out
