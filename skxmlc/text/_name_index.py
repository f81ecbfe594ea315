"""Find labels by the terms of their names."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, offsets_of, readonly
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import Versioned, check_saved_array, derived
from skxmlc._core.select import keep_entries, without_zeros
from skxmlc._core.sparse import (
    Rows,
    check_intact,
    make_csr,
    row_ids,
    row_lengths,
    rows_of,
    stack_rows,
)
from skxmlc.labels import LabelVocabulary, starts_with, with_inherited_names
from skxmlc.stacking import NOTHING, as_lists, keep_largest, packed, unit_rows
from skxmlc.text._counting import count_terms, tokens_for
from skxmlc.text._forms import Written, forms_of, main_names
from skxmlc.text._name_kernels import (
    MEASURES,
    OTHERS,
    QUALIFIED,
    TRAITS,
    Forms,
    Odds,
    count_matches,
    list_forms,
    propose_labels,
    weigh_forms,
)
from skxmlc.text._terms import (
    ACCENTS,
    CAPITALS,
    EVERY_TERM,
    EVERYWHERE,
    GRAMS,
    MARKS,
    N_VIEWS,
    PAIRS,
    PREFIXES,
    ROOTS,
    STEMS,
    WHOLE_TEXT,
    WORDS,
    Lexicon,
    Terms,
    distinct_keys,
    find_keys,
    lexicon_of,
    places_in,
    reach,
    views_of,
)
from skxmlc.text._tokens import Tokens, text_blocks, tokenize

_BY_WORDS, _BY_GRAMS = 30, 15  # How many forms each proposes for a text.
_LISTED_VIEWS = 1 << WORDS | 1 << STEMS | 1 << ROOTS, 1 << GRAMS  # Of those two, as bits.
_VIEW_NAMES = {WORDS: "words", STEMS: "stems", PAIRS: "pairs", GRAMS: "grams", ROOTS: "roots"}
_NAME_VIEWS = reach(dict.fromkeys(_VIEW_NAMES, EVERYWHERE))
_TEXT_VIEWS, _PREFIX_VIEW = reach(WHOLE_TEXT), reach({PREFIXES: EVERYWHERE})
SIGNALS = (*(view + one for view in _VIEW_NAMES.values() for one in MEASURES), *OTHERS, *TRAITS)
_KIN_VIEWS, _MOST_KIN_TERMS = reach({STEMS: EVERYWHERE, GRAMS: EVERYWHERE}), 20
_SHORT_FORM = 7  # Grams. A word with so many has a root of six letters.
_CONTEXT_LABELS = 500  # Old names that are parsed with new ones, to show how the vocabulary writes.
_SAMPLE_BLOCKS = 16  # So many blocks of texts show which terms are common.


def _marks_of(terms: Terms) -> Csr:
    return make_csr(terms.marks, terms.columns, terms.indptr, len(terms.keys))


def unusual_spellings(marks: Csr, views: Array) -> Csr:
    """Keep the marks of those words and roots that have accents or capitals."""
    is_unusual = marks.data & MARKS(ACCENTS | CAPITALS) != 1
    return keep_entries(marks, is_unusual & ((views == WORDS) | (views == ROOTS)))


def _moved(matrix: Csr, columns: Array, n_columns: int) -> Csr:
    return make_csr(matrix.data, columns[matrix.indices], matrix.indptr, n_columns)


def _term_matrices(
    names: list[str], views: Array, cut: Callable, n_jobs: int | None
) -> tuple[Csr, Csr, Array]:
    """Return the views of each name's terms, their unusual spellings, and each column's key."""

    def count(rows: slice) -> list:
        terms = count_terms(cut(names[rows]), views, EVERY_TERM)
        own = views_of(terms.keys)[terms.columns]
        matrix = make_csr(own, terms.columns.copy(), terms.indptr, len(terms.keys))
        return [matrix, unusual_spellings(_marks_of(terms), own), terms.keys]

    def renumber(part: list) -> None:
        columns = places_in(known, part.pop())
        part[:] = [_moved(matrix, columns, len(known.keys)) for matrix in part]

    parts = list(run_on_threads(count, zip(text_blocks(names)), n_jobs))
    known = lexicon_of(distinct_keys(np.concatenate([keys for _, _, keys in parts])))
    list(run_on_threads(renumber, zip(parts), n_jobs))
    terms, spellings = (stack_rows(list(matrices)) for matrices in zip(*parts, strict=True))
    return terms, spellings, known.keys


@derived("ids")
def shared_terms(vocabulary: LabelVocabulary, n_jobs: int | None = 1) -> tuple[Csr, Array]:
    """Return unit rows of the rarest terms that each name shares with another, and their keys.

    Labels whose names are alike, such as "coastal floods" and "floods", are each other's kin.
    """
    terms, _, keys = _term_matrices(main_names(vocabulary), _KIN_VIEWS, tokenize, n_jobs)
    by_term = terms.T.tocsr()  # Turning it twice is the quickest way to sort the rows.
    counts, terms = row_lengths(by_term), by_term.T.tocsr()
    terms.data = (np.log((len(vocabulary) + 1) / counts) * (counts > 1)).astype(VALUE)[
        terms.indices
    ]
    terms = without_zeros(keep_largest(terms, _MOST_KIN_TERMS))
    is_used = np.zeros(len(keys), bool)
    is_used[terms.indices] = True
    return unit_rows(_moved(terms, is_used.cumsum(dtype=INDEX) - 1, is_used.sum())), keys[is_used]


class Names(NamedTuple):
    """The terms of a vocabulary's names, which no text has a say in. `Forms` describes them."""

    first_form: Array
    terms: Csr
    spellings: Csr
    qualifiers: Csr
    keys: Array


