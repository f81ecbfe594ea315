"""One small logistic regression from a candidate's score to its true probability."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.logistic import regress
from skxmlc._core.sparse import make_csr, row_blocks, row_ids
from skxmlc.adapter import as_logits, describe_rows
from skxmlc.model_selection import HeldOut

_KNOT_QUANTILES = (0.1, 0.4, 0.7)  # The map may bend at these quantiles of the true labels' scores.


def _features(logit: Array, counts: Array, rows: Array, knots: Array) -> Iterator[Array]:
    """`rows` describes each candidate's row. Saved coefficients follow this order."""
    log_count = np.log1p(counts)
    yield from (np.ones(len(logit)), logit, log_count, logit * log_count)
    yield from (log_count * log_count, logit * log_count * log_count)
    yield from (np.maximum(logit - knot, 0) for knot in knots)
    yield np.maximum(logit - knots[1], 0) * log_count
    for summary in rows:
        yield from (summary, summary * logit, summary * log_count)


def fit_map(held_out: HeldOut, probabilities: bool) -> dict[str, Any]:
    """Return the fitted state, with the ranges to which counts and rows are later clipped."""
    candidates, hits, counts = held_out.scores, held_out.hits, held_out.counts
    scores = candidates.data.astype(np.float64)
    state = {
        "probabilities": probabilities,
        "centre": scores[hits > 0].mean(),
        "spread": scores.std() or 1.0,
    }
    logit = as_logits(scores, state)
    state["knots"] = np.quantile(logit[hits > 0], _KNOT_QUANTILES)
    rows = describe_rows(candidates, counts, state)[:, row_ids(candidates)]
    state["row_range"], state["max_count"] = np.array([rows.min(1), rows.max(1)]), counts.max()
    design = np.array(list(_features(logit, counts, rows, state["knots"])))
    weights = held_out.pair_weights / np.sqrt(1 + counts)  # Else head labels would decide the map.
    identity = np.eye(len(design))[1]  # The map that returns the logit as it is.
    state["coefficients"] = regress(design, hits, weights / weights.mean(), identity)
    return state


def apply_map(scores: Csr, top: Csr, counts: Array, state: dict[str, Any]) -> Csr:
    """Calibrate `scores`, whose rows are described by their `top` candidates."""
    # The refitted base has higher counts than the map has seen, and polynomials extrapolate badly.
    counts, (low, high) = np.minimum(counts, state["max_count"]), state["row_range"][:, :, None]
    calibrated = np.empty(scores.nnz, VALUE)
    for rows in row_blocks(scores):
        block, best = scores[rows], top[rows]
        described = describe_rows(best, counts[best.indices], state).clip(low, high)
        logit = as_logits(block.data, state)
        features = _features(
            logit, counts[block.indices], described[:, row_ids(block)], state["knots"]
        )
        margins = sum(
            weight * feature
            for weight, feature in zip(state["coefficients"], features, strict=True)
        )
        calibrated[scores.indptr[rows.start] : scores.indptr[rows.stop]] = expit(
            np.clip(margins, -60, 16)
        )
    return make_csr(calibrated, scores.indices.copy(), scores.indptr.copy(), scores.shape[1])
