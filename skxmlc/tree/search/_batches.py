"""Spread searches over blocks of rows, on threads or on other processes, among the labels in use.

Labels that an edition has merged keep their leaves, so their scores are added up here.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, readonly
from skxmlc._core.parallel import (
    count_threads,
    count_workers,
    progress,
    run_on_threads,
    run_tasks,
    shares_memory,
)
from skxmlc._core.select import MAX_SORTED, keep_entries, padded_to_csr, top_k
from skxmlc._core.sparse import (
    Rows,
    blocks,
    csr_of,
    join_rows,
    look_up,
    make_csr,
    row_ids,
    rows_of,
    stack_rows,
)
from skxmlc.labels import EXCLUSIVE, PROBABILITIES, Succession
from skxmlc.tree.search._means import score_pairs
from skxmlc.tree.search._query import Query, bound_subtrees
from skxmlc.tree.search._scoring import Link
from skxmlc.tree.search._search import search
from skxmlc.tree.shape._forest import Forest
from skxmlc.tree.solving._weights import Weights

BLOCK_ROWS = 256
_MOST_ROWS = 10_000  # Of one task. More rows share more of the weights that are in the cache.
_REMOTE_ROWS = 2048
_SPARE = 20  # Leaves beyond those that k labels can have, since merged ones may only win together.


class Model(NamedTuple):
    forest: Forest
    weights: Weights
    link: Link


def _joined(parts: list[Rows], model: Model, query: Query) -> Rows:
    if query.k <= MAX_SORTED:
        return join_rows(parts)
    found = csr_of(join_rows(parts), model.forest.leaves.shape[1])
    found.sort_indices()
    return rows_of(found)


def search_here(
    model: Model, X: Rows, query: Query, n_jobs: int | None = 1, verbose: int = 0
) -> Rows:
    """Return the probabilities of the labels found for each row, from threads of this process."""
    n_rows = X.indptr.size - 1
    ids = np.arange(n_rows, dtype=INDEX)
    if n_rows <= BLOCK_ROWS:
        return _joined(search(*model, X, ids, query), model, query)
    n_threads = count_threads(n_jobs)
    n_tasks = n_threads * -(-n_rows // (n_threads * _MOST_ROWS))  # The same for each thread.
    tasks = [(*model, X, ids[block], query) for block in blocks(n_rows, -(-n_rows // n_tasks))]
    parts = []
    with progress("Searching", n_rows, verbose) as advance:
        for found in run_on_threads(search, tasks, n_jobs):
            parts += found
            advance(sum(len(part.indptr) - 1 for part in found))
    return _joined(parts, model, query)


def _search_there(
    forest: Forest, weights: Weights, link: Link, query: Query, X: Csr | Array
) -> Csr:
    model = Model(Forest(*map(readonly, forest)), Weights(*map(readonly, weights)), link)
    return search_rows(model, X, Query(*query[:2], *map(readonly, query[2:])), 1, 0)


def search_rows(
    model: Model, X: Csr | Array, query: Query, n_jobs: int | None, verbose: int
) -> Csr:
    """Return the probabilities of the labels found for each row, as canonical CSR."""
    if X.shape[0] <= BLOCK_ROWS or shares_memory(n_jobs):
        found = search_here(model, rows_of(X), query, n_jobs, verbose)
        return csr_of(found, model.forest.leaves.shape[1])
    size = max(BLOCK_ROWS, min(_REMOTE_ROWS, -(-X.shape[0] // count_workers(n_jobs))))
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
    parts = [order[part] for part in blocks(len(order), 16 * BLOCK_ROWS)]
    tasks = [(*model, data, rows[part], columns[part]) for part in parts]
    probabilities = np.empty(len(order), VALUE)
    for part, values in zip(parts, run_on_threads(score_pairs, tasks, n_jobs), strict=True):
        probabilities[part] = values
    return probabilities


def score_in_use(
    model: Model, X: Csr | Array, rows: Array, columns: Array, succession: Succession | None,
    n_jobs: int | None,
) -> Array:  # fmt: skip
    """Return the probability of each pair, from the leaves of all the labels that it stands for."""
    score = partial(search_pairs, model, X, n_jobs=n_jobs)
    if succession is None:
        return score(rows, columns)
    kind = EXCLUSIVE if model.link.exclusive else PROBABILITIES
    return succession.pair_scores(score, rows, columns, kind)


def search_in_use(
    model: Model, X: Csr | Array, query: Query, succession: Succession | None, counts: Array,
    n_jobs: int | None, verbose: int,
) -> Csr:  # fmt: skip
    """Search as `search_rows` does, among the labels in use. `counts` are each leaf's rows."""
    if succession is None:
        return search_rows(model, X, query, n_jobs, verbose)
    forest, n_labels = model.forest, len(counts)
    heirs = np.where(succession.retired & (counts == 0), -1, succession.heirs)
    n_leaves = np.bincount(heirs[heirs >= 0], minlength=n_labels)
    slopes, offsets, floors = (
        by_node[forest.leaves[0]] if len(by_node) else np.full(n_labels, usual)
        for by_node, usual in zip(query[2:], (1.0, 0.0, -1.0), strict=True)
    )
    # A merged label can pass its floor only if one of its leaves passes an even part of it.
    parts = np.where(heirs >= 0, (floors / n_leaves.clip(1))[heirs], np.inf)
    by_leaf = query._replace(floors=bound_subtrees(forest, parts, np.minimum, np.inf))
    if n_leaves.max() <= 1:
        return search_rows(model, X, by_leaf, n_jobs, verbose)
    if len(query.slopes):
        by_leaf = by_leaf._replace(
            slopes=bound_subtrees(forest, slopes[heirs], np.maximum, 0),
            offsets=bound_subtrees(forest, offsets[heirs], np.maximum, -np.inf),
        )
    depth = min(int(np.sort(n_leaves)[-query.k :].sum()) + _SPARE, n_labels)
    found = succession.scores(search_rows(model, X, by_leaf._replace(k=depth), n_jobs, verbose))
    merged = np.flatnonzero(n_leaves[found.indices] > 1)
    pairs = row_ids(found)[merged], found.indices[merged]
    found.data[merged] = score_in_use(model, X, *pairs, succession, n_jobs)
    found = keep_entries(found, found.data > floors[found.indices])
    gains = slopes[found.indices] * found.data + offsets[found.indices]
    columns = top_k(make_csr(gains, found.indices, found.indptr, n_labels), query.k)[0]
    best = padded_to_csr(columns, np.ones(columns.shape, VALUE), n_labels)
    best.data = look_up(rows_of(found), best.indptr, best.indices)
    return best
