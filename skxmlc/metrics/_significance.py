"""Whether one prediction is really better than another on the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import stdtrit

from skxmlc._core.checks import check_count, draw_seed, is_auto
from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc.labels import match_labels, rows_of_users, shared_budget, users_of
from skxmlc.metrics._measures import MEASURES, METRICS, Comparison, compare
from skxmlc.metrics._scorer import check_metric

_N_GROUPS = 200  # The jackknife leaves out each of this many groups of rows in turn.
_ROUNDING = 1e-11


@dataclass(frozen=True)
class PairedComparison:
    """The result of :func:`compare_at_k`.

    Attributes
    ----------
    metric : str
        The metric's name.
    score_a, score_b : float
        Its value for each prediction.
    difference : float
        ``score_b - score_a``.
    pvalue : float
        The chance of a difference at least this large, in either direction, if the two systems
        were interchangeable.
    interval : (float, float)
        A range for the mean difference over test sets of this size.
    confidence : float
        The share of test sets on which such an interval is meant to hold that mean.
    """

    metric: str
    score_a: float
    score_b: float
    difference: float
    pvalue: float
    interval: tuple[float, float]
    confidence: float

    def __str__(self) -> str:
        low, high = (100 * end for end in self.interval)
        return (
            f"{self.metric} in %: a {100 * self.score_a:.2f}, b {100 * self.score_b:.2f}, "
            f"difference {100 * self.difference:+.2f}, {100 * self.confidence:g}% interval "
            f"[{low:+.2f}, {high:+.2f}], p = {self.pvalue:.3g}"
        )


def compare_at_k(
    y_true: Any,
    a: Any,
    b: Any,
    *,
    metric: Any = "macro_f1",
    k: Any = "auto",
    labels: Any = None,
    sample_weight: Any = None,
    exclude: Any = None,
    n_resamples: int = 1000,
    confidence: float = 0.95,
    random_state: Any = 0,
    **options: Any,
) -> PairedComparison:
    """Test whether two predictions for the same rows differ in a metric, and by how much.

    The p-value comes from swapping the two predictions in random halves of the rows. The interval
    is the observed difference plus and minus a multiple of its jackknife standard error. Neither
    draws rows with replacement, which would lose rare labels and so bias a macro metric.

    Parameters
    ----------
    y_true, k, labels, sample_weight, exclude
        As for :func:`macro_f1_at_k`.
    a, b : Ranking, score matrix, ranked lists, or the output of ``predict``
        The two predictions. If their labels differ, both are scored over the labels of either, and
        vectors of numbers for each label follow the order of ``a``.
    metric : str or function, default="macro_f1"
        A metric of this module, or its name without ``_at_k``.
    n_resamples : int, default=1000
        The number of random swaps. The p-value is never below ``1 / (n_resamples + 1)``.
    confidence : float, default=0.95
        The level of the interval.
    random_state : int, RandomState or None, default=0
        Seeds the swaps and the jackknife's groups of rows.
    **options
        Passed to the metric, such as ``propensities``, ``beta`` or ``utility``.

    References
    ----------
    A. Yeh, "More accurate tests for the statistical significance of result differences",
    COLING 2000.

    B. Efron and C. Stein, The jackknife estimate of variance, 1981.

    Examples
    --------
    >>> from skxmlc.metrics import compare_at_k
    >>> y_true, a, b = [["x"], ["y"]] * 20, [["x"], ["x"]] * 20, [["x"], ["y"]] * 20
    >>> result = compare_at_k(y_true, a, b, metric="precision", k=1)
    >>> result.difference, result.pvalue < 0.01
    (0.5, True)
    """
    name = next((name for name, known in METRICS.items() if known is metric), metric)
    check_metric(name, options)
    check_count(n_resamples, "n_resamples")
    if not isinstance(confidence, Real) or not 0 < float(confidence) < 1:
        raise ValueError(f"confidence must lie between 0 and 1, but is {confidence!r}.")
    if users_of(a) is not None and users_of(b) is not None:
        if (same := rows_of_users(b, users_of(a))).min() < 0 or len(a) != len(b):
            raise ValueError("The two predictions must be for the same users.")
        b = b[same]
    k = shared_budget(y_true, [a, b]) if is_auto(k) else k
    sides = [compare(y_true, y_pred, k, labels, sample_weight, exclude) for y_pred in (a, b)]
    measures = [MEASURES[name](side, **options) for side in _on_same_labels(*sides)]
    rows = np.flatnonzero(measures[0].comparison.weights)
    if len(rows) < 2:
        raise ValueError("Comparing two predictions takes at least two rows.")
    (parts_a, value_a), (parts_b, value_b) = (measure.totals() for measure in measures)
    sums_a, sums_b = parts_a.sum(axis=0), parts_b.sum(axis=0)
    score_a, score_b = value_a(sums_a), value_b(sums_b)
    difference, rng = score_b - score_a, np.random.default_rng(draw_seed(random_state))

    def difference_without(from_a: Array, from_b: Array) -> float:
        return value_b(sums_b - from_b) - value_a(sums_a - from_a)

    changes, n_rows = (parts_a - parts_b).T.tocsc(), parts_a.shape[0]
    swaps = (changes @ rng.integers(2, size=n_rows, dtype=bool) for _ in range(n_resamples))
    swapped = [difference_without(moved, -moved) for moved in swaps]
    least = abs(difference) - _ROUNDING * max(abs(score_a), abs(score_b))
    pvalue = float((1 + np.count_nonzero(np.abs(swapped) >= least)) / (1 + n_resamples))
    groups = np.array_split(rng.permutation(rows), min(_N_GROUPS, len(rows)))
    left_out = [*map(difference_without, _sums_of(groups, parts_a), _sums_of(groups, parts_b))]
    error = np.sqrt((len(groups) - 1) * np.var(left_out))
    margin = float(stdtrit(len(groups) - 1, (1 + confidence) / 2) * error)
    interval = difference - margin, difference + margin
    return PairedComparison(name, score_a, score_b, difference, pvalue, interval, float(confidence))


def _on_same_labels(a: Comparison, b: Comparison) -> tuple[Comparison, Comparison]:
    ours, theirs = a.vocabulary, b.vocabulary
    if len(ours) == len(theirs) and (match := match_labels(theirs, ours, "y_pred_b")).is_identity:
        joint = match.labels
    else:
        joint = ours.union(theirs)
        a, b = a.on_labels(joint), b.on_labels(joint)
    shared = {"vocabulary": joint, "counted": a.counted | b.counted, "n_declared": a.n_declared}
    return replace(a, **shared), replace(b, **shared)  # type: ignore[arg-type]


def _sums_of(groups: list[Array], parts: Csr) -> Iterator[Array]:
    """Yield the sum of each group's rows. SciPy's indexing would be slow for so few at a time."""
    parts = parts[np.concatenate(groups)]
    for start, stop in pairwise(parts.indptr[offsets_of([*map(len, groups)])]):
        yield np.bincount(parts.indices[start:stop], parts.data[start:stop], parts.shape[1])
