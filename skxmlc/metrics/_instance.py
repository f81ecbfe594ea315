"""Metrics that are a mean over rows."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.sparse import row_ids
from skxmlc.metrics._comparison import Comparison, compare
from skxmlc.metrics._docs import documented
from skxmlc.utilities import check_propensities

_PROPENSITY_PARAMETERS = """
propensities : array-like of shape (n_labels,)
    The chance that each true label was recorded, in the order of the model's classes.
normalize : bool, default=True
    Divide by the best total that any prediction could reach.
"""
_IDEAL_PARAMETER = """
ideal : {"positives", "k"}, default="positives"
    Whether the ideal ranking has min(k, the row's true labels) hits, or k.
"""


def _ratio(numerators: Any, denominators: Any) -> Array:
    return np.divide(
        numerators, denominators, np.zeros(np.shape(numerators)), where=denominators > 0
    )


def _discounts(ranks: Array) -> Array:
    return 1 / np.log2(ranks + 2)


def _budgets(seen: Comparison) -> Any:
    return seen.per_row(np.ones(len(seen.rows))) if seen.k is None else seen.k


def _ideal_dcg(seen: Comparison, ideal: str) -> Array:
    if ideal not in ("positives", "k"):
        raise ValueError(f"ideal must be 'positives' or 'k', not {ideal!r}.")
    n_hits = seen.positives_per_row().clip(0, seen.k) if ideal == "positives" else _budgets(seen)
    n_hits = np.asarray(n_hits, dtype=np.int64)
    return np.concatenate(([0], np.cumsum(_discounts(np.arange(n_hits.max())))))[n_hits]


def inverse_propensities(seen: Comparison, propensities: Any) -> Array:
    if propensities is not None:
        propensities = seen.per_label(propensities, "propensities", np.min)
    return 1 / check_propensities(propensities, len(seen.vocabulary))


def _best_possible(seen: Comparison, gains: Array, discounted: bool) -> Array:
    """Return each row's total if its true labels came first, in order of gain."""
    rows, values = row_ids(seen.truth), (gains * seen.counted)[seen.truth.indices]
    values = values[np.lexsort((-values, rows))]
    ranks = np.arange(len(rows)) - seen.truth.indptr[rows]
    values = values * (_discounts(ranks) if discounted else 1) * (ranks < (seen.k or np.inf))
    return np.bincount(rows, values, len(seen.weights))


@documented(
    0.5,
    parameters="""
    label_weights : array-like of shape (n_labels,), default=None
        What each label's hit is worth.
    """,
)
def precision_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    k: int | None = 5,
    labels: Any = None,
    sample_weight: Any = None,
    label_weights: Any = None,
) -> float:
    """The mean share of a row's k predictions that are true."""
    seen = compare(y_true, y_pred, k, labels, sample_weight)
    worth = seen.per_label(1 if label_weights is None else label_weights, "label_weights", np.max)
    return seen.mean(_ratio(seen.per_row(seen.hits * worth[seen.columns]), _budgets(seen)))


@documented(0.75)
def recall_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """The mean share of a row's true labels that are predicted; 0 for a row with none."""
    seen = compare(y_true, y_pred, k, labels, sample_weight)
    return seen.mean(_ratio(seen.per_row(seen.hits), seen.positives_per_row()))


@documented(0.815)
def dcg_at_k(
    y_true: Any, y_pred: Any, *, k: int | None = 5, labels: Any = None, sample_weight: Any = None
) -> float:
    """Discounted cumulative gain: a hit at rank r is worth 1 / log2(r + 1)."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, ordered=True)
    return seen.mean(seen.per_row(seen.hits * _discounts(seen.ranks)))


@documented(0.622, parameters=_IDEAL_PARAMETER)
def ndcg_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    k: int | None = 5,
    labels: Any = None,
    sample_weight: Any = None,
    ideal: str = "positives",
) -> float:
    """Discounted cumulative gain as a share of the ideal ranking's."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, ordered=True)
    return seen.mean(
        _ratio(seen.per_row(seen.hits * _discounts(seen.ranks)), _ideal_dcg(seen, ideal))
    )


@documented(0.714, ", propensities=[1, 0.5, 0.25]", _PROPENSITY_PARAMETERS)
def psp_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    k: int | None = 5,
    labels: Any = None,
    sample_weight: Any = None,
    propensities: Any = None,
    normalize: bool = True,
) -> float:
    """Propensity-scored precision: a hit is worth the inverse of its label's propensity."""
    seen = compare(y_true, y_pred, k, labels, sample_weight)
    gains = inverse_propensities(seen, propensities)
    totals = seen.per_row(seen.hits * gains[seen.columns])
    if not normalize:
        return seen.mean(_ratio(totals, _budgets(seen)))
    return float(_ratio(seen.mean(totals), seen.mean(_best_possible(seen, gains, False))))


@documented(0.559, ", propensities=[1, 0.5, 0.25]", _PROPENSITY_PARAMETERS + _IDEAL_PARAMETER[1:])
def psndcg_at_k(
    y_true: Any,
    y_pred: Any,
    *,
    k: int | None = 5,
    labels: Any = None,
    sample_weight: Any = None,
    propensities: Any = None,
    normalize: bool = True,
    ideal: str = "positives",
) -> float:
    """Propensity-scored nDCG."""
    seen = compare(y_true, y_pred, k, labels, sample_weight, ordered=True)
    gains, ideals = inverse_propensities(seen, propensities), _ideal_dcg(seen, ideal)
    totals = seen.per_row(seen.hits * gains[seen.columns] * _discounts(seen.ranks))
    best = seen.mean(_ratio(_best_possible(seen, gains, True), ideals)) if normalize else 1.0
    return float(_ratio(seen.mean(_ratio(totals, ideals)), best))
