"""Order labels by hierarchical balanced spherical 2-means."""

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.hashing import random_below
from skxmlc._core.jit import helper, kernel
from skxmlc._core.packed import item_of, pack, partition
from skxmlc._core.parallel import check_cancelled, count_threads, run_on_threads
from skxmlc._core.sparse import Rows, blocks, make_csr, rows_of
from skxmlc.tree._shapes import BalancedShape

MAX_FEATURES = 128  # Of a label's vector. More cost time, and gave no better trees.
_MAX_ROUNDS = 20
_SETTLED = 0.02  # The share of labels that may still change sides in the last round.


@kernel
def _sum_rows(
    X: Rows, by_label: Rows, first: int, stop: int, starts: Array, work: tuple, out: tuple
) -> None:
    """Write the largest entries of each label's sum of rows, scaled to unit length."""
    sums, touched, keys = work
    features, values = out
    for label in range(first, stop):
        n_touched = 0
        for entry in range(by_label.indptr[label], by_label.indptr[label + 1]):
            row, weight = by_label.indices[entry], by_label.data[entry]
            for at in range(X.indptr[row], X.indptr[row + 1]):
                feature = np.uint32(X.indices[at])
                touched[n_touched] = feature
                n_touched += sums[feature] == 0
                total = sums[feature] + weight * X.data[at]
                sums[feature] = total if total != 0 else 1e-300  # Zero means untouched.
        start, size = starts[label], min(n_touched, starts[label + 1] - starts[label])
        for at in range(n_touched):
            keys[at] = pack(abs(sums[touched[at]]), touched[at])
        partition(keys, n_touched, size)
        square = 1e-300
        for at in range(size):
            features[start + at] = item_of(keys[at])
            square += sums[features[start + at]] ** 2
        for at in range(start, start + size):
            values[at] = sums[features[at]] / np.sqrt(square)
        for at in range(n_touched):
            sums[touched[at]] = 0


def label_vectors(X: Csr, rows_by_label: Csr, n_jobs: int | None) -> Csr:
    """Return each label's weighted sum of rows, cut to its largest entries, at unit length."""
    n_labels, n_features = rows_by_label.shape[0], X.shape[1]
    lengths = np.diff(offsets_of(np.diff(X.indptr)[rows_by_label.indices])[rows_by_label.indptr])
    room = np.minimum(lengths, MAX_FEATURES)
    starts = readonly(offsets_of(room))
    out = np.zeros(starts[-1], INDEX), np.zeros(starts[-1], VALUE)
    data = rows_of(X), rows_of(rows_by_label)

    def fill(labels: slice) -> None:
        work = np.zeros(n_features), np.empty(n_features + 1, INDEX), np.empty(n_features, np.int64)
        _sum_rows(*data, labels.start, labels.stop, starts, work, out)

    list(run_on_threads(fill, zip(blocks(n_labels, max(256, n_labels // 32))), n_jobs))
    vectors = make_csr(out[1], out[0], starts, n_features).copy()
    vectors.eliminate_zeros()
    return vectors


@helper
def _add_vector(vectors: Rows, label: int, sums: Array, to_left: float, to_right: float) -> tuple:
    """Add multiples of a vector to both sums; return how their squared lengths change."""
    left_change = right_change = 0.0
    for at in range(vectors.indptr[label], vectors.indptr[label + 1]):
        pair, value = sums[np.uint32(vectors.indices[at])], vectors.data[at]
        left_change += to_left * value * (2 * pair[0] + to_left * value)
        right_change += to_right * value * (2 * pair[1] + to_right * value)
        pair[0] += to_left * value
        pair[1] += to_right * value
    return left_change, right_change


@helper
def _preference(
    vectors: Rows, label: int, side: int, sums: Array, left: float, right: float
) -> float:
    """Cosine to the left centroid minus cosine to the right one, each without the label itself.

    In many dimensions a label's own share of its centroid would hold it where it started.
    """
    to_left = to_right = np.float32(0)
    for at in range(vectors.indptr[label], vectors.indptr[label + 1]):
        feature, value = np.uint32(vectors.indices[at]), vectors.data[at]
        to_left += sums[feature, 0] * value
        to_right += sums[feature, 1] * value
    own_left, own_right = 1.0 * (side == 0), 1.0 * (side == 1)
    left += own_left * (own_left - 2 * to_left)
    right += own_right * (own_right - 2 * to_right)
    return (to_left - own_left) / np.sqrt(max(left, 1e-2)) - (to_right - own_right) / np.sqrt(
        max(right, 1e-2)
    )


@kernel
def _bisect(
    vectors: Rows, labels: Array, n_left: int, seed: int, sums: Array, sides: Array, keys: Array
) -> None:
    """Reorder two or more `labels` into two clusters. `sums` is zero on entry and on return."""
    n = len(labels)
    first = random_below(n, seed, 0)
    second = (first + 1 + random_below(n - 1, seed, 1)) % n
    for label in labels:
        sides[label] = -1
    left = right = 0.0
    for round_ in range(_MAX_ROUNDS):
        n_moved = 0
        for at in range(n):
            label, side = labels[at], 0 if at < n_left else 1
            if round_ == 0:
                side = 0 if at == first else 1 if at == second else -1
            old = sides[label]
            if side != old:
                to_left, to_right = 1.0 * (side == 0) - (old == 0), 1.0 * (side == 1) - (old == 1)
                changes = _add_vector(vectors, label, sums, to_left, to_right)
                left, right = left + changes[0], right + changes[1]
                sides[label] = side
                n_moved += 1
        if round_ > 0 and n_moved <= _SETTLED * n:
            break
        for at in range(n):
            label = labels[at]
            keys[at] = pack(_preference(vectors, label, sides[label], sums, left, right), label)
        partition(keys, n, n_left)
        for at in range(n):
            labels[at] = item_of(keys[at])
    for label in labels:
        for at in range(vectors.indptr[label], vectors.indptr[label + 1]):
            sums[vectors.indices[at], 0] = sums[vectors.indices[at], 1] = 0


def cluster(
    vectors: Csr, labels: Array, shape: BalancedShape, seed: int, n_jobs: int | None
) -> Array:
    """Return `labels` in the order that puts similar unit vectors under the same nodes."""
    order = labels.astype(INDEX)
    rows = rows_of(vectors)
    sides, keys = np.empty(vectors.shape[0], np.int8), np.empty(len(order), np.int64)

    def bisect_all(cuts: list[tuple[int, int, int]]) -> None:
        sums = np.zeros((vectors.shape[1], 2), VALUE)
        for start, cut, stop in cuts:
            check_cancelled()
            _bisect(
                rows,
                order[start:stop],
                cut - start,
                seed + (cut << 31),
                sums,
                sides,
                keys[start:stop],
            )

    n_threads = count_threads(n_jobs)
    for cuts in shape.cuts:
        tasks = [(cuts[first::n_threads],) for first in range(min(n_threads, len(cuts)))]
        list(run_on_threads(bisect_all, tasks, n_jobs))
    return order
