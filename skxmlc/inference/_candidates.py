"""Check a probability matrix, and shape what the rules pick from it."""

from typing import Any

import numpy as np

from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import as_csr, make_csr
from skxmlc.constraints import Constraints, make_constraints
from skxmlc.labels import (
    LabelVocabulary,
    carried_exclusions,
    count_rows,
    read_scores,
    succession_of,
)


def read_candidates(
    proba: Any, classes: Any = None, name: str = "proba", width_of: Any = None
) -> tuple[Csr, LabelVocabulary]:
    """Return canonical float32 CSR of probabilities, and its labels. Such input is not copied."""
    kind = type(proba).__name__
    proba, vocabulary = read_scores(proba, classes, name, kind="renamed", width_of=width_of)
    if proba.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a matrix of numbers, not {kind}.")
    candidates = as_csr(proba, name)
    if not all(candidates.shape):
        raise ValueError(f"{name} has shape {candidates.shape}; it needs a row and a label.")
    check_probabilities(candidates.data, name)
    if (succession := succession_of(vocabulary)) is not None:
        candidates = succession.scores(candidates)
    if candidates.nnz and candidates.data.max() > 1:
        arrays = np.minimum(candidates.data, 1), candidates.indices, candidates.indptr
        return make_csr(*arrays, candidates.shape[1]), vocabulary
    return candidates, vocabulary


def constraints_on(
    proba: Any, vocabulary: LabelVocabulary, k: Any, exclude: Any, min_proba: Any = None
) -> Constraints:
    """Check a user's arguments, and add the exclusions that these probabilities carry."""
    never = carried_exclusions(proba)
    return make_constraints(vocabulary, count_rows(proba), k, exclude, min_proba, never)


def row_width(candidates: Csr, k: int | None) -> int:
    """Return the most labels that a row may get."""
    return k or max(1, int(np.diff(candidates.indptr).max()))


def trimmed(columns: Array, scores: Array, k: int | None) -> tuple[Array, Array]:
    """Without a budget, drop the columns that are all padding."""
    width = k or int((columns >= 0).any(axis=0).sum())
    return np.ascontiguousarray(columns[:, :width]), np.ascontiguousarray(scores[:, :width])
