"""Grow a fitted forest for new labels, and change each group that more rows reach."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import VALUE, Array, Csr, offsets_of
from skxmlc._core.parallel import check_cancelled, progress, run_on_threads
from skxmlc._core.sparse import blocks, make_csr, stack_rows
from skxmlc.tree.search._batches import Model, search_rows
from skxmlc.tree.search._query import Query
from skxmlc.tree.shape._forest import CERTAIN, Forest, GrowingForest
from skxmlc.tree.shape._kmeans import MAX_FEATURES, cluster, label_vectors
from skxmlc.tree.shape._shapes import balanced_shape, reduce_up
from skxmlc.tree.solving._training import (
    Examples,
    Settings,
    Siblings,
    Trained,
    assign_examples,
    join_trained,
    list_groups,
)
from skxmlc.tree.solving._weights import GROUP_SIZE, count_groups, make_group
from skxmlc.tree.updates._node_update import Chunk, Past, measure_redundancy, update_group
from skxmlc.tree.updates._thawing import largest_weights, repacked, thaw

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
) -> tuple[Forest, Array]:  # fmt: skip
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
            split = partial(_cluster_nodes, model, placed, vectors, growth)
            forest.split_crowded(growth.arity, growth.max_leaves, split)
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


def _cluster_nodes(
    model: Model, placed: Array, vectors: Csr, growth: Growth, origins: Array, columns: Array,
    most: int,
) -> list[Array]:  # fmt: skip
    """Cluster old nodes by their largest weights, and new leaves by their labels' vectors."""
    parts = []
    for part in blocks(len(origins), GROUP_SIZE):
        entries = thaw(model, origins[part]).entries()
        features, weights = largest_weights(
            entries, len(origins[part]), MAX_FEATURES, growth.signed
        )
        kept = weights != 0
        indptr = offsets_of(kept.sum(axis=1))
        parts.append(make_csr(weights[kept], features[kept], indptr, vectors.shape[1]))
    is_new = (origins < 0) & (columns >= 0)
    rows = placed.searchsorted(columns[is_new])
    picks = make_csr(np.ones(len(rows), VALUE), rows, offsets_of(is_new), len(placed))
    nodes, shape = (
        normalize(stack_rows(parts) + picks @ vectors),
        balanced_shape(len(origins), len(origins), most),
    )
    order = cluster(nodes, np.arange(len(origins)), shape, growth.seed, 1)
    return np.split(order, 1 + np.flatnonzero(np.diff(shape.leaf_parents)))


def update_forest(
    model: Model, counts: Array, n_rows: float, examples: Examples, indicator: Csr,
    settings: Settings, growth: Growth, n_jobs: int | None, verbose: int,
) -> tuple[Model, int, int]:  # fmt: skip
    """Return a new model, the most iterations of any node, and how many did not converge.

    `counts` and `n_rows` describe the earlier rows. The old model's arrays are only read.
    """
    forest, origins = grow_forest(model, counts, examples, indicator, growth, n_jobs)
    biases, sizes = _inherited_biases(model, origins), _estimate_sizes(forest, counts, n_rows)
    redundancy = measure_redundancy(examples.X, np.unique(examples.rows))
    positives = assign_examples(forest, indicator)
    indptr, first_group = positives.indptr, count_groups(forest.first_child)

    def update(siblings: Siblings) -> Trained:
        check_cancelled()
        number, parent, first, width = siblings
        nodes, bounds = slice(first, first + width), indptr[first : first + width + 1]
        members = positives.indices[indptr[parent] : indptr[parent + 1]]
        if not len(members) or (bounds[0] == bounds[-1] and (biases[nodes] == -np.inf).all()):
            return _unchanged(model, origins[nodes], biases[nodes])
        targets = np.zeros((len(members), width), bool)
        rows = members.searchsorted(positives.indices[bounds[0] : bounds[-1]])
        targets[rows, np.repeat(np.arange(width), np.diff(bounds))] = True
        if not sizes[parent] or np.isinf(biases[nodes]).all():
            certain = targets.all(axis=0) & ((biases[nodes] > 0) | (sizes[parent] == 0))
            if (certain | (~targets.any(axis=0) & (biases[nodes] < 0))).all():
                return Trained(make_group(), np.where(certain, np.inf, -np.inf).astype(VALUE), 0, 0)
        X, weights = examples.X[examples.rows[members]], examples.weights[members]
        chunk = Chunk(X, weights, targets, redundancy, growth.row_length, growth.signed)
        if parent == 0 and n_rows and (empty := ~targets.any(axis=1)).any():
            chunk = chunk._replace(familiarity=_familiarity(model, X[empty]))
        past = Past(thaw(model, origins[nodes]), biases[nodes], sizes[nodes], sizes[parent])
        return update_group(chunk, past, settings, number)

    groups, trained = sorted(list_groups(forest, first_group)), []
    work = 1 + np.diff(indptr)[[group.parent for group in groups]]
    with progress("Updating", work.sum(), verbose) as advance:
        for result, amount in zip(run_on_threads(update, zip(groups), n_jobs), work, strict=True):
            trained.append(result)
            advance(amount)
    weights, n_iter, n_failed = join_trained(trained, first_group)
    return Model(forest, weights, model.link), n_iter, n_failed


def _inherited_biases(model: Model, origins: Array) -> Array:
    new = np.where(origins == CERTAIN, np.inf, -np.inf)
    return np.where(origins >= 0, model.weights.biases[origins], new).astype(VALUE)


def _unchanged(model: Model, origins: Array, biases: Array) -> Trained:
    """Return a group that has nothing to learn, with the weights that its nodes inherit."""
    is_idle = (biases == -np.inf).all()
    return Trained(make_group() if is_idle else repacked(model, origins), biases, 0, 0)


def _familiarity(model: Model, X: Csr) -> float:
    """Return the share of the rows' squared values on features that the top nodes weigh."""
    top = np.flatnonzero(np.isfinite(model.weights.biases))[:GROUP_SIZE]
    known = np.isin(X.indices, thaw(model, top).entries().features)
    return float(np.square(X.data[known]).sum() / max(np.square(X.data).sum(), 1e-12))


def _estimate_sizes(forest: Forest, counts: Array, n_rows: float) -> Array:
    """Return how many earlier rows were positive at each node, if labels were independent."""
    log_misses = np.log1p(-np.minimum(counts / n_rows, 1 - 1e-9))
    at_leaves = np.where(forest.columns >= 0, log_misses[forest.columns], 0)
    sizes = np.abs(n_rows * np.expm1(reduce_up(forest.parents, at_leaves, np.add)))
    sizes[0] = n_rows
    return sizes


def with_idle_leaves(model: Model, counts: Array, in_group: bool) -> Model:
    """Return the same model with a leaf of probability 0 for each of `counts` that has none."""
    n_old = model.forest.leaves.shape[1]
    if n_old == len(counts):
        return model
    growing = GrowingForest(model.forest, counts[:n_old] > 0)
    growing.set_aside(np.arange(n_old, len(counts)), in_group=in_group)
    forest, origins = growing.freeze()
    biases, first_group = _inherited_biases(model, origins), count_groups(forest.first_child)
    runs = (slice(at, at + width) for _, _, at, width in sorted(list_groups(forest, first_group)))
    groups = (_unchanged(model, origins[nodes], biases[nodes]) for nodes in runs)
    return Model(forest, join_trained(groups, first_group)[0], model.link)
