"""Tell whether two rows are the same record: copies, second editions or oversampled rows.

A row is a set of elements, which are its words or its features with their rough values. Its
signature is a byte of each of 64 MinHashes (Broder, 1997; Li and König, 2010), so two rows agree in
about the share of their elements that they have in common. Signatures are saved with models, so
the way that they are computed may never change.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, codes_of, readonly
from skxmlc._core.features import check_features, has_sparse_columns
from skxmlc._core.hashing import extend, mix
from skxmlc._core.jit import helper, kernel, routine
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import Versioned, check_saved_array, shallow_copy
from skxmlc._core.sklearn_private import num_samples
from skxmlc._core.sparse import Rows, as_csr, blocks, rows_of

_N_HASHES = 64  # In bands of four bytes. Two rows are compared if they agree in a whole band.
_FACTORS = readonly(mix(np.arange(_N_HASHES, dtype=np.uint64)).astype(np.uint32) | 1)
_FEW_RECORDS = 20  # Short rows that take fewer forms than this are kinds of rows, and not copies.
_LARGEST_SHARE = 0.02  # More similar rows than this share are a template, and not one record.
_LEAST_KEPT, _MOST_KEPT = 80, 250_000  # Signatures that a model stores.
_MOST_COLUMNS = 64  # Of full rows. A sample of the columns tells as much as all.
_RANKS = np.linspace(0, 1, 17)
_ALONE = 1 << 24  # Marks a character that is a word by itself.
_LONG_ROW = 12  # Elements. Longer rows are not equal by chance.
_TEXTS_A_BLOCK, _BLOCK_VALUES = 256, 1 << 17


@helper
def _take_in(element: Any, factors: Array, least: Array) -> None:
    bits = np.uint32(mix(element) >> np.uint64(32))
    for at in range(np.uint64(len(least))):
        least[at] = min(least[at], np.uint32(bits * factors[at]))


@helper
def _finish(least: Array, size: Any, signature: Array) -> None:
    """Write the bytes, and after them the number of elements."""
    for at in range(_N_HASHES):
        signature[at], least[at] = mix(np.uint64(least[at])) & np.uint64(255), 2**32 - 1
    signature[_N_HASHES] = min(size, 255)


@helper
def _needed(size: int) -> int:
    """Return in how many bytes a copy agrees, which differs in three elements or in a seventh."""
    return round(_N_HASHES * (min(max(size / (size + 3), 0.63), 0.87) - 0.08))  # Less some chance.


@routine
def _sign_texts(codes: Array, bounds: Array, letters: Array, factors: Array, out: Array) -> None:
    """A word is a run of letters and digits, or one character of a script without spaces."""
    least, words = np.full(_N_HASHES, 2**32 - 1, np.uint32), np.empty(len(codes) + 1, np.uint64)
    for text in range(len(out)):
        word, size = np.uint64(0), np.uint64(0)
        for at in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):  # With no branch.
            letter = letters[codes[at]] if codes[at] < len(letters) else codes[at] | _ALONE
            word = extend(word, (letter & ~_ALONE) - 1) if letter else word
            ends, words[size] = (letter == 0) | (letter >= _ALONE), word
            size += np.uint64(ends & (word != 0))
            word *= np.uint64(not ends)
        words[size] = word
        size += np.uint64(word != 0)
        for at in range(size):
            _take_in(words[at], factors, least)
        _finish(least, np.int64(size), out[text])


@cache
def _letters() -> Array:
    """Return the lower-case code of each character before the East Asian ones, or 0 for a sign."""
    codes = np.array([ord(chr(code).lower()[0]) for code in range(0x3040)], np.uint32)
    codes[:0xC0] *= np.char.isalnum(codes[:0xC0].view("U1")) & (codes[:0xC0] < 0x80)
    codes[0x0E00:0x10A0] |= _ALONE
    codes[0x2000:] = 0
    return readonly(codes)


@kernel
def _sign_rows(rows: Rows, rough: bool, factors: Array, least: Array, out: Array) -> None:
    """The values are bits. If `rough`, a long row keeps only each one's sign and power of four."""
    for row in range(len(out)):
        start, stop = rows.indptr[row], rows.indptr[row + 1]
        dropped = np.uint64((24 if stop - start >= 6 else 16) * rough)
        for at in range(start, stop):
            value = np.uint64(rows.data[at]) >> dropped
            _take_in(np.uint64(rows.indices[at]) << np.uint64(32) | value, factors, least)
        _finish(least, stop - start if rough else 255 * (stop > start), out[row])


@helper
def _root(parents: Array, row: Any) -> Any:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = np.int64(parents[row])
    return row


