"""Metrics that are a utility of each label's confusion counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.labels import in_column_order
from skxmlc.metrics._comparison import Comparison, compare
from skxmlc.metrics._docs import documented
from skxmlc.utilities import Utility, as_utility


@dataclass(frozen=True)
class LabelConfusion:
    """Each label's (weighted) counts.

    Attributes
    ----------
    classes, true_positives, predicted_positives, real_positives : ndarray of shape (n_labels,)
    n_rows : float
    """

    classes: Array
    true_positives: Array
    predicted_positives: Array
    real_positives: Array
    n_rows: float


def label_confusion_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> LabelConfusion:
    """Count each label's true, predicted and real positives.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import label_confusion_at_k
    >>> label_confusion_at_k([["a", "b"], ["b"]], [["a"], ["a"]], k=1).true_positives.tolist()
    [1.0, 0.0]
    """
    seen = compare(y_true, y_pred, k, labels, sample_weight)
    tp, pp, cp, n_rows = seen.counts()
    kept = seen.counted
    return LabelConfusion(seen.vocabulary.ids[kept], tp[kept], pp[kept], cp[kept], n_rows)


def on_counted_labels(utility: Utility, seen: Comparison) -> Utility:
    """Extend its per-label arrays to labels first seen here, and cut them to `labels=`."""
    terms = []
    for term in map(dict, utility._terms):
        for name, unseen in ("label_weights", np.max), ("propensities", np.min):
            if name in term:
                term[name] = seen.per_label(term[name], name, unseen)[seen.counted]
        if isinstance(term.get("gains"), dict):
            term["gains"] = in_column_order(term["gains"], seen.vocabulary, "gains")[seen.counted]
        elif "gains" in term and term["gains"].size > 4:
            by_outcome = [seen.per_label(column, "gains", np.mean) for column in term["gains"].T]
            term["gains"] = np.column_stack(by_outcome)[seen.counted]
        terms.append(term)
    return Utility._of_terms(terms)


@documented(
    0.444,
    ', utility="macro_f1"',
    """
    utility : str, callable or Utility
        What to compute; see :class:`skxmlc.Utility`.
    """,
)
def utility_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    utility: Any,
    k: int | None = 5,
    labels: Any = None,
    sample_weight: Any = None,
) -> float:
    """Any utility of the confusion counts: a mixture, a gain matrix or your own function."""
    seen = compare(y_true, y_pred, k, labels, sample_weight)
    *counts, n_rows = seen.counts()
    tp, pp, cp = (np.asarray(count)[seen.counted] for count in counts)
    return on_counted_labels(as_utility(utility), seen)(tp, pp, cp, n_rows, k=seen.k)


@documented(
    0.556,
    ", beta=2",
    """
    beta : float, default=1.0
        How many times more recall matters than precision.
    """,
)
def macro_fbeta_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    k: int | None = 5,
    labels: Any = None,
    sample_weight: Any = None,
) -> float:
    """The mean over labels of the F-beta score."""
    utility = Utility("macro_fbeta", beta=beta)
    return utility_at_k(
        y_true, y_pred, utility=utility, k=k, labels=labels, sample_weight=sample_weight
    )


def _named(name: str, y_true: Any, y_pred: Any, k: int | None, labels: Any, weights: Any) -> float:
    return utility_at_k(y_true, y_pred, utility=name, k=k, labels=labels, sample_weight=weights)


@documented(0.333)
def macro_precision_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of the share of a label's predictions that are true."""
    return _named("macro_precision", y_true, y_pred, k, labels, sample_weight)


@documented(0.667)
def macro_recall_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of the share of a label's positives that are predicted."""
    return _named("macro_recall", y_true, y_pred, k, labels, sample_weight)


@documented(0.444)
def macro_f1_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of the F1 score; 0 for a label never true and never predicted."""
    return _named("macro_f1", y_true, y_pred, k, labels, sample_weight)


@documented(0.333)
def macro_jaccard_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of true positives over rows that are true or predicted."""
    return _named("macro_jaccard", y_true, y_pred, k, labels, sample_weight)


@documented(0.5)
def macro_balanced_accuracy_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of the arithmetic mean of recall and specificity."""
    return _named("macro_balanced_accuracy", y_true, y_pred, k, labels, sample_weight)


@documented(0.0)
def macro_gmean_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of the geometric mean of recall and specificity."""
    return _named("macro_gmean", y_true, y_pred, k, labels, sample_weight)


@documented(0.0)
def macro_hmean_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean over labels of the harmonic mean of recall and specificity."""
    return _named("macro_hmean", y_true, y_pred, k, labels, sample_weight)


@documented(0.667)
def coverage_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The share of labels that are predicted correctly at least once."""
    return _named("coverage", y_true, y_pred, k, labels, sample_weight)


@documented(0.571)
def micro_f1_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The F1 score of the counts summed over labels."""
    return _named("micro_f1", y_true, y_pred, k, labels, sample_weight)


@documented(0.4)
def micro_jaccard_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The Jaccard score of the counts summed over labels."""
    return _named("micro_jaccard", y_true, y_pred, k, labels, sample_weight)


@documented(0.5)
def hamming_score_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The share of all (row, label) pairs that are decided correctly."""
    return _named("hamming", y_true, y_pred, k, labels, sample_weight)
