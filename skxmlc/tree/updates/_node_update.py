"""Update one group of siblings with more rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import (
    INDEX,
    OFFSET,
    VALUE,
    Array,
    Csr,
    aligned_zeros,
    borrow_zeros,
    offsets_of,
    readonly,
)
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES
from skxmlc._core.sparse import Rows, join_rows, rows_of
from skxmlc.tree.solving._problem import Problem, make_problem, make_workspace
from skxmlc.tree.solving._regularisation import imbalance_factors
from skxmlc.tree.solving._training import Settings, Trained
from skxmlc.tree.solving._weights import Entries, padded
from skxmlc.tree.updates._proximal import Block, Task, solve_proximal
from skxmlc.tree.updates._thawing import Stored, largest_weights, margins_of, merge_group

_FEWEST_FEATURES, _MOST_FEATURES = 64, 256  # Of the typical row, and of each slot's weights.
_MARGIN = 0.5  # Where the loss still bends, so that an anchor holds firmly.
_MOST_OF_UNLIKE = 0.25  # More would make a new label's own mean row its negative example.
_N_COMPARED = 400
_REDUNDANCY_PER_VARIANCE, _MAX_REDUNDANCY = 100.0, 0.35
_TINY = 1e-12
_MAX_FIRST_BIAS = 3.0
# An anchor weighs less than the rows that it stands for, most of which were far from the boundary.
_ANCHOR_POWER = 0.6
# The model was surer of the rows that it trained on than of new ones, so their loss bent less.
_CURVATURE_SHARE = 0.3
# New rows resemble old ones closely only for a node with many positives, so only there do they
# weigh much as anchors.
_MANY_POSITIVES = 500.0
_MAX_OLD_PER_NEW = 20.0  # A small chunk's curvature is too noisy to scale up further.
_STRICTNESS = 4  # Rows that are half as familiar stand in for a sixteenth as many.


def measure_redundancy(X: Csr, rows: Array) -> float:
    """Return how far one of these rows can stand in for an earlier one, as an anchor.

    It is high where rows fall into families, as documents written from templates do. The cosines
    between pairs of rows then vary widely.
    """
    sample = normalize(X[rows[:: -(-len(rows) // _N_COMPARED)]])
    cosines = (sample @ sample.T).toarray()[np.triu_indices(sample.shape[0], 1)]
    variance = float(cosines.var()) if len(cosines) else 0.0
    return min(_REDUNDANCY_PER_VARIANCE * variance, _MAX_REDUNDANCY)


def _n_features(X: Csr) -> int:
    """Return how many features an anchor gets: about as many as the rows that it stands for."""
    return min(max(X.nnz // X.shape[0], _FEWEST_FEATURES), _MOST_FEATURES)


@kernel
def _sum_rows(X: Rows, shares: Array, spread: Array, features: Array, sums: Array) -> int:
    """List the features whose weighted sum is not zero, with those sums. Return their number."""
    for row in range(len(shares)):
        for at in range(np.uint64(X.indptr[row]), np.uint64(X.indptr[row + 1])):
            spread[np.uint32(X.indices[at])] += shares[row] * X.data[at]
    size = np.uint64(0)
    for feature in X.indices:
        features[size], sums[size] = feature, spread[np.uint32(feature)]
        spread[np.uint32(feature)] = 0
        size += np.uint64(sums[size] != 0)
    return np.int64(size)


def typical_row(X: Csr, row_shares: Array, entries: Entries, width: int, likeness: float) -> Rows:
    """Estimate the largest entries of the earlier rows' mean from the new rows' mean.

    If the new rows are unlike the earlier ones, only the features that those had too count. They
    are the features for which many of the siblings have a weight.
    """
    features, sums = np.empty(X.nnz, INDEX), np.empty(X.nnz, VALUE)
    size = _sum_rows(rows_of(X), row_shares.astype(VALUE), borrow_zeros(X.shape[1]), features, sums)
    most = min(size, _n_features(X))
    largest = np.argpartition(-np.abs(sums[:size]), most - 1)[:most]
    largest = largest[np.argsort(features[largest])]
    features, sums = features[largest], sums[largest]
    first, stop = (entries.features.searchsorted(features, side) for side in ("left", "right"))
    in_use = np.minimum((entries.starts[stop] - entries.starts[first]) / width, 1)
    shares = np.maximum(likeness, _MOST_OF_UNLIKE * in_use)
    return _as_rows([0, len(features)], features, sums * shares)


def make_anchors(
    X: Csr, stored: Stored, entries: Entries, biases: Array, typical: Rows, row_length: float,
    signed: bool,
) -> Rows:  # fmt: skip
    """Return a row for each slot that looks like its positives, and then the typical row.

    It is the typical row, moved along the slot's largest weights until the slot just accepts it.
    Negative weights count only where features can be negative.
    """
    features, weights = largest_weights(entries, len(biases) + 1, _n_features(X), signed)
    norms = np.maximum(np.linalg.norm(weights, axis=1), 1e-15)
    shortfalls = _MARGIN - np.append(margins_of(stored, typical, biases)[0], 0)
    values = weights * (np.clip(shortfalls / norms, 0, row_length) / norms)[:, None]
    common = np.repeat(typical.data[None], len(values), axis=0)
    is_typical = np.zeros(stored.n_features, bool)
    is_typical[typical.indices] = True
    rows, places = np.nonzero(is_typical.take(features) & (values != 0))
    common[rows, typical.indices.searchsorted(features[rows, places])] += values[rows, places]
    values[rows, places] = 0
    features = np.hstack([np.broadcast_to(typical.indices, common.shape), features])
    values = np.hstack([common, values])
    kept = values != 0
    return _as_rows(offsets_of(kept.sum(axis=1)), features[kept], values[kept])


def _as_rows(indptr: Array | list[int], indices: Array, data: Array) -> Rows:
    return Rows(readonly(indptr, OFFSET), readonly(indices, INDEX), readonly(data, VALUE))


class Past(NamedTuple):
    """What is known of a group's earlier rows."""

    stored: Stored
    biases: Array  # By slot; infinite where those rows were all alike.
    counts: Array  # By slot: about how many of them were positive.
    n_rows: float


