"""Compare a prediction with the truth, and make a public metric of a function of that comparison.

A metric is written once, as a function of a `Comparison` that returns a `Measure`. Its public
function, the reports and the paired test all read that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from inspect import Signature, signature
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import as_vector, check_per_label, check_row_weights, is_auto, keys_of
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.select import keep_entries
from skxmlc._core.sparse import (
    as_csr,
    column_sums,
    look_up,
    make_csr,
    row_ids,
    row_lengths,
    rows_of,
)
from skxmlc.labels import (
    Constraints,
    Interactions,
    LabelSets,
    LabelVocabulary,
    as_vocabulary,
    budget_of,
    columns_in_use,
    for_users,
    hint_at_ids,
    in_column_order,
    join_labels,
    move_columns,
    preview_names,
    read_budgets,
    read_exclusions,
    read_prediction,
    read_target,
    rows_in_use,
    with_retired,
    without_keys,
)

_RANK_THEM = "Pass a Ranking (see predict_ranking) or scores"
# What a label gets that the user's numbers do not cover, as a function of those.
_UNSEEN: dict[str, Any] = {"label_weights": np.max, "propensities": np.min, "gains": np.mean}
Result = TypeVar("Result")
Totals = tuple[Csr, Callable[[Array], float]]


@dataclass(frozen=True)
class Comparison:
    """The truth and one prediction, on the same columns.

    `rows`, `columns` and `hits` have one element for each predicted label.
    """

    truth: Csr
    vocabulary: LabelVocabulary
    n_declared: int  # The first columns are the model's; the rest were first seen here.
    is_whole: bool  # Mere lists of labels need not mention every label that exists.
    counted: Array  # By label: whether it is in the set that `labels=` fixed.
    weights: Array  # By row.
    left_out: Array  # The own weight of each user of a log who has no later item, and so weighs 0.
    k: Any  # An integer, one for each row, or None.
    ordered: bool
    indptr: Array  # Where each row's predicted labels start.
    rows: Array
    columns: Array
    hits: Array

    @cached_property
    def ranks(self) -> Array:
        """The place of each predicted label in its row, from 0. Unordered sets are refused."""
        ranks = np.arange(len(self.rows)) - self.indptr[self.rows]
        if not self.ordered and ranks.any():
            raise ValueError(
                f"This metric depends on order, and y_pred holds unordered sets. {_RANK_THEM}."
            )
        return ranks

    @cached_property
    def counts(self) -> tuple[Array, Array, Array, float]:
        """The true, predicted and real positives of each label that counts, and the rows.

        All four are weighted by the rows' weights.
        """
        weights, kept = self.weights[self.rows], self.counted
        tp = np.bincount(self.columns, weights * self.hits, len(kept)).astype(np.float64)
        pp = np.bincount(self.columns, weights, len(kept)).astype(np.float64)
        cp = column_sums(self.truth, self.weights)
        return tp[kept], pp[kept], cp[kept], float(self.weights.sum())

    @property
    def budgets(self) -> Any:
        """What precision divides by: k, or without one each row's number of predictions."""
        return self.sum_predicted() if self.k is None else self.k

    def sum_predicted(self, values: Any = 1.0) -> Array:
        """Sum a value of each predicted label by row, over the labels that count."""
        return np.bincount(self.rows, values * self.counted[self.columns], len(self.weights))

    def sum_true(self, values: Any = 1.0) -> Array:
        """Sum a value of each true label by row, over the labels that count."""
        values = values * self.counted[self.truth.indices]
        return np.bincount(row_ids(self.truth), values, len(self.weights))

    def per_label(self, values: Any, name: str) -> Array:
        """Read one number for each label, also for those that the model lacks."""
        n_labels, unseen = len(self.vocabulary), _UNSEEN.get(name, lambda _: 0)
        if keys_of(values) is not None:
            missing = unseen(as_vector(without_keys(values), name))
            values = in_column_order(values, self.vocabulary, name, missing, is_whole=self.is_whole)
        values = as_vector(values, name)
        if values.shape == (self.n_declared,):
            values = check_per_label(values, self.n_declared, name)
            return np.append(values, np.full(n_labels - len(values), unseen(values)))
        return check_per_label(values, n_labels, name)

    def on_labels(self, vocabulary: LabelVocabulary) -> "Comparison":
        """Move to the columns of a vocabulary that has all of these labels."""
        places = vocabulary.columns_of(self.vocabulary.ids)
        counted = np.isin(np.arange(len(vocabulary)), places[self.counted])
        truth, columns = move_columns(self.truth, places, len(vocabulary)), places[self.columns]
        return replace(self, truth=truth, vocabulary=vocabulary, counted=counted, columns=columns)


