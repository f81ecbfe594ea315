"""Find the stored vectors that are most like a query, without looking at all of them."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, offsets_of, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES, load, splat, store
from skxmlc._core.saving import Versioned, check_saved_array
from skxmlc._core.select import top_k
from skxmlc._core.sparse import as_csr, blocks, is_canonical, make_csr, stack_rows
from skxmlc.adapter import shallow_copy
from skxmlc.neighbors._products import keep_largest, pair_products, top_products

_QUERY_FEATURES, _LONGEST_LIST = 30, 200
_PROBED_CELLS = 8
_LEAST_CELL = 64
_PRODUCTS_A_BLOCK, _MOST_FOR_EXACT = 1 << 24, 120_000
_ROWS_PER_CENTRE, _ROUNDS = 40, 6  # Of the clustering.


def unit_rows(vectors: Any) -> Any:
    """Return float32 rows of length 1, sparse or dense as they were."""
    if not sp.issparse(vectors):
        return normalize(np.asarray(vectors, np.float64)).astype(VALUE)
    values = np.empty(len(vectors.data), VALUE)
    _scale_rows(readonly(vectors.indptr, OFFSET), readonly(vectors.data, VALUE), values)
    return make_csr(values, vectors.indices, vectors.indptr, vectors.shape[1])


@kernel
def _scale_rows(indptr: Array, values: Array, out: Array) -> None:
    for row in range(len(indptr) - 1):
        square = 1e-300
        for at in range(indptr[row], indptr[row + 1]):
            square += np.float64(values[at]) ** 2
        scale = 1 / np.sqrt(square)
        for at in range(indptr[row], indptr[row + 1]):
            out[at] = values[at] * scale


def _best_of(items: Array, scores: Array, width: int) -> tuple[Array, Array]:
    """Return each row's items of highest positive score, and those scores; -1 and 0 for others."""
    places = (-scores).argsort(kind="stable")[:, :width]
    places += np.arange(0, scores.size, scores.shape[1])[:, None]
    best = np.maximum(scores.take(places), 0, dtype=np.float64)
    return np.where(best, items.take(places), -1), best


class SparseIndex(Versioned):
    """An inverted index in which each feature lists only the vectors where it is largest.

    The lists of a query's largest features propose vectors, whose cosines are then computed.
    """

    def __init__(self, vectors: Csr, n_features: int) -> None:
        """Keep each vector's `n_features` largest entries."""
        self.vectors = unit_rows(keep_largest(vectors, n_features))
        self.lists = keep_largest(self.vectors.T.tocsr(), _LONGEST_LIST)

    def _check_loaded(self) -> None:
        for matrix in self.vectors, self.lists:
            is_canonical(matrix, "The saved index")
        if self.vectors.shape != self.lists.shape[::-1]:
            raise ValueError("its parts differ in size")

    def with_more(self, vectors: Csr, n_features: int) -> "SparseIndex":
        return SparseIndex(
            stack_rows([self.vectors, keep_largest(vectors, n_features)]), n_features
        )

    def widened(self, width: int) -> "SparseIndex":
        """Return a copy whose vectors have further features, which are all zero."""
        copy, vectors, lists = shallow_copy(self), self.vectors, self.lists
        copy.vectors = make_csr(vectors.data, vectors.indices, vectors.indptr, width)
        indptr = np.pad(lists.indptr, (0, width - lists.shape[0]), mode="edge")
        copy.lists = make_csr(lists.data, lists.indices, indptr, lists.shape[1])
        return copy

    def prepare(self, queries: Any) -> Csr:
        if queries.shape[1] != self.vectors.shape[1]:
            raise ValueError("The vectors do not have the length that they had in fit.")
        return unit_rows(queries if sp.issparse(queries) else as_csr(queries, "X"))

    def search(self, queries: Csr, width: int) -> tuple[Array, Array]:
        """Return the vectors of highest positive cosine and those cosines, best first."""
        largest = keep_largest(queries, _QUERY_FEATURES)
        items, _ = top_products(largest, self.lists, 2 * width)
        cosines = self.cosines(queries, np.arange(0, items.size + 1, 2 * width), items.ravel())
        return _best_of(items, cosines.reshape(items.shape), width)

    def cosines(self, queries: Csr, indptr: Array, items: Array) -> Array:
        """Return the cosine of each query with its run of `items`."""
        return pair_products(queries, self.vectors, indptr, items)


@kernel
def _dense_products(
    queries: Array, vectors: Array, indptr: Array, items: Array, sums: Array, out: Array
) -> None:
    """Unlike a matrix product, this gives a row the same last bits in any batch."""
    for row in range(len(indptr) - 1):
        for pair in range(indptr[row], indptr[row + 1]):
            query, vector, total = queries[row], vectors[items[pair]], splat(0)
            for at in range(0, len(query), LANES):
                total += load(query, at) * load(vector, at)
            store(sums, 0, total)
            out[pair] = 0
            for lane in range(LANES):
                out[pair] += sums[lane]


def dense_products(queries: Array, vectors: Array, indptr: Array, items: Array) -> Array:
    """Return each query's product with its run of `items`. Rows are padded to whole lanes."""
    out = np.empty(len(items), VALUE)
    pairs = readonly(indptr, OFFSET), readonly(items, INDEX)
    _dense_products(readonly(queries), readonly(vectors), *pairs, np.empty(LANES, VALUE), out)
    return out


