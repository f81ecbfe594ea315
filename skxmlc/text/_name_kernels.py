"""Measure how much of a label's name a text holds."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array
from skxmlc._core.jit import frozen, helper, kernel, routine
from skxmlc._core.lanes import prefetch
from skxmlc._core.pairs import Pairs
from skxmlc._core.select import offer
from skxmlc._core.sparse import Rows
from skxmlc.stacking import best_products
from skxmlc.text._terms import (
    ACCENTS,
    CAPITALS,
    GRAMS,
    HALF_EARLY,
    MAYBE_ACRONYM,
    N_VIEWS,
    PAIRS,
    ROOTS,
    WORDS,
    Terms,
)

# Of each view: the share of the name that is found, and that share by earliness and by frequency.
MEASURES = ("", "_early", "_often")
_N_MEASURES = len(MEASURES)
# After the measures come the shares of the name that the text has in the very spelling of another
# name's word, and as ordinary words in place of acronyms; the share of its qualifier that is found;
# and the odds of its roots.
OTHERS = ("rivalled", "uncapitalised", "qualifier", "odds")
TRAITS = ("qualified", "phrase", "mass", "length")
QUALIFIED, _PHRASE, _MASS, _LENGTH = range(N_VIEWS, N_VIEWS + len(TRAITS))
_LONGEST_LIST = 120  # A term lists only the forms in which it weighs most.
_RESPELT_LOSS, _UNCAPITALISED_LOSS = 0.04, 0.8  # Of the measures, for a name that is wholly so.


@helper
def _is_ordinary(in_name: int, in_text: int) -> bool:
    """Tell from their marks whether a name has an acronym, and a text only an ordinary word."""
    return in_name & CAPITALS != 0 and in_text & (CAPITALS | MAYBE_ACRONYM) == 0


@helper
def _is_respelt(in_name: int, in_text: int) -> bool:
    return in_name & in_text & ACCENTS == 0 or in_name & ~in_text & CAPITALS != 0


class Forms(NamedTuple):
    """The forms of all the labels' names. A term weighs its `idf` times its view's scale."""

    first: Array  # Of each label.
    terms: Rows  # Their values are their views.
    spellings: Rows  # The marks of those words and roots that have accents or capitals.
    qualifiers: Rows  # Their roots.
    idf: Array
    term_marks: Array  # The marks of all of a word's entries.
    table: Array  # A row for each form: the scale of each view, and then the TRAITS.


class Odds(NamedTuple):
    """The log-likelihood ratios of roots, which are the last of the terms."""

    found: Array  # Of each root that a text has.
    none_found: Array  # Of each form, if a text has none of its roots.


@helper
def _marks_in(spellings: Rows, form: int, term: int) -> int:
    marks = np.uint32(1)
    for at in range(np.uint64(spellings.indptr[form]), np.uint64(spellings.indptr[form + 1])):
        marks = spellings.data[at] if spellings.indices[at] == term else marks
    return marks


@kernel
def weigh_forms(
    terms: Rows, spellings: Rows, idf: Array, table: Array, term_marks: Array, rarest: Array
) -> None:
    """Fill zeros: two arrays of `Forms`, and each form's two `rarest` roots, or its one twice."""
    for form in range(len(table)):
        row, n_grams, first, second = table[form], 0, 0, 0
        highest, next_highest = np.float32(0), np.float32(0)
        for at in range(np.uint64(terms.indptr[form]), np.uint64(terms.indptr[form + 1])):
            prefetch(idf, terms.indices[min(at + np.uint64(32), np.uint64(len(terms.data) - 1))])
            term, view = np.int64(terms.indices[at]), terms.data[at]
            row[view] += idf[term]
            n_grams += view == GRAMS
            if view == WORDS:
                term_marks[term] |= _marks_in(spellings, form, term)
            elif view == ROOTS and idf[term] > highest:
                first, second, highest, next_highest = term, first, idf[term], highest
            elif view == ROOTS and idf[term] > next_highest:
                second, next_highest = term, idf[term]
        rarest[form, 0], rarest[form, 1] = first, second if next_highest else first
        row[_PHRASE], row[_MASS] = row[PAIRS] > 0, np.log1p(row[ROOTS])
        row[_LENGTH] = np.log1p(np.float32(n_grams))
        for view in range(N_VIEWS):
            row[view] = 1 / row[view] if row[view] else 0


