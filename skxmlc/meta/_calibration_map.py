"""One small logistic regression from a candidate's score to its true probability."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, logit

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.sparse import make_csr, row_blocks, row_ids

_KNOT_QUANTILES = (0.1, 0.4, 0.7)  # Of the true labels' scores.
_RIDGE = 1.0
_MAX_NEWTON_STEPS = 50


def _logits(scores: Array, state: dict[str, Any]) -> Array:
    scores = scores.astype(np.float64)
    if state["probabilities"]:
        return logit(np.clip(scores, 1e-12, 1 - 1e-7))
    return np.clip((scores - state["centre"]) / state["spread"], -30, 30)


def row_summaries(candidates: Csr, state: dict[str, Any]) -> Array:
    """Return the logarithm of each row's total score, and its highest logit."""
    z, filled = _logits(candidates.data, state), np.diff(candidates.indptr) > 0
    summaries = np.zeros((2, candidates.shape[0]))
    if filled.any():
        starts = candidates.indptr[:-1][filled]
        summaries[0, filled] = np.log(np.add.reduceat(expit(z), starts))
        summaries[1, filled] = np.maximum.reduceat(z, starts)
    return summaries


def _features(z: Array, c: Array, s: Array, top: Array, knots: Array) -> Iterator[Array]:
    """`c` is the logarithm of 1 plus the label's training count; `s` and `top` describe the row.

    Saved coefficients follow this order.
    """
    yield from (np.ones(len(z)), z, c, s, top, z * c, z * s, z * top, c * s, c * c, z * c * c)
    yield from (np.maximum(z - knot, 0) for knot in knots)
    yield np.maximum(z - knots[1], 0) * c


def fit_map(
    candidates: Csr, hits: Array, counts: Array, weights: Array, probabilities: bool
) -> dict[str, Any]:
    """Return the fitted state. `hits`, `counts` and `weights` are by candidate."""
    scores = candidates.data.astype(np.float64)
    state = {
        "probabilities": probabilities,
        "centre": scores[hits > 0].mean(),
        "spread": scores.std() or 1.0,
    }
    z = _logits(scores, state)
    state["knots"] = np.quantile(z[hits > 0], _KNOT_QUANTILES)
    s, top = row_summaries(candidates, state)[:, row_ids(candidates)]
    design = np.array(list(_features(z, np.log1p(counts), s, top, state["knots"])))
    state["coefficients"] = _regress(design, hits, weights / weights.mean())
    return state


def _regress(design: Array, hits: Array, weights: Array) -> Array:
    """Newton's method, with a ridge towards the map that changes nothing."""
    identity = np.eye(len(design))[1]

    def loss(coefficients: Array) -> float:
        margins = coefficients @ design
        penalty = _RIDGE * ((coefficients - identity) ** 2).sum() / 2
        return float(weights @ (np.logaddexp(0, margins) - hits * margins) + penalty)

    coefficients, current = identity, loss(identity)
    for _ in range(_MAX_NEWTON_STEPS):
        p = expit(coefficients @ design)
        gradient = design @ (weights * (p - hits)) + _RIDGE * (coefficients - identity)
        hessian = (design * (weights * p * (1 - p))) @ design.T + _RIDGE * np.eye(len(design))
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-6:
            break
        while (after := loss(coefficients - step)) > current and np.abs(step).max() > 1e-10:
            step /= 2
        coefficients, current = coefficients - step, after
    return coefficients


def apply_map(scores: Csr, top: Csr, counts: Array, state: dict[str, Any]) -> Csr:
    """Calibrate `scores`, whose rows are described by their `top` candidates."""
    calibrated, log_counts = np.empty(scores.nnz, VALUE), np.log1p(counts)
    for rows in row_blocks(scores):
        block = scores[rows]
        s, best = row_summaries(top[rows], state)[:, row_ids(block)]
        features = _features(
            _logits(block.data, state), log_counts[block.indices], s, best, state["knots"]
        )
        margins = sum(
            weight * feature
            for weight, feature in zip(state["coefficients"], features, strict=True)
        )
        calibrated[scores.indptr[rows.start] : scores.indptr[rows.stop]] = expit(
            np.clip(margins, -60, 16)
        )
    return make_csr(calibrated, scores.indices.copy(), scores.indptr.copy(), scores.shape[1])
