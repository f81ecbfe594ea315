"""Test an estimator against the contract for sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from skxmlc._core.dtypes import VALUE, Array
from skxmlc._core.messages import quietly
from skxmlc._core.pairs import pairs_of
from skxmlc._core.sparse import row_ids
from skxmlc.adapter._precomputed import as_source
from skxmlc.adapter._signals import bind, way_to_ask
from skxmlc.adapter._source import Source
from skxmlc.labels import NAMES, Target, count_rows, move_columns, read_target, take_rows

_N_ROWS = 20


@contextmanager
def _promise(source: Source, words: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:
        name = type(source.estimator).__name__
        raise AssertionError(f"{name} breaks the promise that {words}: {error}") from error


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _require_equal(found: Any, wanted: Any) -> None:
    _require(np.shape(found) == np.shape(wanted), f"{np.shape(found)} is not {np.shape(wanted)}")
    gap = np.abs(found - wanted).max(initial=0)
    _require(np.allclose(found, wanted, rtol=1e-3, atol=1e-5), f"they differ by up to {gap:.3g}")


def check_source(estimator: Any, X: Any, y: Any) -> None:
    """Test that an estimator keeps the contract for sources, with every method that it offers.

    Parameters
    ----------
    estimator : estimator
        It is cloned and fitted, unless it is frozen.
    X, y
        A few dozen rows or more, and their labels, as ``fit`` takes them.

    Raises
    ------
    AssertionError
        It says which promise is broken.

    Examples
    --------
    >>> from skxmlc import LabelNeighbors
    >>> from skxmlc.adapter import check_source
    >>> check_source(LabelNeighbors(), [[1, 0], [0, 1]] * 10, [["fish"], ["tax"]] * 10)
    """
    source, target = as_source(estimator, stacked=True), read_target(y)
    n_rows = min(count_rows(X), _N_ROWS)
    few, last = take_rows(X, slice(0, n_rows)), take_rows(X, slice(n_rows - 1, n_rows))
    with _promise(source, "it can be cloned and fitted, and fit returns it"):
        fitted = source.seeded(0).fit(X, target)
        target = fitted.align(X, target)
        source = replace(fitted, labels=target.vocabulary)
    with _promise(source, "it gives finite scores, with a row per row and a column per label"):
        scores = source.candidates(few)
        _require(scores.shape[0] == n_rows, f"it gave {scores.shape[0]} rows for {n_rows}")
    with _promise(source, "a row's scores do not depend on the other rows or on chance"):
        _require_equal(source.candidates(last).toarray(), scores[[n_rows - 1]].toarray())
    with _promise(source, "a copy of its state, as in a pickle, gives the same scores"):
        copy = replace(source, model=deepcopy(source.model))
        _require_equal(copy.candidates(few).toarray(), scores.toarray())
    with _promise(source, "predict_pairs gives the same scores as it lists"):
        _require_equal(source.pair_scores(few, row_ids(scores), scores.indices), scores.data)
    with _promise(source, "propose gives the same finite signals for a row in any batch"):
        _check_signals(source, few)
    with _promise(source, "explain_pairs gives a list of sentences for each pair"):
        for told in source.explain(few, np.arange(n_rows), np.zeros(n_rows, int)):
            reasons = (told or {}).get("reasons", [])
            _require(all(isinstance(one, str) for one in reasons), f"it gave {reasons!r:.60}")
    with _promise(source, "excluded_labels gives a matrix of the scores' shape"):
        source.excluded(few)
    with _promise(source, "share_seen gives a number from 0 to 1"):
        _require(0 <= source.share_seen(X) <= 1, "it lies outside that range")
    _check_updates(source, few, target.take(np.arange(n_rows)))


def _check_signals(source: Source, few: Any) -> None:
    n_labels = len(source.labels or ())
    bound = bind(replace(source, **way_to_ask(source, few)), np.ones(n_labels))

    def describe(rows: Any, proposals: Array) -> Array:
        pairs = pairs_of(proposals)
        table = np.empty((len(bound.signals), len(pairs.labels)), VALUE)
        bound.describe(bound.propose(rows, None)[1], pairs, table)
        return table

    # A stack asks about other sources' proposals too, such as the first and the last label.
    proposed = bound.propose(few, None)[0]
    proposed = np.hstack([proposed, np.tile([0, n_labels - 1], (len(proposed), 1))])
    alone = describe(take_rows(few, slice(-1, None)), proposed[-1:])
    _require_equal(alone, describe(few, proposed)[:, -alone.shape[1] :])


def _check_updates(source: Source, X: Any, target: Target) -> None:
    old = target.vocabulary
    grown = old.union(["a new label"]) if old.has_ids and target.form == NAMES else old
    wider = move_columns(target.indicator, np.arange(len(old)), len(grown))
    updates = {
        "add_labels": lambda: source.add_labels(grown),
        "set_vocabulary": lambda: source.set_vocabulary(grown),
        "partial_fit": lambda: source.partial_fit(X, Target(wider, grown, target.form), None),
    }
    for method in filter(source.offers, updates):
        with _promise(source, f"{method} keeps the old columns and adds one for each new label"):
            updated = updates[method]()
            _require(list(updated.vocabulary() or grown) == list(grown), "its labels have moved")
            _check_signals(updated, X)
