"""Reach the estimator that decides, through pipelines, fitted searches and frozen estimators."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skxmlc.labels import LabelVocabulary, is_numbering, plain_vocabulary

DEFAULT_K = 5


def _inner(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return model.estimator
    return model[-1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", None)


def final_estimator(model: Any) -> Any:
    inner = _inner(model)
    return model if inner is None else final_estimator(inner)


def final_inputs(model: Any, X: Any) -> Any:
    """Return what the final estimator receives for X."""
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
    inner = _inner(model)
    return X if inner is None else final_inputs(inner, X)


def last_step(model: Any) -> tuple[str, Any]:
    """Return the end of nested pipelines, after the prefix that addresses its parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        prefix, model = f"{prefix}{model.steps[-1][0]}__", model[-1]
    return prefix, model


def own_k(model: Any) -> int | None:
    """Return the budget of a fitted or unfitted model; 5 if it has none."""
    estimator = final_estimator(model)
    if not hasattr(estimator, "predict_ranking"):
        return DEFAULT_K
    k = getattr(estimator, "k", DEFAULT_K)
    return own_k(estimator.estimator) if k == "auto" else k


def vocabulary_of(model: Any) -> LabelVocabulary | None:
    """Return the label of each of a fitted model's columns, if it keeps such a list."""
    estimator = final_estimator(model)
    if hasattr(estimator, "label_vocabulary_"):
        return estimator.label_vocabulary_
    classes = getattr(estimator, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1:
        return None
    return plain_vocabulary(classes, has_ids=not is_numbering(classes))
