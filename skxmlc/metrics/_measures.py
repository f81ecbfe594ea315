"""The two forms that a metric takes, and the arguments that all metrics share.

A metric is written once, as a function of a `Comparison` that returns a `Measure`. Its public
function, the reports and the paired test all read that.
"""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import row_ids
from skxmlc.metrics._comparison import Comparison, compare

Result = TypeVar("Result")
Totals = tuple[Csr, Callable[[Array], float]]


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
