"""Check a probability matrix, and shape what the rules pick from it."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import as_csr, make_csr
from skxmlc.labels import Ranking
from skxmlc.labels._encoding import check_classes


def read_candidates(proba: Any, name: str = "proba") -> Csr:
    """Return canonical float32 CSR of probabilities, sharing the input where it is that already."""
    if not sp.issparse(proba) and np.asarray(proba).dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a matrix of numbers, not {type(proba).__name__}.")
    candidates = as_csr(proba, name)
    if not all(candidates.shape):
        raise ValueError(f"{name} has shape {candidates.shape}; it needs a row and a label.")
    check_probabilities(candidates.data, name)
    if candidates.nnz and candidates.data.max() > 1:
        arrays = np.minimum(candidates.data, 1), candidates.indices, candidates.indptr
        return make_csr(*arrays, candidates.shape[1])
    return candidates


def row_width(candidates: Csr, k: int | None) -> int:
    """Return the most labels that a row may get."""
    return k or max(1, int(np.diff(candidates.indptr).max()))


def trimmed(columns: Array, scores: Array, k: int | None) -> tuple[Array, Array]:
    """Without a budget, drop the columns that are all padding."""
    width = k or int((columns >= 0).any(axis=0).sum())
    return np.ascontiguousarray(columns[:, :width]), np.ascontiguousarray(scores[:, :width])


def read_classes(classes: Any, n_labels: int) -> Array:
    classes = np.arange(n_labels) if classes is None else check_classes(classes)
    if len(classes) != n_labels:
        raise ValueError(f"classes has {len(classes)} names, but proba has {n_labels} columns.")
    return classes


def as_ranking(picked: tuple[Array, Array], classes: Any, n_labels: int) -> Ranking:
    return Ranking._wrap(*picked, read_classes(classes, n_labels), classes is None)
