"""The held-out rows on which a precision is promised, and how an update adds to them."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import make_csr, stack_rows
from skxmlc.adapter import Source
from skxmlc.labels import Target, take_rows
from skxmlc.model_selection import Training, join_held_out

_N_FOLDS = 5
_ENOUGH_ROWS, _MOST_ROWS = 5000, 30_000
_LEAST_KEPT = 0.02  # A stack's lower probabilities add next to nothing that could be accepted.


class Evidence(NamedTuple):
    """Scores of rows that their model had not seen, oldest first, with their truth and weights."""

    scores: Csr
    truth: Csr
    weights: Array

    def then(self, later: "Evidence") -> "Evidence":
        """Return all of the later rows, after as many of the last of these as make enough."""
        start, width = (
            max(len(self.weights) + len(later.weights) - _ENOUGH_ROWS, 0),
            later.truth.shape[1],
        )
        scores, truth = (make_csr(m.data, m.indices, m.indptr, width)[start:] for m in self[:2])
        return Evidence(
            stack_rows([scores, _likely(later.scores)]),
            stack_rows([truth, later.truth]),
            np.append(self.weights[start:], later.weights),
        )

    def to_keep(self) -> tuple[Csr, Csr, Array]:
        """Return what a later update needs of them."""
        scores, truth, weights = (part[-_ENOUGH_ROWS:] for part in self)
        return _likely(scores), truth, np.array(weights)


def _likely(scores: Csr) -> Csr:
    return keep_entries(scores, scores.data >= _LEAST_KEPT)


def enough_folds(training: Training) -> list[Any]:
    """Return the splits that hold out as few fifths of the rows as make enough."""
    n_held = min(-(-_N_FOLDS * _ENOUGH_ROWS // training.n_rows), _N_FOLDS)
    return training.splits(None, _N_FOLDS, n_held, _MOST_ROWS) or training.splits(_N_FOLDS)


def score_update(
    base: Source, X: Any, target: Target, weights: Array | None, n_candidates: int | None
) -> Evidence:
    """Score each half of an update's rows by a copy of the base that has learnt the other half."""
    n_rows, parts = target.indicator.shape[0], []
    every = np.ones(n_rows) if weights is None else weights
    order = np.random.default_rng(0).permutation(np.flatnonzero(every))
    halves = np.array_split(order, 2)
    for held, taught in halves, halves[::-1]:
        if not len(held):
            continue
        copy = base.under(target.vocabulary)
        if len(taught):
            given = None if weights is None else weights[taught]
            copy = base.partial_fit(take_rows(X, taught), target.take(taught), given)
        rows = Training([copy], {"X": take_rows(X, held)}, target.take(held), every[held])
        fold = rows.whole(copy, np.zeros(len(target.vocabulary)))
        parts.append(fold.beside(fold.sources[0].candidates(fold.views["X"], n_candidates)))
    return Evidence(*join_held_out(parts)[:3])
