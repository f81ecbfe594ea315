"""The target that passes through scikit-learn's model selection."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.saving import Versioned
from skxmlc._core.sparse import make_csr
from skxmlc.labels._encoding import (
    check_classes,
    column_names,
    is_collection,
    read_indicator,
    read_lists,
)


class LabelSets(Versioned):
    """One set of labels for each row, stored as a sparse indicator.

    scikit-learn's cross-validation refuses sparse targets and lists of lists, and accepts this.
    Indexing with an integer gives that row's names; any other index gives a ``LabelSets`` with
    all the same columns.

    Parameters
    ----------
    y : sparse matrix, ndarray, DataFrame, or iterable of lists or sets
        A 0/1 indicator, or each row's label names (strings or integers). Lists always mean
        names, even when they hold only 0 and 1.
    classes : sequence, default=None
        Every label, in column order. The default is the sorted names that occur, or an
        indicator's column names or numbers.

    Attributes
    ----------
    classes : ndarray of shape (n_labels,)
        The name of each column.

    Examples
    --------
    >>> from skxmlc import LabelSets
    >>> y = LabelSets([["tax", "fish"], [], ["tax"]])
    >>> y[0]
    ['fish', 'tax']
    >>> y[1:].to_indicator().toarray().tolist()
    [[0, 0], [0, 1]]
    """

    def __init__(self, y: Any, classes: Any = None) -> None:
        classes = None if classes is None else check_classes(classes)
        if isinstance(y, LabelSets) and classes is None:
            indicator, classes = y.to_indicator(), y.classes
        elif sp.issparse(y) or hasattr(y, "columns") or _is_dense_indicator(y):
            indicator = read_indicator(y).copy()
            classes = column_names(y) if classes is None else classes
            classes = np.arange(y.shape[1]) if classes is None else classes
            if len(classes) != y.shape[1]:
                raise ValueError(
                    f"y has {y.shape[1]} columns, but classes has {len(classes)} names."
                )
        elif is_collection(y):
            indicator, classes = read_lists(y, classes)
        else:
            raise ValueError(
                f"LabelSets takes an indicator or rows of names, not {type(y).__name__}."
            )
        self._store(indicator, classes)

    def _store(self, indicator: Csr, classes: Array) -> None:
        self._indptr, self._indices, self.classes = indicator.indptr, indicator.indices, classes

    @classmethod
    def _wrap(cls, indicator: Csr, classes: Array) -> "LabelSets":
        """Share a canonical indicator and distinct names, unchecked."""
        label_sets = cls.__new__(cls)
        label_sets._store(indicator, classes)
        return label_sets

    def _view(self) -> Csr:
        ones = np.ones(len(self._indices), np.int8)
        return make_csr(ones, self._indices, self._indptr, len(self.classes))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of labels."""
        return len(self), len(self.classes)

    def to_indicator(self) -> Csr:
        """Return a new CSR array of 0 and 1, whose columns follow ``classes``."""
        return self._view().astype(np.int32)

    def tolist(self) -> list[list[Any]]:
        """Return each row's names, in column order."""
        return list(self)

    def __len__(self) -> int:
        return len(self._indptr) - 1

    def __iter__(self) -> Iterator[list[Any]]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            if len(key) != 2 or key[1] is not Ellipsis:
                raise IndexError("LabelSets is indexed by rows alone; to_indicator() has columns.")
            key = key[0]
        if isinstance(key, Integral):
            row = range(len(self))[int(key)]
            return self.classes[self._indices[self._indptr[row] : self._indptr[row + 1]]].tolist()
        return self._wrap(self._view()[np.arange(len(self))[key]], self.classes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.fromiter(map(set, self), dtype=object, count=len(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LabelSets):
            return NotImplemented
        pairs = zip(self, other, strict=True)
        return len(self) == len(other) and all(set(ours) == set(theirs) for ours, theirs in pairs)

    def __repr__(self) -> str:
        return f"LabelSets({preview(self)}, shape={self.shape})"


def _is_dense_indicator(y: Any) -> bool:
    is_matrix = isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] > 1
    return is_matrix and y.dtype.kind in "biuf" and bool(((y == 0) | (y == 1)).all())


def preview(rows: Any) -> str:
    """Show the first rows of a container."""
    shown = [repr(rows[row]) for row in range(min(len(rows), 5))]
    return "[" + ", ".join(shown + ["..."] * (len(rows) > 5)) + "]"
