"""Propensity models, and estimates that stay unbiased when true labels go unrecorded."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import as_vector, check_per_label, check_probabilities, check_row_weights
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import as_csr, row_blocks, row_ids
from skxmlc.labels import (
    LabelVocabulary,
    frame_values,
    frame_vocabulary,
    in_column_order,
    keyed_like,
    make_constraints,
    match_labels,
    read_scores,
    read_target,
    without_keys,
)
from skxmlc.metrics._by_label import objective_on
from skxmlc.metrics._by_row import discounts, ideal_dcg
from skxmlc.metrics._measures import Comparison, Measure, OverRows, metric, ratio
from skxmlc.metrics._utility import Utility, check_propensities

_CONSTANTS = {"default": (0.55, 1.5), "wikipedia": (0.5, 0.4), "amazon": (0.6, 2.6)}


def check_counts(label_counts: Any, n_samples: float) -> Array:
    label_counts = without_keys(label_counts)
    counts = check_per_label(label_counts, np.size(label_counts), "label_counts")
    most = n_samples * (1 + 1e-9)
    if not (len(counts) and n_samples > 0 and 0 <= counts.min() <= counts.max() <= most):
        raise ValueError("label_counts must lie between 0 and n_samples, which must be positive.")
    return counts


def label_propensities(label_counts: Any, n_samples: float, *, constants: Any = "default") -> Array:
    """Estimate the chance that each true label is recorded, by the model of Jain et al. (2016).

    It is ``1 / (1 + (ln n - 1) ((b + 1) / (count + b))**a)``.

    Parameters
    ----------
    label_counts : array-like of shape (n_labels,)
        Each label's number of training rows, such as an estimator's ``label_counts_``. A dict or a
        Series that is keyed by label gives a result of the same kind.
    n_samples : float
        The number of training rows, such as ``n_samples_fit_``.
    constants : {"default", "wikipedia", "amazon"} or (a, b), default="default"
        These stand for (0.55, 1.5), (0.5, 0.4) and (0.6, 2.6).

    References
    ----------
    H. Jain, Y. Prabhu and M. Varma, "Extreme multi-label loss functions for recommendation,
    tagging, ranking & other missing label applications", KDD 2016.

    Examples
    --------
    >>> from skxmlc.metrics import label_propensities
    >>> label_propensities([1, 1000], 10_000).round(2).tolist()
    [0.11, 0.77]
    """
    pair: Any = _CONSTANTS.get(constants) if isinstance(constants, str) else constants
    if np.shape(pair) != (2,) or not np.min(pair) > 0:
        raise ValueError(
            f"constants must be a positive pair (a, b) or one of {list(_CONSTANTS)}, not "
            f"{constants!r}."
        )
    counts, (a, b) = check_counts(label_counts, n_samples), np.asarray(pair, np.float64)
    odds = max(np.log(n_samples) - 1, 0) * ((b + 1) / (counts + b)) ** a
    return keyed_like(label_counts, 1 / (1 + odds))


def power_law_propensities(label_counts: Any, n_samples: float, *, beta: float = 0.5) -> Array:
    """Return propensities in proportion to ``prior**beta``, with 1 for the most frequent label.

    A label without positives is treated as the rarest label that has some. The first two
    parameters are those of :func:`label_propensities`.

    Examples
    --------
    >>> from skxmlc.metrics import power_law_propensities
    >>> power_law_propensities([1, 100], 1000).tolist()
    [0.1, 1.0]
    """
    counts = check_counts(label_counts, n_samples)
    if not beta >= 0:
        raise ValueError(f"beta may not be negative, but is {beta!r}.")
    counts = np.maximum(counts, counts[counts > 0].min(initial=n_samples))
    return keyed_like(label_counts, (counts / counts.max()) ** beta)


def _is_by_row(propensities: Any) -> bool:
    """Tell a matrix from one number for each label, which may come as a single row or column."""
    if sp.issparse(propensities):
        return True
    return np.ndim(propensities) == 2 and 1 not in np.shape(propensities)


def _propensities_of_pairs(
    matrix: Any, truth: Csr, vocabulary: LabelVocabulary, n_declared: int, is_whole: bool = True
) -> Array:
    """Return the propensity of each stored entry of `truth`.

    The matrix may stop after the first `n_declared` labels. The others get the lowest propensity.
    """
    own, values, name = frame_vocabulary(matrix), frame_values(matrix), "propensities"
    values = as_csr(values, name, np.float64) if sp.issparse(values) else as_vector(values, name)
    n_rows, n_labels = truth.shape
    widths = (n_declared, n_labels) if own is None else (len(own),)
    if values.shape not in [(n_rows, width) for width in widths]:
        raise ValueError(
            f"propensities has shape {values.shape}, but there are {n_rows} rows and {n_declared} "
            "labels. Give one number for each label, or for each row and label."
        )
    rows, columns = row_ids(truth), truth.indices
    if own is not None:
        match = match_labels(own, vocabulary, name, "headings")
        columns = (match.warn_of_mistaken_keys() if is_whole else match).places[columns]
    known = (columns >= 0) & (columns < values.shape[1])
    if not truth.nnz:
        return np.ones(0)
    if not known.any():
        raise ValueError("propensities has no column for any of the labels in y_true.")
    found = np.ones(truth.nnz)
    found[known] = np.asarray(values[rows[known], columns[known]]).ravel()
    if len(wrong := np.flatnonzero(~((found > 0) & (found <= 1)))):
        label = vocabulary.ids.item(truth.indices[wrong[0]])
        raise ValueError(
            f"propensities must lie in (0, 1] wherever y_true has a label, but is "
            f"{found[wrong[0]]:g} for label {label!r} in row {rows[wrong[0]]}."
        )
    found[~known] = found.min()
    return found


def _inverse_propensities(comparison: Comparison, propensities: Any) -> tuple[Array, Array]:
    """Return what each true label is worth, and each predicted one: 0 unless it is a hit."""
    truth, labels, columns = comparison.truth, comparison.vocabulary, comparison.columns
    if not _is_by_row(propensities):
        if propensities is not None:
            propensities = comparison.per_label(propensities, "propensities")
        inverse = 1 / check_propensities(propensities, len(labels))
        return inverse[truth.indices], comparison.hits * inverse[columns]
    known = comparison.n_declared, comparison.is_whole
    true = 1 / _propensities_of_pairs(propensities, truth, labels, *known)
    keys = row_ids(truth).astype(np.int64) * len(labels) + truth.indices
    entries = np.searchsorted(keys, comparison.rows * len(labels) + columns)
    return true, comparison.hits * np.append(true, 0)[entries]


def _scored(comparison: Comparison, propensities: Any, normalize: bool, by_rank: bool) -> OverRows:
    """Sum the worth of each row's hits. Its best total has the true labels in order of worth."""
    true, predicted = _inverse_propensities(comparison, propensities)
    totals = comparison.sum_predicted(predicted * (discounts(comparison.ranks) if by_rank else 1))
    if not normalize:
        return OverRows(comparison, ratio(totals, comparison.budgets))
    truth, k = comparison.truth, comparison.k
    rows, true = row_ids(truth), true * comparison.counted[truth.indices]
    ranks = np.arange(len(rows)) - truth.indptr[rows]
    best = true[np.lexsort((-true, rows))] * (discounts(ranks) if by_rank else 1)
    best *= ranks < (k[rows] if np.ndim(k) else k or np.inf)
    return OverRows(comparison, totals, np.bincount(rows, best, len(totals)))


