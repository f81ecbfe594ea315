"""Read a model's scores in any of their forms, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import VALUE, Csr
from skxmlc._core.select import keep_top, without_zeros
from skxmlc._core.sparse import as_csr, blocks, row_blocks, stack_rows
from skxmlc.labels import count_rows, take_rows

N_CANDIDATES = 100
_DENSE_ENTRIES = 1 << 23
_FIRST_BLOCK = 256
_TINY = 1e-30


def as_matrix(output: Any, estimator: Any, margins: bool) -> Any:
    """Return what a scoring method gave as CSR or an array, with a column for each label."""
    if sp.issparse(output):
        return as_csr(output, "The model's scores", None, keep_zeros=margins)
    if isinstance(output, list):  # One array per label, with a column for each value that it took.
        pairs = zip(output, estimator.classes_, strict=True)
        return np.column_stack([scores[:, -1] * (taken[-1] != 0) for scores, taken in pairs])
    output = np.asarray(output)
    return np.column_stack([-output, output]) if output.ndim == 1 else output


def in_blocks(score: Callable[[Any], Any], X: Any) -> Iterator[Any]:
    """Yield the scores of a few rows, and then of the rest in blocks that fit in memory."""
    n_rows, X = count_rows(X), X.tocsr() if sp.issparse(X) else X
    first = score(X if n_rows <= _FIRST_BLOCK else take_rows(X, slice(0, _FIRST_BLOCK)))
    yield first
    size = n_rows if sp.issparse(first) else _DENSE_ENTRIES // first.shape[1]
    for rows in blocks(n_rows - _FIRST_BLOCK, size):
        yield score(take_rows(X, slice(rows.start + _FIRST_BLOCK, rows.stop + _FIRST_BLOCK)))


def _signed_csr(scores: Any, name: str) -> Csr:
    """Return float32 CSR of finite scores, without zeros.

    Beside negative scores, 0 is a high score and not the lack of one, so it becomes a tiny number.
    """
    if not sp.issparse(scores):
        signed = (scores < 0).any(axis=1, keepdims=True)
        scores = np.where(signed & (scores == 0), _TINY, scores) if signed.any() else scores
    scores = as_csr(scores, name, VALUE, keep_zeros=True)
    least, most = scores.data.min(initial=1), scores.data.max(initial=1)
    if not -np.inf < least <= most < np.inf:
        raise ValueError(f"{name} contains NaN or infinity.")
    if least < 0:
        scores.data = np.where(scores.data == 0, _TINY, scores.data)
    return without_zeros(scores)


def best_scores(scores: Any, n_candidates: int | None, name: str) -> Csr:
    """Return float32 CSR of each row's best non-zero scores: all of a sparse matrix, by default."""
    if sp.issparse(scores):
        return keep_top(_signed_csr(scores, name), n_candidates or scores.shape[1])
    parts = (_signed_csr(scores[rows], name) for rows in row_blocks(scores))
    return stack_rows([keep_top(part, n_candidates or N_CANDIDATES) for part in parts])
