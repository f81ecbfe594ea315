"""Metrics that are a function of each label's confusion counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.labels import in_column_order
from skxmlc.metrics._measures import Comparison, Measure, OverLabels, metric, on_predictions
from skxmlc.metrics._utility import Objective, Utility, as_utility


@dataclass(frozen=True)
class LabelConfusion:
    """Each label's confusion counts, weighted by the rows' weights.

    Attributes
    ----------
    classes : ndarray of shape (n_labels,)
        The id of each label.
    true_positives, predicted_positives, real_positives : ndarray of shape (n_labels,)
        The rows that were given the label rightly, that were given it, and that truly have it.
    n_rows : float
        The number of rows.
    """

    classes: Array
    true_positives: Array
    predicted_positives: Array
    real_positives: Array
    n_rows: float


@on_predictions
def label_confusion_at_k(comparison: Comparison) -> LabelConfusion:
    """Count each label's true, predicted and real positives.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import label_confusion_at_k
    >>> label_confusion_at_k([["a", "b"], ["b"]], [["a"], ["a"]], k=1).true_positives.tolist()
    [1.0, 0.0]
    """
    return LabelConfusion(comparison.vocabulary.ids[comparison.counted], *comparison.counts)


def objective_on(comparison: Comparison, utility: Any) -> Objective:
    """Fix a utility to the labels that count. Budgets by row enter it as their mean."""
    k, counted = comparison.k, comparison.counted

    def read(values: Any, name: str) -> Array:
        if name != "gains":
            return comparison.per_label(values, name)[counted]
        if isinstance(values, dict):
            return in_column_order(values, comparison.vocabulary, name)[counted]
        if values.size <= 4:  # The same for all labels.
            return values
        return np.column_stack([comparison.per_label(one, name) for one in values.T])[counted]

    k = (np.average(k, weights=comparison.weights) or 1) if np.ndim(k) else k
    return Objective(as_utility(utility), int(counted.sum()), k, read)


def _utility(comparison: Comparison, utility: Any, average: str | None = "macro") -> Measure:
    if average not in ("macro", None):
        raise ValueError(f"average must be 'macro' or None, not {average!r}.")
    objective = objective_on(comparison, utility)
    if average is None and not objective.is_macro:
        raise ValueError(f"average=None needs a mean over labels, which {utility!r} is not.")
    return OverLabels(comparison, objective.value if average else objective.label_values)


@metric
def utility_at_k(comparison: Comparison, *, utility: Any, average: str | None = "macro") -> Measure:
    """Return any utility of the confusion counts, such as a mixture or your own function.

    The parameters that are not listed here are those of :func:`precision_at_k`.

    Parameters
    ----------
    utility : str, callable or Utility
        What to compute; see :class:`skxmlc.Utility`.
    average : "macro" or None, default="macro"
        With None, the result is an array of each label's value. The utility must then be a mean
        over labels.

    Examples
    --------
    >>> from skxmlc.metrics import utility_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(utility_at_k(y_true, y_pred, k=2, utility="macro_f1"), 3)
    0.444
    """
    return _utility(comparison, utility, average)


@metric
def macro_fbeta_at_k(
    comparison: Comparison, *, beta: float = 1.0, average: str | None = "macro"
) -> Measure:
    """Return the F-beta score of each label, averaged over labels.

    The parameters that are not listed here are those of :func:`macro_f1_at_k`.

    Parameters
    ----------
    beta : float, default=1.0
        How many times more recall matters than precision.

    Examples
    --------
    >>> from skxmlc.metrics import macro_fbeta_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_fbeta_at_k(y_true, y_pred, k=2, beta=2), 3)
    0.556
    """
    return _utility(comparison, Utility("macro_fbeta", beta=beta), average)


@metric
def macro_precision_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the share of a label's predictions that are true, averaged over labels.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import macro_precision_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_precision_at_k(y_true, y_pred, k=2), 3)
    0.333
    """
    return _utility(comparison, "macro_precision", average)


@metric
def macro_recall_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the share of a label's true rows that are given it, averaged over labels.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import macro_recall_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_recall_at_k(y_true, y_pred, k=2), 3)
    0.667
    """
    return _utility(comparison, "macro_recall", average)


@metric
def macro_f1_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the F1 score of each label, averaged over labels.

    A label that is never true and never predicted scores 0. The parameters that are not listed here
    are those of :func:`precision_at_k`.

    Parameters
    ----------
    average : "macro" or None, default="macro"
        With None, the result is an array of each label's value. Its order is that of the
        ``classes`` that :func:`label_confusion_at_k` returns.

    Examples
    --------
    >>> from skxmlc.metrics import macro_f1_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_f1_at_k(y_true, y_pred, k=2), 3)
    0.444
    """
    return _utility(comparison, "macro_f1", average)


