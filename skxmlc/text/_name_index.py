"""Find labels by the terms of their names."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, offsets_of, readonly
from skxmlc._core.saving import Versioned, check_saved_array, derived
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import (
    check_intact,
    make_csr,
    row_ids,
    rows_of,
    stack_rows,
    stored_rows,
)
from skxmlc.labels import LabelVocabulary, starts_with, with_inherited_names
from skxmlc.stacking import NOTHING, as_lists, keep_largest, packed, unit_rows
from skxmlc.text._counting import count_terms, tokens_for
from skxmlc.text._forms import Form, forms_of, main_names
from skxmlc.text._name_kernels import MEASURES, OTHERS, Forms, count_matches, propose_labels
from skxmlc.text._terms import (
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
    compact,
    distinct_keys,
    find_keys,
    known_terms,
    lexicon_of,
    reach,
    views_of,
)
from skxmlc.text._tokens import Tokens, text_blocks, tokenize

_BY_WORDS, _BY_GRAMS = 30, 15  # How many forms each proposes for a text.
_LONGEST_LIST = 120  # A term lists only the forms in which it weighs most.
_VIEW_NAMES = {WORDS: "words", STEMS: "stems", PAIRS: "pairs", GRAMS: "grams", ROOTS: "roots"}
_NAME_VIEWS = reach(dict.fromkeys(_VIEW_NAMES, EVERYWHERE))
_TEXT_VIEWS, _PREFIX_VIEW = reach(WHOLE_TEXT), reach({PREFIXES: EVERYWHERE})
_SIGNALS = [view + measure for view in _VIEW_NAMES.values() for measure in MEASURES]
_SIGNALS += OTHERS


_TRAITS = ("qualified", "phrase", "mass", "length")
SIGNALS = (*_SIGNALS, *_TRAITS)
_KIN_VIEWS, _MOST_KIN_TERMS = reach({STEMS: EVERYWHERE, GRAMS: EVERYWHERE}), 20
_SHORT_FORM = 7  # Grams. A word with so many has a root of six letters.
_CONTEXT_LABELS = 500  # Old names that are parsed with new ones, to show how the vocabulary writes.
_SAMPLE_BLOCKS = 16  # So many blocks of texts show which terms are common.


def term_matrix(names: list[str], views: Array, cut: Callable = tokenize) -> tuple[Csr, Array]:
    """Return the marks of the terms that each name has, and the key of each column."""
    parts = [compact(count_terms(cut(names[at]), views, EVERY_TERM)) for at in text_blocks(names)]
    known = lexicon_of(distinct_keys(np.concatenate([part.keys for part in parts])))
    matrix = stack_rows([_marks_of(known_terms(part, known)) for part in parts])
    return matrix.T.tocsr().T.tocsr(), known.keys  # That is the quickest way to sort the rows.


def _marks_of(terms: Terms) -> Csr:
    return make_csr(terms.marks, terms.columns, terms.indptr, len(terms.keys))


@derived("ids")
def shared_terms(vocabulary: LabelVocabulary) -> tuple[Csr, Array]:
    """Return unit rows of the rarest terms that each name shares with another, and their keys.

    Labels whose names are alike, such as "coastal floods" and "floods", are each other's kin.
    """
    terms, keys = term_matrix(main_names(vocabulary), _KIN_VIEWS)
    counts = np.bincount(terms.indices, minlength=len(keys))
    terms.data = np.log((len(vocabulary) + 1) / counts).astype(VALUE)[terms.indices]
    terms = keep_largest(keep_entries(terms, counts[terms.indices] > 1), _MOST_KIN_TERMS)
    used, columns = np.unique(terms.indices, return_inverse=True)
    return unit_rows(make_csr(terms.data, columns, terms.indptr, len(used))), keys[used]


class Names(NamedTuple):
    """The terms of a vocabulary's names, which no text has a say in."""

    first_form: Array  # Of each label.
    terms: Csr  # The marks of each form's terms, and after all those the marks of its qualifier's.
    keys: Array


