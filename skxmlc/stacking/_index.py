"""Find the stored vectors that are most like a query, without looking at all of them."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, offsets_of, readonly
from skxmlc._core.jit import frozen, helper, routine, subroutine
from skxmlc._core.lanes import LANES, load, prefetch, splat, total
from skxmlc._core.pairs import Pairs, pairs_of
from skxmlc._core.saving import Versioned, check_saved_array, derived, shallow_copy
from skxmlc._core.select import item_of, pack, partition, top_k, write_best
from skxmlc._core.sparse import Rows, as_csr, blocks, is_canonical, make_csr, rows_of, stack_rows
from skxmlc.stacking._products import (
    NOTHING,
    Lists,
    as_lists,
    best_products,
    keep_largest,
    largest,
    packed,
    products_of,
    unit,
    unit_rows,
)

_QUERY_FEATURES = 30
# An index that would have more entries than this keeps and lists only these shares of the most.
_FEW_ENTRIES, _KEPT_SHARE, _LISTED_SHARE = 250_000, 0.625, 0.25
_LONGEST_LISTS, _LIST_ENTRIES = (200, 1000), 1_000_000  # Few features can afford longer lists.
_PROBED_CELLS = 8
_LEAST_CELL = 64
_PRODUCTS_A_BLOCK, _MOST_FOR_EXACT = 1 << 24, 120_000
_ROWS_PER_CENTRE, _ROUNDS = 40, 6  # Of the clustering.


@subroutine
def _best_of(items: Array, scores: Array, width: int) -> tuple[Array, Array]:
    """Return each row's items of highest positive score, and those scores; -1 and 0 for others."""
    best = np.empty((len(items), width), INDEX), np.empty((len(items), width), VALUE)
    keys = np.empty(items.shape[1], np.int64)
    for row in range(len(items)):
        size = 0
        for at in range(len(keys)):
            keys[size] = pack(scores[row * len(keys) + at], at)
            size += scores[row * len(keys) + at] > 0
        write_best(keys, size, best[0][row], best[1][row])
        for at in range(min(size, width)):
            best[0][row, at] = items[row, best[0][row, at]]
    return best


@routine
def _search_lists(
    queries: Rows, vectors: Lists, lists: Lists, nothing: Rows, zeros: Array, width: int
) -> tuple[Array, Array]:
    main = largest(queries, np.int64(_QUERY_FEATURES), np.bool_(False))
    items = best_products(main, lists, nothing, zeros, 2 * width)[0]
    indptr = np.empty(len(items) + 1, OFFSET)
    for row in range(len(indptr)):
        indptr[row] = 2 * width * row
    cosines = products_of(queries, vectors, frozen(indptr), frozen(items.reshape(-1)), zeros)
    return _best_of(items, cosines, width)