@metric
def macro_jaccard_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the Jaccard score of each label, averaged over labels.

    A label's score is its hits divided by the rows in which it is true or predicted. The parameters
    are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import macro_jaccard_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_jaccard_at_k(y_true, y_pred, k=2), 3)
    0.333
    """
    return _utility(comparison, "macro_jaccard", average)


@metric
def macro_balanced_accuracy_at_k(
    comparison: Comparison, *, average: str | None = "macro"
) -> Measure:
    """Return the arithmetic mean of a label's recall and specificity, averaged over labels.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import macro_balanced_accuracy_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_balanced_accuracy_at_k(y_true, y_pred, k=2), 3)
    0.5
    """
    return _utility(comparison, "macro_balanced_accuracy", average)


@metric
def macro_gmean_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the geometric mean of a label's recall and specificity, averaged over labels.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import macro_gmean_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_gmean_at_k(y_true, y_pred, k=2), 3)
    0.0
    """
    return _utility(comparison, "macro_gmean", average)


@metric
def macro_hmean_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the harmonic mean of a label's recall and specificity, averaged over labels.

    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import macro_hmean_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(macro_hmean_at_k(y_true, y_pred, k=2), 3)
    0.0
    """
    return _utility(comparison, "macro_hmean", average)


@metric
def coverage_at_k(comparison: Comparison, *, average: str | None = "macro") -> Measure:
    """Return the share of labels that are predicted correctly at least once.

    A label that is given only wrongly does not count, so this is far below the share of the
    catalogue that is shown, which :func:`catalog_coverage_at_k` returns.
    The parameters are those of :func:`macro_f1_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import coverage_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(coverage_at_k(y_true, y_pred, k=2), 3)
    0.667
    """
    return _utility(comparison, "coverage", average)


@metric
def micro_f1_at_k(comparison: Comparison) -> Measure:
    """Return the F1 score of the confusion counts, summed over all labels.

    The parameters are those of :func:`precision_at_k`, without ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import micro_f1_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(micro_f1_at_k(y_true, y_pred, k=2), 3)
    0.571
    """
    return _utility(comparison, "micro_f1")


@metric
def micro_jaccard_at_k(comparison: Comparison) -> Measure:
    """Return the Jaccard score of the confusion counts, summed over all labels.

    The parameters are those of :func:`precision_at_k`, without ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import micro_jaccard_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(micro_jaccard_at_k(y_true, y_pred, k=2), 3)
    0.4
    """
    return _utility(comparison, "micro_jaccard")


@metric
def hamming_score_at_k(comparison: Comparison) -> Measure:
    """Return the share of all pairs of a row and a label that are decided correctly.

    The parameters are those of :func:`precision_at_k`, without ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import hamming_score_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(hamming_score_at_k(y_true, y_pred, k=2), 3)
    0.5
    """
    return _utility(comparison, "hamming")


def _exposure(comparison: Comparison, function: Any) -> Measure:
    """Measure how many rows are given each label, also users without later items."""
    everyone = replace(comparison, weights=comparison.weights + comparison.left_out)
    return OverLabels(everyone, lambda tp, pp, cp, n_rows: float(function(pp)))


def _gini(given: Array) -> float:
    places = 2 * np.arange(len(given)) + 1 - len(given)
    return places @ np.sort(given) / (len(given) * given.sum()) if given.any() else 0.0


@metric
def catalog_coverage_at_k(comparison: Comparison) -> Measure:
    """Return the share of labels, or of a catalogue's items, that are shown to at least one row.

    :func:`coverage_at_k` counts only the labels with a hit, and is often many times lower. Here
    ``y_true`` only helps to tell which labels there are. The parameters are those of
    :func:`precision_at_k`, without ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import catalog_coverage_at_k
    >>> catalog_coverage_at_k([["a", "b"], ["d"]], [["a", "c"], ["a", "c"]], k=2)
    0.5
    """
    return _exposure(comparison, lambda given: np.mean(given > 0))


@metric
def gini_at_k(comparison: Comparison) -> Measure:
    """Return the Gini coefficient of how often each label is shown. Lower is more even.

    It is 0 if all labels are shown equally often or never, and ``1 - 1 / n_labels`` if only one is
    shown. The parameters are those of :func:`catalog_coverage_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import gini_at_k
    >>> gini_at_k([["a", "b"], ["d"]], [["a", "c"], ["a", "c"]], k=2)
    0.5
    """
    return _exposure(comparison, _gini)