@kernel
def _join_copies(
    signatures: Array, bands: Array, n_known: int, exactly: bool, slots: Array, parents: Array
) -> None:
    """Join each row to earlier copies among the first `n_known`, under the lowest row of all."""
    mask = np.uint64(len(slots) - 1)
    for band in bands:
        for slot in range(len(slots)):
            slots[slot] = -1
        for row in range(len(band)):
            if not signatures[row, _N_HASHES]:  # An empty row has no copy.
                continue
            at = mix(np.uint64(band[row])) & mask
            while slots[at] >= 0 and band[slots[at]] != band[row]:
                at = (at + np.uint64(1)) & mask
            other = np.int64(slots[at])
            if row < n_known:
                slots[at] = row
            if other >= 0:
                n_equal = 0
                for byte in range(_N_HASHES):
                    n_equal += signatures[row, byte] == signatures[other, byte]
                size = min(signatures[row, _N_HASHES], signatures[other, _N_HASHES])
                if n_equal >= (_N_HASHES if exactly else _needed(size)):
                    first, second = _root(parents, row), _root(parents, other)
                    parents[max(first, second)] = min(first, second)
    for row in range(len(parents)):
        parents[row] = parents[parents[row]]


def _first_copies(signatures: Array, n_known: int | None = None, exactly: bool = False) -> Array:
    """Return for each row the first row of its record."""
    n_rows = len(signatures)
    bands = np.ascontiguousarray(signatures[:, :_N_HASHES]).view(np.uint32).T.copy()
    slots, parents = np.empty(2 << n_rows.bit_length(), INDEX), np.arange(n_rows, dtype=INDEX)
    _join_copies(readonly(signatures), bands, n_known or n_rows, exactly, slots, parents)
    return parents


def _in_templates(firsts: Array) -> Array:
    return np.flatnonzero(np.bincount(firsts)[firsts] > max(_LARGEST_SHARE * len(firsts), 10))


def _as_numbers(X: Any) -> Any:
    """Return a matrix of X if it holds only numbers, and else None."""
    if has_sparse_columns(X):
        X = check_features(X)
    if sp.issparse(X):
        return as_csr(X, "X") if X.ndim == 2 else None
    if not isinstance(X, list | tuple) and not hasattr(X, "__array__"):  # Its rows are opaque.
        return sp.csr_array((num_samples(X), 1), dtype=VALUE)
    if isinstance(X, list | tuple) and (not X or isinstance(X[0], str | bytes | dict)):
        return None
    try:
        numbers = np.asarray(X)
    except ValueError:  # The rows differ in length.
        return None
    return numbers if numbers.dtype.kind in "biuf" and numbers.ndim == 2 else None


def _as_texts(X: Any) -> Iterator[str]:
    """Any other row is the words of its cells."""
    rows = np.asarray(X, object) if len(getattr(X, "shape", ())) == 2 else X
    return (" ".join(map(str, row)) if isinstance(row, np.ndarray) else str(row) for row in rows)