class Chunk(NamedTuple):
    """A group's new rows."""

    X: Csr
    weights: Array
    targets: Array  # Rows x slots.
    redundancy: float  # These three describe all rows, not only the group's.
    row_length: float
    signed: bool
    familiarity: float = 0.0  # How like the earlier rows those without labels are, at the root.


def update_group(chunk: Chunk, past: Past, settings: Settings, number: int) -> Trained:
    """Return the group after the chunk, which has at least one row."""
    (n_real, width), n_features = chunk.targets.shape, chunk.X.shape[1]
    biases, n_positives = past.biases.copy(), chunk.targets.sum(axis=0)
    if not past.n_rows:
        biases[n_positives > 0] = np.inf
    gets_first_model = chunk.familiarity > 0 and (biases == np.inf).all()
    if gets_first_model:  # A root that was always true needs a margin, at which it can be held.
        biases[:] = np.log1p(past.n_rows)
    anchored = np.isfinite(biases)
    used = anchored | np.where(biases > 0, n_positives < n_real, n_positives > 0)
    entries, first_biases = past.stored.entries(), _first_biases(biases, past.n_rows)
    n_new, new_counts = chunk.weights.sum(), chunk.weights @ chunk.targets
    likeness = _overlap(past.counts, new_counts)

    typical = typical_row(chunk.X, chunk.weights / n_new, entries, width, likeness)
    anchors = make_anchors(
        chunk.X, past.stored, entries, first_biases, typical, chunk.row_length, chunk.signed
    )
    anchor_weights = np.append(past.counts, past.n_rows) ** _ANCHOR_POWER
    anchor_targets = np.eye(width + 1, width, dtype=bool) | (biases == np.inf)
    X = join_rows([rows_of(chunk.X), anchors])
    costs = np.append(chunk.weights, anchor_weights) * settings.C
    problem, features, n_columns = make_problem(
        X, np.arange(len(costs)), costs, settings.intercept, make_workspace(n_features)
    )
    factors = np.ones(padded(width), VALUE)
    if settings.by_imbalance:
        totals = np.maximum(past.counts + new_counts, _TINY)
        factors[:width] = imbalance_factors(past.n_rows + n_new, totals)
    n_old_per_new = 0 if gets_first_model else min(past.n_rows / n_new, _MAX_OLD_PER_NEW)
    holds = (
        chunk.redundancy * n_old_per_new * anchored * past.counts / (past.counts + _MANY_POSITIVES)
    )
    margins = margins_of(past.stored, X, np.append(first_biases, np.zeros(-width % LANES)))
    if chunk.familiarity:
        # Rows without labels that look like the earlier rows also stand in for those. They would
        # else teach the root to refuse all rows.
        empty = np.flatnonzero(~chunk.targets.any(axis=1))
        alike = (chunk.familiarity * expit(margins[empty, :width]).mean(axis=0)) ** _STRICTNESS
        holds = holds + anchored * alike * past.n_rows / n_new * len(empty) / n_real
    task = Task(
        problem=problem,
        squared=problem._replace(values=np.square(problem.values[: problem.indptr[-1]])),
        n_real=n_real,
        margins=margins,
        positives=_lane_bits(np.vstack([chunk.targets, anchor_targets])),
        factors=factors,
        holds=np.append(holds, np.zeros(-width % LANES)).astype(VALUE),
        trust=_trust(problem, n_real, n_columns, n_old_per_new),
        hinge=settings.hinge,
    )

    changes = aligned_zeros((len(factors) // LANES, n_columns + len(costs), LANES))
    most = n_failed = 0
    for block in _list_blocks(used, anchored, anchor_weights, n_real):
        seed = settings.seed + (number << 32) + (block.number << 24)
        limits = settings.tol, settings.max_iter, seed
        n_iter = solve_proximal(task, block, changes[block.number], *limits)
        most = max(most, n_iter or settings.max_iter)
        n_failed += 0 if n_iter else block.used.bit_count()
    biases[used] = (first_biases + settings.intercept * changes[:, 0].ravel()[:width])[used]
    group = merge_group(entries, changes, features, n_features, settings.weight_threshold)
    return Trained(group, biases, most, n_failed)


def _first_biases(biases: Array, n_rows: float) -> Array:
    """Make biases finite: like its siblings' for a node without positives, or else nearly sure."""
    finite = biases[np.isfinite(biases)]
    if len(finite) == len(biases):
        return biases.copy()
    low = min(0.0, np.median(finite)) if len(finite) else -min(np.log1p(n_rows), _MAX_FIRST_BIAS)
    return np.nan_to_num(biases, neginf=low, posinf=min(np.log1p(n_rows), _MAX_FIRST_BIAS))


def _overlap(old_counts: Array, new_counts: Array) -> float:
    """Return how far the new rows can speak for the old: 1 if they have the same mix of labels."""
    shares = (counts / max(counts.sum(), _TINY) for counts in (old_counts, new_counts))
    return float(np.minimum(*shares).sum())


def _trust(problem: Problem, n_real: int, n_columns: int, n_old_per_new: float) -> Array:
    """Return how firmly each feature's old weight is held, from its uses in the new rows.

    The first use does not count, since being in one new row says nothing of the old rows.
    """
    uses = np.bincount(problem.columns[: problem.indptr[n_real]], minlength=n_columns)
    multiple = _CURVATURE_SHARE * n_old_per_new
    return (multiple * (1 - 1 / np.maximum(uses, 1))).astype(VALUE)


def _lane_bits(flags: Array) -> Array:
    """Turn rows x slots into rows x blocks, with a bit for each lane."""
    lanes = np.zeros((len(flags), padded(flags.shape[1])), bool)
    lanes[:, : flags.shape[1]] = flags
    return np.packbits(lanes, axis=1, bitorder="little").view("<u2")


def _list_blocks(used: Array, anchored: Array, anchor_weights: Array, n_real: int) -> list[Block]:
    """List each block's rows: the real ones, its own lanes' anchors and the typical row.

    A block with a new lane gets every anchor, since that lane needs them as negatives.
    """
    blocks, real, anchors = [], np.arange(n_real), np.flatnonzero(anchor_weights > _TINY)
    for number, (in_use, old) in enumerate(_lane_bits(np.array([used, anchored])).T.tolist()):
        own = (anchors // LANES == number) | (anchors == len(used)) | (in_use != old)
        if in_use:
            blocks.append(Block(number, in_use, old, np.append(real, n_real + anchors[own])))
    return blocks
