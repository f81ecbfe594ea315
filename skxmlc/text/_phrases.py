"""The telling terms of whole texts: words, their beginnings, and pairs of those."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array, Csr, readonly
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import check_saved_array, derived
from skxmlc._core.sparse import Rows, make_csr, row_lengths, stack_rows
from skxmlc.labels import Target
from skxmlc.stacking import TellingTerms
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
    count_terms,
    distinct_keys,
    known_terms,
    lexicon_of,
    name_terms,
    reach,
    views_of,
)
from skxmlc.text._tokens import Tokens

_VIEWS = dict.fromkeys([WORDS, STEMS, PAIRS], EVERYWHERE)
_MOST_FOR_PREFIXES = 5_000_000  # Characters. A small corpus gains from stems of every length.
_COMMON = 10  # A term of so many rows is remembered, lest an update take it for a rare one.

Listed = tuple[Array, Array, Array]  # The `keys`, `indptr` and `columns` of `Terms`.


class Phrases:
    """A matrix of training texts by their terms, whose rows can be taken."""

    def __init__(self, matrix: Csr, keys: Array) -> None:
        self.matrix, self.keys, self.shape = matrix, keys, matrix.shape

    def __getitem__(self, rows: Any) -> "Phrases":
        return Phrases(self.matrix[rows[0] if isinstance(rows, tuple) else rows], self.keys)


class TellingPhrases(TellingTerms):
    """Telling terms whose columns are the sorted `keys`."""

    keys: Array

    def __init__(self, texts: list[str], n_jobs: int | None = None) -> None:
        super().__init__(len(texts), n_jobs)
        self.keys = self.acronyms = np.empty(0, np.uint64)
        self.has_prefixes = not self.least_rows and sum(map(len, texts)) <= _MOST_FOR_PREFIXES

    def tell_apart(self, acronyms: Array) -> None:
        """Take no ordinary word for a term with one of these keys, nor for such a word's prefix."""
        as_roots = acronyms[views_of(acronyms) == WORDS] | np.uint64(ROOTS << 61)
        self.acronyms = np.sort(np.append(acronyms, as_roots))

    @derived("keys", "acronyms")
    def _known(self) -> tuple[Array, Lexicon]:
        views = reach(_VIEWS | {PREFIXES: EVERYWHERE * self.has_prefixes})
        return views, lexicon_of(self.keys, self.acronyms)

    def list_terms(self, tokens: Tokens) -> Listed:
        terms = count_terms(tokens, self._known()[0], EVERY_TERM)
        narrowest = np.min_scalar_type(len(terms.keys))
        return terms.keys, terms.indptr, terms.columns.astype(narrowest)

    def join(self, parts: list[Listed]) -> Phrases:
        """Return the blocks as one matrix, of its own terms and of those that may become so."""
        listed, least = [keys for keys, _, _ in parts], 2 if self.least_rows else 1
        if self.least_rows:  # Only a term of two texts is listed twice.
            listed += [keys[np.bincount(columns) > 1] for keys, _, columns in parts]
        known = lexicon_of(distinct_keys(np.concatenate(listed + [self.keys] * least), least))

        def matrix_of(keys: Array, indptr: Array, columns: Array) -> Csr:
            columns = readonly(columns, INDEX)
            terms = Terms(keys, indptr, columns, columns, columns, columns.view(np.uint32))
            found = known_terms(terms, known)
            ones = np.ones(len(found.columns), bool)
            return make_csr(ones, found.columns.copy(), found.indptr, len(known.keys))

        return Phrases(stack_rows(list(run_on_threads(matrix_of, parts, self.n_jobs))), known.keys)

    def _learn(self, X: Phrases, target: Target, weights: Array | None) -> None:
        self.keys = X.keys
        self._start(X.matrix, target, weights)
        self._forget_rare_terms()

    def _learn_more(self, X: Phrases, target: Target, weights: Array | None) -> None:
        self._count_more(target, weights)
        places, lists = np.searchsorted(X.keys, self.keys), self._lists
        lengths, of_terms = np.zeros(len(X.keys) + 1, INDEX), np.zeros(len(X.keys), VALUE)
        lengths[places + 1], of_terms[places] = row_lengths(lists), self._of_terms
        self._lists = make_csr(lists.data, lists.indices, lengths.cumsum(), lists.shape[1])
        self.keys, self._of_terms = X.keys, of_terms
        self._count(X.matrix, target.indicator, weights)
        self._forget_rare_terms()

    def _forget_rare_terms(self) -> None:
        kept = np.flatnonzero((row_lengths(self._lists) > 0) | (self._of_terms >= _COMMON))
        self.keys, self._of_terms, self._lists = (
            self.keys[kept],
            self._of_terms[kept],
            self._lists[kept],
        )

    def _placed_terms(self, X: Reading) -> Rows:
        terms = count_terms(X.tokens, *self._known())
        return Rows(terms.indptr, terms.columns, terms.firsts)

    def _name_terms(self, X: Reading, names: Any) -> Callable[[int], str]:
        spelt = name_terms(X.tokens, count_terms(X.tokens, *self._known()), len(self.keys))
        return lambda term: f'"{spelt[term]}"'

    def _n_terms(self) -> int:
        check_saved_array(self.keys, "keys", np.uint64, (None,))
        return len(self.keys)
