"""The top k of slope * probability + offset, and the published choices of those."""

from typing import Any

import numpy as np

from skxmlc._core import select
from skxmlc._core.checks import check_per_label, check_probabilities, keys_of
from skxmlc._core.dtypes import INDEX, Array, Csr, readonly
from skxmlc._core.jit import kernel
from skxmlc._core.lanes import prefetch
from skxmlc._core.sparse import Rows, as_csr, blocks, make_csr, rows_of
from skxmlc.labels import (
    Constraints,
    LabelVocabulary,
    Ranking,
    as_vocabulary,
    carried_exclusions,
    count_rows,
    in_column_order,
    keyed_like,
    make_constraints,
    make_ranking,
    per_label,
    read_scores,
    read_target,
    scores_in_use,
)
from skxmlc.metrics import check_counts, check_gains, label_propensities, linear_rule

WEIGHTINGS = ("none", "propensity", "power", "log", "macro_recall", "macro_balanced_accuracy")
ROWS_PER_CALL = 1 << 16  # Keeps a kernel call short, so that Ctrl-C is noticed.
_AHEAD = 64  # A label's slope is fetched so many candidates before its use.


def read_candidates(
    proba: Any, classes: Any = None, name: str = "proba", width_of: Any = None
) -> tuple[Csr, LabelVocabulary]:
    """Return canonical float32 CSR of probabilities, and its labels. Such input is not copied."""
    kind = type(proba).__name__
    proba, vocabulary = read_scores(proba, classes, name, kind="renamed", width_of=width_of)
    if proba.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a matrix of numbers, not {kind}.")
    candidates = as_csr(proba, name)
    if not all(candidates.shape):
        raise ValueError(f"{name} has shape {candidates.shape}; it needs a row and a label.")
    check_probabilities(candidates.data, name)
    candidates = scores_in_use(candidates, vocabulary)
    if candidates.nnz and candidates.data.max() > 1:
        arrays = np.minimum(candidates.data, 1), candidates.indices, candidates.indptr
        return make_csr(*arrays, candidates.shape[1]), vocabulary
    return candidates, vocabulary


def read_labelled(proba: Any, y_true: Any, classes: Any = None) -> tuple[Csr, Csr, LabelVocabulary]:
    """Return the candidates, the true labels on the same columns, and the labels of those."""
    target = read_target(y_true, "y_true")
    candidates, vocabulary = read_candidates(proba, classes, width_of=target.vocabulary)
    place = target.on_columns_of if classes is None else target.on_labels
    truth, vocabulary, *_ = place(vocabulary)
    if truth.shape[0] != candidates.shape[0]:
        raise ValueError(f"proba has {candidates.shape[0]} rows, but y_true has {truth.shape[0]}.")
    return candidates, truth, vocabulary


def constraints_on(
    proba: Any, vocabulary: LabelVocabulary, k: Any, exclude: Any, min_proba: Any = None
) -> Constraints:
    """Check a user's arguments, and add the exclusions that these probabilities carry."""
    never = carried_exclusions(proba)
    return make_constraints(vocabulary, count_rows(proba), k, exclude, min_proba, never)


def row_width(candidates: Csr, k: int | None) -> int:
    """Return the most labels that a row may get."""
    return k or max(1, int(np.diff(candidates.indptr).max()))


def trimmed(k: int | None, columns: Array, *others: Array) -> tuple[Array, ...]:
    """Cut picks, and arrays of their shape, to the budget or without one to the longest row."""
    width = k or int((columns >= 0).any(axis=0).sum())
    return tuple(np.ascontiguousarray(array[:, :width]) for array in (columns, *others))


@kernel
def _pick(
    candidates: Rows, rows: Array, slopes: Array, offsets: Array, floor: float, gains: Array,
    scratch: Array, columns: Array, scores: Array,
) -> None:  # fmt: skip
    last = len(candidates.indices) - 1
    for i in range(len(rows)):
        start, stop = candidates.indptr[rows[i]], candidates.indptr[rows[i] + 1]
        indices, values = candidates.indices[start:stop], candidates.data[start:stop]
        for at in range(len(indices)):
            prefetch(slopes, candidates.indices[np.uint64(min(start + at + _AHEAD, last))])
            label = np.uint32(indices[at])
            gains[at] = slopes[label] * values[at] + (offsets[label] if len(offsets) else 0.0)
        keys, best = gains[: len(indices)], columns[i]
        bar = select.kth_lower_bound(keys, len(best))
        for at in range(min(select.choose(keys, bar, floor, scratch, scores[i], best), len(best))):
            best[at] = indices[best[at]]


def pick_linear(
    candidates: Csr,
    slopes: Array,
    offsets: Array,
    constraints: Constraints,
    at_most: bool,
    rows: Array | None = None,
) -> tuple[Array, ...]:
    """Return the columns and gains of the given rows (by default all), best first.

    The constraints are those of all the rows of `candidates`.
    """
    if rows is not None and not constraints.is_plain:
        candidates, constraints, rows = candidates[rows], constraints.take(rows), None
    candidates, k = constraints.offered(candidates), constraints.k
    rows = readonly(np.arange(candidates.shape[0]) if rows is None else rows, INDEX)
    longest, exactly_k = row_width(candidates, None), k is not None and not at_most
    columns = np.full((len(rows), k or longest), -1, INDEX)
    scores = np.zeros(columns.shape)
    slopes, offsets = readonly(slopes, np.float64), readonly(offsets, np.float64)
    # Offsets of 0 are left out, since with many labels each read of one misses the cache.
    rule = slopes, offsets if offsets.any() else offsets[:0], -np.inf if exactly_k else 0.0
    data, scratch = rows_of(candidates), (np.empty(longest), np.empty(longest, INDEX))
    for part in blocks(len(rows), ROWS_PER_CALL):
        _pick(data, rows[part], *rule, *scratch, columns[part], scores[part])
    constraints.cut(columns, scores)
    if exactly_k and (empty := columns < 0).any():
        constraints.fill(columns, candidates.shape[1], offsets)
        filled = empty & (columns >= 0)
        scores[filled] = offsets[columns[filled]]
    return trimmed(k, columns, scores)


