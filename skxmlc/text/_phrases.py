"""The telling terms of whole texts: words, their beginnings, and pairs of those."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, readonly
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import check_saved_array, derived
from skxmlc._core.sparse import Rows, join_rows, make_csr, row_lengths
from skxmlc.labels import Target
from skxmlc.stacking import NOTHING, TellingTerms
from skxmlc.text._counting import count_terms, without_words
from skxmlc.text._terms import (
    EVERY_TERM,
    EVERYWHERE,
    PAIRS,
    PREFIXES,
    ROOTS,
    STEMS,
    WORDS,
    Lexicon,
    Reading,
    Terms,
    distinct_keys,
    known_terms,
    lexicon_of,
    name_terms,
    reach,
    views_of,
)
from skxmlc.text._tokens import Tokens, tokenize

_VIEWS = dict.fromkeys([WORDS, STEMS, PAIRS], EVERYWHERE)
_MOST_FOR_PREFIXES = 5_000_000  # Characters. A small corpus gains from stems of every length.
_COMMON = 10  # A term of so many rows is remembered, lest an update take it for a rare one.

_SAMPLE_TEXTS, _SAMPLE_CHARACTERS, _COMMON_SHARE = 1000, 2000, 0.25

Listed = tuple[Array, Array, Array]  # The `keys`, `indptr` and `columns` of `Terms`.


class Phrases:
    """Some `rows` of a matrix of training texts by their terms. Taking rows copies no terms."""

    def __init__(self, matrix: Rows, keys: Array, rows: Array) -> None:
        self.matrix, self.keys, self.rows, self.shape = matrix, keys, rows, (len(rows), len(keys))

    def __getitem__(self, rows: Any) -> "Phrases":
        rows = rows[0] if isinstance(rows, tuple) else rows
        return Phrases(self.matrix, self.keys, self.rows[rows])


def _common_words(texts: list[str]) -> Array:
    sample = [text[:_SAMPLE_CHARACTERS] for text in texts[:: -(-len(texts) // _SAMPLE_TEXTS)]]
    terms = count_terms(tokenize(sample), reach({WORDS: EVERYWHERE}), EVERY_TERM)
    return np.sort(terms.keys[np.bincount(terms.columns) > _COMMON_SHARE * len(sample)])


class TellingPhrases(TellingTerms):
    """Telling terms whose columns are the sorted `keys`.

    In a large corpus the commonest words are `skipped`. They make up most pairs, and tell nothing.
    """

    keys: Array

    def __init__(self, texts: list[str], n_jobs: int | None = None) -> None:
        super().__init__(len(texts), n_jobs)
        self.keys = self.acronyms = np.empty(0, np.uint64)
        self.has_prefixes = not self.least_rows and sum(map(len, texts)) <= _MOST_FOR_PREFIXES
        self.skipped = _common_words(texts) if self.least_rows else self.keys

    def tell_apart(self, acronyms: Array) -> None:
        """Take no ordinary word for a term with one of these keys, nor for such a word's prefix."""
        as_roots = acronyms[views_of(acronyms) == WORDS] | np.uint64(ROOTS << 61)
        self.acronyms = np.sort(np.append(acronyms, as_roots))

    @derived("keys", "acronyms")
    def _known(self) -> tuple[Array, Lexicon, Lexicon]:
        views = reach(_VIEWS | {PREFIXES: EVERYWHERE * self.has_prefixes})
        return views, lexicon_of(self.skipped), lexicon_of(self.keys, self.acronyms)

    def list_terms(self, tokens: Tokens) -> Listed:
        views, skipped, _ = self._known()
        terms = count_terms(without_words(tokens, skipped), views, EVERY_TERM)
        return terms.keys, terms.indptr, terms.columns.astype(np.min_scalar_type(len(terms.keys)))

    def join(self, parts: list[Listed]) -> Phrases:
        """Return the blocks as one matrix, of its own terms and of those that may become so."""
        listed, least = [keys for keys, _, _ in parts], 2 if self.least_rows else 1
        if self.least_rows:  # Only a term of two texts is listed twice.
            listed += [keys[np.bincount(columns) > 1] for keys, _, columns in parts]
        known = lexicon_of(distinct_keys(np.concatenate(listed + [self.keys] * least), least))

        def known_rows(keys: Array, indptr: Array, columns: Array) -> Rows:
            columns = readonly(columns, INDEX)
            terms = Terms(keys, indptr, columns, columns, columns, columns.view(np.uint32))
            terms = known_terms(terms, known)
            return Rows(terms.indptr, terms.columns, NOTHING.data)

        matrix = join_rows(list(run_on_threads(known_rows, parts, self.n_jobs)))
        return Phrases(matrix, known.keys, np.arange(len(matrix.indptr) - 1))

    def _learn(self, X: Phrases, target: Target, weights: Array | None) -> None:
        self.keys = X.keys
        self._start(len(X.keys), target, weights)
        self._count(X.matrix, target.indicator, weights, X.rows)
        self._forget_rare_terms()

    def _learn_more(self, X: Phrases, target: Target, weights: Array | None) -> None:
        self._count_more(target, weights)
        places, lists = np.searchsorted(X.keys, self.keys), self._lists
        lengths, of_terms = np.zeros(len(X.keys) + 1, INDEX), np.zeros(len(X.keys), VALUE)
        lengths[places + 1], of_terms[places] = row_lengths(lists), self._of_terms
        self._lists = make_csr(lists.data, lists.indices, lengths.cumsum(), lists.shape[1])
        self.keys, self._of_terms = X.keys, of_terms
        self._count(X.matrix, target.indicator, weights, X.rows)
        self._forget_rare_terms()

    def _forget_rare_terms(self) -> None:
        kept = np.flatnonzero((row_lengths(self._lists) > 0) | (self._of_terms >= _COMMON))
        self.keys, self._of_terms, self._lists = (
            self.keys[kept],
            self._of_terms[kept],
            self._lists[kept],
        )

    def _placed_terms(self, X: Reading) -> Rows:
        views, skipped, known = self._known()
        terms = count_terms(without_words(X.tokens, skipped), views, known)
        return Rows(terms.indptr, terms.columns, terms.firsts)

    def _name_terms(self, X: Reading, names: Any) -> Callable[[int], str]:
        views, skipped, known = self._known()
        tokens = without_words(X.tokens, skipped)
        spelt = name_terms(tokens, count_terms(tokens, views, known), len(self.keys))
        return lambda term: f'"{spelt[term]}"'

    def _n_terms(self) -> int:
        for keys in self.keys, self.skipped, self.acronyms:
            check_saved_array(keys, "keys", np.uint64, (None,))
        return len(self.keys)
