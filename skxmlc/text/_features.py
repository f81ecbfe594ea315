"""TF-IDF of a text's words, stems and word pairs, for the tree and the neighbours."""

from itertools import chain
from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, readonly
from skxmlc._core.jit import helper, routine
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import Versioned, check_saved_array, derived, shallow_copy
from skxmlc._core.select import item_of, pack, partition, score_of
from skxmlc._core.sparse import Rows, join_rows, make_csr, new_rows, row_ids
from skxmlc.labels import LabelVocabulary, synonyms_of
from skxmlc.text._counting import count_terms, tokens_for
from skxmlc.text._terms import (
    EVERY_TERM,
    EVERYWHERE,
    HALF_EARLY,
    N_VIEWS,
    PAIRS,
    SPELLINGS,
    STEMS,
    WORDS,
    Lexicon,
    Terms,
    acronyms_among,
    are_telling,
    find_keys,
    known_terms,
    lexicon_of,
    name_terms,
    narrowed,
    reach,
    text_frequencies,
    views_of,
    widened,
)
from skxmlc.text._tokens import Tokens, text_blocks, tokenize

# A text's opening, usually its title, says most. So its words weigh up to three times as much, and
# stems and pairs, which cost as much as words do, are taken only from there.
_VIEWS = reach({WORDS: EVERYWHERE, SPELLINGS: EVERYWHERE, STEMS: 100, PAIRS: 40})
_WORD_VIEW = reach({WORDS: EVERYWHERE})
_OPENING_BONUS = 2.0
# The weight of each small count. A term that only the front matter has counts 0.
_OF_COUNTS = readonly(np.append(0.2, 1 + np.log(np.arange(1, 64))))
_SHARES = readonly([1.0, 0.7, 0.5, 0.0, 0.0])  # The relative length of each view in a row.
_MANY_ENTRIES = 10_000_000  # Beyond so many, a term of one text is not worth its memory.
_MOST_FEATURES = 300_000, 600_000  # Between these, two for each text.
# A text keeps only its terms of most weight: its share of the second number, or else the first.
_LEAST_TERMS, _ALL_TERMS = 200, 5_000_000


@helper
def _view(key: Any) -> Any:
    """Return the view that a term is scaled with. Spellings go with the words."""
    view = key >> np.uint64(61)
    return view * np.uint64(view != SPELLINGS)


@helper
def _weigh_text(terms: Terms, start: int, stop: int, idf: Array, scales: Array, out: Array) -> None:
    """Write a text's values, with each view scaled to its share."""
    for view in range(len(scales)):
        scales[view] = 0
    for at in range(start, stop):
        column, count = np.uint32(terms.columns[at]), terms.counts[at]
        value = idf[column] * (1 + _OPENING_BONUS * HALF_EARLY / (HALF_EARLY + terms.firsts[at]))
        value *= _OF_COUNTS[count] if count < len(_OF_COUNTS) else 1 + np.log(count)
        out[at - start] = value
        scales[_view(terms.keys[column])] += value * value
    for view in range(N_VIEWS):
        scales[view] = _SHARES[view] / np.sqrt(scales[view])
    for at in range(start, stop):
        out[at - start] *= scales[_view(terms.keys[np.uint32(terms.columns[at])])]


@routine
def _weigh(terms: Terms, idf: Array, columns: Array, n_kept: int) -> tuple[Array, Array, Array]:
    """Return rows of length 1, of each text's highest values. An entry packs row and column."""
    room, indptr = len(terms.columns), np.zeros(len(terms.indptr), OFFSET)
    entries, values = np.empty(room, OFFSET), np.empty(room, VALUE)
    packed, scales = np.empty(room, np.int64), np.empty(8, np.float64)
    for text in range(len(indptr) - 1):
        start, stop, first = terms.indptr[text], terms.indptr[text + 1], indptr[text]
        _weigh_text(terms, start, stop, idf, scales, values[first:])
        for at in range(stop - start):
            packed[at] = pack(values[first + at], columns[terms.columns[start + at]])
        size, square = min(stop - start, n_kept), 0.0
        if size < stop - start:
            partition(packed, stop - start, size)
        for at in range(size):
            square += score_of(packed[at]) ** 2
        for at in range(size):
            entries[first + at] = text << 32 | item_of(packed[at])
            values[first + at] = score_of(packed[at]) / np.sqrt(square)
        indptr[text + 1] = first + size
    return indptr, entries[: indptr[-1]], values