def parse_forms(forms: list[list[Form]], cut: Callable = tokenize) -> Names:
    written = [form[part] for part in (0, 1) for own in forms for form in own]
    return Names(offsets_of([*map(len, forms)]), *term_matrix(written, _NAME_VIEWS, cut))


@derived("ids")
def parse_names(vocabulary: LabelVocabulary) -> Names:
    """Parse the names once for all folds, rules and updates that have this vocabulary."""
    return parse_forms(forms_of(with_inherited_names(vocabulary)))


def shares_of_forms(names: Names, shares: Array) -> tuple[Array, Array]:
    """Estimate how many texts hold each form's roots, and how many hold its very words.

    `shares` are those of the words, stems and pairs. Only a short form's root is about its stem.
    """
    forms = names.terms[: names.first_form[-1]]
    rows, views = row_ids(forms), views_of(names.keys[forms.indices])

    def rarest(view: int) -> Array:
        least, own = np.full(forms.shape[0], np.inf), (views == view) | (views == PAIRS)
        np.minimum.at(least, rows[own], shares[forms.indices[own]])
        return np.nan_to_num(least, posinf=0)

    is_short = np.bincount(rows, views == GRAMS, forms.shape[0]) <= _SHORT_FORM
    by_words = rarest(WORDS)
    return np.where(is_short, rarest(STEMS), by_words), by_words


