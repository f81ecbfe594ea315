"""The source that learns vectors of words and labels from the training rows."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import draw_seed
from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, readonly
from skxmlc._core.hashing import random_below
from skxmlc._core.jit import frozen, helper, kernel, routine
from skxmlc._core.lanes import LANES, exp, load, maximum, prefetch, splat, store, total
from skxmlc._core.pairs import Pairs, pairs_of, write_gap_to_best, write_logits
from skxmlc._core.parallel import check_cancelled, one_blas_thread
from skxmlc._core.saving import Versioned, check_saved_array, derived, shallow_copy
from skxmlc._core.select import pack, write_best
from skxmlc._core.sparse import (
    Rows,
    blocks,
    check_intact,
    gather_rows,
    join_rows,
    make_csr,
    row_ids,
    row_lengths,
    rows_of,
)
from skxmlc.labels import LabelVocabulary, Target, succession_of
from skxmlc.stacking import DenseIndex, Scorer, largest, unit
from skxmlc.text._name_index import shared_terms
from skxmlc.text._terms import find_keys

WIDTH = 64
_BLOCK = 4096  # So many vectors are converted at a time.
_FIRST_LENGTH, _FIRST_SQUARE = 0.3, 0.01
_MOST_WORDS, _ROW_WORDS = (60_000, 100_000), 80  # Between the first two, one for two rows.
_OWN_WEIGHT, _COMMON_WEIGHT = 0.4, 0.1  # In a label, beside the terms of its name.
_SHARPNESS = 12  # A label's logit is so many times its cosine, plus the logarithm of its count.
_EPOCHS, _MOST_VISITS = 2, 600_000  # Of rows, in all epochs.
_BATCH, _N_SAMPLED, _RATE, _DROPPED = 256, 128, 0.6, 25  # The last is in percent.
_MOST_CELLS = 400  # Each fold indexes all the labels, and searches them for only a few rows.
_N_PROPOSALS, _SEARCHED = 10, 4  # They are the likeliest of so many times as many nearest labels.


@helper
def _add_up(rows: Rows, vectors: Array, sums: Array) -> None:
    """Add each row's weighted vectors to its sum. SciPy would wait for each to come from memory."""
    for row in range(len(sums)):
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            ahead = np.int64(rows.indices[min(at + 8, len(rows.indices) - 1)])
            term, weight = np.int64(rows.indices[at]), splat(rows.data[at])
            for lane in range(0, WIDTH, LANES):
                prefetch(vectors, WIDTH * ahead + lane)
                place = WIDTH * row + lane
                store(sums, place, load(sums, place) + weight * load(vectors, WIDTH * term + lane))


@helper
def _add_up_bytes(rows: Rows, vectors: Array, scales: Array, sums: Array) -> None:
    for row in range(len(sums)):
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            prefetch(vectors, WIDTH * np.int64(rows.indices[min(at + 8, len(rows.indices) - 1)]))
            term, own = np.uint32(rows.indices[at]), sums[row]
            vector, weight = vectors[term], rows.data[at] * scales[term]
            for lane in range(np.uint64(WIDTH)):
                own[lane] += weight * np.float32(vector[lane])


@helper
def _dot(first: Array, second: Array, row: int) -> float:
    sums = splat(0)
    for at in range(WIDTH * row, WIDTH * (row + 1), LANES):
        sums += load(first, at) * load(second, at)
    return total(sums)


@helper
def _to_length_one(sums: Array, factors: Array) -> None:
    for row in range(len(sums)):
        factors[row] = 1 / np.sqrt(_dot(sums, sums, row) + np.float32(1e-12))
        for at in range(WIDTH * row, WIDTH * (row + 1), LANES):
            store(sums, at, load(sums, at) * splat(factors[row]))


@routine
def _embed(rows: Rows, vectors: Array) -> tuple[Array, Array]:
    """Return each row's sum of vectors at length 1, and the factor that brought it there."""
    sums, factors = (
        np.zeros((len(rows.indptr) - 1, WIDTH), VALUE),
        np.empty(len(rows.indptr), VALUE),
    )
    _add_up(rows, vectors, sums)
    _to_length_one(sums, factors)
    return sums, factors


