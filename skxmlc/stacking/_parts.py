"""Choose a stack's held-out rows, and fit its sources without them and with them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.sklearn_private import index_params, safe_indexing
from skxmlc.adapter import Source, final_estimator
from skxmlc.labels import CLASSES, NAMES, Target
from skxmlc.model_selection import make_splits
from skxmlc.stacking._held_out import LEAST_OF_EACH, counting_splits, refuse_cv_if_fixed

_N_FOLDS = 5
_ENOUGH_LABELS, _MOST_LABELS = 10_000, 40_000  # True ones, in the held-out rows.
_MOST_ROWS = 30_000


class Part(NamedTuple):
    """One source, with what its `fit` takes."""

    name: str
    source: Source
    X: Any
    params: dict[str, Any]


def choose_splits(
    cv: Any,
    parts: list[Part],
    target: Target,
    seed: int,
    params: dict[str, Any],
    knows_counts: bool,
) -> list[tuple[Array, Array]]:
    """By default, hold out as few fifths of the rows as have enough labels to learn from."""
    fixed, (n_rows, _) = all(part.source.is_fixed for part in parts), target.indicator.shape
    refuse_cv_if_fixed(fixed, cv)
    if cv is not None:
        return make_splits(cv, parts[0].X, target, seed, params)
    order, n_labels = np.random.RandomState(seed).permutation(n_rows), target.indicator.nnz
    most = min(_MOST_ROWS, -(-_MOST_LABELS * n_rows // max(n_labels, 1)))
    if knows_counts:
        return [(order[:0], np.sort(order[:most]))]
    if n_labels < LEAST_OF_EACH or n_rows < _N_FOLDS:
        return []
    if fixed:
        return counting_splits(order, most, _N_FOLDS)
    tests = np.array_split(order, _N_FOLDS)[: round(_N_FOLDS * _ENOUGH_LABELS / n_labels) or 1]
    return [(np.setdiff1d(order, test[:most]), np.sort(test[:most])) for test in tests]


def _for(source: Source, target: Target) -> Target:
    """Given one class per row, a source would lose the column of a class that a fold lacks."""
    takes_sets = not source.is_fixed and hasattr(
        final_estimator(source.model), "predict_candidates"
    )
    return target._replace(form=NAMES) if takes_sets and target.form == CLASSES else target


def fit_on_rows(
    parts: list[Part], target: Target, rows: Array, advance: Callable[[float], Any]
) -> Iterator[Source]:
    for _, source, X, params in parts:
        if not source.is_fixed:
            source = source.fit(
                safe_indexing(X, rows),
                _for(source, target).take(rows),
                index_params(X, params, rows),
            )
        advance(1)
        yield source


def fit_on_all(
    parts: list[Part],
    target: Target,
    seen: Array,
    earlier: list[Any],
    advance: Callable[[float], Any],
) -> Iterator[Source]:
    """A source that only counts its rows is not refitted, but given those not yet `seen`."""
    rest = np.setdiff1d(np.arange(target.indicator.shape[0]), seen)
    distinct = len(seen) + len(rest) == target.indicator.shape[0]
    for _, source, X, params in parts:
        fitted = earlier.pop(0)
        counts = getattr(source.model, "_only_counts", False) and not source.is_fixed
        if counts and len(seen) and len(rest) and distinct:
            fitted.model._learn_more(
                safe_indexing(X, rest), target.take(rest), **index_params(X, params, rest)
            )
        else:
            del fitted  # It is as large as the one to come.
            fitted = source.fit(X, _for(source, target), params)
        advance(1)
        yield fitted
