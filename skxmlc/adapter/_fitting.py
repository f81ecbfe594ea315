"""Fit a clone of any estimator, with the labels in a form that it takes."""

import os
import re
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import indexable

from skxmlc._core.sklearn_private import safe_indexing
from skxmlc.adapter._reaching import final_estimator
from skxmlc.adapter._scores import score_blocks
from skxmlc.labels import CLASSES, DENSE, Target, carry_vocabulary

_DENSE_COPIES = 4  # Estimators make several float64 copies of a dense y.
# scikit-learn says "sparse". NumPy takes a sparse matrix for one object without dimensions.
_ABOUT_SPARSE = re.compile(r"sparse|dense|csr_|dimensions|0-d|with a sequence|shape \(\)", re.I)


def _memory_bytes() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 8 << 30


def _may_be_about_sparse_labels(error: Exception) -> bool:
    """A ValueError is an estimator's verdict on its input, so it counts only if it says so."""
    return not isinstance(error, ValueError) or _ABOUT_SPARSE.search(str(error)) is not None


def _labels_for(estimator: Any, indicator: Any, target: Target) -> Any:
    parts = estimator.get_params().values()
    if any(hasattr(part, "predict_candidates") for part in parts):
        return carry_vocabulary(indicator, target.vocabulary)
    return indicator


def fit_clone(estimator: Any, X: Any, target: Target, params: dict[str, Any]) -> Any:
    """Fit on a sparse indicator, and on a dense one only if the estimator refuses that."""
    if target.form == CLASSES:
        return clone(estimator).fit(X, target.as_given(), **params)
    if hasattr(estimator, "predict_candidates"):
        labels = target.as_label_sets() if target.vocabulary.has_ids else target.indicator
        return clone(estimator).fit(X, labels, **params)
    indicator = target.indicator.astype(np.int32)
    if target.form != DENSE:
        fitted = None
        try:
            fitted = clone(estimator).fit(X, _labels_for(estimator, indicator, target), **params)
            # Some estimators take a sparse y in fit, and fail only when asked for probabilities.
            if not hasattr(final_estimator(fitted), "predict_candidates"):
                next(score_blocks(fitted, safe_indexing(indexable(X)[0], slice(0, 2))))
            return fitted
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            if fitted is None and not _may_be_about_sparse_labels(error):
                raise
            _check_room_for_dense(estimator, indicator.shape, error)
    return clone(estimator).fit(X, _labels_for(estimator, indicator.toarray(), target), **params)


def _check_room_for_dense(estimator: Any, shape: tuple[int, int], error: Exception) -> None:
    size = 8 * shape[0] * shape[1]
    if _DENSE_COPIES * size > _memory_bytes():
        raise ValueError(
            f"{type(estimator).__name__} failed on a sparse y ({error}), and a dense one of shape "
            f"{shape} would take {size / 1e9:.1f} GB. Use an estimator that takes sparse labels, "
            "such as PLTClassifier, or fewer labels."
        ) from error
