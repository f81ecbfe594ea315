"""Put the truth and a prediction on the same columns, and find the hits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skxmlc._core.checks import check_k, check_per_label, check_row_weights
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import column_sums, look_up, row_ids, rows_of
from skxmlc.labels._encoding import (
    check_classes,
    columns_of,
    move_columns,
    name_array,
    some,
)
from skxmlc.labels._target import Target, goes_by_position, read_target
from skxmlc.metrics._predictions import Predicted, read_prediction


@dataclass(frozen=True)
class Comparison:
    """`rows`, `ranks`, `columns` and `hits` have one element for each predicted label."""

    truth: Csr
    classes: Array
    n_declared: int  # The first columns are the model's; the rest were first seen here.
    counted: Array  # By label: whether it is in the set that `labels=` fixed.
    weights: Array  # By row.
    k: int | None
    ordered: bool
    rows: Array
    ranks: Array
    columns: Array
    hits: Array

    def per_row(self, values: Array) -> Array:
        """Sum a value of each predicted label by row, over the labels that count."""
        return np.bincount(self.rows, values * self.counted[self.columns], len(self.weights))

    def positives_per_row(self) -> Array:
        return np.bincount(row_ids(self.truth), self.counted[self.truth.indices], len(self.weights))

    def mean(self, per_row: Array) -> float:
        return float(np.average(per_row, weights=self.weights))

    def counts(self) -> tuple[Array, Array, Array, float]:
        """Return every label's tp, pp and cp, and the number of rows; all weighted."""
        weights, n_labels = self.weights[self.rows], len(self.classes)
        tp = np.bincount(self.columns, weights * self.hits, n_labels).astype(np.float64)
        pp = np.bincount(self.columns, weights, n_labels).astype(np.float64)
        return tp, pp, column_sums(self.truth, self.weights), float(self.weights.sum())

    def per_label(self, values: Any, name: str, unseen: Any) -> Array:
        """Read one number a label; labels first seen here get `unseen(values)`."""
        if np.ndim(values) == 1 and len(values) == self.n_declared:
            values = check_per_label(values, self.n_declared, name)
            return np.append(values, np.full(len(self.classes) - len(values), unseen(values)))
        return check_per_label(values, len(self.classes), name)


def compare(
    y_true: Any, y_pred: Any, k: Any, labels: Any, sample_weight: Any, *, ordered: bool = False
) -> Comparison:
    k, target = check_k(k), read_target(y_true, "y_true")
    predicted = read_prediction(y_pred, target, k)
    lengths = np.diff(predicted.indptr)
    n_rows = target.indicator.shape[0]
    if len(lengths) != n_rows or not n_rows:
        raise ValueError(
            f"y_true has {n_rows} rows and y_pred has {len(lengths)}; give the same rows."
        )
    _check_order(predicted, lengths, k, ordered)
    classes, n_declared, true_columns, columns = _join_classes(target, predicted)
    listed = None if labels is None or isinstance(labels, str) else check_classes(labels)
    if listed is not None:
        classes = _append_listed(classes, listed, target.has_names or predicted.declared)
    truth = move_columns(target.indicator, true_columns, len(classes))
    rows = np.repeat(np.arange(n_rows), lengths)
    weights = check_row_weights(sample_weight, n_rows)
    return Comparison(
        truth=truth,
        classes=classes,
        n_declared=n_declared,
        counted=_counted(labels, listed, classes, truth),
        weights=np.ones(n_rows) if weights is None else weights,
        k=k,
        ordered=predicted.ordered,
        rows=rows,
        ranks=np.arange(len(rows)) - predicted.indptr[rows],
        columns=columns,
        hits=look_up(rows_of(truth), predicted.indptr, columns).astype(np.float64),
    )


def _check_order(predicted: Predicted, lengths: Array, k: int | None, needed: bool) -> None:
    if predicted.ordered:
        return
    remedy = "Pass a Ranking (see predict_ranking) or scores"
    if needed and lengths.max() > 1:
        raise ValueError(
            f"This metric depends on order, and y_pred holds unordered sets. {remedy}."
        )
    if k is not None and lengths.max() > k:
        raise ValueError(
            f"Row {lengths.argmax()} of y_pred has {lengths.max()} labels in no order, so its top "
            f"k={k} is undefined. {remedy}, or set k to match or to None."
        )


def _join_classes(target: Target, predicted: Predicted) -> tuple[Array, int, Array, Array]:
    """Return the joint classes, how many were declared, and where both sides' columns go."""
    ours, theirs = target.classes, predicted.classes
    same = np.arange(len(ours))
    if theirs is None:
        return ours, len(ours), same, predicted.columns
    if predicted.declared and goes_by_position(target, theirs, predicted.numbered):
        if len(theirs) != len(ours):
            raise ValueError(
                f"y_true has {len(ours)} labels and y_pred has {len(theirs)}, and one of them has "
                "only column numbers. Give both the same columns, or both names."
            )
        return ours if target.has_names else theirs, len(ours), same, predicted.columns
    first, second = (theirs, ours) if predicted.declared else (ours, theirs)
    new = second[columns_of(second, first) < 0]
    kinds = [{isinstance(name, str) for name in names.tolist()} for names in (first, second)]
    if len(new) and (not target.has_names or (all(kinds) and not kinds[0] & kinds[1])):
        raise ValueError(
            f"The labels of y_true and y_pred do not match: one has {some(first[:2])} and so on, "
            f"the other {some(new[:2])}. Use the same names, or the same columns, in both."
        )
    classes = name_array([*first, *new]) if len(new) else first
    return (
        classes,
        len(first),
        columns_of(ours, classes),
        columns_of(theirs, classes)[predicted.columns],
    )


def _append_listed(classes: Array, listed: Array, named: bool) -> Array:
    new = listed[columns_of(listed, classes) < 0]
    if len(new) and (not named or len(new) == len(listed)):
        raise ValueError(f"labels holds {some(new)}, which y_true and y_pred do not have.")
    return name_array([*classes, *new]) if len(new) else classes


def _counted(labels: Any, listed: Array | None, classes: Array, truth: Csr) -> Array:
    if listed is not None:
        counted = columns_of(classes, listed) >= 0
    elif labels is None or labels == "present":
        counted = np.bincount(truth.indices, minlength=len(classes)) >= (labels == "present")
    else:
        raise ValueError(f"labels must be None, 'present' or a sequence of labels, not {labels!r}.")
    if not counted.any():
        raise ValueError("There is no label to average over.")
    return counted
