"""Make up rows that resemble a group's earlier ones, from its weights alone."""

import numpy as np
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, offsets_of, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.sparse import Rows, rows_of
from skxmlc.plt._thawing import Stored, largest_weights, margins_of
from skxmlc.plt._weights import Entries

_FEWEST_FEATURES, _MOST_FEATURES = 64, 256  # Of the typical row, and of each slot's weights.
_MARGIN = 0.5  # Where the loss still bends, so that an anchor holds firmly.
_MOST_OF_UNLIKE = 0.25  # More would make a new label's own mean row its negative example.
_N_COMPARED = 400
_REDUNDANCY_PER_VARIANCE, _MAX_REDUNDANCY = 100.0, 0.35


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
    """An anchor should have about as many features as the rows that it stands for."""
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


def append_rows(X: Csr, more: Rows) -> Rows:
    return _as_rows(
        np.concatenate([X.indptr, X.nnz + more.indptr[1:]]),
        np.concatenate([X.indices, more.indices]),
        np.concatenate([X.data, more.data]),
    )


def _as_rows(indptr: Array | list[int], indices: Array, data: Array) -> Rows:
    return Rows(readonly(indptr, OFFSET), readonly(indices, INDEX), readonly(data, VALUE))
