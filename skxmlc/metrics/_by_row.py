"""Metrics that are a mean over rows, or a ratio of two such means."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc.metrics._measures import Comparison, Measure, OverRows, metric, ratio


def discounts(ranks: Array) -> Array:
    return 1 / np.log2(ranks + 2)


def _reachable_hits(comparison: Comparison) -> Array:
    return comparison.sum_true().clip(0, comparison.k)


def ideal_dcg(comparison: Comparison, ideal: str) -> Array:
    if ideal not in ("positives", "k"):
        raise ValueError(f"ideal must be 'positives' or 'k', not {ideal!r}.")
    n_hits = _reachable_hits(comparison) if ideal == "positives" else comparison.budgets
    n_hits = np.asarray(n_hits, dtype=np.int64)
    return np.append(0, np.cumsum(discounts(np.arange(n_hits.max()))))[n_hits]


def _hits(comparison: Comparison, label_weights: Any = None, by_rank: Any = 1.0) -> Array:
    """Sum each row's hits, each weighted by its label and by its rank."""
    hits = comparison.hits
    if label_weights is not None:
        hits = hits * comparison.per_label(label_weights, "label_weights")[comparison.columns]
    return comparison.sum_predicted(hits * by_rank)


@metric
def precision_at_k(comparison: Comparison, *, label_weights: Any = None) -> Measure:
    """Return the share of a row's k predicted labels that are true, averaged over rows.

    Parameters
    ----------
    y_true : LabelSets, rows of labels, indicator matrix or one class per row
        The true labels.
    y_pred : Ranking, score matrix, ranked lists, or the output of ``predict``
        The prediction. Labels are matched by their ids, and bare matrices by column.
    k : int, array-like of shape (n_rows,), None or "auto", default="auto"
        How many predicted labels of each row count. "auto" is the budget of a decision, and 5 for
        scores; see :doc:`/metrics`. None counts all the labels, or of probabilities those above
        0.5.
    labels : sequence or "present", default=None
        The labels that count. By default all do, and with "present" only those in ``y_true``.
    sample_weight : array-like of shape (n_rows,), default=None
        The weight of each row.
    exclude : list of labels, LabelSets, rows of labels or sparse matrix, default=None
        Labels to take out of both the truth and the prediction, for all rows or for each row. The
        later predictions move up.
    label_weights : array-like of shape (n_labels,), default=None
        What a hit of each label is worth. By default every hit is worth 1.

    Examples
    --------
    >>> from skxmlc.metrics import precision_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(precision_at_k(y_true, y_pred, k=2), 3)
    0.5
    """
    return OverRows(comparison, ratio(_hits(comparison, label_weights), comparison.budgets))


@metric
def recall_at_k(comparison: Comparison) -> Measure:
    """Return the share of a row's true labels that are predicted, averaged over rows.

    A row without true labels scores 0. The parameters are those of :func:`precision_at_k`, without
    ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import recall_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(recall_at_k(y_true, y_pred, k=2), 3)
    0.75
    """
    return OverRows(comparison, ratio(_hits(comparison), comparison.sum_true()))


@metric
def r_precision_at_k(comparison: Comparison) -> Measure:
    """Return the R-precision at k (RP@k): a row's hits as a share of the most that it can have.

    The hits among the first k are divided by k, or by the number of true labels if that is less.
    A row without true labels scores 0. The parameters are those of :func:`recall_at_k`.

    References
    ----------
    I. Chalkidis, M. Fergadiotis, P. Malakasiotis and I. Androutsopoulos, "Large-scale multi-label
    text classification on EU legislation", ACL 2019.

    Examples
    --------
    >>> from skxmlc.metrics import r_precision_at_k
    >>> r_precision_at_k([["a", "b", "d"], ["c"]], [["a", "c"], ["a", "c"]], k=2)
    0.75
    """
    return OverRows(comparison, ratio(_hits(comparison), _reachable_hits(comparison)))


