"""Ask a model for more candidates, but only for the rows that are left with too few."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc._core.messages import quietly
from skxmlc._core.sparse import row_ids, row_lengths, stack_rows
from skxmlc.labels._constraints import Constraints
from skxmlc.labels._scores import take_rows

Fetch = Callable[[Any, Any], Csr]  # Takes rows and a depth; gives each row's best labels.
_MAX_GROWTH = 16  # The depth grows by at most this factor from one request to the next.
_DEPTHS_PER_DOUBLING = 4  # Depths are rounded up, so that many rows share one request.
_SAMPLE_SIZE = 64
_SAMPLE_SHARE = 32  # A sample is taken only if it is at most one in this many rows.


def fetch_again(fetch: Fetch, X: Any, found: Csr, rows: Array, depths: Array) -> Csr:
    """Return `found` with these rows fetched anew, each at its own depth.

    The model has already warned of any odd rows, under their numbers in the whole batch.
    """
    parts, newest = [found], np.arange(found.shape[0])
    for depth in np.unique(depths).tolist():
        chosen = rows[depths == depth]
        newest[chosen] = sum(part.shape[0] for part in parts) + np.arange(len(chosen))
        with quietly():
            parts.append(fetch(take_rows(X, chosen), depth))
    return stack_rows(parts)[newest] if len(rows) else found


def fetch_enough(
    fetch: Fetch, X: Any, constraints: Constraints, depth: Any, *, keep_half: bool = False
) -> Csr:
    """Return enough candidates for each row to fill its budget with labels that are not excluded.

    The first request goes to `depth`, which may differ by row; 0 leaves it to the model. The
    excluded labels are still listed. With `keep_half`, a row also gets more if it would lose over
    half of its candidates, which leaves a rule enough to choose from. No request depends on the
    other rows.
    """
    by_row = isinstance(depth, np.ndarray)
    least = int(depth.min(initial=depth.max(initial=0))) if by_row else depth
    found = fetch(X, least or None)
    if by_row:
        found = fetch_again(fetch, X, found, np.flatnonzero(depth > least), depth[depth > least])
    if not constraints.excludes:
        return found
    n_rows, n_labels = found.shape
    wanted = constraints.row_budgets(n_rows, n_labels if constraints.k else 0)
    if keep_half:
        wanted = np.maximum(wanted, (row_lengths(found) + 1) // 2)

    def count_allowed(part: Csr, rows: Array) -> Array:
        allowed = np.flatnonzero(~constraints.take(rows).is_excluded(part.indptr, part.indices))
        return np.diff(np.searchsorted(allowed, part.indptr))

    return deepen(fetch, X, found, wanted, constraints.count_excluded(n_rows), count_allowed)


def deepen(
    fetch: Fetch, X: Any, found: Csr, wanted: Array, n_useless: Array,
    count_useful: Callable[[Csr, Array], Array],
) -> Csr:  # fmt: skip
    """Fetch rows again until each has as many useful labels as are `wanted`, or lists no more."""
    (n_rows, n_labels), lengths = found.shape, row_lengths(found).astype(np.int64)
    is_short = count_useful(found, np.arange(n_rows)) < np.minimum(wanted, lengths)
    rows = np.flatnonzero(is_short & (lengths < n_labels))
    while len(rows):
        depths = np.minimum(wanted[rows] + n_useless[rows], _MAX_GROWTH * lengths[rows])
        steps = np.ceil(np.log2(depths) * _DEPTHS_PER_DOUBLING) / _DEPTHS_PER_DOUBLING
        depths = np.minimum(np.ceil(2**steps), n_labels).astype(np.int64)
        found = fetch_again(fetch, X, found, rows, depths)
        part = found[rows]
        grew = row_lengths(part) > lengths[rows]
        lengths[rows] = row_lengths(part)
        is_short = count_useful(part, rows) < wanted[rows]
        rows = rows[grew & is_short & (lengths[rows] < n_labels)]
    return found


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