@routine
def _embed_bytes(rows: Rows, vectors: Array, scales: Array) -> Array:
    sums = np.zeros((len(rows.indptr) - 1, WIDTH), VALUE)
    _add_up_bytes(rows, vectors, scales, sums)
    _to_length_one(sums, np.empty(len(sums), VALUE))
    return frozen(sums)


@kernel
def _descend(
    rows: Rows, units: Array, factors: Array, slopes: Array, rate: float, vectors: Array,
    squares: Array,
) -> None:  # fmt: skip
    """Move each row's vectors against the slope of its unit vector. `slopes` are overwritten."""
    for row in range(len(slopes)):
        along = splat(_dot(slopes, units, row))
        for at in range(WIDTH * row, WIDTH * (row + 1), LANES):
            store(slopes, at, (load(slopes, at) - along * load(units, at)) * splat(factors[row]))
        square = _dot(slopes, slopes, row)
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            ahead = rows.indices[min(at + 4, len(rows.indices) - 1)]
            term, weight = np.int64(rows.indices[at]), rows.data[at]
            prefetch(squares, ahead)
            squares[term] += weight * weight * square
            step = splat(np.float32(rate * weight / np.sqrt(squares[term])))
            for lane in range(0, WIDTH, LANES):
                prefetch(vectors, WIDTH * np.int64(ahead) + lane)
                place = WIDTH * term + lane
                store(
                    vectors, place, load(vectors, place) - step * load(slopes, WIDTH * row + lane)
                )


@routine
def _thinned(matrix: Rows, chosen: Array, seed: int) -> Rows:
    """Return some rows, without a random share of their entries."""
    indptr, room = np.zeros(len(chosen) + 1, OFFSET), 1
    for row in chosen:
        room += matrix.indptr[row + 1] - matrix.indptr[row]
        prefetch(matrix.indices, matrix.indptr[row])
        prefetch(matrix.data, matrix.indptr[row])
    columns, values, size = np.empty(room, INDEX), np.empty(room, VALUE), 0
    for place, row in enumerate(chosen):
        for at in range(matrix.indptr[row], matrix.indptr[row + 1]):
            columns[size], values[size] = matrix.indices[at], matrix.data[at]
            size += random_below(100, seed, at) >= _DROPPED
        indptr[place + 1] = size
    return Rows(frozen(indptr), frozen(columns[:size]), frozen(values[:size]))


@kernel
def _softmax(logits: Array, biases: Array, masses: Array) -> None:
    """Share out each row's mass. Rows are whole lanes, and no bias is above 0."""
    width = logits.shape[1]
    for row, mass in enumerate(masses):
        sums = splat(0)
        for at in range(0, width, LANES):
            logit = load(logits, width * row + at) * splat(_SHARPNESS) + load(biases, at)
            weights = exp(maximum(logit, splat(-60)))
            store(logits, width * row + at, weights)
            sums += weights
        for at in range(width * row, width * (row + 1), LANES):
            store(logits, at, load(logits, at) * splat(mass / total(sums)))


@routine
def _words_in(X: Rows, word_of: Array) -> Rows:
    """Return unit rows of the largest features that have a vector."""
    words, values = np.empty(len(X.data), INDEX), np.empty(len(X.data), VALUE)
    for at, column in enumerate(X.indices):
        words[at], values[at] = word_of[column], X.data[at] * (word_of[column] >= 0)
    known = Rows(X.indptr, frozen(words), frozen(values))
    return unit(largest(known, np.int64(_ROW_WORDS), np.bool_(False)))


@routine
def _likeliest(near: Array, cosines: Array, biases: Array, width: int) -> Array:
    best, keys = np.empty((len(near), width), INDEX), np.empty(near.shape[1], np.int64)
    logits = np.empty(width, VALUE)
    for row in range(len(near)):
        size = 0
        for at, label in enumerate(near[row]):
            keys[size] = pack(_SHARPNESS * cosines[row, at] + biases[label], label)
            size += label >= 0
        write_best(keys, size, best[row], logits)
    return best


