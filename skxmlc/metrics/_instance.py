"""Metrics that are a mean over rows."""

from typing import Any

from skxmlc.metrics import _row_values
from skxmlc.metrics._comparison import compare
from skxmlc.metrics._docs import documented

_PROPENSITY_PARAMETERS = """
propensities : array-like of shape (n_labels,), or matrix of shape (n_rows, n_labels)
    The chance that each true label was recorded, in the order of the model's classes. A matrix,
    which may be sparse, is read only where ``y_true`` has a label.
normalize : bool, default=True
    Divide by the best total that any prediction could reach.
"""
_IDEAL_PARAMETER = """
ideal : {"positives", "k"}, default="positives"
    Whether the ideal ranking has min(k, the row's true labels) hits, or k.
"""
_WEIGHTS_PARAMETER = """
label_weights : array-like of shape (n_labels,), default=None
    What each label's hit is worth.
"""


@documented(0.5, parameters=_WEIGHTS_PARAMETER)
def precision_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, label_weights: Any = None,
) -> float:  # fmt: skip
    """The mean share of a row's k predictions that are true."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude)
    return _row_values.precision(seen, label_weights).mean(seen)


@documented(0.75)
def recall_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None,
) -> float:  # fmt: skip
    """The mean share of a row's true labels that are predicted; 0 for a row with none."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude)
    return _row_values.recall(seen).mean(seen)


@documented(0.815, parameters=_WEIGHTS_PARAMETER)
def dcg_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, label_weights: Any = None,
) -> float:  # fmt: skip
    """Discounted cumulative gain: a hit at rank r is worth 1 / log2(r + 1)."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude, ordered=True)
    return _row_values.dcg(seen, label_weights).mean(seen)


@documented(0.622, parameters=_IDEAL_PARAMETER + _WEIGHTS_PARAMETER[1:])
def ndcg_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, ideal: str = "positives", label_weights: Any = None,
) -> float:  # fmt: skip
    """Discounted cumulative gain as a share of the ideal ranking's, which has no label weights."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude, ordered=True)
    return _row_values.ndcg(seen, ideal, label_weights).mean(seen)


@documented(0.714, ", propensities=[1, 0.5, 0.25]", _PROPENSITY_PARAMETERS)
def psp_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, propensities: Any = None, normalize: bool = True,
) -> float:  # fmt: skip
    """Propensity-scored precision: a hit is worth the inverse of its label's propensity."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude)
    return _row_values.psp(seen, propensities, normalize).mean(seen)


@documented(0.531, ", propensities=[1, 0.5, 0.25]", _PROPENSITY_PARAMETERS)
def psdcg_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, propensities: Any = None, normalize: bool = True,
) -> float:  # fmt: skip
    """Propensity-scored DCG. Unless it is normalised, it is divided by k, as PSP is."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude, ordered=True)
    return _row_values.psdcg(seen, propensities, normalize).mean(seen)


@documented(0.559, ", propensities=[1, 0.5, 0.25]", _PROPENSITY_PARAMETERS + _IDEAL_PARAMETER[1:])
def psndcg_at_k(
    y_true: Any, y_pred: Any, *, k: Any = 5, labels: Any = None, sample_weight: Any = None,
    exclude: Any = None, propensities: Any = None, normalize: bool = True, ideal: str = "positives",
) -> float:  # fmt: skip
    """Propensity-scored nDCG."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, exclude, ordered=True)
    return _row_values.psndcg(seen, propensities, normalize, ideal).mean(seen)
