"""Metrics that are a utility of each label's confusion counts."""

from typing import Any

from skxmlc.metrics._comparison import compare
from skxmlc.metrics._confusion import LabelConfusion as LabelConfusion  # Pickles name it here.
from skxmlc.metrics._confusion import utility_by_label, utility_of
from skxmlc.metrics._docs import documented
from skxmlc.utilities import Utility

_AVERAGE = """
average : "macro" or None, default="macro"
    None gives an array of each label's value, in the order of the ``classes`` that
    :func:`label_confusion_at_k` returns.
"""


@documented(
    0.444,
    ', utility="macro_f1"',
    """
    utility : str, callable or Utility
        What to compute; see :class:`skxmlc.Utility`.
    average : "macro" or None, default="macro"
        None gives an array of each label's value, if the utility is a mean over labels.
    """,
)
def utility_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    utility: Any,
    k: Any = 5,
    labels: Any = None,
    sample_weight: Any = None,
    exclude: Any = None,
    average: str | None = "macro",
) -> Any:
    """Any utility of the confusion counts: a mixture, a gain matrix or your own function."""
    return _measure(utility, y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(
    0.556,
    ", beta=2",
    """
beta : float, default=1.0
    How many times more recall matters than precision."""
    + _AVERAGE,
)
def macro_fbeta_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    k: Any = 5,
    labels: Any = None,
    sample_weight: Any = None,
    exclude: Any = None,
    average: str | None = "macro",
) -> Any:
    """The mean over labels of the F-beta score."""
    utility = Utility("macro_fbeta", beta=beta)
    return _measure(utility, y_true, y_pred, k, labels, sample_weight, exclude, average)


def _measure(
    utility: Any, y_true: Any, y_pred: Any, k: Any, labels: Any, sample_weight: Any, exclude: Any,
    average: str | None = "macro",
) -> Any:  # fmt: skip
    if average not in ("macro", None):
        raise ValueError(f"average must be 'macro' or None, not {average!r}.")
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude)
    return utility_by_label(seen, utility) if average is None else utility_of(seen, utility)


@documented(0.333, parameters=_AVERAGE)
def macro_precision_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of the share of a label's predictions that are true."""
    return _measure("macro_precision", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.667, parameters=_AVERAGE)
def macro_recall_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of the share of a label's positives that are predicted."""
    return _measure("macro_recall", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.444, parameters=_AVERAGE)
def macro_f1_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of the F1 score; 0 for a label never true and never predicted."""
    return _measure("macro_f1", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.333, parameters=_AVERAGE)
def macro_jaccard_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of true positives over rows that are true or predicted."""
    return _measure("macro_jaccard", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.5, parameters=_AVERAGE)
def macro_balanced_accuracy_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of the arithmetic mean of recall and specificity."""
    return _measure(
        "macro_balanced_accuracy", y_true, y_pred, k, labels, sample_weight, exclude, average
    )


@documented(0.0, parameters=_AVERAGE)
def macro_gmean_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of the geometric mean of recall and specificity."""
    return _measure("macro_gmean", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.0, parameters=_AVERAGE)
def macro_hmean_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The mean over labels of the harmonic mean of recall and specificity."""
    return _measure("macro_hmean", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.667, parameters=_AVERAGE)
def coverage_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, average: str | None = "macro",
) -> Any:  # fmt: skip
    """The share of labels that are predicted correctly at least once."""
    return _measure("coverage", y_true, y_pred, k, labels, sample_weight, exclude, average)


@documented(0.571)
def micro_f1_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None,
) -> float:  # fmt: skip
    """The F1 score of the counts summed over labels."""
    return _measure("micro_f1", y_true, y_pred, k, labels, sample_weight, exclude)


@documented(0.4)
def micro_jaccard_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None,
) -> float:  # fmt: skip
    """The Jaccard score of the counts summed over labels."""
    return _measure("micro_jaccard", y_true, y_pred, k, labels, sample_weight, exclude)


@documented(0.5)
def hamming_score_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None,
) -> float:  # fmt: skip
    """The share of all (row, label) pairs that are decided correctly."""
    return _measure("hamming", y_true, y_pred, k, labels, sample_weight, exclude)
