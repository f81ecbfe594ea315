"""Ask a model for more candidates, but only for the rows whose exclusions leave too few."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import indexable

from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc._core.sklearn_private import safe_indexing
from skxmlc._core.sparse import row_ids, stack_rows
from skxmlc.constraints._constraints import Constraints

Fetch = Callable[[Any, Any], Csr]  # Takes rows and a depth; gives each row's best labels.
_MAX_GROWTH = 16  # The depth grows by at most this factor from one request to the next.
_DEPTHS_PER_DOUBLING = 4  # Depths are rounded up, so that many rows share one request.
_SAMPLE_SIZE = 64
_SAMPLE_SHARE = 32  # A sample is taken only if it is at most one in this many rows.


def _count_allowed(found: Csr, constraints: Constraints) -> Array:
    allowed = np.flatnonzero(~constraints.is_excluded(found.indptr, found.indices))
    return np.diff(np.searchsorted(allowed, found.indptr))


def fetch_rows(fetch: Fetch, X: Any, rows: Array, depth: int | None) -> Csr:
    """Fetch only some of the rows."""
    if isinstance(X, list | tuple) and getattr(X[0], "ndim", 0) == 2:
        return fetch(X, depth)[rows]  # Its items may be rows, or several systems' whole matrices.
    return fetch(safe_indexing(indexable(X)[0], rows), depth)


def _fetch_each(fetch: Fetch, X: Any, rows: Array, depths: Array) -> Csr:
    """Fetch each of these rows at its own depth. A depth of 0 leaves the choice to the model."""
    distinct = np.unique(depths).tolist()
    parts = [fetch_rows(fetch, X, rows[depths == depth], depth or None) for depth in distinct]
    return stack_rows(parts)[np.argsort(np.argsort(depths, kind="stable"))]


def fetch_enough(
    fetch: Fetch, X: Any, constraints: Constraints, depth: Any, *, keep_half: bool = False
) -> Csr:
    """Return enough candidates for each row to fill its budget with labels that are not excluded.

    The first request goes to `depth`, which may differ by row. The excluded labels are still
    listed. With `keep_half`, a row also gets more if it would lose over half of its candidates,
    which leaves a rule enough to choose from. Later requests do not depend on the other rows.
    """
    distinct = np.unique(depth).tolist() if isinstance(depth, np.ndarray) else [depth]
    if len(distinct) > 1:
        found = _fetch_each(fetch, X, np.arange(len(depth)), depth)
    else:
        found = fetch(X, max(distinct, default=0) or None)
    if not constraints.excludes:
        return found
    (n_rows, n_labels), lengths = found.shape, np.diff(found.indptr).astype(np.int64)
    wanted = constraints.row_budgets(n_rows, n_labels if constraints.k else 0).astype(np.int64)
    if keep_half:
        wanted = np.maximum(wanted, (lengths + 1) // 2)
    n_allowed, n_excluded = _count_allowed(found, constraints), constraints.count_excluded(n_rows)
    rows = np.flatnonzero((n_allowed < np.minimum(wanted, lengths)) & (lengths < n_labels))
    parts, newest = [found], np.arange(n_rows)
    while len(rows):
        depths = np.minimum(wanted[rows] + n_excluded[rows], _MAX_GROWTH * lengths[rows])
        steps = np.ceil(np.log2(depths) * _DEPTHS_PER_DOUBLING) / _DEPTHS_PER_DOUBLING
        depths = np.minimum(np.ceil(2**steps), n_labels).astype(np.int64)
        part = _fetch_each(fetch, X, rows, depths)
        newest[rows] = sum(earlier.shape[0] for earlier in parts) + np.arange(len(rows))
        parts.append(part)
        grew = np.diff(part.indptr) > lengths[rows]
        lengths[rows] = np.diff(part.indptr)
        is_short = _count_allowed(part, constraints.take(rows)) < wanted[rows]
        rows = rows[grew & is_short & (lengths[rows] < n_labels)]
    return found if len(parts) == 1 else stack_rows(parts)[newest]


def likely_depth(fetch: Fetch, X: Csr, constraints: Constraints, scores_of: Callable) -> Any:
    """Estimate from a sample how deep a search must go to serve nine rows in ten at once.

    `scores_of` gives what the entries that `fetch` returned were ranked by.
    """
    n_rows = X.shape[0]
    size = min(_SAMPLE_SIZE, n_rows // _SAMPLE_SHARE)
    if not constraints.excludes or not constraints.k or not size:
        return constraints.k
    rows = np.linspace(0, n_rows - 1, size).astype(np.intp)
    sample = constraints.take(rows)
    found = fetch_enough(fetch, X[rows], sample, constraints.k)
    row_of = row_ids(found)
    allowed = ~sample.is_excluded(found.indptr, found.indices)
    n_before = offsets_of(allowed[np.lexsort((-scores_of(found), row_of))])
    needed = n_before[:-1] - n_before[found.indptr[row_of]] < constraints.k
    return max(constraints.k, int(np.quantile(np.bincount(row_of, needed, size), 0.9)))
