"""Recognise the form of `y`, and give answers back in it."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import make_csr
from skxmlc.labels._encoding import (
    column_names,
    columns_of,
    is_collection,
    is_numbering,
    move_columns,
    read_indicator,
    some,
)
from skxmlc.labels._label_sets import LabelSets
from skxmlc.labels._ranking import Ranking

# These strings are part of the saved format.
SPARSE_ARRAY, SPARSE_MATRIX, NAMES, DENSE, CLASSES = "array", "matrix", "names", "dense", "classes"


class Target(NamedTuple):
    """Any `y`, read."""

    indicator: Csr
    classes: Array
    form: str
    dtype: str = "int32"

    @property
    def has_names(self) -> bool:
        return self.form in (NAMES, CLASSES) or self.classes.dtype == object

    def as_label_sets(self) -> LabelSets:
        return LabelSets._wrap(self.indicator, self.classes)

    def take(self, rows: Array) -> "Target":
        return self._replace(indicator=self.indicator[rows])


def read_target(y: Any, name: str = "y") -> Target:
    if y is None:
        raise ValueError(f"This requires y to be passed, but the target {name} is None.")
    if isinstance(y, LabelSets):
        return Target(y._view(), y.classes, NAMES)
    if isinstance(y, Ranking):
        return Target(y.to_indicator(), y.classes, NAMES)
    if sp.issparse(y):
        form = SPARSE_MATRIX if sp.isspmatrix(y) else SPARSE_ARRAY
        return Target(read_indicator(y, name), np.arange(y.shape[-1]), form, y.dtype.name)
    if hasattr(y, "columns") and len(y.columns) == 1 and holds_names(np.asarray(y)[:, 0]):
        y = np.asarray(y)[:, 0]
    if holds_names(y):
        return read_target(LabelSets(y))
    array = np.asarray(y)
    if array.ndim == 2 and array.shape[1] != 1:
        dtype = array.dtype.name if array.dtype.kind in "biuf" else "int64"
        names = column_names(y)
        classes = np.arange(array.shape[1]) if names is None else names
        return Target(read_indicator(array, name), classes, DENSE, dtype)
    return _read_classes(array)


def holds_names(y: Any) -> bool:
    """Tell rows of names or ids from a dense indicator and from one class a row."""
    if hasattr(y, "columns") or not is_collection(y):
        return False
    if isinstance(y, np.ndarray) and y.ndim != 1:
        return y.ndim == 2 and y.dtype.kind == "U" and y.shape[1] > 1
    if not hasattr(y, "__len__"):
        raise ValueError(f"y must be a sequence, not {type(y).__name__}; wrap it in list().")
    if getattr(getattr(y, "dtype", None), "kind", "O") != "O" or not any(map(is_collection, y)):
        return False
    # As in scikit-learn, a rectangular list of 0 and 1 is an indicator.
    return not (
        isinstance(y, list | tuple)
        and all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(y[0]) for row in y)
        and len(y[0]) > 0
        and all(np.ndim(value) == 0 and value in (0, 1) for row in y for value in row)
    )


def _read_classes(y: Array) -> Target:
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    classes, columns = np.unique(y, return_inverse=True)
    indicator = make_csr(np.ones(len(y), np.int8), columns, np.arange(len(y) + 1), len(classes))
    return Target(indicator, classes, CLASSES)


def write_target(indicator: Csr, classes: Array, form: str, dtype: str) -> Any:
    """Return an indicator in a given form. One class a row needs exactly one entry in each."""
    if form == NAMES:
        return LabelSets._wrap(indicator, classes)
    if form == CLASSES:
        return classes[indicator.indices]
    indicator = indicator.astype(dtype)
    if form == DENSE:
        return indicator.toarray()
    return sp.csr_matrix(indicator) if form == SPARSE_MATRIX else indicator


def goes_by_position(target: Target, classes: Array, numbered: bool) -> bool:
    """Tell whether a target must be matched to a model's `classes` by column and not by name.

    `numbered` means that the model was never told any names, so its classes only count its columns.
    Integer labels are then taken for those numbers, unless there is one label for each column.
    """
    if not target.has_names:
        return True
    if target.classes.dtype.kind not in "iufb":
        return is_numbering(classes)
    return numbered and target.form == NAMES and len(target.classes) == len(classes)


def with_classes(
    target: Target, classes: Array, *, numbered: bool = False, any_known: bool = True
) -> Target:
    """Put a target on a model's columns: by name if both have names, else by position.

    Labels that the model does not have are dropped. With `any_known`, not all of them may be.
    """
    if goes_by_position(target, classes, numbered):
        if len(classes) != len(target.classes):
            raise ValueError(
                f"y has {len(target.classes)} labels, but the probabilities have {len(classes)} "
                "columns. Name every column, in order, with LabelSets(y, classes=...)."
            )
        return target if target.has_names else target._replace(classes=classes)
    columns = columns_of(target.classes, classes)
    if numbered and target.form == NAMES and (columns < 0).any():
        raise ValueError(
            f"y holds {some(target.classes[columns < 0])}, but the columns count from 0 to "
            f"{len(classes) - 1}. Name every column, in order, with LabelSets(y, classes=...)."
        )
    if any_known and len(columns) and (columns < 0).all():
        raise ValueError(
            f"None of the labels of y ({some(target.classes)}) is among {some(classes)}."
        )
    known = np.flatnonzero(columns >= 0)
    indicator = move_columns(target.indicator[:, known], columns[known], len(classes))
    return target._replace(indicator=indicator, classes=classes)