class TextFeatures(Versioned):
    """Turn texts into a sparse matrix, with a column for each of the sorted `keys`."""

    columns: Array | None  # Of each key, once an update has put new ones after the old.

    def __init__(self) -> None:
        self.keys = self.acronyms = np.empty(0, np.uint64)
        self.idf, self.columns, self.most_terms = np.empty(0, VALUE), None, _ALL_TERMS

    def fit(self, parts: list[Terms], vocabulary: LabelVocabulary) -> None:
        """Learn from `terms_in` blocks of texts. The words of the labels' names are known too."""
        of_names, n_texts = _terms_of_names(vocabulary), sum(len(p.indptr) - 1 for p in parts)
        self.acronyms = acronyms_among(of_names, parts)
        keys, counts = text_frequencies([*parts, *of_names])
        is_telling = are_telling(keys, counts)
        if counts.sum(dtype=OFFSET) > _MANY_ENTRIES:
            is_telling &= counts > 1
        kept = np.flatnonzero(is_telling)
        if len(kept) > (most := np.clip(2 * n_texts, *_MOST_FEATURES)):
            kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:most]])
        self.keys, self.most_terms = keys[kept], max(_LEAST_TERMS, _ALL_TERMS // n_texts)
        self.idf = (1 + np.log((1 + n_texts) / (1 + counts[kept].clip(0, n_texts)))).astype(VALUE)

    def without(self, held: Csr, n_texts: float, first_column: int = 0) -> "TextFeatures":
        """Return a copy that lacks the terms which it owes to the `held` rows, of `n_texts` in all.

        Held-out rows would otherwise have no unknown word, and so be unlike new ones. The columns
        before the first stay.
        """
        columns = np.arange(len(self.keys), dtype=INDEX) if self.columns is None else self.columns
        in_all = np.rint((1 + n_texts) / np.exp(self.idf.astype(float) - 1) - 1)
        in_rest = in_all - np.bincount(held.indices, minlength=self.width)[columns]
        kept = (in_rest > (views_of(self.keys) == PAIRS)) | (columns < first_column)
        copy = shallow_copy(self)
        copy.keys, copy.idf, copy.columns = self.keys[kept], self.idf[kept], columns[kept]
        return copy

    def with_more(self, parts: list[Terms], n_texts: float) -> "TextFeatures":
        """Return a copy that knows the new terms of these parts too, with `n_texts` in all."""
        keys, counts = text_frequencies(parts)
        new = np.flatnonzero(are_telling(keys, counts) & (find_keys(self.keys, keys) < 0))
        new = new[
            np.argsort(-counts[new], kind="stable")[: max(2 * _MOST_FEATURES[1] - self.width, 0)]
        ]
        copy, order = shallow_copy(self), np.argsort(np.append(self.keys, keys[new]))
        idf = 1 + np.log((1 + n_texts) / (1 + counts[new]))
        old = np.arange(len(self.keys)) if self.columns is None else self.columns
        copy.keys = np.append(self.keys, keys[new])[order]
        copy.idf = np.append(self.idf, idf.astype(VALUE))[order]
        copy.columns = np.append(old, len(old) + np.arange(len(new)))[order].astype(INDEX)
        return copy

    @property
    def width(self) -> int:
        return max(len(self.keys), 1)

    def count_words(self, texts: list[str]) -> tuple[Array, Array]:
        """Return the sorted keys of these texts' words, known or not, and their counts of texts."""
        return text_frequencies([count_terms(self.tokens_of(texts), _WORD_VIEW, EVERY_TERM)])

    def are_repeated(self, keys: Array, n_copies: float) -> Array:
        """Tell which of these terms occurred in more training texts than one and its copies."""
        rarest = self.idf.max(initial=0) - np.log((1 + n_copies) / 2)
        return np.append(self.idf, np.inf)[find_keys(self.keys, keys)] < rarest - 0.01

    def shares_of(self, keys: Array) -> Array:
        """Estimate the share of the training texts that have each of these terms."""
        smoothed = np.exp(1 - self.idf.astype(float))  # The rarest terms occur once, and count 2.
        return np.append(smoothed - smoothed.min(initial=1) / 2, 0)[find_keys(self.keys, keys)]

    def tokens_of(self, texts: list[str]) -> Tokens:
        return tokens_for(texts, self._arrays()[0])

    @derived("keys", "acronyms", "columns")
    def _arrays(self) -> tuple[Lexicon, Array, Array]:
        columns = np.arange(len(self.keys)) if self.columns is None else self.columns
        return lexicon_of(self.keys, self.acronyms), readonly(self.idf), readonly(columns, INDEX)

    def terms_in(
        self, tokens: Tokens, bodies: Array | None = None, known: Lexicon = EVERY_TERM
    ) -> Terms:
        """Count the terms. One that is only in front matter, past a text's `bodies`, counts 0."""
        terms = count_terms(tokens, _VIEWS, known)
        if bodies is None:
            return terms
        in_body = terms.firsts < bodies[row_ids(terms)]
        return terms._replace(counts=readonly(terms.counts * in_body))

    def list_terms(self, tokens: Tokens, bodies: Array | None) -> Terms:
        """Return all the terms of some training texts, in little memory."""
        return narrowed(self.terms_in(tokens, bodies))

    def rows_of(self, tokens: Tokens, bodies: Array | None = None) -> Rows:
        """Return the features of some texts, with their columns in order."""
        known, idf, columns = self._arrays()
        return self._weigh(self.terms_in(tokens, bodies, known), idf, columns)

    def _weigh(self, terms: Terms, idf: Array, columns: Array) -> Rows:
        indptr, entries, values = _weigh(terms, idf, columns, self.most_terms)
        order = entries.argsort()
        return new_rows(indptr, entries[order].astype(INDEX), values[order])

    def matrix_of(self, parts: list[Terms], n_jobs: int | None) -> Csr:
        """Return the features of texts whose terms were all counted."""
        known, idf, columns = self._arrays()

        def weigh(terms: Terms) -> Rows:
            return self._weigh(known_terms(widened(terms), known), idf, columns)

        indptr, indices, values = join_rows(list(run_on_threads(weigh, zip(parts), n_jobs)))
        return make_csr(values, indices, indptr, self.width)

    def names_in(self, tokens: Tokens) -> Array:
        """Name the features that these texts have. No words are stored, so the others stay ""."""
        names = name_terms(tokens, count_terms(tokens, _VIEWS, self._arrays()[0]), self.width)
        return names if self.columns is None else names[np.argsort(self.columns)]

    def _check_loaded(self) -> None:
        check_saved_array(self.keys, "keys", np.uint64, (None,))
        check_saved_array(self.acronyms, "acronyms", np.uint64, (None,))
        check_saved_array(self.idf, "idf", VALUE, self.keys.shape)
        if (self.keys[1:] <= self.keys[:-1]).any():
            raise ValueError("its keys are not in order")
        every = np.arange(len(self.keys))
        if self.columns is not None and not np.array_equal(np.sort(self.columns), every):
            raise ValueError("its terms do not have a column each")


@derived("ids")
def _terms_of_names(vocabulary: LabelVocabulary) -> list[Terms]:
    names = [*vocabulary.names, *chain.from_iterable(synonyms_of(vocabulary))]
    return [
        narrowed(count_terms(tokenize(names[rows]), _VIEWS, EVERY_TERM))
        for rows in text_blocks(names)
    ]