def reweighted_top_k(
    proba: Any,
    *,
    k: Any = 5,
    slopes: Any = 1.0,
    offsets: Any = 0.0,
    at_most: bool = False,
    classes: Any = None,
    exclude: Any = None,
    min_proba: Any = None,
) -> Ranking:
    """Pick each row's k candidates of highest ``slopes * probability + offsets``.

    Parameters
    ----------
    proba : array-like or sparse matrix of shape (n_rows, n_labels)
        Label probabilities. A row with fewer than k non-zeros is filled with the other labels
        of highest offset.
    k : int, array-like of shape (n_rows,) or None, default=5
        The budget, or each row's. None picks every candidate whose gain is positive.
    slopes, offsets : float or array-like of shape (n_labels,)
        Each label's linear function; see :func:`label_weighting`.
    at_most : bool, default=False
        Leave out labels whose gain is not positive.
    classes, exclude, min_proba
        As for :func:`block_coordinate_ascent`.

    Examples
    --------
    >>> from skxmlc.inference import reweighted_top_k
    >>> reweighted_top_k([[0.6, 0.3, 0.2]], k=2, slopes=[1, 1, 4]).labels
    [[2, 0]]
    """
    candidates, vocabulary = read_candidates(proba, classes)
    rule = per_label(slopes, vocabulary, "slopes"), per_label(offsets, vocabulary, "offsets")
    constraints = constraints_on(proba, vocabulary, k, exclude, min_proba)
    columns, gains = pick_linear(candidates, *rule, constraints, at_most)
    return make_ranking(columns, gains, candidates, vocabulary, constraints.budget)


def label_weighting(
    weighting: Any,
    label_counts: Any,
    n_samples: float,
    *,
    beta: float = 0.5,
    constants: Any = "default",
) -> tuple[Array, Array]:
    """Return the slopes and offsets of a weighting, for :func:`reweighted_top_k`.

    A label without positives is weighted as the rarest label that has some. So evidence for it
    counts, and its prior of zero gives it no further lift.

    Parameters
    ----------
    weighting : str or array-like
        "none"; "propensity" (inverse propensities); "power" (``prior**-beta``); "log"
        (``-log prior``); "macro_recall" (``1 / prior``); "macro_balanced_accuracy"; a weight for
        each label; or a gain matrix of shape (n_labels, 4) or (1, 4) with columns tn, fp, fn, tp.
    label_counts : array-like of shape (n_labels,)
        Each label's number of training rows. A dict or a Series that is keyed by label gives
        results of the same kind.
    n_samples : float
        The number of training rows.
    beta : float, default=0.5
        The exponent of "power".
    constants : str or (a, b), default="default"
        The constants of "propensity"; see :func:`skxmlc.metrics.label_propensities`.

    Examples
    --------
    >>> from skxmlc.inference import label_weighting
    >>> label_weighting("macro_recall", [50, 10], 100)[0].tolist()
    [2.0, 10.0]
    """
    counts = check_counts(label_counts, n_samples)
    if (keys := keys_of(label_counts)) is not None:
        weighting = in_column_order(weighting, as_vocabulary(keys), "weighting")
    slopes, offsets = _weigh(weighting, counts, n_samples, beta, constants)
    return keyed_like(label_counts, slopes), keyed_like(label_counts, offsets)


def is_gain_matrix(weighting: Any) -> bool:
    return np.ndim(weighting) == 2 and (np.shape(weighting)[1] == 4 or 1 not in np.shape(weighting))


def _weigh(
    weighting: Any, counts: Array, n_samples: float, beta: float, constants: Any
) -> tuple[Array, Array]:
    zeros = np.zeros(len(counts))
    if not isinstance(weighting, str):
        if is_gain_matrix(weighting):
            return linear_rule(check_gains(weighting, len(counts)))
        return check_per_label(weighting, len(counts), "weighting").copy(), zeros
    counts = np.where(counts > 0, counts, counts[counts > 0].min(initial=n_samples))
    priors = np.minimum(counts / n_samples, n_samples / (n_samples + 0.5))  # So that 1 - prior > 0.
    match weighting:
        case "none":
            return zeros + 1, zeros
        case "propensity":
            return 1 / label_propensities(counts, n_samples, constants=constants), zeros
        case "power":
            return priors**-beta, zeros
        case "log":
            return -np.log(priors), zeros
        case "macro_recall":
            return 1 / priors, zeros
        case "macro_balanced_accuracy":
            return 0.5 / priors + 0.5 / (1 - priors), -0.5 / (1 - priors)
    raise ValueError(f"Unknown weighting {weighting!r}. Valid names: {', '.join(WEIGHTINGS)}.")