class DenseIndex(Versioned):
    """Vectors clustered into cells, of which a query visits the few that are nearest to it."""

    def __init__(self, vectors: Array) -> None:
        self.vectors = self.prepare(vectors)
        n_cells = max(1, min(int(2 * len(vectors) ** 0.5), len(vectors) // _LEAST_CELL))
        self.centres = _cluster(self.vectors, n_cells)
        cells = _nearest(self.vectors, self.centres)
        self.members = np.argsort(cells, kind="stable").astype(INDEX)
        self.starts = offsets_of(np.bincount(cells, minlength=n_cells))

    def _check_loaded(self) -> None:
        n_vectors, width = self.vectors.shape
        cells = make_csr(np.ones(len(self.members), bool), self.members, self.starts, n_vectors)
        is_canonical(cells, "The saved index")
        if width % LANES or self.centres.shape != (cells.shape[0], width):
            raise ValueError("its parts differ in size")

    def with_more(self, vectors: Array, n_features: int) -> "DenseIndex":
        return DenseIndex(np.vstack([self.vectors, self.prepare(vectors)]))

    def prepare(self, queries: Any) -> Array:
        """Scale the rows to length 1, and pad them to whole vectors of the processor."""
        n_rows, width = queries.shape
        padded = np.zeros((n_rows, -(-width // LANES) * LANES), VALUE)
        for rows in blocks(n_rows, (1 << 20) // width):
            block = queries[rows]
            padded[rows, :width] = unit_rows(block.toarray() if sp.issparse(block) else block)
        return padded

    def search(self, queries: Array, width: int) -> tuple[Array, Array]:
        n_cells, parts = len(self.centres), []
        self._check_width(queries)
        for rows in blocks(len(queries), 256):
            block = queries[rows]
            bounds, every = np.arange(len(block) + 1), np.tile(np.arange(n_cells), len(block))
            nearness = dense_products(block, self.centres, bounds * n_cells, every)
            cells = top_k(nearness.reshape(-1, n_cells), min(_PROBED_CELLS, n_cells))[0]
            sizes = np.diff(self.starts)[cells].ravel()
            ends = offsets_of(sizes)
            shifts = np.repeat(self.starts[cells].ravel() - ends[:-1], sizes)
            items, indptr = self.members[np.arange(ends[-1]) + shifts], ends[:: cells.shape[1]]
            found = make_csr(self.cosines(block, indptr, items), items, indptr, len(self.vectors))
            parts.append(top_k(found, width))
        items, cosines = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
        return np.where(cosines > 0, items, -1), cosines.clip(0)

    def _check_width(self, queries: Array) -> None:
        if queries.shape[1] != self.vectors.shape[1]:
            raise ValueError("The vectors do not have the length that they had in fit.")

    def cosines(self, queries: Array, indptr: Array, items: Array) -> Array:
        self._check_width(queries)
        return dense_products(queries, self.vectors, indptr, items)


class ExactIndex(DenseIndex):
    """Vectors that a query is compared with all at once, which costs less than encoding it did."""

    def __init__(self, vectors: Array) -> None:
        self.vectors = self.prepare(vectors)

    def _check_loaded(self) -> None:
        check_saved_array(self.vectors, "vectors", VALUE, (None, None))
        if self.vectors.shape[1] % LANES:
            raise ValueError("its parts differ in size")

    def with_more(self, vectors: Array, n_features: int) -> Any:
        return exact_index(np.vstack([self.vectors, self.prepare(vectors)]), n_features)

    def search(self, queries: Array, width: int) -> tuple[Array, Array]:
        """A matrix product chooses a few more than are wanted, since its last bits vary."""
        self._check_width(queries)
        n_chosen = min(width + 8, len(self.vectors))
        every = blocks(len(queries), _PRODUCTS_A_BLOCK // len(self.vectors))
        items = np.vstack([top_k(queries[rows] @ self.vectors.T, n_chosen)[0] for rows in every])
        items.sort(axis=1)
        cosines = self.cosines(queries, np.arange(len(items) + 1) * n_chosen, items.ravel())
        return _best_of(items, cosines.reshape(items.shape), width)


def _nearest(vectors: Array, centres: Array) -> Array:
    parts = (vectors[rows] @ centres.T for rows in blocks(len(vectors), 4096))
    return np.concatenate([part.argmax(axis=1) for part in parts])


def _cluster(vectors: Array, n_cells: int) -> Array:
    """A few rounds of spherical k-means, on a sample."""
    sample = vectors[
        np.random.default_rng(0).permutation(len(vectors))[: _ROWS_PER_CENTRE * n_cells]
    ]
    centres, ones = sample[:n_cells], np.ones(len(sample), VALUE)
    for _ in range(_ROUNDS):
        cells = make_csr(ones, _nearest(sample, centres), np.arange(len(sample) + 1), n_cells)
        centres = unit_rows(cells.T @ sample)
    return centres


def make_index(vectors: Any, n_features: int) -> SparseIndex | DenseIndex:
    return SparseIndex(vectors, n_features) if sp.issparse(vectors) else DenseIndex(vectors)


def exact_index(vectors: Any, n_features: int) -> SparseIndex | DenseIndex:
    """Return an exact index, unless the vectors are sparse or too many for it."""
    is_small = not sp.issparse(vectors) and len(vectors) <= _MOST_FOR_EXACT
    return ExactIndex(vectors) if is_small else make_index(vectors, n_features)