def parse_forms(written: Written, cut: Callable = tokenize, n_jobs: int | None = 1) -> Names:
    n_forms, texts = len(written.forms), [*written.forms, *written.qualifiers.values()]
    both, spellings, keys = _term_matrices(texts, _NAME_VIEWS, cut, n_jobs)
    roots = keep_entries(rest := both[n_forms:], rest.data == ROOTS)
    lengths = np.zeros(n_forms, INDEX)
    lengths[list(written.qualifiers)] = row_lengths(roots)
    qualifiers = make_csr(roots.data, roots.indices, offsets_of(lengths), len(keys))
    for matrix in (both, spellings):
        matrix.resize(n_forms, len(keys))
    return Names(written.first, both, spellings, qualifiers, keys)


@derived("ids")
def parse_names(vocabulary: LabelVocabulary, n_jobs: int | None = 1) -> Names:
    """Parse the names once for all folds, rules and updates that have this vocabulary."""
    return parse_forms(forms_of(with_inherited_names(vocabulary)), tokenize, n_jobs)


def shares_of_forms(forms: Csr, keys: Array, shares_of: Callable) -> tuple[Array, Array]:
    """Estimate how many texts hold each form's roots, and how many hold its very words.

    `shares_of` knows the words, stems and pairs. Only a short form's root is about its stem.
    """
    rows, views, shares = row_ids(forms), forms.data, shares_of(keys[forms.indices])

    def rarest(view: int) -> Array:
        least, own = np.full(forms.shape[0], np.inf), (views == view) | (views == PAIRS)
        np.minimum.at(least, rows[own], shares[own])
        return np.nan_to_num(least, posinf=0)

    is_short = np.bincount(rows, views == GRAMS, forms.shape[0]) <= _SHORT_FORM
    by_words = rarest(WORDS)
    return np.where(is_short, rarest(STEMS), by_words), by_words


def first_root(keys: Array) -> int:
    """Return where the roots start, which are the last of the names' sorted keys."""
    return int(keys.searchsorted(np.uint64(ROOTS << 61)))