@routine
def _describe(cosines: Array, biases: Array, pairs: Pairs, out: Array) -> Array:
    shares = np.empty(len(cosines), VALUE)
    for row in range(len(pairs.indptr) - 1):
        in_row, mass = range(pairs.indptr[row], pairs.indptr[row + 1]), 0.0
        for pair in in_row:
            out[1, pair] = cosines[pair]
            out[3, pair] = _SHARPNESS * cosines[pair] + biases[pairs.labels[pair]]
            shares[pair] = np.exp(out[3, pair])
            mass += shares[pair]
        log_mass = np.log(mass)
        for pair in in_row:
            out[3, pair], shares[pair] = out[3, pair] - log_mass, shares[pair] / mass
    write_gap_to_best(out[1], pairs, out[2])
    write_logits(shares, out[0])
    return shares


class Embedding(Versioned):
    """A vector for each of the sorted `keys`, and the summed squares of its past slopes.

    A table that has finished learning is `packed`: its vectors are bytes, each with a scale.
    """

    def __init__(self, keys: Array, are_random: Array, older: "Embedding | None" = None) -> None:
        """A vector starts as in an `older` table, or else at random or at zero."""
        self.keys = keys.astype(np.uint64)
        self.scales: Array | None = None
        self.vectors = np.zeros((len(keys), WIDTH), VALUE)
        self.squares = np.full(len(keys), _FIRST_SQUARE, VALUE)
        places = np.full(len(keys), -1) if older is None else find_keys(older.keys, self.keys)
        drawn, kept = are_random & (places < 0), np.flatnonzero(places >= 0)
        noise = np.random.default_rng(len(keys)).random((drawn.sum(), WIDTH), VALUE) - VALUE(0.5)
        self.vectors[drawn] = noise * VALUE(_FIRST_LENGTH * (12 / WIDTH) ** 0.5)
        if older is not None:
            for rows in (kept[some] for some in blocks(len(kept), _BLOCK)):
                scales = 1 if older.scales is None else older.scales[places[rows], None]
                self.vectors[rows] = older.vectors[places[rows]] * scales
            self.squares[kept] = older.squares[places[kept]]

    def packed(self) -> "Embedding":
        copy = shallow_copy(self)
        copy.vectors = np.empty(self.vectors.shape, np.int8)
        copy.scales = scales = np.empty(len(self.vectors), VALUE)
        for rows in blocks(len(scales), _BLOCK):
            scales[rows] = np.abs(self.vectors[rows]).max(axis=1, initial=1e-30) / VALUE(127)
            copy.vectors[rows] = np.rint(self.vectors[rows] / scales[rows, None])
        return copy

    def copy(self) -> "Embedding":
        """Return a copy that can learn."""
        return Embedding(self.keys, np.zeros(len(self.keys), bool), self)

    @derived("vectors")
    def _arrays(self) -> tuple[Array, Array | None]:
        return readonly(self.vectors), None if self.scales is None else readonly(self.scales)

    def units(self, rows: Csr | Rows) -> Array:
        """Return each row's sum of vectors at length 1."""
        vectors, scales = self._arrays()
        if scales is None:
            return _embed(rows_of(rows), vectors)[0]
        return _embed_bytes(rows_of(rows), vectors, scales)

    def embed(self, rows: Csr | Rows) -> tuple[Array, Callable[[Array, float], None]]:
        """Return the `units`, and a function to learn from their slopes."""
        entries = rows_of(rows)
        units, factors = _embed(entries, readonly(self.vectors))

        def learn(slopes: Array, rate: float) -> None:
            _descend(entries, units, factors, slopes, rate, self.vectors, self.squares)

        return units, learn

    def _check_loaded(self) -> None:
        check_saved_array(self.keys, "keys", np.uint64, (None,))
        dtype = VALUE if self.scales is None else np.int8
        check_saved_array(self.vectors, "vectors", dtype, (len(self.keys), WIDTH))
        if self.scales is not None:
            check_saved_array(self.scales, "scales", VALUE, self.keys.shape)
        check_saved_array(self.squares, "squares", VALUE, self.keys.shape)