@metric
def psp_at_k(
    comparison: Comparison, *, propensities: Any = None, normalize: bool = True
) -> Measure:
    """Return the propensity-scored precision (PSP), which makes up for unrecorded labels.

    A hit is worth the inverse of its label's propensity. The parameters that are not listed here
    are those of :func:`precision_at_k`.

    Parameters
    ----------
    propensities : array-like of shape (n_labels,), or matrix of shape (n_rows, n_labels)
        The chance that each true label was recorded, in the order of the model's classes. A matrix,
        which may be sparse, is read only where ``y_true`` has a label.
    normalize : bool, default=True
        Whether to divide by the best total that any prediction could reach.

    References
    ----------
    H. Jain, Y. Prabhu and M. Varma, "Extreme multi-label loss functions for recommendation,
    tagging, ranking & other missing label applications", KDD 2016.

    Examples
    --------
    >>> from skxmlc.metrics import psp_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(psp_at_k(y_true, y_pred, k=2, propensities=[1, 0.5, 0.25]), 3)
    0.714
    """
    return _scored(comparison, propensities, normalize, by_rank=False)


@metric
def psdcg_at_k(
    comparison: Comparison, *, propensities: Any = None, normalize: bool = True
) -> Measure:
    """Return the propensity-scored DCG.

    With ``normalize=False`` it is divided by k, as PSP is. For the parameters and the source, see
    :func:`psp_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import psdcg_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(psdcg_at_k(y_true, y_pred, k=2, propensities=[1, 0.5, 0.25]), 3)
    0.531
    """
    return _scored(comparison, propensities, normalize, by_rank=True)


@metric
def psndcg_at_k(
    comparison: Comparison,
    *,
    propensities: Any = None,
    normalize: bool = True,
    ideal: str = "positives",
) -> Measure:
    """Return the propensity-scored nDCG.

    For the parameters and the source, see :func:`psp_at_k`, and for ``ideal`` :func:`ndcg_at_k`.

    Examples
    --------
    >>> from skxmlc.metrics import psndcg_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> round(psndcg_at_k(y_true, y_pred, k=2, propensities=[1, 0.5, 0.25]), 3)
    0.559
    """
    _, totals, best = _scored(comparison, propensities, normalize=True, by_rank=True)
    ideals = ideal_dcg(comparison, ideal)
    return OverRows(comparison, ratio(totals, ideals), ratio(best, ideals) if normalize else None)