@helper
def _offer_forms(forms: Forms, views: int, indptr: Array, sizes: Array, out: tuple) -> None:
    terms, (listed, values) = forms.terms, out
    for form in range(len(forms.table)):
        rarity = (
            np.float32(0.1) + forms.table[form, _MASS]
        )  # Of equal matches, the rarer says more.
        for at in range(np.uint64(terms.indptr[form]), np.uint64(terms.indptr[form + 1])):
            if views >> terms.data[at] & 1:
                term = np.uint32(terms.indices[at])
                value = forms.idf[term] * forms.table[form, terms.data[at]] * rarity
                start, stop = indptr[term], indptr[term + 1]
                if stop - start < _LONGEST_LIST:
                    values[start + sizes[term]], listed[start + sizes[term]] = value, form
                    sizes[term] += 1
                else:
                    own = values[start:stop], listed[start:stop]
                    sizes[term] = offer(own[0], own[1], np.int64(sizes[term]), value, form)


@routine
def list_forms(forms: Forms, views: int) -> tuple[Array, Array, Array]:
    """Return CSR arrays of the forms in which each term weighs most. `views` has a bit for each."""
    indptr, terms = np.zeros(len(forms.idf) + 1, OFFSET), forms.terms
    for at in range(len(terms.data)):
        indptr[np.uint32(terms.indices[at] + 1)] += views >> terms.data[at] & 1
    for term in range(len(forms.idf)):
        indptr[term + 1] = indptr[term] + min(indptr[term + 1], _LONGEST_LIST)
    out = np.empty(indptr[-1], INDEX), np.empty(indptr[-1], VALUE)
    _offer_forms(forms, views, indptr, np.zeros(len(forms.idf), np.uint8), out)
    return out[1], out[0], indptr


@routine
def propose_labels(
    texts: Terms, lists: tuple, owners: Array, nothing: Rows, zeros: Array, widths: tuple
) -> Array:
    """Return the labels whose words match best, and then those whose grams do."""
    n_texts, room = len(texts.indptr) - 1, len(texts.columns) + 1
    indptr, columns, values = (
        np.zeros(n_texts + 1, OFFSET),
        np.empty(room, INDEX),
        np.empty(room, VALUE),
    )
    labels = np.empty((n_texts, widths[0] + widths[1]), INDEX)
    for by_grams in range(2):
        size = 0
        for text in range(n_texts):
            for at in range(texts.indptr[text], texts.indptr[text + 1]):
                early, count = HALF_EARLY / (HALF_EARLY + texts.firsts[at]), texts.counts[at]
                often = 0.1 * np.log(count) if count > 1 and not by_grams else 0
                columns[size] = texts.columns[at]
                values[size] = 0.3 + early if by_grams else 1 + 0.3 * early + often
                size += (texts.keys[columns[size]] >> np.uint64(61) == GRAMS) == by_grams
            indptr[text + 1] = size
        queries = Rows(frozen(indptr), frozen(columns), frozen(values))
        forms = best_products(queries, lists[by_grams], nothing, zeros, widths[by_grams])[0]
        for text in range(n_texts):
            for at, form in enumerate(forms[text]):
                labels[text, by_grams * widths[0] + at] = owners[form] if form >= 0 else -1
    return labels


@helper
def _qualifier_found(forms: Forms, form: int, place_of: Array) -> float:
    roots, found, total = forms.qualifiers, np.float32(0), np.float32(0)
    for entry in range(np.uint64(roots.indptr[form]), np.uint64(roots.indptr[form + 1])):
        term = np.uint32(roots.indices[entry])
        found, total = found + min(place_of[term], 1) * forms.idf[term], total + forms.idf[term]
    return found / total


