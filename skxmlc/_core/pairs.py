"""Pairs of a row and a label, which a stack and its sources describe by signals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, readonly
from skxmlc._core.jit import frozen, helper, kernel, routine
from skxmlc._core.sparse import Rows, make_csr, row_ids


class Pairs(NamedTuple):
    """Row i has the ascending labels `labels[indptr[i] : indptr[i + 1]]`."""

    indptr: Array
    labels: Array
    rows: Array  # Of each pair.

    def with_values(self, values: Array) -> Rows:
        values.flags.writeable = False
        return Rows(self.indptr, self.labels, values)

    def as_csr(self, n_labels: int) -> Csr:
        ones = np.ones(len(self.labels), VALUE)
        return make_csr(ones, self.labels.copy(), self.indptr, n_labels)


def pairs_in(matrix: Csr) -> Pairs:
    """Return the stored entries of a canonical matrix."""
    arrays = readonly(matrix.indptr, OFFSET), readonly(matrix.indices, INDEX)
    return Pairs(*arrays, readonly(row_ids(matrix)))


@routine
def _list_distinct(ascending: Array) -> Pairs:
    labels, rows = np.empty(ascending.size + 1, INDEX), np.empty(ascending.size + 1, INDEX)
    indptr, size = np.zeros(len(ascending) + 1, OFFSET), 0
    for row in range(len(ascending)):
        previous = -1
        for at in range(ascending.shape[1]):
            labels[size], rows[size] = ascending[row, at], row
            size += ascending[row, at] > previous
            previous = ascending[row, at]
        indptr[row + 1] = size
    return Pairs(frozen(indptr), frozen(labels[:size]), frozen(rows[:size]))


def pairs_of(proposals: Array) -> Pairs:
    """Return each row's distinct proposals, among which -1 is padding."""
    ascending = proposals.astype(INDEX, order="C")
    ascending.sort()
    return _list_distinct(ascending)


def as_proposals(rows: Array, columns: Array, n_rows: int) -> Array:
    """Return each row's columns, padded with -1."""
    order = np.argsort(rows, kind="stable")
    places = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    padded = np.full((n_rows, places.max(initial=0) + 1), -1, INDEX)
    padded[rows[order], places] = columns[order]
    return padded


@routine
def padded_columns(rows: Rows, width: int) -> Array:
    """Return the columns of rows that have at most `width`, padded with -1."""
    padded = np.full((len(rows.indptr) - 1, width), -1, INDEX)
    for row in range(len(padded)):
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            padded[row, at - rows.indptr[row]] = rows.indices[at]
    return padded


@kernel
def write_logits(probabilities: Array, out: Array) -> None:
    """Write a source's float32 verdicts as logits of a bounded size."""
    for at in range(len(out)):
        chance = min(max(probabilities[at], np.float32(1e-5)), np.float32(1 - 1e-3))
        out[at] = np.log(chance / (np.float32(1) - chance))


@helper
def _best_in(values: Array, pairs: Pairs, row: int) -> Any:
    best = np.float32(-np.inf)
    for at in range(pairs.indptr[row], pairs.indptr[row + 1]):
        best = max(best, values[at])
    return best


@kernel
def write_share_of_best(values: Array, pairs: Pairs, out: Array) -> None:
    """Write each pair's value divided by the highest of its row."""
    for row in range(len(pairs.indptr) - 1):
        best = max(_best_in(values, pairs, row), np.float32(1e-6))
        for at in range(pairs.indptr[row], pairs.indptr[row + 1]):
            out[at] = values[at] / best


@kernel
def write_gap_to_best(values: Array, pairs: Pairs, out: Array) -> None:
    """Write how far each pair's value is below the highest of its row."""
    for row in range(len(pairs.indptr) - 1):
        best = _best_in(values, pairs, row)
        for at in range(pairs.indptr[row], pairs.indptr[row + 1]):
            out[at] = best - values[at]


def known_pairs(pairs: Pairs, own_columns: Array) -> tuple[Pairs, Callable[[Array, str], Array]]:
    """Return the pairs whose label a source has, given its own column for each pair or -1.

    Also return a function that takes a named signal of those pairs, and gives that of all. A pair
    that the source lacks gets its row's lowest value.
    """
    order = np.flatnonzero(own_columns >= 0)
    order = order[np.lexsort((own_columns[order], pairs.rows[order]))]
    rows = readonly(pairs.rows[order])
    indptr = readonly(np.searchsorted(rows, np.arange(len(pairs.indptr))), OFFSET)
    filled = indptr[1:] > indptr[:-1]

    def spread(values: Array, name: str) -> Array:
        lowest = np.full(len(filled), -12 if name == "logit" else 0, VALUE)
        lowest[filled] = np.minimum.reduceat(values, indptr[:-1][filled])
        every = lowest[pairs.rows]
        every[order] = values
        return every

    return Pairs(indptr, readonly(own_columns[order], INDEX), rows), spread
