"""Spread searches over blocks of rows, on threads or on other processes."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.packed import MAX_SORTED
from skxmlc._core.parallel import (
    count_threads,
    count_workers,
    progress,
    run_on_threads,
    run_tasks,
    shares_memory,
)
from skxmlc._core.sparse import Rows, blocks, make_csr, rows_of, stack_rows
from skxmlc.plt._batch_search import most_rows, search_batch
from skxmlc.plt._scoring import Link
from skxmlc.plt._search import Query, score_pairs, search
from skxmlc.plt._weights import Weights
from skxmlc.tree import Forest

_BLOCK_ROWS = 256
_CACHE_BYTES = 2 << 20  # A smaller model is searched row by row, which wastes no node.
_REMOTE_ROWS = 2048


class Model(NamedTuple):
    forest: Forest
    weights: Weights
    link: Link


def _to_csr(parts: list[tuple[Array, Array, Array]], model: Model, query: Query) -> Csr:
    sizes, labels, probabilities = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    found = make_csr(probabilities, labels, offsets_of(sizes), model.forest.leaves.shape[1])
    if query.k > MAX_SORTED:
        found.sort_indices()
    return found


def _search_block(
    model: Model, X: Rows, rows: slice, query: Query, by_node: bool
) -> tuple[Array, Array, Array]:
    ids = np.arange(rows.start, rows.stop, dtype=INDEX)
    if not by_node:
        return search(*model, X, ids, query)
    labels, probabilities = search_batch(*model, X, rows, query.k, query.beam_width)
    if (left := labels[:, 0] < 0).any():
        found = search(*model, X, ids[left], query)
        labels[left], probabilities[left] = (part.reshape(-1, query.k) for part in found[1:])
    return np.full(len(ids), query.k), labels.ravel(), probabilities.ravel()


def _search_here(
    model: Model, X: Csr | Array, query: Query, n_jobs: int | None, verbose: int
) -> Csr:
    rows, n_rows = rows_of(X), X.shape[0]
    if n_rows <= _BLOCK_ROWS:
        return _to_csr([_search_block(model, rows, slice(0, n_rows), query, False)], model, query)
    plain = len(model.forest.leaves) == 1 and not len(query.slopes) and not len(query.floors)
    by_node = plain and query.k <= MAX_SORTED and model.weights.values.nbytes > _CACHE_BYTES
    size = _BLOCK_ROWS
    if by_node:  # The same number of batches for each thread.
        n_threads, most = count_threads(n_jobs), most_rows(model.forest, query.beam_width)
        size = -(-n_rows // (n_threads * -(-n_rows // (n_threads * most))))
    tasks = [(model, rows, block, query, by_node) for block in blocks(n_rows, size)]
    parts = []
    with progress("Searching", n_rows, verbose) as advance:
        for part in run_on_threads(_search_block, tasks, n_jobs):
            parts.append(part)
            advance(len(part[0]))
    return _to_csr(parts, model, query)


def _search_there(
    forest: Forest, weights: Weights, link: Link, query: Query, X: Csr | Array
) -> Csr:
    model = Model(Forest(*map(readonly, forest)), Weights(*map(readonly, weights)), link)
    return _search_here(model, X, Query(*query[:2], *map(readonly, query[2:])), 1, 0)


def search_rows(
    model: Model, X: Csr | Array, query: Query, n_jobs: int | None, verbose: int
) -> Csr:
    """Return the probabilities of the labels found for each row, as canonical CSR."""
    if X.shape[0] <= _BLOCK_ROWS or shares_memory(n_jobs):
        return _search_here(model, X, query, n_jobs, verbose)
    size = max(_BLOCK_ROWS, min(_REMOTE_ROWS, -(-X.shape[0] // count_workers(n_jobs))))
    parts = []
    with progress("Searching", X.shape[0], verbose) as advance:
        tasks = ((X[rows],) for rows in blocks(X.shape[0], size))
        for part in run_tasks(_search_there, tasks, n_jobs, (*model, query)):
            parts.append(part)
            advance(part.shape[0])
    return stack_rows(parts)


def search_pairs(
    model: Model, X: Csr | Array, rows: Array, columns: Array, n_jobs: int | None
) -> Array:
    order, data = np.argsort(rows, kind="stable"), rows_of(X)
    parts = [order[part] for part in blocks(len(order), 16 * _BLOCK_ROWS)]
    tasks = [(*model, data, rows[part], columns[part]) for part in parts]
    probabilities = np.empty(len(order), VALUE)
    for part, values in zip(parts, run_on_threads(score_pairs, tasks, n_jobs), strict=True):
        probabilities[part] = values
    return probabilities