@metric
def mean_average_precision_at_k(comparison: Comparison, *, divide_by: str = "reachable") -> Measure:
    """Return the mean average precision (MAP) of the rows' first k labels.

    Each hit is worth the precision at its rank, and a row without true labels scores 0. The
    parameters that are not listed here are those of :func:`recall_at_k`.

    Parameters
    ----------
    divide_by : {"reachable", "positives"}, default="reachable"
        What a row's total is divided by. "reachable" is its number of true labels, up to k, so a
        perfect ranking scores 1. "positives" is the number of all its true labels, as in
        trec_eval and CodiEsp. They agree where no row has more than k true labels.

    Examples
    --------
    >>> from skxmlc.metrics import mean_average_precision_at_k
    >>> y_true, y_pred = [["a", "b", "d", "e"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> mean_average_precision_at_k(y_true, y_pred, k=2)
    0.5
    >>> mean_average_precision_at_k(y_true, y_pred, k=2, divide_by="positives")
    0.375
    """
    if divide_by not in ("reachable", "positives"):
        raise ValueError(f"divide_by must be 'reachable' or 'positives', not {divide_by!r}.")
    running = np.append(0, np.cumsum(comparison.hits * comparison.counted[comparison.columns]))
    so_far = running[1:] - running[comparison.indptr[comparison.rows]]
    most = _reachable_hits(comparison) if divide_by == "reachable" else comparison.sum_true()
    totals = _hits(comparison, by_rank=so_far / (comparison.ranks + 1))
    return OverRows(comparison, ratio(totals, most))


@metric
def micro_precision_at_k(comparison: Comparison) -> Measure:
    """Return the share of all given labels that are true, or 0 if none is given.

    Use it where rows may get fewer than k labels: :func:`precision_at_k` counts each empty place
    as a mistake. The parameters are those of that function, without ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import micro_precision_at_k
    >>> micro_precision_at_k([["a", "b"], ["c"]], [["a", "c"], []])
    0.5
    """
    return OverRows(comparison, _hits(comparison), comparison.sum_predicted())


@metric
def micro_recall_at_k(comparison: Comparison) -> Measure:
    """Return the share of all true labels that are given, or 0 if none is true.

    The parameters are those of :func:`precision_at_k`, without ``label_weights``.

    Examples
    --------
    >>> from skxmlc.metrics import micro_recall_at_k
    >>> micro_recall_at_k([["a", "b", "c"], ["c"]], [["a", "d"], []])
    0.25
    """
    return OverRows(comparison, _hits(comparison), comparison.sum_true())


@metric
def dcg_at_k(comparison: Comparison, *, label_weights: Any = None) -> Measure:
    """Return the discounted cumulative gain (DCG), averaged over rows.

    A hit at rank r is worth 1 / log2(r + 1). The parameters are those of :func:`precision_at_k`.

    References
    ----------
    K. Järvelin and J. Kekäläinen, "Cumulated gain-based evaluation of IR techniques", ACM
    Transactions on Information Systems 20(4), 2002.

    Examples
    --------
    >>> from skxmlc.metrics import dcg_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(dcg_at_k(y_true, y_pred, k=2), 3)
    0.815
    """
    return OverRows(comparison, _hits(comparison, label_weights, discounts(comparison.ranks)))


@metric
def ndcg_at_k(
    comparison: Comparison, *, ideal: str = "positives", label_weights: Any = None
) -> Measure:
    """Return each row's DCG as a share of its ideal ranking's DCG, averaged over rows.

    The ideal ranking ignores ``label_weights``. For the source and the other parameters, see
    :func:`dcg_at_k`.

    Parameters
    ----------
    ideal : {"positives", "k"}, default="positives"
        With "positives", the ideal ranking has as many hits as the row has true labels, up to k.
        With "k", it always has k hits.

    Examples
    --------
    >>> from skxmlc.metrics import ndcg_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(ndcg_at_k(y_true, y_pred, k=2), 3)
    0.622
    """
    dcg = _hits(comparison, label_weights, discounts(comparison.ranks))
    return OverRows(comparison, ratio(dcg, ideal_dcg(comparison, ideal)))