@derived("ids")
def _parts_of_labels(vocabulary: LabelVocabulary) -> tuple[Csr, Array]:
    """Return each label's parts and their keys: one common to all, its own, and its name's terms.

    The keys of the first two kinds are small numbers, which no term has. A successor also gets
    the parts that were the own ones of the labels that it replaces.
    """
    (names, keys), n_labels = shared_terms(vocabulary), len(vocabulary)
    succession, columns = succession_of(vocabulary), np.arange(n_labels, dtype=INDEX)
    heirs = columns if succession is None else succession.successors.astype(INDEX)
    own = sp.csr_array((np.full(n_labels, _OWN_WEIGHT, VALUE), (heirs, columns)), (n_labels,) * 2)
    common = sp.csr_array(np.full((n_labels, 1), _COMMON_WEIGHT, VALUE))
    parts = sp.hstack([common, own, names], "csr", VALUE)
    keys = np.append(np.arange(1 + n_labels, dtype=np.uint64), keys)
    return make_csr(parts.data, parts.indices, parts.indptr, len(keys)), keys


class WordVectors(Scorer, Versioned):
    """Score labels by the cosine of a text's vector and a label's, which are learned together.

    A text is the weighted sum of its features' vectors. A label is the same sum over the parts of
    its name, plus a vector of its own. So labels share what is learned of the words in their names,
    even if the texts have another language. The loss is a softmax over a sample of the labels.
    """

    _signals = ("logit", "cosine", "cosine_behind", "log_share")
    only_counts = True
    _parts: Embedding
    _index: Any  # A `DenseIndex` without its vectors.

    def __init__(self, random_state: Any = None) -> None:
        self.random_state = random_state

    def _learn(self, X: Csr, target: Target, weights: Array | None) -> None:
        self._remember_labels(target, weights)
        counts, self.n_features_in_ = np.bincount(X.indices, minlength=X.shape[1]), X.shape[1]
        n_words = min(np.clip(X.shape[0] // 2, *_MOST_WORDS), np.count_nonzero(counts))
        words = np.sort(np.argsort(-counts, kind="stable")[:n_words])
        self._word_of = np.full(X.shape[1], -1, INDEX)
        self._word_of[words] = np.arange(len(words))
        self._words = Embedding(words, np.ones(len(words), bool))
        self._seed = draw_seed(self.random_state)
        self._epochs = min(_EPOCHS, _MOST_VISITS / X.shape[0])
        self._name_labels(target.vocabulary, None)
        self._train(X, target.indicator, weights)

    def _learn_more(self, X: Csr, target: Target, weights: Array | None) -> None:
        self._count_more(target, weights)
        self._words, self._parts = self._words.copy(), self._parts.copy()
        self._train(X, target.indicator, weights)

    def add_features(self, n_features: int) -> Self:
        """Take rows with so many more columns. They get no vectors."""
        self._word_of = np.pad(self._word_of, (0, n_features), constant_values=-1)
        self.n_features_in_ = len(self._word_of)
        return self

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        if vocabulary != self.label_vocabulary_:
            self._name_labels(vocabulary, self._parts)
            self._index_labels()
        super()._grow_labels(vocabulary)

    def _name_labels(self, vocabulary: LabelVocabulary, older: Embedding | None) -> None:
        self._labels, keys = _parts_of_labels(vocabulary)
        self._parts = Embedding(keys, (keys == 0) | (keys > len(vocabulary)), older)

    def _index_labels(self) -> None:
        self._parts = self._parts.packed()
        with one_blas_thread():
            self._index = DenseIndex(self._parts.units(self._labels), _MOST_CELLS)
        self._index.vectors = None  # They are not saved, since `_arrays` works them out quickly.

    @derived("_index", "_words", "_word_of", "label_counts_")
    def _arrays(self) -> tuple[Any, Array, Array]:
        """Return the index with the labels' vectors, each feature's word, and each label's bias."""
        index = shallow_copy(self._index)
        index.vectors = self._parts.units(self._labels)
        return index, readonly(self._word_of), np.log(self.label_counts_ + 0.5)

    def _train(self, X: Csr, Y: Csr, weights: Array | None) -> None:
        rng = np.random.default_rng([self._seed, int(self.n_samples_fit_)])
        word_of, parts = readonly(self._word_of), rows_of(self._labels)
        words = join_rows([_words_in(rows_of(X[at]), word_of) for at in blocks(X.shape[0], 4096)])
        weights = np.ones(X.shape[0]) if weights is None else weights
        rows = np.flatnonzero((weights > 0) & (np.diff(Y.indptr) > 0))
        epochs = [rng.permutation(rows) for _ in range(_EPOCHS)]
        visits = np.concatenate(epochs)[: int(np.ceil(self._epochs * len(rows)))]
        if len(visits):
            # A label is in a step if a row has it or it is drawn. Its bias corrects for that.
            counts, roots = self.label_counts_, np.sqrt(self.label_counts_)
            expected = _BATCH * counts / self.n_samples_fit_ + _N_SAMPLED * roots / roots.sum()
            biases = np.log((counts + 0.5) / (1e-9 - np.expm1(-expected))).astype(VALUE)
            batches, weights = list(blocks(len(visits), _BATCH)), weights / weights[rows].mean()
            drawn = rng.choice(len(roots), (len(batches), _N_SAMPLED), p=roots / roots.sum())
            with one_blas_thread():
                for step, batch in enumerate(visits[some] for some in batches):
                    check_cancelled()
                    rate = _RATE * min(1, 2.1 - 2 * step / len(batches))
                    seed = int(rng.integers(2**62))
                    taken = _thinned(words, batch, seed), gather_rows(Y, batch), weights[batch]
                    self._step(*taken, drawn[step], parts, biases, rate, seed + 1)
        self._words = self._words.packed()
        self._index_labels()

    def _step(
        self, X: Rows, Y: Rows, weights: Array, drawn: Array, parts: Rows, biases: Array,
        rate: float, seed: int,
    ) -> None:  # fmt: skip
        """Learn to tell a batch's true labels from its other rows' and from the `drawn` ones."""
        chosen, places = np.unique(np.append(Y.indices, drawn), return_inverse=True)
        texts, teach_words = self._words.embed(X)
        labels, teach_parts = self._parts.embed(_thinned(parts, chosen.astype(OFFSET), seed))
        width, n_true = -(-len(chosen) // LANES) * LANES, row_lengths(Y)
        errors, own = np.zeros((len(texts), width), VALUE), np.full(width, -np.inf, VALUE)
        own[: len(chosen)] = biases[chosen] - biases[chosen].max()
        masses = (weights * np.sqrt(n_true)).astype(VALUE)  # Many labels make each count for less.
        in_use = np.matmul(texts, labels.T, out=errors[:, : len(chosen)])
        _softmax(errors, own, masses)
        errors[row_ids(Y), places[: len(Y.indices)]] -= np.repeat(masses / n_true, n_true)
        teach_words(in_use @ labels, rate)
        teach_parts(in_use.T @ texts, rate)

    def _propose(self, X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        (index, word_of, biases), width = self._arrays(), int(n_proposals or _N_PROPOSALS)
        texts = self._words.units(_words_in(rows_of(X), word_of))
        return _likeliest(*index.search(texts, _SEARCHED * width), biases, width), (
            index,
            biases,
            texts,
        )

    def _describe(self, found: Any, pairs: Pairs, out: Array) -> Array:
        index, biases, texts = found
        return _describe(index.cosines(texts, pairs), biases, pairs, out)

    def _explain(self, X: Any, rows: Array, columns: Array, *names: Any) -> list[dict[str, Any]]:
        index, _, texts = self._propose(X, None)[1]
        cosines = index.cosines(texts[rows], pairs_of(columns[:, None]))
        return [{"reasons": [f"the text and the label have a cosine of {c:.2f}"]} for c in cosines]

    def _check_loaded(self) -> None:
        if hasattr(self, "_index"):
            check_intact(self._labels, "the parts of the labels")
            n_labels, last_word = len(self.classes_), self._word_of.max(initial=-1)
            shapes = self._labels.shape, (len(self._index.members), self._index.centres.shape[1])
            wanted = (n_labels, len(self._parts.keys)), (n_labels, WIDTH)
            if (
                shapes != wanted
                or last_word >= len(self._words.keys)
                or len(self._word_of) != self.n_features_in_
            ):
                raise ValueError("its parts differ in size")
