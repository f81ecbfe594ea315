"""Teach a copy of any estimator, with the labels in a form that it takes."""

import os
import re
from collections.abc import Callable
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skxmlc._core.dtypes import Array
from skxmlc._core.messages import InnerWarning, warn
from skxmlc._core.saving import is_ours, shallow_copy
from skxmlc.adapter._wrapped import Wrapped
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


def teach(
    estimator: Any, target: Target, learn: Callable[[Any], Any], probe: Callable[[Any], Any]
) -> Any:
    """Return `learn(y)`, with a sparse y, or a dense one only if the estimator refuses that.

    Some estimators take a sparse y and fail only when they are asked for scores, as `probe` does.
    """
    if hasattr(estimator, "predict_candidates") and target.form != CLASSES:
        return learn(target.as_label_sets() if target.vocabulary.has_ids else target.indicator)
    if target.form == CLASSES:
        return learn(target.as_given())
    indicator, fitted = target.indicator.astype(np.int32), None
    takes_ids = any(hasattr(part, "predict_candidates") for part in estimator.get_params().values())

    def learn_from(y: Any) -> Any:
        return learn(carry_vocabulary(y, target.vocabulary) if takes_ids else y)

    if target.form != DENSE:
        try:
            probe(fitted := learn_from(indicator))
            return fitted
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            if fitted is None and not _may_be_about_sparse_labels(error):
                raise
            _check_room_for_dense(estimator, indicator.shape, error)
    return learn_from(indicator.toarray())


def learn_more(source: Any, inputs: Any, target: Target, weights: Array | None) -> Any:
    """Return a copy of a source's model, whose last step has had `partial_fit`."""
    last, params = source.last_step, {} if weights is None else {"sample_weight": weights}
    if params and "sample_weight" not in signature(last.partial_fit).parameters:
        warn(f"{source.title} takes no sample_weight, so it learns unweighted rows.", InnerWarning)
        params = {}

    def learn(y: Any) -> Any:
        return changed_copy(source.model, last, "partial_fit", inputs, y, **params)

    try:
        return teach(last, target, learn, lambda model: None)
    except (TypeError, ValueError, LookupError) as error:
        if is_ours(type(last)):
            raise
        raise ValueError(f"{source.title} could not learn these rows: {error}") from error


def _check_room_for_dense(estimator: Any, shape: tuple[int, int], error: Exception) -> None:
    size = 8 * shape[0] * shape[1]
    if _DENSE_COPIES * size > _memory_bytes():
        raise ValueError(
            f"{type(estimator).__name__} failed on a sparse y ({error}), and a dense one of shape "
            f"{shape} would take {size / 1e9:.1f} GB. Use an estimator that takes sparse labels, "
            "such as PLTClassifier, or fewer labels."
        ) from error


def changed_copy(model: Any, layer: Any, method: str, *args: Any, **params: Any) -> Any:
    """Return a copy of a model in which one layer has had this call, so that the model stays whole.

    Our own estimators replace their arrays and never write into them, so these are not copied.
    """
    copy = shallow_copy(layer) if is_ours(type(layer)) else deepcopy(layer)
    getattr(copy, method)(*args, **params)
    return with_estimator(model, copy, layer)


def with_estimator(model: Any, estimator: Any, layer: Any = None) -> Any:
    """Return a copy of a model's wrappers, around this estimator in place of one layer.

    That is the innermost layer by default.
    """
    if model is (Wrapped(model).estimator if layer is None else layer):
        return estimator
    copy = shallow_copy(model)
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        copy.steps = [*model.steps[:-1], (name, with_estimator(last, estimator, layer))]
    else:
        inner = "estimator" if isinstance(model, FrozenEstimator) else "best_estimator_"
        setattr(copy, inner, with_estimator(getattr(model, inner), estimator, layer))
    return copy
