"""Read any fitted model's scores, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import VALUE, Csr
from skxmlc._core.select import keep_top
from skxmlc._core.sklearn_private import num_samples, safe_indexing
from skxmlc._core.sparse import as_csr, blocks, make_csr, row_blocks, stack_rows
from skxmlc.adapter._reaching import final_estimator, final_inputs

N_CANDIDATES = 100
_DENSE_ENTRIES = 1 << 23
_FIRST_BLOCK = 256
_TINY = 1e-30


@runtime_checkable
class CandidateSource(Protocol):
    """An estimator that can list each row's likeliest labels without scoring all of them.

    Every skxmlc estimator is one. Give your own estimator this method, and rules, the calibrator
    and :func:`skxmlc.predict_ranking` call it in place of ``predict_proba``. There is nothing to
    inherit from. In its ``fit``, ``LabelSets(y)`` gives the labels with their vocabulary.
    """

    def predict_candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Return each row's highest probabilities as a sparse matrix, with a column per label.

        ``n_candidates`` is how many labels per row are wanted; None leaves that to the estimator.
        """


def scoring_method(model: Any) -> str:
    """Return the best way to ask a model for scores. Only the last gives no probabilities."""
    if hasattr(final_estimator(model), "predict_candidates"):
        return "predict_candidates"
    for method in ("predict_proba", "decision_function"):
        if hasattr(model, method):
            return method
    raise ValueError(
        f"{type(model).__name__} has no predict_proba or decision_function to rank by."
    )


def _as_matrix(output: Any, model: Any, margins: bool) -> Any:
    if sp.issparse(output):
        return as_csr(output, "The model's scores", None, keep_zeros=margins)
    if isinstance(output, list):  # One array per label, with a column for each value that it took.
        values = final_estimator(model).classes_
        columns = [
            scores[:, -1] * (taken[-1] != 0) for scores, taken in zip(output, values, strict=True)
        ]
        return np.column_stack(columns)
    output = np.asarray(output)
    return np.column_stack([-output, output]) if output.ndim == 1 else output


def score_blocks(model: Any, X: Any, n_candidates: int | None = None) -> Iterator[Any]:
    """Yield a model's scores as sparse or dense matrices, the dense ones in bounded blocks."""
    method = scoring_method(model)
    if method == "predict_candidates":
        found = final_estimator(model).predict_candidates(final_inputs(model, X), n_candidates)
        yield _as_matrix(found, model, margins=False)
        return

    def scores_of(rows: Any) -> Any:
        return _as_matrix(getattr(model, method)(rows), model, method == "decision_function")

    n_rows = num_samples(X)
    if n_rows <= _FIRST_BLOCK:
        yield scores_of(X)
        return
    X = X.tocsr() if sp.issparse(X) else X
    first = scores_of(safe_indexing(X, slice(0, _FIRST_BLOCK)))
    yield first
    size = n_rows if sp.issparse(first) else _DENSE_ENTRIES // first.shape[1]
    for rows in blocks(n_rows - _FIRST_BLOCK, size):
        yield scores_of(
            safe_indexing(X, slice(rows.start + _FIRST_BLOCK, rows.stop + _FIRST_BLOCK))
        )


def _keep_true_zeros(scores: Any, name: str) -> Any:
    """Beside negative scores, 0 is a high score and not the lack of one. Make it a tiny number."""
    if not sp.issparse(scores):
        signed = (scores < 0).any(axis=1, keepdims=True)
        return np.where(signed & (scores == 0), _TINY, scores) if signed.any() else scores
    scores = as_csr(scores, name, VALUE, keep_zeros=True)
    if scores.data.min(initial=0) >= 0:
        return scores
    values = np.where(scores.data == 0, _TINY, scores.data)
    return make_csr(values, scores.indices, scores.indptr, scores.shape[1])


def best_scores(scores: Any, n_candidates: int | None, name: str) -> Csr:
    """Return float32 CSR of each row's best non-zero scores: all of a sparse matrix, by default."""
    parts: Iterable[Any]
    if sp.issparse(scores):
        parts, n_candidates = [scores], n_candidates or scores.shape[1]
    else:
        parts = (scores[rows] for rows in row_blocks(scores))
        n_candidates = n_candidates or N_CANDIDATES
    kept = []
    for part in parts:
        matrix = as_csr(_keep_true_zeros(part, name), name, VALUE)
        if not np.isfinite(matrix.data).all():
            raise ValueError(f"{name} contains NaN or infinity.")
        kept.append(keep_top(matrix, n_candidates))
    return stack_rows(kept)
