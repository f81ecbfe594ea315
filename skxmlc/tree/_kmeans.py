"""Order labels by hierarchical balanced spherical 2-means."""

from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.hashing import random_below
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import LANES, load, prefetch, splat, store, total
from skxmlc._core.packed import item_of, pack, partition
from skxmlc._core.parallel import (
    check_cancelled,
    count_workers,
    run_on_threads,
    run_tasks,
    shares_memory,
)
from skxmlc._core.sparse import Rows, blocks, is_dense, make_csr, rows_of
from skxmlc.tree._shapes import BalancedShape

MAX_FEATURES = 128  # Of a label's vector. More cost time, and make no better trees.
_N_BUCKETS = 1 << 15  # Sparse features share so many sums, which then stay in the cache.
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
            ahead = X.indptr[by_label.indices[min(entry + 2, len(by_label.indices) - 1)]]
            for line in range(2):
                prefetch(X.indices, ahead + 16 * line)
                prefetch(X.data, ahead + 16 * line)
            for at in range(np.uint64(X.indptr[row]), np.uint64(X.indptr[row + 1])):
                feature = np.uint32(X.indices[at])
                touched[np.uint64(n_touched)] = feature
                n_touched += sums[feature] == 0
                new = sums[feature] + weight * X.data[at]
                sums[feature] = new if new != 0 else 1e-300  # Zero means untouched.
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


