"""The source that asks whether any one term of a row is telling of a label.

A label often rests on one phrase of a long text, which a weighted sum drowns among the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, OFFSET, VALUE, Array, Csr, borrow_zeros, readonly
from skxmlc._core.jit import helper, kernel, routine
from skxmlc._core.lanes import prefetch
from skxmlc._core.messages import count_of
from skxmlc._core.pairs import Pairs, write_share_of_best
from skxmlc._core.parallel import run_on_threads
from skxmlc._core.saving import Versioned, check_saved_array, derived
from skxmlc._core.select import offer, padded_to_csr
from skxmlc._core.sparse import (
    Rows,
    as_csr,
    blocks,
    is_canonical,
    make_csr,
    row_ids,
    row_lengths,
    rows_of,
    stack_rows,
    stored_rows,
)
from skxmlc.labels import LabelVocabulary, Target, succession_of
from skxmlc.stacking._pairs import Scorer
from skxmlc.stacking._products import NOTHING, Lists, as_lists, best_products

_MOST_TERMS, _LEAST_TERMS, _ALL_TERMS = 40, 6, 800_000  # Of a label, and of all together.
_MOST_ROWS = 200  # Of a label. More would show no better which terms it has.
_ROWS_FOR_REPEATS = 5000  # From here on, a term of one row is not worth its memory.
_N_PROPOSALS, _FOR_FEW_ROWS = 20, 80  # With few rows, the other sources miss more.
_LABELS_A_TASK = 128
_PASSAGE = 12  # Evidence fades over so many words.
_OF_TERMS = ("best", "second", "precision", "recall", "sum", "own", "passage")


@helper
def _f1(together: Any, of_term: Any, of_label: Any) -> Any:
    """Return the F1 of a term as the label's only classifier, shrunk where the counts are small."""
    return 2 * (together - 0.5) / (of_term + of_label + 1)


@kernel
def _add_rows(matrix: Rows, rows: Array, weights: Array, of_terms: Array) -> None:
    for place, row in enumerate(rows):
        for at in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            of_terms[np.uint32(matrix.indices[at])] += weights[place]


@kernel
def _choose_terms(
    labels: Rows, rows: Rows, earlier: Rows, of_terms: Array, of_labels: Array, limits: tuple,
    counts: Array, touched: Array, scores: Array, terms: Array, together: Array,
) -> None:  # fmt: skip
    """Write each label's best terms, and in how many of its rows they are.

    `labels` lists each label's rows with their weights, and `earlier` its terms before these rows.
    `counts` is zero, with a number for each term.
    """
    n_rows, least_rows = limits
    for label in range(len(terms)):
        n_touched, start, stop = np.uint64(0), labels.indptr[label], labels.indptr[label + 1]
        for at in range(earlier.indptr[label], earlier.indptr[label + 1]):
            counts[earlier.indices[at]], touched[n_touched] = earlier.data[at], earlier.indices[at]
            n_touched += np.uint64(1)
        step = (stop - start - 1) // _MOST_ROWS + 1 if stop > start else 1
        for entry in range(start, stop, step):
            row, weight = (
                labels.indices[entry],
                labels.data[entry] * np.float32(min(step, stop - entry)),
            )
            coming = rows.indptr[labels.indices[min(entry + step, len(labels.indices) - 1)]]
            for at in range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])):
                term = np.uint32(rows.indices[at])
                prefetch(rows.indices, coming + np.int64(at) - rows.indptr[row])
                touched[n_touched] = term
                n_touched += np.uint64(counts[term] == 0)
                counts[term] += weight
        size, n_often, by_chance = 0, np.uint64(0), 3 * of_labels[label] / n_rows
        least = 0.5 + 0.02 * (of_labels[label] + 2)  # With fewer rows, no term has an F1 of 0.04.
        for place in range(n_touched):
            term = np.uint32(touched[place])
            touched[n_often] = term
            is_often = counts[term] > least
            n_often, counts[term] = n_often + np.uint64(is_often), counts[term] * is_often
        for place in range(n_often):
            term = np.uint32(touched[place])
            prefetch(of_terms, touched[min(place + np.uint64(8), n_often - np.uint64(1))])
            if of_terms[term] >= least_rows:
                both = min(counts[term], of_terms[term])
                f1 = _f1(both, of_terms[term], of_labels[label])
                if f1 > 0.4 or (f1 > 0.04 and both > by_chance * (of_terms[term] + 1.5)):
                    size = offer(scores, terms[label], size, f1, int(term))
        for place in range(terms.shape[1]):
            kept = terms[label, place] if place < size else np.int32(-1)
            terms[label, place] = kept
            together[label, place] = min(counts[kept], of_terms[kept]) if place < size else 0
        for place in range(n_often):
            counts[touched[place]] = 0


