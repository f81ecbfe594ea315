"""Any fitted model's ordered decision, and the scorers that score it."""

from inspect import signature
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_k, is_auto
from skxmlc._core.dtypes import Csr
from skxmlc._core.saving import Versioned
from skxmlc._core.select import keep_above, padded_to_csr, without_zeros
from skxmlc._core.sklearn_private import BaseScorer, num_samples
from skxmlc._core.sparse import as_csr, stack_rows
from skxmlc.adapter import DEFAULT_K, N_CANDIDATES, Source
from skxmlc.labels import (
    Constraints,
    Ranking,
    column_numbers,
    fetch_enough,
    likely_labels,
    make_constraints,
    read_budgets,
)
from skxmlc.metrics._measures import METRICS
from skxmlc.metrics._missing_labels import label_propensities

_LOSSES = {"gini"}


def predict_ranking(
    model: Any, X: Any, k: Any = "auto", *, exclude: Any = None, min_proba: Any = None
) -> Ranking:
    """Return a fitted model's ordered decision.

    An skxmlc estimator makes its own decision, also inside a ``Pipeline``, a fitted search or a
    ``FrozenEstimator``. For any other model, the decision is the top k of ``predict_candidates``,
    ``predict_proba`` or ``decision_function``.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X, k, exclude, min_proba
        As for :meth:`PLTClassifier.predict_ranking <skxmlc.PLTClassifier.predict_ranking>`. For a
        model without a k of its own, "auto" is 5.

    Examples
    --------
    >>> from skxmlc import PLTClassifier, predict_ranking
    >>> model = PLTClassifier(k=1).fit([[1, 0], [0, 1]] * 5, [["fish"], ["tax"]] * 5)
    >>> predict_ranking(model, [[0, 1]], k=2).labels
    [['tax', 'fish']]
    >>> predict_ranking(model, [[0, 1], [0, 1]], exclude=[["tax"], []]).labels
    [['fish'], ['tax']]
    """
    source = Source(model)
    if source.offers("predict_ranking"):
        options = {"exclude": exclude, "min_proba": min_proba}
        given = {name: value for name, value in options.items() if value is not None}
        return source.estimator.predict_ranking(source.inputs(X), k, **given)
    if source.gives_margins and min_proba is not None:
        raise ValueError(
            f"min_proba needs probabilities, and {type(source.estimator).__name__} has only "
            "margins. Wrap it in TailCalibrator."
        )
    n_rows = num_samples(X)
    most = DEFAULT_K if is_auto(k) else read_budgets(k, n_rows)[0]
    blocks = source.score_blocks(X, most if most and most > N_CANDIDATES else None)
    first, labels = next(blocks), source.vocabulary()
    if labels is None or len(labels) != first.shape[1]:
        labels = column_numbers(first.shape[1])
    k = min(DEFAULT_K, len(labels)) if is_auto(k) else k
    constraints = make_constraints(labels, n_rows, k, exclude, min_proba, source.excluded(X))

    def fetch(X: Any, depth: int | None) -> Csr:
        scores = first if depth is None else next(source.score_blocks(X, depth))
        return as_csr(scores, "The model's scores", None)

    if source.method == "predict_candidates" and constraints.excludes:
        first = fetch_enough(fetch, X, constraints, None)
    parts, rows = [], slice(0, 0)
    for scores in chain([first], blocks):
        rows = slice(rows.stop, rows.stop + scores.shape[0])
        parts.append(_eligible(scores, constraints.take(rows), source))
    return constraints.rank(stack_rows(parts), labels, probable=not source.gives_margins)