def moved_counts(counts: Array, own: Array, keys: Array) -> Array:
    """Move counts for each of the `own` keys to the places of these keys."""
    places = find_keys(own, keys)
    return np.concatenate([counts, np.zeros((*counts.shape[:-1], 1), VALUE)], -1)[..., places]


def in_sample(n_blocks: int) -> Array:
    """Mark the blocks of training texts that are searched for all terms, and not only for roots."""
    return np.arange(n_blocks) % -(-n_blocks // _SAMPLE_BLOCKS) == 0


def search_texts(tokens: Tokens, known: Lexicon, is_sample: bool) -> tuple[Csr, Csr | None]:
    """Return the marks of the names' roots in some texts, and of all the terms in a sample."""
    terms = _marks_of(count_terms(tokens, _TEXT_VIEWS if is_sample else _PREFIX_VIEW, known)).copy()
    if not is_sample:
        return terms, None
    return keep_entries(terms, terms.indices >= first_root(known.keys)), terms


def _rows(matrix: Csr) -> Rows:
    return Rows(readonly(matrix.indptr), readonly(matrix.indices, INDEX), readonly(matrix.data))


class NameIndex(Versioned):
    """A matrix of forms by terms, in which each view of a form has weights that sum to 1.

    The weights are not saved, since they are quickly worked out from the terms' frequencies.
    """

    parse = staticmethod(parse_names)

    def __init__(self, names: Names, frequencies: Array, n_texts: int, n_jobs: int | None) -> None:
        """`frequencies` says how many of `n_texts` texts have each term."""
        self.first_form, self.terms, self.spellings, self.qualifiers, self.keys = names
        self.frequencies, self.n_texts = frequencies.astype(VALUE), n_texts
        forms = self.weighed()[0]

        def list_by(views: int) -> Any:
            values, listed, indptr = list_forms(forms, views)
            return packed(make_csr(values, listed, indptr, len(forms.table)))

        self.lists = list(run_on_threads(list_by, zip(_LISTED_VIEWS), n_jobs))

    @derived("keys")
    def weighed(self) -> tuple[Forms, Array]:
        """Return what the kernels take of the forms, and the two rarest roots of each."""
        n_forms, frequencies = self.terms.shape[0], self.frequencies
        idf = readonly(np.log(VALUE(self.n_texts + 1) / (frequencies + 1)) + VALUE(0.1))
        terms, spellings, qualifiers = map(_rows, (self.terms, self.spellings, self.qualifiers))
        table = np.zeros((n_forms, N_VIEWS + len(TRAITS)), VALUE)
        marks, rarest = np.zeros(len(idf), MARKS), np.zeros((n_forms, 2), INDEX)
        weigh_forms(terms, spellings, idf, table, marks, rarest)
        table[:, QUALIFIED] = row_lengths(qualifiers) > 0
        first = readonly(self.first_form, OFFSET)
        return Forms(first, terms, spellings, qualifiers, idf, marks, table), rarest

    @property
    def root_keys(self) -> Array:
        return self.keys[first_root(self.keys) :]

    def _among_roots(self, matrix: Csr) -> Csr:
        """Number the columns from the first root."""
        first = first_root(self.keys)
        return make_csr(matrix.data, matrix.indices - first, matrix.indptr, len(self.keys) - first)

    @derived("keys")
    def _roots(self) -> Csr:
        """Return a matrix of ones, of forms by roots."""
        roots = self._among_roots(keep_entries(self.terms, self.terms.data == ROOTS))
        roots.data = np.ones(roots.nnz, VALUE)
        return roots

    @derived("keys")
    def _owners(self) -> Array:
        sizes = np.diff(self.first_form)
        return readonly(np.arange(len(sizes), dtype=INDEX).repeat(sizes))

    def of_names(self, names: Names, shares_of: Callable | None, n_jobs: int | None) -> Self:
        """Return the index of other labels, which has seen the same texts.

        Terms that no earlier name has were not counted, and would pass for the rarest of all.
        `shares_of` estimates how many of the texts have them.
        """
        frequencies = moved_counts(self.frequencies + 1, self.keys, names.keys) - 1
        is_new, shares = frequencies < 0, np.zeros(len(frequencies))
        if shares_of is not None:
            shares[is_new] = shares_of(names.keys[is_new])
            entries = np.flatnonzero(is_new[names.terms.indices])
            forms = names.terms[np.unique(names.terms.indptr.searchsorted(entries, "right") - 1)]
            matched = shares_of_forms(forms, names.keys, shares_of)[0][row_ids(forms)]
            np.maximum.at(shares, forms.indices[forms.data == ROOTS], matched[forms.data == ROOTS])
        frequencies[is_new] = self.n_texts * shares[is_new]
        return type(self)(names, frequencies, self.n_texts, n_jobs)

    def names_of(self, vocabulary: LabelVocabulary, own: LabelVocabulary) -> Names:
        """Parse a vocabulary. If it only adds to the index's `own`, the old names are reused."""
        n_old = len(own)
        if (
            n_old <= 2 * _CONTEXT_LABELS
            or vocabulary.retired
            or own.retired
            or not starts_with(vocabulary, own)
        ):
            return self.parse(vocabulary)
        more = self.parse(vocabulary.select(vocabulary.ids[n_old - _CONTEXT_LABELS :]))
        unknown = more.keys[find_keys(self.keys, more.keys) < 0]
        places, first = self.keys.searchsorted(unknown), more.first_form[_CONTEXT_LABELS]
        keys = np.insert(self.keys, places, unknown)
        of_old = np.delete(np.arange(len(keys), dtype=INDEX), places + np.arange(len(places)))
        of_new = keys.searchsorted(more.keys)
        terms, spellings, qualifiers = (
            stack_rows([_moved(old, of_old, len(keys)), _moved(new[first:], of_new, len(keys))])
            for old, new in zip(
                (self.terms, self.spellings, self.qualifiers), more[1:4], strict=True
            )
        )
        later = more.first_form[_CONTEXT_LABELS + 1 :] - first + self.first_form[-1]
        return Names(np.append(self.first_form, later), terms, spellings, qualifiers, keys)

    def _check_loaded(self) -> None:
        n_forms, n_terms = self.terms.shape
        by_form = self.terms, self.spellings, self.qualifiers
        for matrix in filter(sp.issparse, (*by_form, *self.lists)):
            check_intact(matrix, "a matrix of names")
        if len({one.shape for one in by_form} | {one.shape[::-1] for one in self.lists}) > 1:
            raise ValueError("the matrices of names differ in size")
        check_saved_array(self.keys, "keys", np.uint64, (n_terms,))
        if (self.keys[1:] <= self.keys[:-1]).any():
            raise ValueError("its keys are not in order")
        check_saved_array(self.frequencies, "frequencies", VALUE, (n_terms,))
        check_saved_array(views := self.terms.data, "views", np.uint8, (None,))
        check_saved_array(self.spellings.data, "marks", MARKS, (None,))
        if (
            self.first_form[[0, -1]].tolist() != [0, n_forms]
            or (np.diff(self.first_form) < 1).any()
            or ((views == ROOTS) != (self.terms.indices >= first_root(self.keys))).any()
            or views.max(initial=0) >= N_VIEWS
        ):
            raise ValueError("the forms do not fit their labels")

    @derived("keys")
    def lexicon(self) -> Lexicon:
        return lexicon_of(self.keys)

    def tokens_of(self, texts: list[str]) -> Tokens:
        return tokens_for(texts, self.lexicon())

    def roots_in(self, texts: list[str]) -> Csr:
        """Return the marks of the roots of names with which some word of each text starts."""
        parts = (
            search_texts(self.tokens_of(texts[at]), self.lexicon(), False)
            for at in text_blocks(texts)
        )
        return stack_rows([roots for roots, _ in parts])

    @derived("keys")
    def _for_counting(self) -> tuple:
        """Return each root's forms that have no rarer one, the forms' roots, and their labels."""
        forms, rarest = self.weighed()
        first, roots = first_root(self.keys), _rows(self._roots())
        has_root = row_lengths(roots) > 0
        rarest = rarest[has_root] - INDEX(first)
        by_rarest = make_csr(rarest[:, 1], rarest[:, 0], offsets_of(has_root), len(self.root_keys))
        return _rows(by_rarest.T.tocsr()), roots, forms.spellings, forms.first, self._owners()

    def count_matches(self, roots: Csr, labels: Csr, weights: Array) -> tuple[Array, Array]:
        """Return the counts by label and by root that the kernel describes."""
        sizes = len(self.root_keys), len(self.first_form) - 1
        counts = np.zeros((2, sizes[1])), np.zeros((2, sizes[0]))
        count_matches(
            rows_of(self._among_roots(roots), MARKS), *self._for_counting(), first_root(self.keys),
            rows_of(labels), readonly(weights, np.float64),
            *(np.full(size, -1, INDEX) for size in sizes), *counts,
        )  # fmt: skip
        return counts

    def root_odds(self, by_root: Array) -> Odds:
        """Return the log-likelihood ratio of each root found, and of a form with none found.

        Some words of a name are nearly always in the texts of its label, and others hardly ever.
        That is counted over all the names with a root, so it holds for new labels too.
        """
        n_labelled, n_found = by_root.astype(float)
        usual = (n_found.sum() + 1) / (n_labelled.sum() + 2)
        with_label = (n_found + 2 * usual) / (n_labelled + 2)
        n_texts = self.frequencies[first_root(self.keys) :].astype(float)
        anywhere = (n_texts + 0.5) / (self.n_texts + 2)
        missing = np.log1p(-with_label) - np.log1p(-anywhere)
        found = np.log(with_label / anywhere) - missing
        return Odds(found.astype(VALUE), self._roots() @ missing.astype(VALUE))

    @derived("keys")
    def _lists(self) -> tuple:
        return tuple(map(as_lists, self.lists)), self._owners(), NOTHING

    def propose(self, terms: Terms, n_proposals: int | None) -> Array:
        """Return the labels whose words match best, and then those whose grams do."""
        widths = (int(n_proposals),) * 2 if n_proposals else (_BY_WORDS, _BY_GRAMS)
        return propose_labels(terms, *self._lists(), borrow_zeros(self.terms.shape[0]), widths)

    def matched_words(self, text: str, label: int) -> list[str]:
        """Return the words of a text that start like a word of the label, or hold a part of one."""
        tokens = self.tokens_of([text])
        each_alone = tokens._replace(indptr=np.arange(len(tokens.words) + 1, dtype=OFFSET))
        terms = count_terms(each_alone, _TEXT_VIEWS, self.lexicon())
        forms = slice(*self.first_form[label : label + 2])
        own = np.concatenate([matrix[forms].indices for matrix in (self.terms, self.qualifiers)])
        places = np.repeat(np.arange(len(tokens.words)), np.diff(terms.indptr))
        shared, is_gram = np.isin(terms.columns, own), views_of(self.keys[terms.columns]) == GRAMS
        n_starts, n_grams = (
            np.bincount(places, shared & kept, len(tokens.words)) for kept in (~is_gram, is_gram)
        )
        short = (views_of(self.keys[own]) == GRAMS).sum() <= 6  # It has few grams to share.
        matched = np.flatnonzero((n_starts > 0) | (n_grams >= (2 if short else 3)))
        return list(dict.fromkeys(tokens.word(0, place) for place in matched.tolist()))