@helper
def _scan(
    rows: Rows, lists: Rows, of_terms: Array, of_labels: Array, best_of_terms: Array, pairs: Pairs,
    place_of: Array, passages: Array, out: Array,
) -> None:  # fmt: skip
    """Write the `_OF_TERMS` of each pair. The values of `rows` are ascending positions in a text.

    "own" prefers terms that tell of no other label better. "passage" sums terms that lie close.
    `place_of` is zero, with a number for each label.
    """
    for row in range(len(pairs.indptr) - 1):
        start, stop = pairs.indptr[row], pairs.indptr[row + 1]
        for pair in range(start, stop):
            place_of[pairs.labels[pair]], passages[0, pair], passages[1, pair] = (
                1 + pair - start,
                0,
                0,
            )
            for signal in range(len(out)):
                out[signal, pair] = 0
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            prefetch(of_terms, rows.indices[entry])
            prefetch(best_of_terms, rows.indices[entry])
            prefetch(lists.data, lists.indptr[rows.indices[entry]])
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            term, position = rows.indices[entry], np.float32(rows.data[entry])
            for at in range(lists.indptr[term], lists.indptr[term + 1]):
                label, both = np.uint32(lists.indices[at]), lists.data[at]
                if not place_of[label]:
                    continue
                pair, f1 = (
                    start + int(place_of[label]) - 1,
                    _f1(both, of_terms[term], of_labels[label]),
                )
                out[1, pair] = max(out[1, pair], min(f1, out[0, pair]))
                if f1 > out[0, pair]:
                    out[0, pair], out[3, pair] = f1, both / (of_labels[label] + 1)
                out[2, pair] = max(out[2, pair], both / (of_terms[term] + 1.5))
                out[4, pair] += f1 * f1
                out[5, pair] = max(out[5, pair], f1 * (f1 / best_of_terms[term]) ** 2)
                fading = _PASSAGE / (
                    _PASSAGE + max(position - passages[1, pair], 0) ** 2 / _PASSAGE
                )
                passages[0, pair], passages[1, pair] = (
                    passages[0, pair] * fading + f1 * f1,
                    position,
                )
                out[6, pair] = max(out[6, pair], passages[0, pair])
        for pair in range(start, stop):
            place_of[pairs.labels[pair]] = 0
            if out[0, pair]:
                out[4, pair], out[6, pair] = (
                    np.log(1 + 5 * out[4, pair]),
                    np.log(1 + 5 * out[6, pair]),
                )


@routine
def _describe(
    rows: Rows, lists: Rows, of_terms: Array, of_labels: Array, best_of_terms: Array, pairs: Pairs,
    zeros: Array, out: Array,
) -> Array:  # fmt: skip
    passages, chances = np.empty((2, out.shape[1]), VALUE), np.empty(out.shape[1], VALUE)
    _scan(rows, lists, of_terms, of_labels, best_of_terms, pairs, zeros, passages, out[1:-1])
    write_share_of_best(out[1], pairs, out[-1])
    for pair, best in enumerate(out[1]):
        out[0, pair], chances[pair] = np.log(best + np.float32(0.01)), min(best, 1)
    return chances


