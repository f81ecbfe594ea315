"""The target that passes through scikit-learn's model selection."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc._core.messages import warn
from skxmlc._core.saving import Versioned
from skxmlc._core.sparse import as_csr, is_canonical, make_csr
from skxmlc.labels._carriers import carried_vocabulary
from skxmlc.labels._frames import frame_values, frame_vocabulary, is_frame, unwrap_rows
from skxmlc.labels._ids import is_collection, preview_names, sorted_ids
from skxmlc.labels._matching import hint_at_ids, match_labels, without_unknown
from skxmlc.labels._succession import rows_in_use
from skxmlc.labels._vocabulary import LabelVocabulary, as_vocabulary, plain_vocabulary


def read_indicator(matrix: Any, name: str = "y") -> Csr:
    """Return canonical CSR of int8 ones. An entry that is stored twice counts once."""
    if sp.issparse(matrix):
        values = matrix.data if matrix.format in ("csr", "csc", "coo") else matrix.tocsr().data
    else:
        matrix = values = np.asarray(matrix)
    try:
        wrong = (values != 0) & (values != 1)
    except TypeError:  # pandas' NA will not be compared.
        wrong = None
    if wrong is None or (values.dtype.kind == "f" and np.isnan(values[wrong]).any()):
        raise ValueError(f"{name} has missing values (NaN), but an indicator holds 0 and 1.")
    if wrong.any():
        raise ValueError(
            f"{name} must be an indicator matrix of 0 and 1, but holds "
            f"{preview_names(values[wrong][:1])}. Wrap rows of label names or ids in LabelSets."
        )
    matrix = as_csr(matrix if sp.issparse(matrix) else matrix == 1, name, bool)
    return make_csr(np.ones(matrix.nnz, np.int8), matrix.indices, matrix.indptr, matrix.shape[1])


def is_multi_hot(rows: Any, least_width: int) -> bool:
    """Tell whether rows are equally long runs of 0 and 1, and so a matrix and not lists of ids."""
    widths = {len(row) if _is_sequence(row) else -1 for row in rows}
    return (
        len(widths) == 1
        and min(widths) >= least_width
        and all(np.ndim(value) == 0 and value in (0, 1) for row in rows for value in row)
    )


def _is_sequence(row: Any) -> bool:
    return is_collection(row) and hasattr(row, "__getitem__") and hasattr(row, "__len__")


def flatten_rows(rows: Iterable[Any], name: str = "y") -> tuple[list[Any], Array]:
    """Return all the ids in order, and where each row starts."""
    lists = []
    for number, row in enumerate(rows):
        if type(row) is not list:
            if not is_collection(row):
                raise ValueError(
                    f"Row {number} of {name} is {row!r:.60}, not a list or set of labels. Write a "
                    "single label as [label] and no labels as []."
                )
            row = row.tolist() if isinstance(row, np.ndarray) else list(row)
        lists.append(row)
    ids = list(chain.from_iterable(lists))
    for kind in set(map(type, ids)):
        if not issubclass(kind, str | Integral):
            example = next(label for label in ids if type(label) is kind)
            raise ValueError(
                f"Labels must be strings or integers, but {name} holds {example!r:.60}."
            )
    return ids, offsets_of([len(row) for row in lists])


def read_lists(
    rows: Iterable[Any], vocabulary: LabelVocabulary | None
) -> tuple[Csr, LabelVocabulary]:
    """Return the indicator of rows of ids, and its labels: by default the sorted ids."""
    ids, indptr = flatten_rows(rows)
    vocabulary = plain_vocabulary(sorted_ids(ids)) if vocabulary is None else vocabulary
    columns = vocabulary._columns_in_use(ids)
    if (columns < 0).any():
        unknown = dict.fromkeys(ids[at] for at in np.flatnonzero(columns < 0))
        advice = hint_at_ids(unknown, vocabulary)
        advice = advice or " Add them to classes, or drop them with drop_unknown=True."
        raise ValueError(f"These labels are not in classes: {preview_names(unknown)}.{advice}")
    ones = np.ones(len(columns), np.int8)
    return read_indicator(make_csr(ones, columns, indptr, len(vocabulary))), vocabulary


class LabelSets(Versioned):
    """One set of labels for each row, stored as a sparse indicator.

    scikit-learn's cross-validation refuses sparse targets and lists of lists, and accepts this.
    Indexing with an integer gives that row's ids; any other index gives a ``LabelSets`` with
    all the same columns.

    Parameters
    ----------
    y : sparse matrix, ndarray, DataFrame, or iterable of lists or sets
        A 0/1 indicator, or each row's label ids (strings or integers). Lists always mean
        ids, even when they hold only 0 and 1.
    classes : LabelVocabulary or sequence, default=None
        Every label, in column order. The default is the sorted ids that occur, or an
        indicator's column names or numbers. A label that the vocabulary has replaced is read as
        its successor.
    drop_unknown : bool, default=False
        Whether ids in the rows that ``classes`` lacks are dropped with a warning, and not refused.

    Attributes
    ----------
    vocabulary : LabelVocabulary
        The labels. Every slice keeps it, and an estimator that is fitted on these rows takes it.

    Examples
    --------
    >>> from skxmlc import LabelSets
    >>> y = LabelSets([["tax", "fish"], [], ["tax"]])
    >>> y[0]
    ['fish', 'tax']
    >>> y[1:].to_indicator().toarray().tolist()
    [[0, 0], [0, 1]]
    """

    def __init__(self, y: Any, classes: Any = None, *, drop_unknown: bool = False) -> None:
        vocabulary = None if classes is None else as_vocabulary(classes)
        y = y if isinstance(y, LabelSets) else unwrap_rows(y)
        if isinstance(y, LabelSets) and vocabulary is None:
            indicator, vocabulary = y.to_indicator(), y.vocabulary
        elif sp.issparse(y) or is_frame(y) or carried_vocabulary(y) or _is_dense_indicator(y):
            indicator, vocabulary = _read_matrix(y, vocabulary)
        elif is_collection(y):
            rows = list(y)
            if drop_unknown and vocabulary is not None:
                ids, indptr = flatten_rows(rows)
                rows = without_unknown([ids[a:b] for a, b in pairwise(indptr)], vocabulary)
            indicator, vocabulary = read_lists(rows, vocabulary)
            if 0 < len(vocabulary) <= 2 and is_multi_hot(rows, least_width=3):
                warn(
                    "Every row is an equally long list of 0 and 1, which LabelSets reads as the "
                    "two ids 0 and 1. If the rows are multi-hot, pass np.array(list(y))."
                )
        else:
            raise ValueError(
                f"LabelSets takes an indicator or rows of names, not {type(y).__name__}."
            )
        self._store(rows_in_use(indicator, vocabulary), vocabulary)

    def _store(self, indicator: Csr, vocabulary: LabelVocabulary) -> None:
        self._indptr, self._indices = indicator.indptr, indicator.indices
        self._budget: Any = "auto"  # If `predict` made these sets, the k that it had.
        # A row is a list of ids, so column numbers become ids here.
        self.vocabulary = vocabulary if vocabulary.has_ids else plain_vocabulary(vocabulary.ids)

    @classmethod
    def _wrap(cls, indicator: Csr, vocabulary: LabelVocabulary) -> "LabelSets":
        """Wrap a canonical indicator without checking or copying it."""
        label_sets = cls.__new__(cls)
        label_sets._store(indicator, vocabulary)
        return label_sets

    def _check_loaded(self) -> None:
        if not is_canonical(self._view(), "its indicator"):
            raise ValueError("the labels of a row are not in order")

    @property
    def classes(self) -> Array:
        """The id of each column."""
        return self.vocabulary.ids

    @property
    def names(self) -> list[list[str]]:
        """What each row's labels are called, in column order."""
        return [self.vocabulary.names_at(self._columns(row)) for row in range(len(self))]

    def _columns(self, row: int) -> Array:
        return self._indices[self._indptr[row] : self._indptr[row + 1]]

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
        """Return each row's ids, in column order."""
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
            return self.classes[self._columns(range(len(self))[int(key)])].tolist()
        taken = self._take(np.arange(len(self))[key])
        taken._budget = self._budget
        return taken

    def _take(self, rows: Array) -> "LabelSets":
        return self._wrap(self._view()[rows], self.vocabulary)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.fromiter(map(set, self), dtype=object, count=len(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LabelSets):
            return NotImplemented
        pairs = zip(self, other, strict=True)
        return len(self) == len(other) and all(set(ours) == set(theirs) for ours, theirs in pairs)

    def __repr__(self) -> str:
        return f"LabelSets({preview(self)}, shape={self.shape})"


def _read_matrix(y: Any, vocabulary: LabelVocabulary | None) -> tuple[Csr, LabelVocabulary]:
    """Return an indicator and its labels. `vocabulary` names the columns, or orders a frame's."""
    indicator, own = read_indicator(frame_values(y)).copy(), frame_vocabulary(y)
    if vocabulary is None:
        vocabulary = carried_vocabulary(y)
    if vocabulary is None:
        return indicator, own or plain_vocabulary(np.arange(indicator.shape[1]))
    if own is not None:
        match = match_labels(own, vocabulary, "y", "renamed").with_successors()
        return match.refuse_unknown().move_rows(indicator), vocabulary
    if len(vocabulary) != indicator.shape[1]:
        raise ValueError(
            f"y has {indicator.shape[1]} columns, but classes has {len(vocabulary)} names."
        )
    return indicator, vocabulary


def _is_dense_indicator(y: Any) -> bool:
    is_matrix = isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] > 1
    return is_matrix and y.dtype.kind in "biuf" and bool(((y == 0) | (y == 1)).all())


def preview(rows: Any) -> str:
    """Show the first rows of a container."""
    shown = [repr(rows[row]) for row in range(min(len(rows), 5))]
    return "[" + ", ".join(shown + ["..."] * (len(rows) > 5)) + "]"