@helper
def _fetch_forms(forms: Forms, odds: Odds, labels: Array) -> None:
    for label in labels:
        prefetch(forms.first, label)
    for label in labels:
        prefetch(forms.terms.indptr, forms.first[label])
        prefetch(forms.spellings.indptr, forms.first[label])
        prefetch(odds.none_found, forms.first[label])
        prefetch(forms.table, forms.table.shape[1] * forms.first[label])
        prefetch(forms.table, forms.table.shape[1] * forms.first[label] + _LENGTH)


@helper
def _fetch_entries(forms: Forms, label: int) -> None:
    entry = forms.terms.indptr[forms.first[label]]
    for at in (entry + 0, entry + 16, entry + 32):
        prefetch(forms.terms.indices, at)
    prefetch(forms.terms.data, entry)


@helper
def _measure_form(
    forms: Forms,
    odds: Odds,
    form: int,
    place_of: Array,
    found: Array,
    measures: Array,
    marks: Array,
    sums: Array,
) -> tuple:
    """Sum a form's measures. Return its score and odds, and three shares of doubtful spelling.

    `measures` and `marks` are those of the text's terms, by their `place_of` less one.
    """
    terms, n_found = forms.terms, np.uint64(0)
    for entry in range(np.uint64(terms.indptr[form]), np.uint64(terms.indptr[form + 1])):
        found[min(n_found, np.uint64(len(found) - 1))] = entry
        n_found += np.uint64(place_of[np.uint32(terms.indices[entry])] != 0)
    for place in range(len(sums)):
        sums[place] = 0
    total, of_roots, respelt, rivalled, ordinary = 0.0, 0.0, 0.0, 0.0, 0.0
    for entry in found[:n_found]:
        term, view = np.uint32(terms.indices[entry]), terms.data[entry]
        weight = forms.idf[term] * forms.table[form, view]
        place = np.uint32(np.int64(place_of[term]) - 1)
        for measure in range(_N_MEASURES):
            sums[np.uint32(_N_MEASURES * view + measure)] += weight * measures[place, measure]
        total += (view != PAIRS) * weight * (1 + measures[place, 1] / 8)
        if view in (WORDS, ROOTS):
            own, theirs = _marks_in(forms.spellings, form, term), marks[place]
            respelt += weight / 2 * _is_respelt(own, theirs)
            if view == WORDS and own & theirs & ACCENTS == 0:
                rivalled += weight * (forms.term_marks[term] & theirs & ACCENTS != 0)
            if view == ROOTS:
                ordinary += weight * _is_ordinary(own, theirs)
                of_roots += odds.found[np.uint32(term + len(odds.found) - len(forms.idf))]
    is_phrase = sums[_N_MEASURES * PAIRS] > 0.999  # The whole one, as in "dna sequencing".
    return total, of_roots, respelt, rivalled, 0.0 if is_phrase else ordinary


@helper
def _measure_label(
    forms: Forms,
    odds: Odds,
    label: int,
    text: tuple[Array, Array, Array, Array],
    sums: Array,
    out: Array,
    pair: int,
) -> None:
    """Write the signals of the label's form that the text matches best.

    A doubtful spelling shrinks the measures, since a learner may never have seen one.
    """
    best, others, place_of = -1.0, len(sums), text[0]
    for form in range(forms.first[label], forms.first[label + 1]):
        total, of_roots, respelt, rivalled, ordinary = _measure_form(forms, odds, form, *text, sums)
        as_meant = 1 - _UNCAPITALISED_LOSS * ordinary
        left = as_meant * (1 - _RESPELT_LOSS * (respelt + rivalled))
        if total * left > best:
            best = total * left
            for place in range(len(sums)):  # A respelt name is still a whole match.
                out[place, pair] = sums[place] * (
                    as_meant if place == _N_MEASURES * ROOTS else left
                )
            out[others, pair], out[others + 1, pair] = rivalled, ordinary
            is_qualified = forms.table[form, QUALIFIED]
            out[others + 2, pair] = _qualifier_found(forms, form, place_of) if is_qualified else 0
            out[others + 3, pair] = odds.none_found[form] + left * of_roots
            for trait in range(len(TRAITS)):
                out[others + 4 + trait, pair] = forms.table[form, N_VIEWS + trait]


