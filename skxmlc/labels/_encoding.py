"""Read indicators and lists of names into one CSR indicator."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import INDEX, Array, Csr, offsets_of
from skxmlc._core.sparse import as_csr, make_csr


def is_collection(row: Any) -> bool:
    return isinstance(row, Iterable) and not isinstance(row, str | bytes | Mapping)


def some(names: Iterable[Any]) -> str:
    """Show the first few names, for a message."""
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def name_array(names: Iterable[Any]) -> Array:
    """Hold names in an array without changing them: int64 for ids, else objects."""
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    if all(type(name) is int and abs(name) < 2**63 for name in names):
        return np.array(names, dtype=np.int64)
    return np.fromiter(names, dtype=object, count=len(names))


def check_classes(classes: Any) -> Array:
    if not is_collection(classes) or isinstance(classes, set | frozenset):
        raise ValueError(
            f"classes must be a sequence of label names in order, not {classes!r:.60}."
        )
    classes = name_array(classes)
    if len(set(classes.tolist())) < len(classes):
        repeated = [name for name, count in Counter(classes.tolist()).items() if count > 1]
        raise ValueError(f"classes lists these labels more than once: {some(repeated)}.")
    return classes


def column_names(table: Any) -> Array | None:
    """Return a data frame's column names, if they are all strings."""
    names = list(getattr(table, "columns", ()))
    return check_classes(names) if names and all(isinstance(n, str) for n in names) else None


def columns_of(names: Any, classes: Array) -> Array:
    """Return each name's position in `classes`, or -1."""
    position = {name: column for column, name in enumerate(classes.tolist())}
    names = names.tolist() if isinstance(names, np.ndarray) else names
    return np.fromiter((position.get(name, -1) for name in names), INDEX, len(names))


def move_columns(matrix: Csr, columns: Array, n_columns: int) -> Csr:
    """Return a copy whose column j has moved to `columns[j]`."""
    moved = make_csr(matrix.data.copy(), columns[matrix.indices], matrix.indptr, n_columns)
    moved.sort_indices()
    return moved


def read_indicator(matrix: Any, name: str = "y") -> Csr:
    """Return canonical CSR of int8 ones. An entry that is stored twice counts once."""
    if sp.issparse(matrix):
        values = matrix.data if matrix.format in ("csr", "csc", "coo") else matrix.tocsr().data
    else:
        matrix = values = np.asarray(matrix)
    try:
        wrong = (values != 0) & (values != 1)
    except TypeError:  # pandas' NA will not be compared.
        raise ValueError(f"{name} has missing values, but an indicator holds 0 and 1.") from None
    if wrong.any():
        raise ValueError(
            f"{name} must be an indicator matrix of 0 and 1, but holds {some(values[wrong][:1])}. "
            "Wrap rows of label names or ids in LabelSets."
        )
    matrix = as_csr(matrix if sp.issparse(matrix) else matrix == 1, name, bool)
    return make_csr(np.ones(matrix.nnz, np.int8), matrix.indices, matrix.indptr, matrix.shape[1])


def flatten_rows(rows: Iterable[Any], name: str = "y") -> tuple[list[Any], Array]:
    """Return all the names in order, and where each row starts."""
    lists = []
    for number, row in enumerate(rows):
        if not is_collection(row):
            raise ValueError(
                f"Row {number} of {name} is {row!r:.60}, not a list or set of labels. Write a "
                "single label as [label] and no labels as []."
            )
        lists.append(row.tolist() if isinstance(row, np.ndarray) else list(row))
    names = list(chain.from_iterable(lists))
    for kind in set(map(type, names)):
        if not issubclass(kind, str | Integral):
            example = next(label for label in names if type(label) is kind)
            raise ValueError(
                f"Labels must be strings or integers, but {name} holds {example!r:.60}."
            )
    return names, offsets_of([len(row) for row in lists])


def sorted_names(names: Iterable[Any]) -> Array:
    return name_array(sorted(set(names), key=lambda name: (isinstance(name, str), name)))


def read_lists(rows: Iterable[Any], classes: Array | None) -> tuple[Csr, Array]:
    """Return the indicator of rows of names, and the name of each column."""
    names, indptr = flatten_rows(rows)
    classes = sorted_names(names) if classes is None else classes
    columns = columns_of(names, classes)
    if (columns < 0).any():
        unknown = dict.fromkeys(names[at] for at in np.flatnonzero(columns < 0))
        raise ValueError(f"These labels are not in classes: {some(unknown)}. Add them to classes.")
    ones = np.ones(len(columns), np.int8)
    return read_indicator(make_csr(ones, columns, indptr, len(classes))), classes


def is_numbering(classes: Array) -> bool:
    """Tell whether the classes are just 0, 1, 2, ..., as they are for an indicator."""
    return classes.dtype.kind in "iu" and np.array_equal(classes, np.arange(len(classes)))
