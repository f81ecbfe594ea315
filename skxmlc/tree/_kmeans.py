"""Order labels by hierarchical balanced spherical k-means."""

from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.packed import item_of, pack, partition
from skxmlc._core.parallel import count_workers, run_on_threads, run_tasks, shares_memory
from skxmlc._core.sparse import Rows, blocks, fetch_coming_row, make_csr, rows_of
from skxmlc.tree._cut import cut
from skxmlc.tree._shapes import BalancedShape, Cut

MAX_FEATURES = 128  # Of a label's vector. More cost time and memory, for little gain.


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
            fetch_coming_row(X, by_label.indices, entry)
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


def _cut_all(vectors: Csr | Array, labels: Array, cuts: list[Cut], first: int, seed: int) -> Array:
    """Make these cuts in turn. `labels` are those from position `first` on, and are reordered."""
    rows = rows_of(vectors)
    for ends in cuts:
        run = labels[ends[0] - first : ends[-1] - first]
        cut(rows, vectors.shape[1], run, np.diff(ends), seed + (ends[1] << 31))
    return labels


def _cut_copy(vectors: Csr | Array, ids: Array, labels: Array, *rest: Any) -> Array:
    """The same in another process, which has the vectors of only the sorted `ids`."""
    return ids[_cut_all(vectors, np.searchsorted(ids, labels).astype(INDEX), *rest)]


def cluster(
    vectors: Csr | Array, labels: Array, shape: BalancedShape, seed: int, n_jobs: int | None
) -> Array:
    """Return `labels` in the order that puts similar unit vectors under the same nodes.

    The first cuts are made here, until each worker can take a part and make all the cuts in it.
    """
    order, levels = labels.astype(INDEX), list(shape.cuts)
    while levels and len(levels[0]) < count_workers(n_jobs):
        tasks = [(vectors, order, [ends], 0, seed) for ends in levels.pop(0)]
        list(run_on_threads(_cut_all, tasks, n_jobs))
    if not levels:
        return order
    runs, local = [slice(ends[0], ends[-1]) for ends in levels[0]], shares_memory(n_jobs)

    def task(run: slice) -> tuple:
        inside = [ends for level in levels for ends in level if run.start <= ends[0] < run.stop]
        ids = np.sort(order[run])
        data = (vectors,) if local else (vectors[ids], ids)
        return *data, order[run], inside, run.start, seed

    results = run_tasks(_cut_all if local else _cut_copy, map(task, runs), n_jobs)
    for run, ordered in zip(runs, results, strict=True):
        order[run] = ordered
    return order