def label_vectors(X: Csr | Array, rows_by_label: Csr, n_jobs: int | None) -> Any:
    """Return each label's weighted sum of rows at unit length; if sparse, its largest entries."""
    n_labels, n_features = rows_by_label.shape[0], X.shape[1]
    if isinstance(X, np.ndarray):
        return normalize(rows_by_label.astype(VALUE) @ X, copy=False)
    lengths = np.diff(offsets_of(np.diff(X.indptr)[rows_by_label.indices])[rows_by_label.indptr])
    room = np.minimum(lengths, MAX_FEATURES)
    starts = offsets_of(room)
    out = np.zeros(starts[-1], INDEX), np.zeros(starts[-1], VALUE)
    data = rows_of(X), rows_of(rows_by_label)

    def fill(labels: slice) -> None:
        work = np.zeros(n_features), np.empty(n_features + 1, INDEX), np.empty(n_features, np.int64)
        _sum_rows(*data, labels.start, labels.stop, readonly(starts), work, out)

    list(run_on_threads(fill, zip(blocks(n_labels, max(256, n_labels // 32))), n_jobs))
    vectors = make_csr(out[1], out[0], starts, n_features)
    vectors.eliminate_zeros()
    return vectors


@helper
def _bucket(vectors: Rows, at: int) -> int:
    """Return where a sparse entry's left sum is. The right one follows it."""
    return np.uint64(2 * (vectors.indices[at] & (_N_BUCKETS - 1)))


@helper
def _products(vectors: Rows, label: int, sums: Array) -> tuple[float, float]:
    """Return a vector's products with the left and the right sum.

    Dense vectors fill whole lanes, and their two sums lie one after the other.
    """
    start, stop = vectors.indptr[label], vectors.indptr[label + 1]
    if is_dense(vectors):
        left = right = splat(0)
        for at in range(0, stop - start, LANES):
            left += load(vectors.data, start + at) * load(sums, at)
            right += load(vectors.data, start + at) * load(sums, stop - start + at)
        return total(left), total(right)
    a = b = c = d = np.float32(0)
    for entry in range(np.uint64(start), np.uint64(stop)):
        where, value = _bucket(vectors, entry), vectors.data[entry]
        # The pairs take turns, since each addition waits for the one before it.
        a, b, c, d = c, d, a + sums[where] * value, b + sums[where + np.uint64(1)] * value
    return a + c, b + d


@helper
def _add_vector(vectors: Rows, label: int, sums: Array, to_left: float, to_right: float) -> tuple:
    """Add multiples of a unit vector to both sums; return how their squared lengths change."""
    start, stop = vectors.indptr[label], vectors.indptr[label + 1]
    with_left, with_right = _products(vectors, label, sums)
    if is_dense(vectors):
        for at in range(0, stop - start, LANES):
            values, other = load(vectors.data, start + at), stop - start + at
            store(sums, at, load(sums, at) + splat(to_left) * values)
            store(sums, other, load(sums, other) + splat(to_right) * values)
    else:
        for entry in range(np.uint64(start), np.uint64(stop)):
            where, value = _bucket(vectors, entry), vectors.data[entry]
            sums[where] += np.float32(to_left) * value
            sums[where + np.uint64(1)] += np.float32(to_right) * value
    return to_left * (2 * with_left + to_left), to_right * (2 * with_right + to_right)


@helper
def _preference(
    vectors: Rows, label: int, side: int, sums: Array, left: float, right: float
) -> float:
    """Cosine to the left centroid minus cosine to the right one, each without the label itself.

    In many dimensions a label's own share of its centroid would hold it where it started.
    """
    to_left, to_right = _products(vectors, label, sums)
    own_left, own_right = 1.0 * (side == 0), 1.0 * (side == 1)
    left += own_left * (own_left - 2 * to_left)
    right += own_right * (own_right - 2 * to_right)
    return (to_left - own_left) / np.sqrt(max(left, 1e-2)) - (to_right - own_right) / np.sqrt(
        max(right, 1e-2)
    )


@helper
def _prefetch_vector(vectors: Rows, label: int) -> None:
    start = vectors.indptr[label]
    for at in range(start, min(vectors.indptr[label + 1], start + MAX_FEATURES), LANES):
        prefetch(vectors.data, at)
        if not is_dense(vectors):
            prefetch(vectors.indices, at)


@kernel
def _bisect(
    vectors: Rows, labels: Array, n_left: int, seed: int, sums: Array, sides: Array, keys: Array
) -> None:
    """Reorder two or more `labels` into two clusters."""
    n = len(labels)
    first = random_below(n, seed, 0)
    second = (first + 1 + random_below(n - 1, seed, 1)) % n
    for label in labels:
        sides[label] = -1
    for at in range(len(sums)):
        sums[at] = 0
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
            _prefetch_vector(vectors, labels[min(at + 2, n - 1)])
            keys[at] = pack(_preference(vectors, label, sides[label], sums, left, right), label)
        partition(keys, n, n_left)
        for at in range(n):
            labels[at] = item_of(keys[at])


def _bisect_all(vectors: Csr | Array, labels: Array, cuts: Array, first: int, seed: int) -> Array:
    """Make these cuts in turn. `labels` are those from position `first` on, and are reordered."""
    rows, keys = rows_of(vectors), np.empty(len(labels), np.int64)
    n_sums = vectors.shape[1] if is_dense(rows) else min(vectors.shape[1], _N_BUCKETS)
    sums, sides = np.empty(2 * n_sums, VALUE), np.empty(vectors.shape[0], np.int8)
    for start, cut, stop in cuts.tolist():
        check_cancelled()
        run = labels[start - first : stop - first]
        _bisect(rows, run, cut - start, seed + (cut << 31), sums, sides, keys)
    return labels


def _bisect_copy(vectors: Csr | Array, ids: Array, labels: Array, *rest: Any) -> Array:
    """The same in another process, which has the vectors of only the sorted `ids`."""
    return ids[_bisect_all(vectors, np.searchsorted(ids, labels).astype(INDEX), *rest)]


def cluster(
    vectors: Csr | Array, labels: Array, shape: BalancedShape, seed: int, n_jobs: int | None
) -> Array:
    """Return `labels` in the order that puts similar unit vectors under the same nodes.

    The first cuts are made here, until each worker can take a part and make all the cuts in it.
    """
    if isinstance(vectors, np.ndarray) and (n_missing := -vectors.shape[1] % LANES):
        vectors = np.pad(vectors, [(0, 0), (0, n_missing)])
    order, levels = labels.astype(INDEX), [np.array(cuts) for cuts in shape.cuts]
    while levels and len(levels[0]) < count_workers(n_jobs):
        tasks = [(vectors, order, cut[None], 0, seed) for cut in levels.pop(0)]
        list(run_on_threads(_bisect_all, tasks, n_jobs))
    if not levels:
        return order
    cuts, runs = np.concatenate(levels), [slice(start, stop) for start, _, stop in levels[0]]
    local = shares_memory(n_jobs)

    def task(run: slice) -> tuple:
        inside = cuts[(run.start <= cuts[:, 0]) & (cuts[:, 0] < run.stop)]
        ids = np.sort(order[run])
        data = (vectors,) if local else (vectors[ids], ids)
        return *data, order[run], inside, int(run.start), seed

    results = run_tasks(_bisect_all if local else _bisect_copy, map(task, runs), n_jobs)
    for run, ordered in zip(runs, results, strict=True):
        order[run] = ordered
    return order