class SparseIndex(Versioned):
    """An inverted index in which each feature lists only the vectors where it is largest.

    The lists of a query's largest features propose vectors, whose cosines are then computed.
    """

    def __init__(self, vectors: Csr, n_features: int) -> None:
        """Keep each vector's largest entries, and `n_features` at most."""
        share = min(_FEW_ENTRIES / (n_features * vectors.shape[0] or 1), 1)
        vectors = unit_rows(keep_largest(vectors, int(n_features * max(share, _KEPT_SHARE))))
        listed = keep_largest(vectors, int(n_features * max(share, _LISTED_SHARE)), with_ties=True)
        longest = int(np.clip(_LIST_ENTRIES // vectors.shape[1], *_LONGEST_LISTS))
        self.vectors, self.lists = packed(vectors), packed(keep_largest(listed.T.tocsr(), longest))

    def _check_loaded(self) -> None:
        for matrix in filter(sp.issparse, (self.vectors, self.lists)):
            is_canonical(matrix, "The saved index")
        if self.vectors.shape != self.lists.shape[::-1]:
            raise ValueError("its parts differ in size")

    def matrix(self, width: int) -> Csr:
        """Return the vectors, without the padding that dense ones have beyond `width`."""
        return self.vectors.tocsr()

    def with_more(self, vectors: Csr, n_features: int) -> "SparseIndex":
        both = [self.vectors.tocsr(), keep_largest(vectors, n_features)]
        return SparseIndex(stack_rows(both), n_features)

    def widened(self, width: int) -> "SparseIndex":
        """Return a copy whose vectors have further features, which are all zero."""
        copy, n_vectors = shallow_copy(self), self.vectors.shape[0]
        copy.vectors, copy.lists = self.vectors.copy(), self.lists.copy()
        copy.vectors.resize(n_vectors, width)
        copy.lists.resize(width, n_vectors)
        return copy

    def takes(self, n_features: int) -> bool:
        return self.vectors.shape[1] == n_features

    @derived("vectors", "lists")
    def _arrays(self) -> tuple[Lists, Lists, int]:
        return as_lists(self.vectors), as_lists(self.lists), max(self.vectors.shape)

    def prepare(self, queries: Any) -> Rows:
        """Return rows of length 1, which must be as wide as the vectors."""
        return unit(rows_of(as_csr(queries, "X") if type(queries) is np.ndarray else queries))

    def search(self, queries: Rows, width: int) -> tuple[Array, Array]:
        """Return the vectors of highest positive cosine and those cosines, padded with -1 and 0."""
        vectors, lists, size = self._arrays()
        return _search_lists(queries, vectors, lists, NOTHING, borrow_zeros(size), int(width))

    def cosines(self, queries: Rows, pairs: Pairs) -> Array:
        """Return the cosine of each pair's query and vector."""
        vectors, _, size = self._arrays()
        return products_of(queries, vectors, pairs.indptr, pairs.labels, borrow_zeros(size))


@helper
def _product(queries: Array, row: int, vectors: Array, item: int) -> float:
    """Unlike a matrix product, this gives a row the same last bits in any batch."""
    width, sums = vectors.shape[1], splat(0)
    for at in range(0, width, LANES):
        sums += load(queries, width * row + at) * load(vectors, width * item + at)
    return total(sums)


@helper
def _fetch_vector(vectors: Array, items: Array, at: int) -> None:
    first = vectors.shape[1] * np.int64(items[np.uint64(min(at + 6, len(items) - 1))])
    for line in range(4):
        prefetch(vectors, first + LANES * line)


@routine
def _dense_products(queries: Array, vectors: Array, pairs: Pairs) -> Array:
    out = np.empty(len(pairs.labels), VALUE)
    for row in range(len(pairs.indptr) - 1):
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            _fetch_vector(vectors, pairs.labels, pair)
            out[pair] = _product(queries, row, vectors, np.int64(pairs.labels[pair]))
    return out


@routine
def _search_cells(
    queries: Array, vectors: Array, centres: Array, starts: Array, members: Array, width: int
) -> tuple[Array, Array]:
    found = np.empty((len(queries), width), INDEX), np.empty((len(queries), width), VALUE)
    cells, keys = np.empty(len(centres), np.int64), np.empty(len(members) + 1, np.int64)
    for row in range(len(queries)):
        for cell in range(len(centres)):
            cells[cell] = pack(_product(queries, row, centres, cell), cell)
        partition(cells, len(cells), np.int64(_PROBED_CELLS))
        size = 0
        for rank in range(min(len(cells), _PROBED_CELLS)):
            for at in range(starts[item_of(cells[rank])], starts[item_of(cells[rank]) + 1]):
                _fetch_vector(vectors, members, at)
                cosine = _product(queries, row, vectors, np.int64(members[at]))
                keys[size] = pack(cosine, members[at])
                size += cosine > 0
        write_best(keys, size, found[0][row], found[1][row])
    return found


def dense_products(queries: Array, vectors: Array, pairs: Pairs) -> Array:
    """Return the product of each pair's query and vector. Rows are padded to whole lanes."""
    return _dense_products(readonly(queries), readonly(vectors), pairs)


class DenseIndex(Versioned):
    """Vectors clustered into cells, of which a query visits the few that are nearest to it."""

    def __init__(self, vectors: Array, most_cells: float = np.inf) -> None:
        self.vectors = self.prepare(vectors)
        n_cells = int(min(2 * len(vectors) ** 0.5, len(vectors) // _LEAST_CELL, most_cells)) or 1
        self.centres = _cluster(self.vectors, n_cells)
        cells = _nearest(self.vectors, self.centres)
        self.members = np.argsort(cells, kind="stable").astype(INDEX)
        self.starts = offsets_of(np.bincount(cells, minlength=n_cells))

    def _check_loaded(self) -> None:
        shape = len(self.members), self.centres.shape[1]  # An owner may keep the vectors apart.
        n_vectors, width = shape if self.vectors is None else self.vectors.shape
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

    def takes(self, n_features: int) -> bool:
        return self.vectors.shape[1] == -(-n_features // LANES) * LANES

    @derived("vectors")
    def _arrays(self) -> list[Array]:
        return [*map(readonly, (self.vectors, self.centres, self.starts, self.members))]

    def search(self, queries: Array, width: int) -> tuple[Array, Array]:
        return _search_cells(readonly(queries), *self._arrays(), int(width))

    def matrix(self, width: int) -> Array:
        return self.vectors[:, :width]

    def cosines(self, queries: Array, pairs: Pairs) -> Array:
        return dense_products(queries, self.vectors, pairs)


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
        n_chosen = min(width + 8, len(self.vectors))
        every = blocks(len(queries), _PRODUCTS_A_BLOCK // len(self.vectors))
        items = np.vstack([top_k(queries[rows] @ self.vectors.T, n_chosen)[0] for rows in every])
        items.sort(axis=1)
        places, cosines = top_k(self.cosines(queries, pairs_of(items)).reshape(items.shape), width)
        nearest = np.where(cosines > 0, np.take_along_axis(items, places, 1), INDEX(-1))
        return nearest, cosines.clip(0).astype(VALUE)


def _nearest(vectors: Array, centres: Array) -> Array:
    parts = (vectors[rows] @ centres.T for rows in blocks(len(vectors), 256))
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


def make_index(vectors: Any, n_features: int) -> Any:
    return SparseIndex(vectors, n_features) if sp.issparse(vectors) else DenseIndex(vectors)


def exact_index(vectors: Any, n_features: int) -> Any:
    """Return an exact index, unless the vectors are sparse or too many for it."""
    is_small = not sp.issparse(vectors) and len(vectors) <= _MOST_FOR_EXACT
    return ExactIndex(vectors) if is_small else make_index(vectors, n_features)