@routine
def measure_forms(
    texts: Terms, forms: Forms, odds: Odds, pairs: Pairs, zeros: Array, out: Array
) -> None:
    """Write each pair's measures, OTHERS and TRAITS. The `zeros` cover the terms."""
    sums, found = (
        np.empty(N_VIEWS * _N_MEASURES, VALUE),
        np.empty(len(texts.columns) + 1, np.uint64),
    )
    measures = np.empty((len(texts.columns), _N_MEASURES), VALUE)
    for row in range(len(pairs.indptr) - 1):
        start, stop = texts.indptr[row], texts.indptr[row + 1]
        labels = pairs.labels[pairs.indptr[row] : pairs.indptr[row + 1]]
        _fetch_forms(forms, odds, labels)
        for place in range(stop - start):
            count, zeros[texts.columns[start + place]] = texts.counts[start + place], 1 + place
            measures[place, 0], measures[place, 2] = 1, np.log(count) if count > 1 else 0
            measures[place, 1] = HALF_EARLY / (HALF_EARLY + texts.firsts[start + place])
        text = zeros, found, measures, texts.marks[start:stop]
        for at, label in enumerate(labels):
            _fetch_entries(forms, labels[min(at + 3, len(labels) - 1)])
            _measure_label(forms, odds, label, text, sums, out, pairs.indptr[row] + at)
        for at in range(start, stop):
            zeros[texts.columns[at]] = 0


@kernel
def count_matches(
    texts: Rows, by_rarest_root: Rows, roots: Rows, spellings: Rows, first_form: Array,
    owners: Array, first_root: int, labels: Rows, weights: Array, term_seen: Array,
    label_seen: Array, by_label: Array, by_root: Array,
) -> None:  # fmt: skip
    """Add rows to the counts of whole matches, and of the roots that a label's rows hold.

    `by_label` counts the rows that hold all the roots of some form of a label, and those of them
    that have the label. `by_root` counts a root's labels in the rows, and those with the root in
    the text. The two `seen` arrays start at -1, and hold each term's last entry and each label's
    last row with a match. The values of `by_rarest_root` are the forms' next rarest roots.
    """
    starts, terms, marks = texts
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            term_seen[terms[at]] = at
        for entry in range(starts[row], starts[row + 1]):
            term = terms[entry]
            prefetch(by_rarest_root.indptr, terms[min(entry + 8, len(terms) - 1)])
            for listed in range(by_rarest_root.indptr[term], by_rarest_root.indptr[term + 1]):
                if term_seen[np.uint32(by_rarest_root.data[listed])] < starts[row]:
                    continue
                form = by_rarest_root.indices[listed]
                label, whole = owners[form], True
                for at in range(roots.indptr[form], roots.indptr[form + 1]):
                    seen = term_seen[roots.indices[at]]
                    own = _marks_in(spellings, form, first_root + roots.indices[at])
                    if seen < starts[row] or _is_ordinary(own, marks[seen]):
                        whole = False
                        break
                if whole and label_seen[label] != row:
                    label_seen[label] = row
                    by_label[0, label] += weights[row]
        for entry in range(labels.indptr[row], labels.indptr[row + 1]):
            label = labels.indices[entry]
            by_label[1, label] += weights[row] * (label_seen[label] == row)
            for at in range(roots.indptr[first_form[label]], roots.indptr[first_form[label + 1]]):
                by_root[0, roots.indices[at]] += weights[row]
                by_root[1, roots.indices[at]] += weights[row] * (
                    term_seen[roots.indices[at]] >= starts[row]
                )
