"""Each row's part in the metrics that are a mean over rows."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.sparse import row_ids
from skxmlc.metrics._comparison import Comparison
from skxmlc.metrics._confusion import on_counted_labels
from skxmlc.metrics._propensities import is_by_row, propensities_of_pairs
from skxmlc.utilities import Utility, check_gains, check_propensities, linear_rule


class RowValues(NamedTuple):
    """The metric is the mean of `values`, divided by the mean of `best` if there is one."""

    values: Array
    best: Array | None = None

    def mean(self, seen: Comparison) -> float:
        mean = seen.mean(self.values)
        return mean if self.best is None else float(ratio(mean, seen.mean(self.best)))


def ratio(numerators: Any, denominators: Any) -> Array:
    """Divide, with 0 where the denominator is 0."""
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


def _weighted_hits(seen: Comparison, label_weights: Any) -> Array:
    worth = seen.per_label(1 if label_weights is None else label_weights, "label_weights", np.max)
    return seen.hits * worth[seen.columns]


def _inverse_propensities(seen: Comparison, propensities: Any) -> tuple[Array, Array]:
    """Return what each true label is worth, and each predicted one: 0 unless it is a hit."""
    if is_by_row(propensities):
        true = 1 / propensities_of_pairs(propensities, seen.truth, seen.vocabulary, seen.n_declared)
        predicted = np.zeros(len(seen.hits))
        predicted[seen.hits > 0] = true[seen.true_entries()]
        return true, predicted
    if propensities is not None:
        propensities = seen.per_label(propensities, "propensities", np.min)
    inverse = 1 / check_propensities(propensities, len(seen.vocabulary))
    return inverse[seen.truth.indices], seen.hits * inverse[seen.columns]


def _best_possible(seen: Comparison, worth: Array, discounted: bool) -> Array:
    """Return each row's total if its true labels came first, in order of worth."""
    rows, values = row_ids(seen.truth), worth * seen.counted[seen.truth.indices]
    values = values[np.lexsort((-values, rows))]
    ranks = np.arange(len(rows)) - seen.truth.indptr[rows]
    budgets = seen.k[rows] if np.ndim(seen.k) else seen.k or np.inf
    values = values * (_discounts(ranks) if discounted else 1) * (ranks < budgets)
    return np.bincount(rows, values, len(seen.weights))


def precision(seen: Comparison, label_weights: Any = None) -> RowValues:
    return RowValues(ratio(seen.per_row(_weighted_hits(seen, label_weights)), _budgets(seen)))


def recall(seen: Comparison) -> RowValues:
    return RowValues(ratio(seen.per_row(seen.hits), seen.positives_per_row()))


def dcg(seen: Comparison, label_weights: Any = None) -> RowValues:
    return RowValues(seen.per_row(_weighted_hits(seen, label_weights) * _discounts(seen.ranks)))


def ndcg(seen: Comparison, ideal: str = "positives", label_weights: Any = None) -> RowValues:
    return RowValues(ratio(dcg(seen, label_weights).values, _ideal_dcg(seen, ideal)))


def _scored(seen: Comparison, propensities: Any, normalize: bool, discounted: bool) -> RowValues:
    true, predicted = _inverse_propensities(seen, propensities)
    totals = seen.per_row(predicted * (_discounts(seen.ranks) if discounted else 1))
    if normalize:
        return RowValues(totals, _best_possible(seen, true, discounted))
    return RowValues(ratio(totals, _budgets(seen)))


def psp(seen: Comparison, propensities: Any = None, normalize: bool = True) -> RowValues:
    return _scored(seen, propensities, normalize, discounted=False)


def psdcg(seen: Comparison, propensities: Any = None, normalize: bool = True) -> RowValues:
    return _scored(seen, propensities, normalize, discounted=True)


def psndcg(
    seen: Comparison, propensities: Any = None, normalize: bool = True, ideal: str = "positives"
) -> RowValues:
    totals, best = psdcg(seen, propensities)
    ideals = _ideal_dcg(seen, ideal)
    return RowValues(ratio(totals, ideals), ratio(best, ideals) if normalize else None)


def unbiased_gain(seen: Comparison, gains: Any, propensities: Any = None) -> RowValues:
    true, predicted = _inverse_propensities(seen, propensities)
    counted = on_counted_labels(Utility("gain", gains=gains), seen)._terms[0]["gains"]
    table = np.zeros((len(seen.vocabulary), 4))
    table[seen.counted] = check_gains(counted, int(seen.counted.sum()))
    (slopes, offsets), (true_negative, _, false_negative, _) = linear_rule(table), table.T
    if_missed = true * (false_negative - true_negative)[seen.truth.indices]
    unpredicted = true_negative.sum() + np.bincount(
        row_ids(seen.truth), if_missed, len(seen.weights)
    )
    return RowValues(
        unpredicted + seen.per_row(slopes[seen.columns] * predicted + offsets[seen.columns])
    )


BY_ROW: dict[str, Any] = {
    metric.__name__: metric
    for metric in (precision, recall, dcg, ndcg, psp, psdcg, psndcg, unbiased_gain)
}