def in_sample(n_blocks: int) -> Array:
    """Mark the blocks of training texts that are searched for all terms, and not only for roots."""
    return np.arange(n_blocks) % -(-n_blocks // _SAMPLE_BLOCKS) == 0


def search_texts(tokens: Tokens, known: Lexicon, is_sample: bool) -> tuple[Csr, Csr | None]:
    """Return the marks of the names' roots in some texts, and of all the terms in a sample."""
    roots = _marks_of(count_terms(tokens, _PREFIX_VIEW, known)).copy()
    return roots, _marks_of(count_terms(tokens, _TEXT_VIEWS, known)).copy() if is_sample else None


class NameIndex(Versioned):
    """A matrix of forms by terms, in which each view of a form has weights that sum to 1."""

    parse = staticmethod(parse_names)

    def __init__(self, names: Names, frequencies: Array, n_texts: int) -> None:
        """`frequencies` says how many of `n_texts` texts have each term."""
        self.first_form, both, self.keys = names
        self.owners = np.repeat(
            np.arange(len(self.first_form) - 1, dtype=INDEX), np.diff(self.first_form)
        )
        self.frequencies, self.n_texts = frequencies, n_texts
        self.forms, masses = self._weigh(both[: len(self.owners)])
        self.marks = both.data[: self.forms.nnz].copy()
        self.term_marks = np.zeros(len(self.keys), MARKS)
        np.bitwise_or.at(self.term_marks, self.forms.indices, self.marks)
        self.views = views_of(self.keys)[self.forms.indices]
        qualifiers = self._weigh(both[len(self.owners) :])[0]
        self.qualifiers = keep_entries(qualifiers, views_of(self.keys)[qualifiers.indices] == ROOTS)
        self.roots = keep_entries(self.forms, self.views == ROOTS)
        self.by_rarest_root = keep_largest(self.roots, 1).T.tocsr()
        n_grams = np.bincount(row_ids(self.forms), self.views == GRAMS, len(self.owners))
        traits = {
            "qualified": np.diff(self.qualifiers.indptr) > 0,
            "phrase": masses[:, PAIRS] > 0,
            "mass": np.log1p(masses[:, ROOTS]),
            "length": np.log1p(n_grams),
        }
        self.traits = {name: values.astype(VALUE) for name, values in traits.items()}
        specific = self.forms.copy()  # Of two names that match equally, the rarer says more.
        specific.data *= (0.1 + self.traits["mass"])[row_ids(specific)]
        by_words = (self.views != GRAMS) & (self.views != PAIRS)
        self.lists = [
            packed(keep_largest(keep_entries(specific, kept).T.tocsr(), _LONGEST_LIST))
            for kept in (by_words, self.views == GRAMS)
        ]

    def of_names(self, names: Names, shares_of: Callable | None = None) -> Self:
        """Return the index of other labels, which has seen the same texts.

        Terms that no earlier name has were not counted, and would pass for the rarest of all.
        `shares_of` estimates how many of the texts have them.
        """
        frequencies = self.moved_to(names.keys, self.frequencies)
        if shares_of is not None:
            shares, forms = shares_of(names.keys), names.terms[: names.first_form[-1]]
            is_root = views_of(names.keys[forms.indices]) == ROOTS
            matched = shares_of_forms(names, shares)[0][row_ids(forms)]
            np.maximum.at(shares, forms.indices[is_root], matched[is_root])
            is_new = find_keys(self.keys, names.keys) < 0
            frequencies[is_new] = self.n_texts * shares[is_new]
        return type(self)(names, frequencies, self.n_texts)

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
        keys = np.sort(np.append(self.keys, more.keys[find_keys(self.keys, more.keys) < 0]))
        first, n_more = more.first_form[[_CONTEXT_LABELS, -1]]

        def moved(matrix: Csr, marks: Array, own_keys: Array) -> Csr:
            return make_csr(
                marks, keys.searchsorted(own_keys)[matrix.indices], matrix.indptr, len(keys)
            )

        new = moved(more.terms, more.terms.data, more.keys)
        forms = moved(self.forms, self.marks, self.keys)
        qualifiers = moved(self.qualifiers, np.ones(self.qualifiers.nnz, MARKS), self.keys)
        terms = stack_rows([forms, new[first:n_more], qualifiers, new[n_more + first :]])
        later = more.first_form[_CONTEXT_LABELS + 1 :] - first + self.first_form[-1]
        return Names(np.append(self.first_form, later), terms, keys)

    def moved_to(self, keys: Array, by_term: Array) -> Array:
        """Move counts for each of its terms to the terms with these keys."""
        places, moved = find_keys(self.keys, keys), np.zeros((*by_term.shape[:-1], len(keys)))
        moved[..., places >= 0] = by_term[..., places[places >= 0]]
        return moved

    def _weigh(self, matrix: Csr) -> tuple[Csr, Array]:
        """Return the weights, and the summed IDF of each view of each form."""
        groups = row_ids(matrix).astype(OFFSET) * N_VIEWS + views_of(self.keys)[matrix.indices]
        idf = (np.log((self.n_texts + 1) / (self.frequencies + 1)) + 0.1)[matrix.indices]
        masses = np.bincount(groups, idf, matrix.shape[0] * N_VIEWS)
        weights = make_csr(
            (idf / masses[groups]).astype(VALUE), matrix.indices, matrix.indptr, matrix.shape[1]
        )
        return weights, masses.reshape(-1, N_VIEWS)

    def _check_loaded(self) -> None:
        n_forms, n_terms = self.forms.shape
        by_form, by_term = (
            (self.forms, self.qualifiers, self.roots),
            (self.by_rarest_root, *self.lists),
        )
        for matrix in filter(sp.issparse, (*by_form, *by_term)):
            check_intact(matrix, "a matrix of names")
        if len({one.shape for one in by_form} | {one.shape[::-1] for one in by_term}) > 1:
            raise ValueError("the matrices of names differ in size")
        check_saved_array(self.keys, "keys", np.uint64, (n_terms,))
        if (self.keys[1:] <= self.keys[:-1]).any():
            raise ValueError("its keys are not in order")
        check_saved_array(self.views, "views", np.uint8, self.forms.indices.shape)
        check_saved_array(self.marks, "marks", MARKS, self.forms.indices.shape)
        check_saved_array(self.term_marks, "term_marks", MARKS, (n_terms,))
        sizes = np.bincount(self.owners)
        ordered = len(self.owners) == n_forms and (np.diff(self.owners) >= 0).all() and sizes.all()
        if (
            not ordered
            or not np.array_equal(self.first_form, offsets_of(sizes))
            or (self.views == ROOTS).sum() != self.roots.nnz
            or self.views.max(initial=0) >= N_VIEWS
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

    def count_matches(self, roots: Csr, labels: Csr, weights: Array) -> tuple[Array, Array]:
        """Return the counts by label and by root that the kernel describes."""
        sizes = len(self.keys), len(self.first_form) - 1
        counts = np.zeros((2, sizes[1])), np.zeros((2, sizes[0]))
        count_matches(
            rows_of(roots, MARKS), rows_of(self.by_rarest_root), rows_of(self.roots),
            self.marks[self.views == ROOTS], readonly(self.first_form, OFFSET),
            readonly(self.owners, INDEX), rows_of(labels), readonly(weights, np.float64),
            *(np.full(size, -1, INDEX) for size in sizes), *counts,
        )  # fmt: skip
        return counts

    def root_odds(self, by_root: Array) -> tuple[Csr, Array]:
        """Return the log-likelihood ratio of each root found, and of a form with none found.

        Some words of a name are nearly always in the texts of its label, and others hardly ever.
        That is counted over all the names with a root, so it holds for new labels too.
        """
        n_labelled, n_found = by_root[:, self.roots.indices]
        usual = (by_root[1].sum() + 1) / (by_root[0].sum() + 2)
        with_label = (n_found + 2 * usual) / (n_labelled + 2)
        anywhere = (self.frequencies[self.roots.indices] + 0.5) / (self.n_texts + 2)
        missing = np.log1p(-with_label) - np.log1p(-anywhere)
        found = (np.log(with_label / anywhere) - missing).astype(VALUE)
        none_found = np.bincount(row_ids(self.roots), missing, len(self.owners)).astype(VALUE)
        return make_csr(found, self.roots.indices, self.roots.indptr, len(self.keys)), none_found

    def forms_with(self, odds: tuple[Csr, Array]) -> Forms:
        """Return what `measure_forms` takes, given the `root_odds`."""
        return Forms(
            readonly(self.first_form, OFFSET), stored_rows(self.forms), readonly(self.views),
            readonly(self.marks), readonly(self.term_marks), stored_rows(self.qualifiers),
            stored_rows(odds[0]), readonly(np.transpose([odds[1], *map(self.traits.get, _TRAITS)])),
        )  # fmt: skip

    @derived("keys")
    def _lists(self) -> tuple:
        return tuple(map(as_lists, self.lists)), readonly(self.owners, INDEX), NOTHING

    def propose(self, terms: Terms, n_proposals: int | None) -> Array:
        """Return the labels whose words match best, and then those whose grams do."""
        widths = (int(n_proposals),) * 2 if n_proposals else (_BY_WORDS, _BY_GRAMS)
        return propose_labels(terms, *self._lists(), borrow_zeros(self.owners.size), widths)

    def matched_words(self, text: str, label: int) -> list[str]:
        """Return the words of a text that start like a word of the label, or hold a part of one."""
        tokens = self.tokens_of([text])
        each_alone = tokens._replace(indptr=np.arange(len(tokens.words) + 1, dtype=OFFSET))
        terms = count_terms(each_alone, _TEXT_VIEWS, self.lexicon())
        forms = slice(*self.first_form[label : label + 2])
        own = np.concatenate([matrix[forms].indices for matrix in (self.forms, self.qualifiers)])
        places = np.repeat(np.arange(len(tokens.words)), np.diff(terms.indptr))
        shared, is_gram = np.isin(terms.columns, own), views_of(self.keys[terms.columns]) == GRAMS
        n_starts, n_grams = (
            np.bincount(places, shared & kept, len(tokens.words)) for kept in (~is_gram, is_gram)
        )
        short = (views_of(self.keys[own]) == GRAMS).sum() <= 6  # It has few grams to share.
        matched = np.flatnonzero((n_starts > 0) | (n_grams >= (2 if short else 3)))
        return list(dict.fromkeys(tokens.word(0, place) for place in matched.tolist()))