@metric
def unbiased_gain_at_k(comparison: Comparison, *, gains: Any, propensities: Any = None) -> Measure:
    """Estimate from incomplete labels the mean gain per row that complete labels would show.

    The parameters that are not listed here are those of :func:`psp_at_k`, without ``normalize``.

    Parameters
    ----------
    gains : array-like of shape (4,) or (n_labels, 4)
        The worth of a true negative, a false positive, a false negative and a true positive.

    References
    ----------
    M. Wydmuch, "Addressing the long-tail problem in extreme multi-label classification", doctoral
    dissertation, Poznan University of Technology, 2025, chapter 4.

    Examples
    --------
    >>> from skxmlc.metrics import unbiased_gain_at_k
    >>> y_true, y_pred = [["a", "b"], ["c"]], [["a", "c"], ["a", "c"]]
    >>> unbiased_gain_at_k(y_true, y_pred, k=2, gains=[0, 0, 0, 1], propensities=[1, 0.5, 0.25])
    2.5
    """
    true, predicted = _inverse_propensities(comparison, propensities)
    gain = objective_on(comparison, Utility("gain", gains=gains))
    places = np.cumsum(comparison.counted) - 1  # Of each label, among those that count.
    given, real = places[comparison.columns], places[comparison.truth.indices]
    unpredicted = gain.per_row + comparison.sum_true(true * gain.per_positive[real])
    added = comparison.sum_predicted(gain.slopes[given] * predicted + gain.offsets[given])
    return OverRows(comparison, unpredicted + added)


def unbiased_log_loss(
    y_true: Any,
    y_proba: Any,
    *,
    propensities: Any = None,
    sample_weight: Any = None,
    eps: float = 1e-7,
    exclude: Any = None,
) -> float:
    """Estimate the log loss that complete labels would show: summed over labels, a mean over rows.

    Parameters
    ----------
    y_true : LabelSets or indicator matrix
        The recorded labels, with the columns of ``y_proba``.
    y_proba : array-like or sparse matrix of shape (n_rows, n_labels)
        The probabilities; an absent one is 0.
    propensities, sample_weight, exclude
        As for :func:`psp_at_k`. An excluded label adds no loss.
    eps : float, default=1e-7
        The least number whose logarithm is taken.

    References
    ----------
    M. Qaraei, E. Schultheis, P. Gupta and R. Babbar, "Convex surrogates for unbiased loss
    functions in extreme classification with missing labels", The Web Conference 2021.

    Examples
    --------
    >>> from skxmlc.metrics import unbiased_log_loss
    >>> round(unbiased_log_loss([[1, 0]], [[0.8, 0.1]], propensities=[1, 1]), 3)
    0.329
    """
    target = read_target(y_true, "y_true")
    proba, vocabulary = read_scores(y_proba, None, "y_proba", width_of=target.vocabulary)
    target = target.on_columns_of(vocabulary) if vocabulary.has_ids else target
    truth, proba = target.indicator, as_csr(proba, "y_proba", None) if sp.issparse(proba) else proba
    if proba.shape != truth.shape:
        raise ValueError(f"y_proba has shape {proba.shape}, but y_true has shape {truth.shape}.")
    constraints = make_constraints(target.vocabulary, truth.shape[0], None, exclude)
    truth = constraints.without_excluded(truth)
    if _is_by_row(propensities):
        inverse = 1 / _propensities_of_pairs(propensities, truth, target.vocabulary, truth.shape[1])
    else:
        propensities = in_column_order(propensities, target.vocabulary, "propensities")
        inverse = 1 / check_propensities(propensities, truth.shape[1])[truth.indices]
    losses = np.zeros(truth.shape[0])
    for rows in row_blocks(proba):
        block, true = as_csr(proba[rows], "y_proba", np.float64), truth[rows]
        check_probabilities(block.data, "y_proba")
        block, size = constraints.take(rows).without_excluded(block), block.shape[0]
        losses[rows] = np.bincount(row_ids(block), -np.log(np.maximum(1 - block.data, eps)), size)
        if true.nnz:
            at_true = np.asarray(block[row_ids(true), true.indices]).ravel()
            logits = np.log(np.maximum(at_true, eps) / np.maximum(1 - at_true, eps))
            entries = slice(truth.indptr[rows.start], truth.indptr[rows.stop])
            losses[rows] -= np.bincount(row_ids(true), inverse[entries] * logits, size)
    return float(np.average(losses, weights=check_row_weights(sample_weight, len(losses))))