def compare(
    y_true: Any, y_pred: Any, k: Any, labels: Any, sample_weight: Any, exclude: Any = None
) -> Comparison:
    """Read the arguments that all metrics share."""
    y_true, exclude = for_users(y_true, y_pred, "y_true"), for_users(exclude, y_pred)
    target = read_target(y_true, "y_true")
    n_rows = target.indicator.shape[0]
    k, budgets = read_budgets(budget_of(y_pred, target)[0] if is_auto(k) else k, n_rows)
    predicted = read_prediction(y_pred, target, k, exclude)
    if (n_given := len(predicted.indptr) - 1) != n_rows or not n_rows:
        raise ValueError(f"y_true has {n_rows} rows and y_pred has {n_given}; give the same rows.")
    vocabulary, n_declared, true_columns, columns = join_labels(target, predicted)
    if labels is not None and not isinstance(labels, str):
        labels = as_vocabulary(labels, "labels")
        vocabulary = _append_listed(vocabulary, labels)
    n_labels = len(vocabulary)
    truth = rows_in_use(move_columns(target.indicator, true_columns, n_labels), vocabulary)
    given = make_csr(columns, columns, predicted.indptr, n_labels)  # Each row keeps its order.
    if vocabulary.replaced_by:  # A label that has been replaced is read as its successor.
        given = _without_repeats(given, columns_in_use(vocabulary)[columns])
    is_whole = (predicted.declared and not isinstance(y_pred, LabelSets)) or not vocabulary.has_ids
    exclude = _widened(exclude, n_declared, n_labels)
    allowed = Constraints(k, None, *read_exclusions(exclude, vocabulary, n_rows, strict=is_whole))
    truth, given = allowed.without_excluded(truth), allowed.without_excluded(given)
    k = k if budgets is None else budgets
    given = given if k is None else _first_k(given, k, predicted.ordered)
    weights = check_row_weights(sample_weight, n_rows)
    weights = np.ones(n_rows) if weights is None else weights
    is_left_out = (row_lengths(truth) == 0) & isinstance(y_true, Interactions)
    if not weights[~is_left_out].any():
        raise ValueError("No user has a later item in y_true, so there is nothing to measure.")
    return Comparison(
        truth=truth,
        vocabulary=vocabulary,
        n_declared=n_declared,
        is_whole=is_whole,
        counted=_counted(labels, vocabulary, truth),
        weights=weights * ~is_left_out,
        left_out=weights * is_left_out,
        k=k,
        ordered=predicted.ordered,
        indptr=given.indptr,
        rows=np.repeat(np.arange(n_rows), row_lengths(given)),
        columns=given.indices,
        hits=look_up(rows_of(truth), given.indptr, given.indices).astype(np.float64),
    )


def _without_repeats(given: Csr, columns: Array) -> Csr:
    """Put these columns in place of the predicted ones, and keep only a row's first of each."""
    keys = row_ids(given).astype(np.int64) * given.shape[1] + columns
    is_first = np.bincount(np.unique(keys, return_index=True)[1], minlength=len(keys))
    return keep_entries(make_csr(columns, columns, given.indptr, given.shape[1]), is_first)


def _first_k(given: Csr, k: Any, ordered: bool) -> Csr:
    """Cut each row to its budget, which takes an order."""
    lengths = row_lengths(given)
    if (lengths <= k).all():
        return given
    if not ordered:
        row = (lengths - k).argmax()
        raise ValueError(
            f"Row {row} of y_pred has {lengths[row]} labels in no order, so its top k="
            f"{k[row] if np.ndim(k) else k} is undefined. {_RANK_THEM}, or set k to match or to "
            "None."
        )
    ends = given.indptr[:-1] + np.minimum(lengths, k)
    return keep_entries(given, np.arange(given.nnz) < np.repeat(ends, lengths))


def _widened(exclude: Any, n_declared: int, n_labels: int) -> Any:
    """Give a matrix or a mask over the model's labels room for those first seen in the truth."""
    is_mask = isinstance(exclude, np.ndarray) and exclude.dtype == bool and exclude.ndim in (1, 2)
    if not (is_mask or sp.issparse(exclude)) or not exclude.shape[-1] == n_declared < n_labels:
        return exclude
    if is_mask and exclude.ndim == 1:
        return np.pad(exclude, (0, n_labels - n_declared))
    return move_columns(as_csr(exclude, "exclude", None), np.arange(n_declared), n_labels)


