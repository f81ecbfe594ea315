"""Read the labels that a data frame's columns, or the keys of a Series or a dict, stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_per_label, is_default_index, is_one_row, keys_of
from skxmlc._core.dtypes import Array
from skxmlc.labels._ids import check_ids, is_collection
from skxmlc.labels._matching import match_labels
from skxmlc.labels._vocabulary import (
    LabelVocabulary,
    as_vocabulary,
    plain_vocabulary,
)


def is_frame(table: Any) -> bool:
    return hasattr(table, "columns") and hasattr(table, "shape")


def frame_vocabulary(table: Any) -> LabelVocabulary | None:
    """Return the labels that a data frame's columns name, unless they only count the columns."""
    if not is_frame(table) or is_default_index(table.columns):
        return None
    columns = table.column_names if hasattr(table, "to_batches") else table.columns
    if not len(columns) or not all(isinstance(c, str | int | np.integer) for c in columns):
        return None
    return plain_vocabulary(check_ids(columns, "The data frame"))


def frame_values(table: Any) -> Any:
    """Return a data frame's numbers: sparse if it is, and floats for nullable columns."""
    if not is_frame(table):
        return table
    if hasattr(table, "sparse") and all(dtype.fill_value == 0 for dtype in table.dtypes):
        return sp.csr_array(table.sparse.to_coo())
    kinds = {getattr(dtype, "kind", "O") for dtype in getattr(table, "dtypes", ())}
    values = np.asarray(table)
    if values.dtype == object and kinds and kinds <= set("biuf"):
        whole = "f" not in kinds and not table.isna().any(axis=None)
        return table.to_numpy(np.int64) if whole else table.to_numpy(np.float64, na_value=np.nan)
    return values


def unwrap_rows(y: Any) -> Any:
    """Return a table's only column if it holds lists, and an Arrow column as Python objects."""
    if is_frame(y) and y.shape[1] == 1:
        column = y.iloc[:, 0] if hasattr(y, "iloc") else y[:, 0] if hasattr(y, "lazy") else y[0]
        rows = unwrap_rows(column)
        return rows if any(map(is_collection, rows)) else y
    if isinstance(y, np.ndarray) and y.dtype == object and y.shape[1:] == (1,):
        return y[:, 0] if any(map(is_collection, y[:, 0])) else y
    return y.to_pylist() if hasattr(y, "to_pylist") and not is_frame(y) else y


def in_column_order(
    values: Any, vocabulary: LabelVocabulary, name: str, missing: float | None = None, *,
    is_whole: bool = True,
) -> Any:  # fmt: skip
    """Put values that are keyed by label in column order. Anything else passes unchanged.

    A label without an entry gets `missing`, or is refused if that is None. Unknown keys are
    expected where the vocabulary is not whole.
    """
    if (keys := keys_of(values)) is None:
        return values
    given, numbers = as_vocabulary(keys, name), without_keys(values)
    match = match_labels(given, vocabulary, name, "headings" if is_one_row(values) else "keys")
    places = match.places
    if missing is None or (places < 0).all():
        match.refuse_missing()
    elif is_whole:
        match.warn_of_mistaken_keys()
    ordered = np.asarray(numbers, np.float64)[places]
    ordered[places < 0] = missing
    return ordered


def per_label(
    values: Any, vocabulary: LabelVocabulary, name: str, missing: float | None = None
) -> Array:
    """Return one number for each label, from a number, a vector, a dict or a Series."""
    return check_per_label(
        in_column_order(values, vocabulary, name, missing), len(vocabulary), name
    )


def without_keys(values: Any) -> Any:
    """Return the numbers of a dict or a Series in their own order, for `keyed_like`."""
    if isinstance(values, Mapping):
        return list(values.values())
    if keys_of(values) is None:
        return values
    return values.to_numpy()[0] if is_one_row(values) else values.to_numpy()


def keyed_like(values: Any, result: Array) -> Any:
    """Give a result for each label the keys that `values` had, so that it is matched by them."""
    keys = keys_of(values)
    if keys is None:
        return result
    if isinstance(values, Mapping) or is_one_row(values):
        return dict(zip(keys, result.tolist(), strict=True))
    return type(values)(result, index=values.index)
