"""Find where new labels fit in a fitted forest, and grow it there."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import VALUE, Array, Csr, offsets_of
from skxmlc._core.sparse import blocks, make_csr, stack_rows
from skxmlc.plt._batches import Model, search_rows
from skxmlc.plt._node_fit import Examples
from skxmlc.plt._query import Query
from skxmlc.plt._thawing import largest_weights, thaw
from skxmlc.plt._weights import GROUP_SIZE
from skxmlc.tree import MAX_FEATURES, GrowingForest, Grown, Splitting, label_vectors

# Old labels vote for a new one to join them: the likeliest for its mean row, with their
# probability, and those that its rows also have, with a part of their share of these rows.
_N_VOTERS = 10
_COMPANION_VOTE = 0.5
_BEAM_WIDTH = 4


class Growth(NamedTuple):
    """How the trees may change."""

    keeps_shape: bool  # No label is moved and no node is added, but for the new leaves.
    arity: int
    max_leaves: int
    seed: int
    row_length: float
    signed: bool  # Whether features can be negative.


def grow_forest(
    model: Model, counts: Array, examples: Examples, indicator: Csr, growth: Growth,
    n_jobs: int | None,
) -> Grown:  # fmt: skip
    """Give a leaf to every column of `indicator`. `counts` are the earlier rows of each."""
    n_old, by_label = model.forest.leaves.shape[1], indicator.T.tocsr()
    has_rows = np.diff(by_label.indptr) > 0
    is_new = np.arange(len(counts)) >= n_old
    placed = np.flatnonzero(has_rows & (is_new if growth.keeps_shape else counts == 0))
    forest = GrowingForest(model.forest, counts[:n_old] > 0)
    if len(placed):
        members = by_label[placed]
        weights, rows = examples.weights[members.indices], examples.rows[members.indices]
        vectors = label_vectors(
            examples.X, make_csr(weights, rows, members.indptr, examples.X.shape[0]), n_jobs
        )
        vectors.sort_indices()
        query = Query(min(_N_VOTERS, n_old), _BEAM_WIDTH)
        likely = search_rows(model, vectors * VALUE(growth.row_length), query, n_jobs, 0)
        together = normalize(members.astype(VALUE), "l1") @ indicator[:, :n_old]
        homes = _elect_parents(model, likely + _COMPANION_VOTE * together, counts)
        forest.place(placed, homes)
        # Where siblings' probabilities are scaled to sum to 1, a split would change them.
        if not growth.keeps_shape and not model.link.exclusive:
            describe = partial(_node_vectors, model, placed, vectors, growth.signed)
            forest.split_crowded(Splitting(growth.arity, growth.max_leaves, growth.seed, describe))
    forest.set_aside(np.flatnonzero(is_new & ~has_rows), in_group=not growth.keeps_shape)
    return forest.freeze()


def _elect_parents(model: Model, votes: Csr, counts: Array) -> Array:
    """Return trees x new labels: the node whose leaves have the most of each row of `votes`."""
    forest, n_old = model.forest, votes.shape[1]
    votes.data *= counts[votes.indices] > 0
    homes = []
    for parents in forest.parents[forest.leaves]:
        groups = make_csr(np.ones(n_old), parents, np.arange(n_old + 1), len(forest.parents))
        totals = votes @ groups
        elected = np.ravel(totals.argmax(axis=1))
        # Without any vote, a label joins the most frequent one.
        homes.append(np.where(totals.sum(axis=1) > 0, elected, parents[counts.argmax()]))
    return np.array(homes)


def _node_vectors(
    model: Model, placed: Array, vectors: Csr, signed: bool, origins: Array, columns: Array
) -> Csr:
    """Describe an old node by its largest weights, and a new leaf by its label's vector."""
    parts = []
    for part in blocks(len(origins), GROUP_SIZE):
        entries = thaw(model, origins[part]).entries()
        features, weights = largest_weights(entries, len(origins[part]), MAX_FEATURES, signed)
        kept = weights != 0
        indptr = offsets_of(kept.sum(axis=1))
        parts.append(make_csr(weights[kept], features[kept], indptr, vectors.shape[1]))
    is_new = (origins < 0) & (columns >= 0)
    rows = placed.searchsorted(columns[is_new])
    picks = make_csr(np.ones(len(rows), VALUE), rows, offsets_of(is_new), len(placed))
    return normalize(stack_rows(parts) + picks @ vectors)