def _append_listed(vocabulary: LabelVocabulary, listed: LabelVocabulary) -> LabelVocabulary:
    new = listed.ids[vocabulary.columns_of(listed.ids) < 0]
    if len(new) and (not vocabulary.has_ids or len(new) == len(listed)):
        raise ValueError(
            f"labels holds {preview_names(new)}, which y_true and y_pred do not have."
            f"{hint_at_ids(new, vocabulary)}"
        )
    return vocabulary.union(listed)


def _counted(labels: Any, vocabulary: LabelVocabulary, truth: Csr) -> Array:
    if isinstance(labels, LabelVocabulary):
        counted = labels.columns_of(vocabulary.ids) >= 0
    elif labels is None or labels == "present":
        counted = np.bincount(truth.indices, minlength=len(vocabulary)) > 0
        if labels is None:  # A retired label counts only while rows still have it.
            counted |= True if (gone := with_retired(None, vocabulary)) is None else ~gone
    else:
        raise ValueError(f"labels must be None, 'present' or a sequence of labels, not {labels!r}.")
    if not counted.any():
        raise ValueError("There is no label to average over.")
    return counted


def ratio(numerators: Any, denominators: Any) -> Array:
    """Divide, with 0 where the denominator is 0."""
    zeros = np.zeros(np.shape(numerators))
    return np.divide(numerators, denominators, zeros, where=denominators > 0)


class OverRows(NamedTuple):
    """The mean of each row's value, divided by the mean of `best` if there is one."""

    comparison: Comparison
    values: Array
    best: Array | None = None

    def value(self) -> float:
        weights = self.comparison.weights
        best = 1 if self.best is None else np.average(self.best, weights=weights)
        return float(ratio(np.average(self.values, weights=weights), best))

    def totals(self) -> Totals:
        """Return what each row adds to some totals, and the metric as a function of those."""
        best = np.ones(len(self.values)) if self.best is None else self.best
        parts = np.column_stack([self.values, best]) * self.comparison.weights[:, None]
        return sp.csr_array(parts), lambda sums: float(ratio(*sums))


class OverLabels(NamedTuple):
    """A function of `comparison.counts`."""

    comparison: Comparison
    function: Callable[[Array, Array, Array, float], Any]

    def value(self) -> Any:
        return self.function(*self.comparison.counts)

    def totals(self) -> Totals:
        """Return what each row adds to the counts, and the metric as a function of those."""
        comparison, weights = self.comparison, self.comparison.weights
        shape, places = (len(weights), comparison.counted.sum()), np.cumsum(comparison.counted) - 1

        def counts(rows: Array, columns: Array, amounts: Any) -> Csr:
            amounts = weights[rows] * amounts * comparison.counted[columns]
            kept = amounts > 0
            return sp.csr_array((amounts[kept], (rows[kept], places[columns[kept]])), shape=shape)

        parts = [
            counts(comparison.rows, comparison.columns, comparison.hits),
            counts(comparison.rows, comparison.columns, 1),
            counts(row_ids(comparison.truth), comparison.truth.indices, 1),
            sp.csr_array(weights[:, None]),
        ]
        # With weights, taking rows away leaves rounding errors where a count should be 0.
        least = 1e-6 * weights[weights > 0].min()

        def value(totals: Array) -> float:
            tp, pp, cp = (totals[:-1] * (totals[:-1] > least)).reshape(3, -1)
            return self.function(tp, pp, cp, totals[-1])

        return sp.csr_array(sp.hstack(parts, format="csr")), value


Measure = OverRows | OverLabels
# By name, without "_at_k": each metric's definition, and its public function.
MEASURES: dict[str, Callable[..., Measure]] = {}
METRICS: dict[str, Callable[..., Any]] = {}


def on_predictions(function: Callable[..., Result]) -> Callable[..., Result]:
    """Replace a function's first parameter, a `Comparison`, with the arguments that make one."""

    def public(
        y_true: Any,
        y_pred: Any,
        *,
        k: Any = "auto",
        labels: Any = None,
        sample_weight: Any = None,
        exclude: Any = None,
        **options: Any,
    ) -> Result:
        return function(compare(y_true, y_pred, k, labels, sample_weight, exclude), **options)

    *shared, _ = signature(public).parameters.values()
    _, *own = signature(function).parameters.values()
    vars(public)["__signature__"] = Signature(shared + own)
    return wraps(function)(public)


def metric(measure: Callable[..., Measure]) -> Callable[..., Any]:
    """List a metric, and return its public function, which gives the value."""

    @wraps(measure)
    def value(comparison: Comparison, **options: Any) -> Any:
        return measure(comparison, **options).value()

    name = measure.__name__.removesuffix("_at_k")
    MEASURES[name], METRICS[name] = measure, on_predictions(value)
    return METRICS[name]
