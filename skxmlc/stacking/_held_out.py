"""What a learner over other estimators' scores may know of the rows that they have not seen."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.messages import warn
from skxmlc._core.sparse import column_sums, look_up, rows_of
from skxmlc.adapter import Source
from skxmlc.labels import Target, per_label

LEAST_OF_EACH = 50  # True and false candidates, without which nothing can be learnt.


class Truth(NamedTuple):
    """The labels of held-out rows, and each label's count in the rows that the sources saw."""

    indicator: Csr
    weights: Array
    counts: Array

    def take(self, rows: Any) -> "Truth":
        return self._replace(indicator=self.indicator[rows], weights=self.weights[rows])

    def hits(self, pairs: Csr) -> Array:
        return look_up(rows_of(self.indicator), pairs.indptr, pairs.indices).astype(np.float64)

    def counts_at(self, pairs: Csr) -> Array:
        return self.counts[pairs.indices]


def truth_of(
    target: Target, weights: Array | None, split: tuple[Array, Array], fixed: bool,
    known_counts: Array | None,
) -> Truth:  # fmt: skip
    """Sources that are `fixed` may have `known_counts`. Else the split's first rows are counted."""
    (train, test), indicator, counts = split, target.indicator, known_counts
    weights = np.ones(indicator.shape[0]) if weights is None else weights
    if counts is None:
        counts = column_sums(indicator[train], weights[train])
        if fixed:  # A new row will be judged by the counts of all rows.
            counts *= indicator.shape[0] / max(len(train), 1)
    return Truth(indicator[test], weights[test], counts)


def counting_splits(shuffled: Array, most: int, n_folds: int) -> list[tuple[Array, Array]]:
    """Cut the first `most` rows into folds, each with the other rows, whose labels are counted.

    This is for fixed sources whose training counts are unknown. A count would give a row's labels
    away if it included the row, and also if it left out only that row: of equally frequent labels,
    the true ones would then have the lower count.
    """
    tests = np.array_split(shuffled[:most], n_folds)
    return [(np.setdiff1d(shuffled, test), np.sort(test)) for test in tests if len(test)]


def read_label_counts(label_counts: Any, target: Target, fixed: bool) -> tuple[Array, float]:
    """Return a user's training counts, and the number of rows that they imply."""
    if not fixed:
        raise ValueError(
            "label_counts is for a frozen or precomputed base; others are counted in y."
        )
    counts = per_label(label_counts, target.vocabulary, "label_counts", missing=0).copy()
    if counts.min() < 0:
        raise ValueError("label_counts may not be negative.")
    # The training rows are not known, but their mean number of labels should be that of y.
    labels_per_row = target.indicator.nnz / target.indicator.shape[0]
    return counts, max(counts.sum() / (labels_per_row or 1), counts.max(), 1)


def refuse_cv_if_fixed(fixed: bool, cv: Any) -> None:
    if fixed and cv is not None:
        raise ValueError(
            f"cv={cv!r:.40} cannot be used with a frozen or precomputed base, which is never "
            "refitted. Leave cv unset, and give fit rows that the base has not seen."
        )


def warn_of_training_rows(source: Source, X: Any, owner: Any) -> None:
    if source.was_trained_on(X):
        warn(
            f"{type(owner).__name__} was given the rows that its frozen base was trained on. "
            "Their probabilities are too sure, and the result will be poor: use held-out rows."
        )


def warn_of_too_little_data(instead: str) -> None:
    warn(
        f"Too little data to calibrate: the held-out rows need {LEAST_OF_EACH} true and as many "
        f"false candidates. {instead} Add rows, or set cv to hold out more of them."
    )