def _some_columns(rows: Any) -> Array:
    some = rows[:, :: -(-rows.shape[1] // _MOST_COLUMNS)]
    return np.nan_to_num(np.asarray(some.toarray() if sp.issparse(some) else some, VALUE))


def _grid_for(numbers: Any) -> Array | None:
    """Return some quantiles of each column of full rows, by which `_cells` ranks their values."""
    if numbers is None or not min(numbers.shape):
        return None
    sample = numbers[:: -(-numbers.shape[0] // 500)]
    if (sample != 0).sum() < 0.3 * sample.shape[0] * sample.shape[1]:
        return None
    return np.quantile(_some_columns(sample), _RANKS, axis=0).T.astype(VALUE)


def _cells(rows: Any, grid: Array) -> Array:
    """Replace each value but 0 with the number of its cell.

    A cell holds an eighth of a column's values, or fewer if so few columns would agree by chance.
    """
    values = _some_columns(rows)
    n_cells = np.clip(10 ** (8 / len(grid)), 8, 10_000)
    ranks = [np.interp(own, knots, _RANKS) for own, knots in zip(values.T, grid, strict=False)]
    return (np.floor(np.transpose(ranks) * n_cells) + 1) * (values[:, : len(grid)] != 0)


def _sign(X: Any, numbers: Any, grid: Array | None, n_jobs: int | None = 1) -> Array:
    texts = list(_as_texts(X)) if numbers is None else []
    n_rows = len(texts) if numbers is None else numbers.shape[0]
    signatures = np.empty((n_rows, _N_HASHES + 1), np.uint8)

    def of_texts(rows: slice) -> None:
        _sign_texts(*codes_of(texts[rows]), _letters(), _FACTORS, signatures[rows])

    def of_numbers(rows: slice) -> None:
        block = rows_of(as_csr(numbers[rows] if grid is None else _cells(numbers[rows], grid), "X"))
        bits = block._replace(data=readonly(block.data.view(np.uint32)))
        least = np.full(_N_HASHES, 2**32 - 1, np.uint32)
        _sign_rows(bits, grid is None, _FACTORS, least, signatures[rows])

    sign, size = of_texts, _TEXTS_A_BLOCK
    if numbers is not None:
        row_size = max(numbers.size / max(n_rows, 1), 1) if grid is None else len(grid)
        sign, size = of_numbers, int(_BLOCK_VALUES / row_size)
    list(run_on_threads(sign, zip(blocks(n_rows, size)), n_jobs))
    return signatures


class Records(Versioned):
    """The signatures of some rows, which are texts, features or the cells of a table."""

    def __init__(self, X: Any, most_bytes: int | None = None, n_jobs: int | None = 1) -> None:
        """With `most_bytes`, it holds only an even sample of a matrix that has too many rows."""
        self.most = (
            _MOST_KEPT
            if most_bytes is None
            else int(np.clip(most_bytes // _N_HASHES, _LEAST_KEPT, _MOST_KEPT))
        )
        self.stride = 1 if most_bytes is None else -(-X.shape[0] // self.most)
        numbers = _as_numbers(X if self.stride == 1 else X[:: self.stride])
        self.grid = _grid_for(numbers)
        self.signatures = _sign(X, numbers, self.grid, n_jobs)

    def _of(self, X: Any) -> Array:
        return _sign(X, _as_numbers(X), self.grid)

    def first_copies(self, labels: Csr | None = None) -> Array:
        """Return for each row the first row that is the same record.

        Very many similar rows follow a template. Those are one record only if they have the same
        `labels`, and if that still leaves too many, only if they are equal.
        """
        firsts = _first_copies(self.signatures)
        if labels is not None and len(rows := _in_templates(firsts)):
            codes = mix(np.arange(labels.shape[1], dtype=np.uint64))
            keys = labels[rows].astype(np.uint64) @ codes + firsts[rows].astype(np.uint64)
            _, places, same = np.unique(keys, return_index=True, return_inverse=True)
            firsts[rows] = rows[places[same]]
        rows = _in_templates(firsts)
        firsts[rows] = rows[_first_copies(self.signatures[rows], exactly=True)]
        return np.arange(len(firsts), dtype=INDEX) if self._are_kinds(firsts) else firsts

    def _are_kinds(self, firsts: Array) -> bool:
        """Tell whether short rows are alike by chance, having few forms or few elements in all."""
        n_records = np.count_nonzero(np.bincount(firsts))
        if n_records == len(firsts):
            return False
        size = np.median(self.signatures[:, _N_HASHES]) if self.grid is None else len(self.grid)
        if n_records < _FEW_RECORDS:
            return bool(size <= _LONG_ROW)
        n_elements = len(np.unique(self.signatures[:, 0]))  # A byte tells about 100 apart.
        return bool(size <= 3 and self.grid is None and n_elements < min(0.6 * n_records, 100))

    def to_keep(self) -> Self:
        """Return what a model stores: all the signatures, or an even sample of very many."""
        kept, step = shallow_copy(self), -(-len(self.signatures) // self.most)
        kept.signatures, kept.stride = self.signatures[::step].copy(), self.stride * step
        return kept

    def with_more(self, X: Any) -> Self:
        more = shallow_copy(self)
        more.signatures = np.vstack([self.signatures, self._of(X)[:: self.stride]])
        return more.to_keep()

    def _repeats(self, X: Any) -> Array:
        """Mark copies of its rows, and near copies if they are more than new rows would have."""
        known, n_known = self.signatures, len(self.signatures)
        both = np.vstack([known, self._of(X)])
        near = _first_copies(both, n_known)[n_known:] < n_known
        firsts = _first_copies(known[np.unique(_first_copies(known, exactly=True))])
        usual = (np.bincount(firsts)[firsts] > 1).mean()
        by_chance = 3 * np.sqrt(usual * (1 - usual) / len(near))
        if near.mean() > min(1.25 * usual + 0.03, (1 + usual) / 2) + by_chance:
            return near
        return _first_copies(both, n_known, exactly=True)[n_known:] < n_known

    def share_of(self, X: Any) -> float:
        """Estimate the share of the rows of X that are among its own."""
        return min(1.0, float(self._repeats(X).mean()) * self.stride)

    def repeats_in(self, X: Any) -> Array:
        """Mark the rows of X that are among its own. None is marked if it cannot tell them all."""
        are_kinds = self._are_kinds(_first_copies(self.signatures, exactly=True))
        return self._repeats(X) & (self.stride == 1 and not are_kinds)

    def _check_loaded(self) -> None:
        check_saved_array(self.signatures, "signatures", np.uint8, (None, _N_HASHES + 1))
