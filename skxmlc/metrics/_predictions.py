"""Read any form of `y_pred` into each row's run of columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array, offsets_of
from skxmlc._core.select import fill_rows, keep_above, top_k
from skxmlc._core.sparse import as_csr, row_ids
from skxmlc.labels import LabelSets, Ranking
from skxmlc.labels._encoding import (
    column_names,
    columns_of,
    flatten_rows,
    is_collection,
    sorted_names,
)
from skxmlc.labels._target import Target, read_target


class Predicted(NamedTuple):
    indptr: Array
    columns: Array  # Best first within a row, if `ordered`.
    classes: Array | None  # None if the columns are those of y_true.
    ordered: bool
    declared: bool = False  # `classes` is a model's whole label set, in its order.
    numbered: bool = False  # `classes` only counts the columns.


def read_prediction(y_pred: Any, truth: Target, k: int | None) -> Predicted:
    if isinstance(y_pred, Ranking):
        predicted = _from_padded(y_pred.indices[:, :k], y_pred.classes)
        return predicted._replace(declared=True, numbered=y_pred._numbered)
    if isinstance(y_pred, LabelSets):
        indicator = y_pred._view()
        return Predicted(indicator.indptr, indicator.indices, y_pred.classes, False, True)
    if sp.issparse(y_pred):
        return _from_matrix(as_csr(y_pred, "y_pred", None, keep_zeros=True), len(truth.classes), k)
    if not is_collection(y_pred):
        raise ValueError(f"y_pred must hold one prediction for each row, not be {y_pred!r:.60}.")
    names = column_names(y_pred)
    if names is not None and truth.classes.dtype.kind in "OU" and _holds_scores(y_pred):
        predicted = _from_matrix(np.asarray(y_pred), len(names), k)
        return predicted._replace(classes=names, declared=True)
    if getattr(y_pred, "ndim", 1) == 2 or _is_matrix_of_lists(y_pred, len(truth.classes)):
        matrix = np.asarray(y_pred)
        has_ids = matrix.dtype.kind in "iu" and matrix.shape[1] != len(truth.classes)
        if matrix.dtype.kind in "biuf" and not has_ids:
            _refuse_full_sort(matrix, truth.classes)
            return _from_matrix(matrix, len(truth.classes), k)
        y_pred = [row[row != -1] for row in matrix] if has_ids else matrix
    elif len(y_pred) and not any(isinstance(row, Mapping) or is_collection(row) for row in y_pred):
        classes = read_target(y_pred, "y_pred")
        return Predicted(classes.indicator.indptr, classes.indicator.indices, classes.classes, True)
    return _from_lists(list(y_pred), k)


def _holds_scores(table: Any) -> bool:
    return np.asarray(table).dtype.kind in "biuf"


def _refuse_full_sort(matrix: Array, classes: Array) -> None:
    """Rows that order all labels, as `argsort` gives them, have the shape of integer scores."""
    if matrix.dtype.kind not in "iu" or matrix.max(initial=0) <= 1:
        return
    ascending = np.sort(matrix, axis=1)
    ids = np.sort(classes) if classes.dtype.kind in "iu" else np.arange(len(classes))
    if (ascending == ids).all() or (ascending == np.arange(len(classes))).all():
        raise ValueError(
            "Each row of y_pred lists every label once, so it may be a ranking or scores. Pass "
            "y_pred[:, :k] or y_pred.tolist() for a ranking, and floats for scores."
        )


def _is_matrix_of_lists(rows: Any, n_labels: int) -> bool:
    """Lists are ranked labels, unless they are scores or an indicator over y_true's columns."""
    if not len(rows) or not all(
        isinstance(r, list | tuple | np.ndarray) and len(r) == n_labels for r in rows
    ):
        return False
    matrix = np.asarray(list(rows))
    return matrix.dtype.kind in "bf" or (
        matrix.dtype.kind in "iu" and bool(np.isin(matrix, (0, 1)).all())
    )


def _from_padded(columns: Array, classes: Array | None) -> Predicted:
    return Predicted(offsets_of((columns >= 0).sum(axis=1)), columns[columns >= 0], classes, True)


def _from_lists(rows: list[Any], k: int | None) -> Predicted:
    ordered = not any(isinstance(row, set | frozenset) for row in rows)
    names, indptr = flatten_rows(rows, "y_pred")
    classes = sorted_names(names)
    columns = columns_of(names, classes)
    row_of = np.repeat(np.arange(len(rows)), np.diff(indptr))
    pairs, counts = np.unique(row_of * len(classes) + columns, return_counts=True)
    if (counts > 1).any():
        raise ValueError(
            f"Row {pairs[counts > 1][0] // len(classes)} of y_pred lists a label twice. If y_pred "
            "is an indicator or scores, it needs as many columns as y_true has labels."
        )
    if ordered and k is not None:
        columns = columns[np.arange(len(columns)) - indptr[row_of] < k]
        indptr = offsets_of(np.minimum(np.diff(indptr), k))
    return Predicted(indptr, columns, classes, ordered)


def _from_matrix(matrix: Any, n_labels: int, k: int | None) -> Predicted:
    if matrix.shape[1] != n_labels:
        raise ValueError(
            f"y_pred has {matrix.shape[1]} columns, but y_true has {n_labels} labels. If y_true "
            "holds names, give it the model's columns: LabelSets(y_true, classes=model.classes_)."
        )
    values = matrix.data if sp.issparse(matrix) else matrix
    if np.isnan(values).any():
        raise ValueError("y_pred contains NaN.")
    if ((values == 0) | (values == 1)).all():
        indicator = as_csr(matrix, "y_pred", bool)
        return Predicted(indicator.indptr, indicator.indices, None, False)
    if k is None:
        likely = keep_above(matrix, 0.5)
        order = np.lexsort((-likely.data, row_ids(likely)))
        return Predicted(likely.indptr, likely.indices[order], None, True)
    return _from_padded(rank_scores(matrix, min(k, n_labels))[0], None)


def rank_scores(scores: Any, k: int) -> tuple[Array, Array]:
    """Return exactly k columns a row: after a sparse row's own come the lowest of the rest."""
    if sp.issparse(scores) and scores.nnz and scores.data.min() >= 0:
        scores = as_csr(scores, "scores", None)  # A stored 0 then ties with the absent ones.
    columns, values = top_k(scores, k)
    fill_rows(columns, np.arange(k))
    return columns, values
