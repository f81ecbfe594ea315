"""Fit any estimator on any form of `y`, and read its scores as sparse candidates."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import indexable

from skxmlc._base import BudgetedClassifier
from skxmlc._core.dtypes import VALUE, Csr
from skxmlc._core.select import keep_top
from skxmlc._core.sklearn_private import safe_indexing
from skxmlc._core.sparse import as_csr, row_blocks, stack_rows
from skxmlc.labels._encoding import columns_of, move_columns
from skxmlc.labels._target import CLASSES, DENSE, Target, write_target
from skxmlc.metrics._models import (
    class_names,
    final_estimator,
    final_inputs,
    score_blocks,
    scoring_method,
)

N_CANDIDATES = 100
_DENSE_COPIES = 4  # Estimators make several float64 copies of a dense y.


def _memory_bytes() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return 8 << 30


def fit_any(estimator: Any, X: Any, target: Target, params: dict[str, Any]) -> Any:
    """Return a fitted clone: on a sparse indicator if it takes one, else on a dense one."""
    estimator = clone(estimator)
    if target.form == CLASSES:
        return estimator.fit(X, write_target(*target), **params)
    if isinstance(estimator, BudgetedClassifier):  # Names let it match a user's tree.
        return estimator.fit(
            X, target.as_label_sets() if target.has_names else target.indicator, **params
        )
    indicator = target.indicator.astype(np.int32)
    if target.form != DENSE:
        try:
            # Neighbours take a sparse y in fit, and fail only when asked for probabilities.
            trial = clone(estimator).fit(X, indicator, **params)
            scores_of(trial, safe_indexing(indexable(X)[0], slice(0, 2)), 1)
            return trial
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            size = 8 * indicator.shape[0] * indicator.shape[1]
            if _DENSE_COPIES * size > _memory_bytes():
                raise ValueError(
                    f"{type(estimator).__name__} failed on a sparse y ({error}), and a dense one "
                    f"of shape {indicator.shape} would take {size / 1e9:.1f} GB. Use an estimator "
                    "that takes sparse labels, such as PLTClassifier, or fewer labels."
                ) from error
    return estimator.fit(X, indicator.toarray(), **params)


def cut(scores: Any, n_candidates: int | None, name: str) -> Csr:
    """Return float32 CSR of each row's best non-zero scores: all of a sparse matrix, by default."""
    parts: Iterable[Any]
    if sp.issparse(scores):
        parts, n_candidates = [scores], n_candidates or scores.shape[1]
    else:
        parts, n_candidates = (
            (scores[rows] for rows in row_blocks(scores)),
            n_candidates or N_CANDIDATES,
        )
    kept = []
    for part in parts:
        matrix = as_csr(part, name, VALUE)
        if not np.isfinite(matrix.data).all():
            raise ValueError(f"{name} contains NaN or infinity.")
        kept.append(keep_top(matrix, n_candidates))
    return stack_rows(kept)


def scores_of(estimator: Any, X: Any, n_candidates: int | None) -> Csr:
    """Return a fitted estimator's best probabilities, or margins if it has none."""
    last, method = final_estimator(estimator), scoring_method(estimator)
    if isinstance(last, BudgetedClassifier):
        return last._candidates(final_inputs(estimator, X), n_candidates)
    name = f"The output of {type(estimator).__name__}.{method}"
    return stack_rows(
        [cut(block, n_candidates, name) for block in score_blocks(estimator, X, method)]
    )


def candidates_of(estimator: Any, X: Any, classes: Any, n_candidates: int | None) -> Csr:
    """Return the same, with a column for each of `classes`."""
    scores = scores_of(estimator, X, n_candidates)
    if scores.shape[1] == len(classes):
        return scores
    if len(classes) == 1 and scores.shape[1] == 2:  # One label was taken for a binary problem.
        return scores[:, [1]]
    known = class_names(estimator)  # With one class a row, a fold may lack some classes.
    if known is None or len(known) != scores.shape[1] or (columns_of(known, classes) < 0).any():
        raise ValueError(
            f"{type(estimator).__name__} scores {scores.shape[1]} labels, but y has {len(classes)}."
        )
    return move_columns(scores, columns_of(known, classes), len(classes))