class TellingTerms(Scorer, Versioned):
    """Keep each label's terms that, taken alone as its classifier, have the best F1.

    A term is a column in which a row has a value. If most columns have one, it is a value in its
    column's highest or lowest fifth.
    """

    _signals = ("logit", *_OF_TERMS, "best_rel")
    _takes_labels = False
    _lists: Csr  # For each term, in how many rows it was together with each label that keeps it.
    _of_terms: Array  # Each one's number of rows.

    def __init__(self, n_rows: int, n_jobs: int | None = None) -> None:
        """`n_rows` is the size of the whole training set, so that a fold keeps the same terms."""
        self.least_rows, self.n_jobs = 1.5 if n_rows >= _ROWS_FOR_REPEATS else 0.0, n_jobs

    def _learn(self, X: Any, target: Target, weights: Array | None) -> None:
        self.n_features_in_, self._bounds = X.shape[1], None
        sample = X[:: -(-X.shape[0] // 5000)]
        if (sample != 0).sum() > 0.5 * sample.shape[0] * sample.shape[1]:
            sample = sample.toarray() if sp.issparse(sample) else sample
            self._bounds = np.quantile(sample, [0.2, 0.8], axis=0)
        self._start(self._n_terms(), target, weights)
        self._count(rows_of(self._terms_in(X)), target.indicator, weights, np.arange(X.shape[0]))

    def _start(self, n_terms: int, target: Target, weights: Array | None) -> None:
        self._remember_labels(target, weights)
        self._lists = sp.csr_array((n_terms, len(self.classes_)), dtype=VALUE)
        self._of_terms = np.zeros(n_terms, VALUE)

    def _learn_more(self, X: Any, target: Target, weights: Array | None) -> None:
        self._count_more(target, weights)
        self._count(rows_of(self._terms_in(X)), target.indicator, weights, np.arange(X.shape[0]))

    def _terms_in(self, X: Any) -> Csr:
        if self._bounds is not None:
            X = X.toarray() if sp.issparse(X) else X
            X = np.hstack([self._bounds[0] > X, self._bounds[1] < X])
        return X if sp.issparse(X) else as_csr(X, "X")

    def _count(self, terms: Rows, labels: Csr, weights: Array | None, rows: Array) -> None:
        """Add these `rows` of the terms.

        A term that a label had not kept counts as having been in none of its earlier rows.
        """
        weights = np.ones(len(rows)) if weights is None else weights
        by_label, earlier = labels.T.tocsr(), self._lists.T.tocsr()
        by_label.data = weights[by_label.indices].astype(VALUE)
        by_label.eliminate_zeros()
        in_use = np.flatnonzero(row_lengths(by_label) + row_lengths(earlier))
        by_label, earlier = by_label[in_use], earlier[in_use]
        given = (
            rows_of(by_label)._replace(indices=readonly(rows[by_label.indices], INDEX)),
            rows_of(earlier),
        )
        of_labels, n_terms = readonly(self.label_counts_[in_use], VALUE), earlier.shape[1]
        width = int(
            np.clip(
                _ALL_TERMS // (np.count_nonzero(self.label_counts_) or 1), _LEAST_TERMS, _MOST_TERMS
            )
        )
        of_terms, limits = self._of_terms.copy(), (self.n_samples_fit_, self.least_rows)
        _add_rows(terms, readonly(rows, OFFSET), readonly(weights, np.float64), of_terms)
        self._of_terms = readonly(of_terms)

        def choose(part: slice) -> Csr:
            own, before = (
                one._replace(indptr=one.indptr[part.start : part.stop + 1]) for one in given
            )
            shape = part.stop - part.start, width
            work = borrow_zeros(n_terms), np.empty(n_terms + 1, INDEX), np.empty(width)
            out = np.empty(shape, INDEX), np.empty(shape, VALUE)
            _choose_terms(own, terms, before, self._of_terms, of_labels[part], limits, *work, *out)
            return padded_to_csr(*out, n_terms)

        if len(in_use):
            tasks = zip(blocks(len(in_use), max(_LABELS_A_TASK, len(in_use) // 64)))
            lists = stack_rows(list(run_on_threads(choose, tasks, self.n_jobs))).T.tocsr()
            self._lists = make_csr(lists.data, in_use[lists.indices], lists.indptr, labels.shape[1])

    def _grow_labels(self, vocabulary: LabelVocabulary) -> None:
        """Give a successor the terms of the labels that it replaces."""
        lists, succession = self._lists, succession_of(vocabulary)
        columns = lists.indices if succession is None else succession.successors[lists.indices]
        self._lists = make_csr(lists.data, columns, lists.indptr, len(vocabulary))
        if succession is not None:
            self._lists = merged = as_csr(self._lists, "The terms").copy()
            merged.data = np.minimum(merged.data, self._of_terms[row_ids(merged)])
        super()._grow_labels(vocabulary)

    @derived("_lists", "_of_terms", "label_counts_")
    def _arrays(self) -> tuple[Lists, tuple]:
        """Return the lists with the cubes of their F1, and what `_scan` takes of the model."""
        lists, terms = stored_rows(self._lists), row_ids(self._lists)
        of_terms, of_labels = readonly(self._of_terms), readonly(self.label_counts_, VALUE)
        f1, best = (
            _f1(lists.data, of_terms[terms], of_labels[lists.indices]),
            np.zeros(len(of_terms), VALUE),
        )
        np.maximum.at(best, terms, f1)
        cubes = make_csr(f1**3, lists.indices, lists.indptr, len(of_labels))
        return as_lists(cubes), (lists, of_terms, of_labels, best)

    def _placed_terms(self, X: Any) -> Rows:
        """Return each row's terms, with their positions as values. Features have none."""
        terms = rows_of(self._terms_in(X))
        return terms._replace(data=readonly(np.zeros(terms.data.size, INDEX)))

    def _propose(self, X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        terms = self._placed_terms(X)
        width = n_proposals or (_N_PROPOSALS if self.least_rows else _FOR_FEW_ROWS)
        present, (cubes, model) = Rows(*terms[:2], NOTHING.data), self._arrays()
        zeros = borrow_zeros(self.classes_.size)
        return best_products(present, cubes, NOTHING, zeros, int(width))[0], (terms, *model)

    def _describe(self, found: tuple, pairs: Pairs, out: Array) -> Array:
        return _describe(*found, pairs, borrow_zeros(self.classes_.size), out)

    def _name_terms(self, X: Any, names: Any) -> Callable[[int], str]:
        names = [f"x{column}" for column in range(self.n_features_in_)] if names is None else names
        if self._bounds is None:
            return lambda term: str(names[term])
        return lambda term: f"a {('low', 'high')[term // len(names)]} {names[term % len(names)]}"

    def _explain(
        self, X: Any, rows: Array, columns: Array, names: Any, *_: Any
    ) -> list[dict[str, Any]]:
        """Tell of each pair's best term."""
        found, name_of, told = self._placed_terms(X), self._name_terms(X, names), []
        for row, label in zip(rows, columns, strict=True):
            terms = found.indices[found.indptr[row] : found.indptr[row + 1]]
            together, of_terms = (
                self._lists[terms][:, [label]].toarray()[:, 0],
                self._of_terms[terms],
            )
            reasons = []
            if together.any():
                best = _f1(together, of_terms, self.label_counts_[label]).argmax()
                counts = (
                    f"{together[best]:,.0f} of {count_of(round(of_terms[best]), 'training row')}"
                )
                reasons = [f"{counts} with {name_of(terms[best])} had it"]
            told.append({"reasons": reasons})
        return told

    def _check_loaded(self) -> None:
        is_canonical(self._lists, "The saved terms")
        check_saved_array(self._of_terms, "the terms' counts", VALUE, (self._n_terms(),))
        if self._lists.shape != (self._n_terms(), len(self.classes_)):
            raise ValueError("its parts differ in size")

    def _n_terms(self) -> int:
        return self.n_features_in_ if self._bounds is None else self._bounds.size
