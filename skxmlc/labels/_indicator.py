"""Read indicators and lists of ids into one CSR indicator."""

from collections.abc import Iterable
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc._core.sparse import as_csr, make_csr
from skxmlc.labels._ids import is_collection, preview_names, sorted_ids
from skxmlc.labels._matching import hint_at_ids
from skxmlc.labels._vocabulary import LabelVocabulary, plain_vocabulary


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
