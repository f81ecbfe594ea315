"""Read propensities that depend on the row as well as on the label."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import as_vector
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import as_csr, row_ids
from skxmlc.labels import LabelVocabulary, frame_values, frame_vocabulary, match_labels


def is_by_row(propensities: Any) -> bool:
    """Tell a matrix from one number for each label, which may come as a single row or column."""
    if sp.issparse(propensities):
        return True
    return np.ndim(propensities) == 2 and 1 not in np.shape(propensities)


def propensities_of_pairs(
    matrix: Any, truth: Csr, vocabulary: LabelVocabulary, n_declared: int, is_whole: bool = True
) -> Array:
    """Return the propensity of each stored entry of `truth`.

    The matrix may stop after the first `n_declared` labels. The others get the lowest propensity.
    """
    own, values, name = frame_vocabulary(matrix), frame_values(matrix), "propensities"
    values = as_csr(values, name, np.float64) if sp.issparse(values) else as_vector(values, name)
    n_rows, n_labels = truth.shape
    widths = (n_declared, n_labels) if own is None else (len(own),)
    if values.shape not in [(n_rows, width) for width in widths]:
        raise ValueError(
            f"propensities has shape {values.shape}, but there are {n_rows} rows and {n_declared} "
            "labels. Give one number for each label, or for each row and label."
        )
    rows, columns = row_ids(truth), truth.indices
    if own is not None:
        match = match_labels(own, vocabulary, name, "headings")
        columns = (match.warn_of_mistaken_keys() if is_whole else match).places[columns]
    known = (columns >= 0) & (columns < values.shape[1])
    if not known.any():
        if truth.nnz:
            raise ValueError("propensities has no column for any of the labels in y_true.")
        return np.ones(0)
    found = np.ones(truth.nnz)
    found[known] = np.asarray(values[rows[known], columns[known]]).ravel()
    if len(wrong := np.flatnonzero(~((found > 0) & (found <= 1)))):
        label = vocabulary.ids.item(truth.indices[wrong[0]])
        raise ValueError(
            f"propensities must lie in (0, 1] wherever y_true has a label, but is "
            f"{found[wrong[0]]:g} for label {label!r} in row {rows[wrong[0]]}."
        )
    found[~known] = found.min()
    return found
