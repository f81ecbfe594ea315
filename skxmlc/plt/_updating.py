"""Update a fitted forest with more rows: grow it, and then change each group that they reach."""

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.parallel import check_cancelled, progress, run_on_threads
from skxmlc.plt._anchors import measure_redundancy
from skxmlc.plt._batches import Model
from skxmlc.plt._node_fit import Examples, Settings, Siblings, Trained
from skxmlc.plt._node_update import Chunk, Past, update_group
from skxmlc.plt._placement import Growth, grow_forest
from skxmlc.plt._thawing import repacked, thaw
from skxmlc.plt._training import assign_examples, join_trained, list_groups
from skxmlc.plt._weights import count_groups, make_group
from skxmlc.tree import CERTAIN, Forest, reduce_up


def update_forest(
    model: Model, counts: Array, n_rows: float, examples: Examples, indicator: Csr,
    settings: Settings, growth: Growth, n_jobs: int | None, verbose: int,
) -> tuple[Model, int, int]:  # fmt: skip
    """Return a new model, the most iterations of any node, and how many did not converge.

    `counts` and `n_rows` describe the earlier rows. The old model's arrays are only read.
    """
    forest, origins = grow_forest(model, counts, examples, indicator, growth, n_jobs)
    biases = np.where(origins == CERTAIN, np.inf, -np.inf).astype(VALUE)
    biases[origins >= 0] = model.weights.biases[origins[origins >= 0]]
    sizes = _estimate_sizes(forest, counts, n_rows)
    redundancy = measure_redundancy(examples.X, np.unique(examples.rows))
    positives = assign_examples(forest, indicator)
    indptr, first_group = positives.indptr, count_groups(forest.first_child)

    def update(siblings: Siblings) -> Trained:
        check_cancelled()
        number, parent, first, width = siblings
        nodes, bounds = slice(first, first + width), indptr[first : first + width + 1]
        members = positives.indices[indptr[parent] : indptr[parent + 1]]
        if bounds[0] == bounds[-1] and (biases[nodes] == -np.inf).all():
            return Trained(make_group(), biases[nodes], 0, 0)
        stored = thaw(model, origins[nodes])
        if not len(members):
            return Trained(repacked(stored, width), biases[nodes], 0, 0)
        targets = np.zeros((len(members), width), bool)
        rows = members.searchsorted(positives.indices[bounds[0] : bounds[-1]])
        targets[rows, np.repeat(np.arange(width), np.diff(bounds))] = True
        if not sizes[parent] or np.isinf(biases[nodes]).all():
            certain = targets.all(axis=0) & ((biases[nodes] > 0) | (sizes[parent] == 0))
            if (certain | (~targets.any(axis=0) & (biases[nodes] < 0))).all():
                return Trained(make_group(), np.where(certain, np.inf, -np.inf).astype(VALUE), 0, 0)
        X, weights = examples.X[examples.rows[members]], examples.weights[members]
        chunk = Chunk(X, weights, targets, redundancy, growth.row_length, growth.signed)
        past = Past(stored, biases[nodes], sizes[nodes], sizes[parent])
        return update_group(chunk, past, settings, number)

    groups, trained = sorted(list_groups(forest, first_group)), []
    work = 1 + np.diff(indptr)[[group.parent for group in groups]]
    with progress("Updating", work.sum(), verbose) as advance:
        for result, amount in zip(run_on_threads(update, zip(groups), n_jobs), work, strict=True):
            trained.append(result)
            advance(amount)
    weights, n_iter, n_failed = join_trained(trained, first_group)
    return Model(forest, weights, model.link), n_iter, n_failed


def _estimate_sizes(forest: Forest, counts: Array, n_rows: float) -> Array:
    """Return how many earlier rows were positive at each node, if labels were independent."""
    log_misses = np.log1p(-np.minimum(counts / n_rows, 1 - 1e-9))
    at_leaves = np.where(forest.columns >= 0, log_misses[forest.columns], 0)
    sizes = np.abs(n_rows * np.expm1(reduce_up(forest.parents, at_leaves, np.add)))
    sizes[0] = n_rows
    return sizes
