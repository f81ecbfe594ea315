"""Spread searches over blocks of rows, on threads or on other processes."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.parallel import count_workers, progress, run_on_threads, run_tasks, shares_memory
from skxmlc._core.sparse import Rows, blocks, make_csr, rows_of, stack_rows
from skxmlc.plt._scoring import Link
from skxmlc.plt._search import MAX_SORTED, Query, score_pairs, search
from skxmlc.plt._weights import Weights
from skxmlc.tree._forest import Forest

_BLOCK_ROWS = 256
_CACHE_BYTES = 64 << 20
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


def _search_in_order(
    model: Model, X: Rows, order: Array, query: Query, n_jobs: int | None, verbose: int
) -> Csr:
    tasks = [(*model, X, order[rows], query) for rows in blocks(len(order), _BLOCK_ROWS)]
    if len(tasks) == 1:
        return _to_csr([search(*tasks[0])], model, query)
    parts = []
    with progress("Searching", len(order), verbose) as advance:
        for part in run_on_threads(search, tasks, n_jobs):
            parts.append(part)
            advance(len(part[0]))
    return _to_csr(parts, model, query)


def _search_here(model: Model, X: Csr, query: Query, n_jobs: int | None, verbose: int) -> Csr:
    rows, order = rows_of(X), np.arange(X.shape[0], dtype=INDEX)
    too_large = model.weights.values.nbytes > _CACHE_BYTES and len(order) > 4 * _BLOCK_ROWS
    if not too_large or query.beam_width:
        return _search_in_order(model, rows, order, query, n_jobs, verbose)
    # Rows whose likeliest labels are neighbours visit the same nodes, and find them in the cache.
    likeliest = _search_in_order(model, rows, order, Query(1, 1), n_jobs, 0).indices
    order = np.argsort(model.forest.leaves[0, likeliest], kind="stable").astype(INDEX)
    return _search_in_order(model, rows, order, query, n_jobs, verbose)[np.argsort(order)]


def _search_there(forest: Forest, weights: Weights, link: Link, query: Query, X: Csr) -> Csr:
    model = Model(Forest(*map(readonly, forest)), Weights(*map(readonly, weights)), link)
    return _search_here(model, X, Query(*query[:2], *map(readonly, query[2:])), 1, 0)


def search_rows(model: Model, X: Csr, query: Query, n_jobs: int | None, verbose: int) -> Csr:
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


def search_pairs(model: Model, X: Csr, rows: Array, columns: Array, n_jobs: int | None) -> Array:
    order, data = np.argsort(rows, kind="stable"), rows_of(X)
    parts = [order[part] for part in blocks(len(order), 16 * _BLOCK_ROWS)]
    tasks = [(*model, data, rows[part], columns[part]) for part in parts]
    probabilities = np.empty(len(order), VALUE)
    for part, values in zip(parts, run_on_threads(score_pairs, tasks, n_jobs), strict=True):
        probabilities[part] = values
    return probabilities
