"""Put any source's scores on one scale, and sum up what they say of a row."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from skxmlc._core.dtypes import Array, Csr


def are_probabilities(scores: Array) -> bool:
    return bool(((scores >= 0) & (scores <= 1 + 1e-5)).all())


def as_logits(scores: Array, scale: dict[str, Any]) -> Array:
    """`scale` says whether they are "probabilities", or else gives their "centre" and "spread"."""
    scores = scores.astype(np.float64)
    if scale["probabilities"]:
        return logit(np.clip(scores, 1e-12, 1 - 1e-7))
    return np.clip((scores - scale["centre"]) / scale["spread"], -30, 30)


def describe_rows(candidates: Csr, counts: Array, scale: dict[str, Any]) -> Array:
    """Return four numbers for each row; `counts` is each candidate's training count.

    The first two say how sure the source is of the row: its total score and its highest. The others
    say how far into the tail the row lies, where a rare label is likelier than its score says.
    """
    logits, sizes = as_logits(candidates.data, scale), np.diff(candidates.indptr)
    probabilities, filled, summaries = expit(logits), sizes > 0, np.zeros((4, len(sizes)))
    if filled.any():
        starts = candidates.indptr[:-1][filled]
        summaries[:, filled] = (
            np.log(np.add.reduceat(probabilities, starts)),
            np.maximum.reduceat(logits, starts),
            np.log(np.add.reduceat(probabilities / (1 + counts), starts)),
            np.add.reduceat(np.log1p(counts), starts) / sizes[filled],
        )
    return summaries


def sum_to_one(probabilities: Csr) -> None:
    """With one class per row, a full row sums to 1, and a part of one may not exceed that."""
    sizes = np.diff(probabilities.indptr)
    totals = np.bincount(np.repeat(np.arange(len(sizes)), sizes), probabilities.data, len(sizes))
    totals = np.where(sizes == probabilities.shape[1], totals, np.maximum(totals, 1))
    probabilities.data /= np.repeat(totals, sizes).astype(probabilities.dtype)
