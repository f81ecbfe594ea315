"""Ask any fitted model for its scores or its decision, through its public methods."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skxmlc._core.checks import check_budget, check_k
from skxmlc._core.dtypes import Array
from skxmlc._core.select import keep_above, top_k
from skxmlc._core.sklearn_private import num_samples, safe_indexing
from skxmlc._core.sparse import as_csr, blocks, stack_rows
from skxmlc.labels import Ranking
from skxmlc.labels._encoding import is_numbering
from skxmlc.metrics._predictions import rank_scores

DEFAULT_K = 5
_DENSE_ENTRIES = 1 << 23
_FIRST_BLOCK = 256


def _inner(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return model.estimator
    return model[-1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", None)


def final_estimator(model: Any) -> Any:
    """Reach through pipelines, fitted searches and frozen estimators."""
    inner = _inner(model)
    return model if inner is None else final_estimator(inner)


def final_inputs(model: Any, X: Any) -> Any:
    """Return what the final estimator receives for X."""
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
    inner = _inner(model)
    return X if inner is None else final_inputs(inner, X)


def own_k(model: Any) -> int | None:
    """Return the budget of a fitted or unfitted model; 5 if it has none."""
    estimator = final_estimator(model)
    if not hasattr(estimator, "predict_ranking"):
        return DEFAULT_K
    k = getattr(estimator, "k", DEFAULT_K)
    return own_k(estimator.estimator) if k == "auto" else k


def class_names(model: Any) -> Array | None:
    """Return a fitted model's name for each column, if it has such a list."""
    classes = getattr(final_estimator(model), "classes_", None)
    return classes if isinstance(classes, np.ndarray) and classes.ndim == 1 else None


def is_numbered(model: Any, classes: Array) -> bool:
    """Tell whether a model's `classes` only count the columns of the indicator that it learnt."""
    return is_numbering(classes) and getattr(final_estimator(model), "_numbered", True)


def _as_matrix(output: Any, model: Any, margins: bool) -> Any:
    if sp.issparse(output):
        return as_csr(output, "The model's scores", None, keep_zeros=margins)
    if isinstance(output, list):  # One array a label, with a column for each value that it took.
        values = final_estimator(model).classes_
        columns = [
            scores[:, -1] * (seen[-1] != 0) for scores, seen in zip(output, values, strict=True)
        ]
        return np.column_stack(columns)
    output = np.asarray(output)
    return np.column_stack([-output, output]) if output.ndim == 1 else output


def score_blocks(model: Any, X: Any, method: str) -> Iterator[Any]:
    """Yield a model's scores as sparse or dense matrices, the dense ones in bounded blocks."""

    def scores_of(rows: Any) -> Any:
        return _as_matrix(getattr(model, method)(rows), model, method != "predict_proba")

    n_rows = num_samples(X)
    if n_rows <= _FIRST_BLOCK:
        yield scores_of(X)
        return
    X = X.tocsr() if sp.issparse(X) else X
    first = scores_of(safe_indexing(X, slice(0, _FIRST_BLOCK)))
    yield first
    size = n_rows if sp.issparse(first) else _DENSE_ENTRIES // first.shape[1]
    for rows in blocks(n_rows - _FIRST_BLOCK, size):
        yield scores_of(
            safe_indexing(X, slice(rows.start + _FIRST_BLOCK, rows.stop + _FIRST_BLOCK))
        )


def scoring_method(model: Any) -> str:
    for method in ("predict_proba", "decision_function"):
        if hasattr(model, method):
            return method
    raise ValueError(
        f"{type(model).__name__} has no predict_proba or decision_function to rank by."
    )


def predict_ranking(model: Any, X: Any, k: Any = "auto") -> Ranking:
    """Return a fitted model's ordered decision.

    It reaches through ``Pipeline``, fitted searches and ``FrozenEstimator`` to an skxmlc
    estimator's own decision. Of any other model it takes the top k of ``predict_proba`` or
    ``decision_function``.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : rows in the form that the model takes
        The rows to label.
    k : int, None or "auto", default="auto"
        How many labels a row gets; "auto" is the model's own k, or 5 if it has none.

    Examples
    --------
    >>> from skxmlc import PLTClassifier, predict_ranking
    >>> model = PLTClassifier(k=1).fit([[1, 0], [0, 1]] * 5, [["fish"], ["tax"]] * 5)
    >>> predict_ranking(model, [[0, 1]], k=2).labels
    [['tax', 'fish']]
    """
    estimator = final_estimator(model)
    if hasattr(estimator, "predict_ranking"):
        return estimator.predict_ranking(final_inputs(model, X), k)
    method = scoring_method(model)
    automatic = isinstance(k, str) and k == "auto"
    k = DEFAULT_K if automatic else check_k(k)
    parts, floor = [], 0.5 if method == "predict_proba" else 0.0
    for scores in score_blocks(model, X, method):
        n_labels = scores.shape[1]
        if np.isnan(scores.data if sp.issparse(scores) else scores).any():
            raise ValueError(f"The model's {method} gave NaN.")
        parts.append(rank_scores(scores, min(k, n_labels)) if k else keep_above(scores, floor))
    if k is None:
        likely = stack_rows(parts)
        parts = [top_k(likely, np.diff(likely.indptr).max())]
    elif not automatic:
        check_budget(k, n_labels)
    classes = class_names(model)
    classes = np.arange(n_labels) if classes is None or len(classes) != n_labels else classes
    indices, scores = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
    return Ranking._wrap(indices, scores, classes, is_numbered(model, classes))
