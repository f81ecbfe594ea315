"""A table of vectors whose weighted sums are learned by Adagrad."""

from collections.abc import Callable

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import LANES, load, prefetch, splat, store
from skxmlc._core.saving import Versioned, check_saved_array
from skxmlc._core.sparse import Rows, rows_of
from skxmlc.text._terms import find_keys

WIDTH = 64
_FIRST_LENGTH, _FIRST_SQUARE = 0.3, 0.01


@kernel
def _add_up(rows: Rows, vectors: Array, sums: Array) -> None:
    """Add each row's weighted vectors to its sum. SciPy would wait for each to come from memory."""
    for row in range(len(sums)):
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            ahead = np.int64(rows.indices[min(at + 8, len(rows.indices) - 1)])
            term, weight = np.int64(rows.indices[at]), splat(rows.data[at])
            for lane in range(0, WIDTH, LANES):
                prefetch(vectors, WIDTH * ahead + lane)
                total = load(sums, WIDTH * row + lane) + weight * load(vectors, WIDTH * term + lane)
                store(sums, WIDTH * row + lane, total)


@kernel
def _descend(rows: Rows, slopes: Array, sizes: Array, vectors: Array, squares: Array) -> None:
    """Move each row's vectors against its slope, whose squared length and rate are in `sizes`."""
    for row in range(len(slopes)):
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            ahead = rows.indices[min(at + 4, len(rows.indices) - 1)]
            term, weight = np.int64(rows.indices[at]), rows.data[at]
            squares[term] += weight * weight * sizes[0, row]
            step = splat(np.float32(sizes[1, row] * weight / np.sqrt(squares[term])))
            for lane in range(0, WIDTH, LANES):
                prefetch(vectors, WIDTH * np.int64(ahead) + lane)
                place = WIDTH * term + lane
                store(
                    vectors, place, load(vectors, place) - step * load(slopes, WIDTH * row + lane)
                )


class Embedding(Versioned):
    """A vector for each of the sorted `keys`, and the summed squares of its past slopes."""

    def __init__(self, keys: Array, are_random: Array, older: "Embedding | None" = None) -> None:
        """A vector starts as in an `older` table, or else at random or at zero."""
        self.keys = keys.astype(np.uint64)
        self.vectors = np.zeros((len(keys), WIDTH), VALUE)
        self.squares = np.full(len(keys), _FIRST_SQUARE, VALUE)
        places = np.full(len(keys), -1) if older is None else find_keys(older.keys, self.keys)
        drawn, kept = are_random & (places < 0), places >= 0
        noise = np.random.default_rng(len(keys)).random((drawn.sum(), WIDTH), VALUE) - VALUE(0.5)
        self.vectors[drawn] = noise * VALUE(_FIRST_LENGTH * (12 / WIDTH) ** 0.5)
        if older is not None:
            self.vectors[kept] = older.vectors[places[kept]]
            self.squares[kept] = older.squares[places[kept]]

    def copy(self) -> "Embedding":
        return Embedding(self.keys, np.zeros(len(self.keys), bool), self)

    def embed(self, rows: Csr) -> tuple[Array, Callable[[Array, float], None]]:
        """Return each row's sum of vectors at length 1, and a function to learn from its slope."""
        sums, entries = np.zeros((rows.shape[0], WIDTH), VALUE), rows_of(rows)
        _add_up(entries, readonly(self.vectors), sums)
        scales = 1 / np.sqrt(np.einsum("ij,ij->i", sums, sums)[:, None] + VALUE(1e-12))
        units = sums * scales

        def learn(slopes: Array, rate: float) -> None:
            slopes = (slopes - np.einsum("ij,ij->i", slopes, units)[:, None] * units) * scales
            sizes = np.array([np.einsum("ij,ij->i", slopes, slopes), [rate] * len(sums)], VALUE)
            _descend(entries, slopes, sizes, self.vectors, self.squares)

        return units, learn

    def _check_loaded(self) -> None:
        check_saved_array(self.keys, "keys", np.uint64, (None,))
        check_saved_array(self.vectors, "vectors", VALUE, (len(self.keys), WIDTH))
        check_saved_array(self.squares, "squares", VALUE, self.keys.shape)