def _eligible(scores: Any, constraints: Constraints, source: Source) -> Csr:
    """Return those of a block's scores that its rows may get, so that no dense block is kept."""
    if np.isnan(scores.data if sp.issparse(scores) else scores).any():
        raise ValueError(f"The model's {source.method} gave NaN.")
    if constraints.k is None and source.gives_margins:
        return keep_above(scores, 0.0)
    if constraints.k is None:
        return likely_labels(scores, f"The model's {source.method}")
    if not sp.issparse(scores):
        return padded_to_csr(*constraints.best(scores), scores.shape[1])
    # Without negative scores, a stored 0 ties with the absent ones.
    return scores if scores.data.min(initial=0) < 0 else without_zeros(scores)


class RankingScorer(Versioned, BaseScorer):
    """Score a model's decision by one of `METRICS`.

    It inherits scikit-learn's scorer, since only those get weights routed to several at once.
    """

    def __init__(self, name: str, k: Any, kwargs: dict[str, Any]) -> None:
        super().__init__(METRICS[name], -1 if name in _LOSSES else 1, kwargs)
        self._name, self._k = name, k

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_score_func"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Another scikit-learn may expect attributes that the saving one did not have.
        super().__init__(METRICS[state["_name"]], 1, state["_kwargs"])
        super().__setstate__(state)

    def __call__(self, estimator: Any, X: Any, y_true: Any = None, **kwargs: Any) -> float:
        return super().__call__(estimator, X, y_true, **kwargs)

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any = None, **kwargs: Any
    ) -> float:
        kwargs = self._kwargs | kwargs
        estimator, X, y_true = Source(estimator).fair_test(X, y_true)
        if "propensities" in signature(self._score_func).parameters.keys() - kwargs.keys():
            kwargs["propensities"] = propensities_of(Source(estimator).estimator)
        k = Source(estimator).k if self._k == "auto" else self._k
        ranking = predict_ranking(estimator, X, self._k, exclude=kwargs.get("exclude"))
        return self._sign * self._score_func(y_true, ranking, k=k, **kwargs)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r:.40}" for name, value in self._kwargs.items())
        return f"make_scorer_at_k({self._name!r}, k={self._k!r}{options})"


def propensities_of(estimator: Any) -> Any:
    """Return the propensities of a fitted model's training labels."""
    if not hasattr(estimator, "label_counts_"):
        raise ValueError(
            f"{type(estimator).__name__} keeps no label_counts_, so pass propensities= to "
            "make_scorer_at_k."
        )
    return label_propensities(estimator.label_counts_, estimator.n_samples_fit_)


def make_scorer_at_k(name: str, k: Any = "auto", **kwargs: Any) -> Any:
    """Make a scorer for ``GridSearchCV``, ``cross_validate`` and the like.

    Parameters
    ----------
    name : str
        A metric of this module without ``_at_k``, such as "macro_f1". A scorer is higher if it
        is better, so "gini" is negated.
    k : int, None or "auto", default="auto"
        The budget; "auto" is the model's own, or 5 if it has none.
    **kwargs
        Passed to the metric. ``propensities`` defaults to those of the model's training labels.
        ``exclude`` also holds for the model's decision.

    Examples
    --------
    >>> from skxmlc import PLTClassifier
    >>> from skxmlc.metrics import make_scorer_at_k
    >>> X, y = [[1, 0], [0, 1]] * 5, [["fish"], ["tax"]] * 5
    >>> make_scorer_at_k("precision")(PLTClassifier(k=1).fit(X, y), X, y)
    1.0
    """
    check_metric(name, kwargs)
    return RankingScorer(name, k if is_auto(k) else check_k(k), kwargs)


def check_metric(name: Any, options: dict[str, Any]) -> None:
    """Refuse a name or options with which no metric gives one number."""
    if not isinstance(name, str) or name not in METRICS:
        raise ValueError(f"Unknown metric {name!r}. Valid names: {', '.join(sorted(METRICS))}.")
    try:
        signature(METRICS[name]).bind(None, None, **options)
    except TypeError as error:
        raise ValueError(f"Bad options for {name}_at_k: {error}.") from None
    if options.get("average", "macro") != "macro":
        raise ValueError("This needs one number for all labels, so leave average unset.")
