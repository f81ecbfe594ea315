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


def _describe_rows(candidates: Csr, counts: Array, state: dict[str, Any]) -> Array:
    """Return four numbers a row; `counts` is each candidate's training count.

    The first two say how sure the base is of the row: its total score and its highest. The others
    say how far into the tail the row lies, where a rare label is likelier than its score says.
    """
    z, sizes = _logits(candidates.data, state), np.diff(candidates.indptr)
    p, filled, summaries = expit(z), sizes > 0, np.zeros((4, len(sizes)))
    if filled.any():
        starts = candidates.indptr[:-1][filled]
        summaries[:, filled] = (
            np.log(np.add.reduceat(p, starts)),
            np.maximum.reduceat(z, starts),
            np.log(np.add.reduceat(p / (1 + counts), starts)),
            np.add.reduceat(np.log1p(counts), starts) / sizes[filled],
        )
    return summaries


def _features(z: Array, counts: Array, rows: Array, knots: Array) -> Iterator[Array]:
    """`rows` describes each candidate's row. Saved coefficients follow this order."""
    c = np.log1p(counts)
    yield from (np.ones(len(z)), z, c, z * c, c * c, z * c * c)
    yield from (np.maximum(z - knot, 0) for knot in knots)
    yield np.maximum(z - knots[1], 0) * c
    for summary in rows:
        yield from (summary, summary * z, summary * c)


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
    rows = _describe_rows(candidates, counts, state)[:, row_ids(candidates)]
    state["row_range"], state["max_count"] = np.array([rows.min(1), rows.max(1)]), counts.max()
    design = np.array(list(_features(z, counts, rows, state["knots"])))
    weights = weights / np.sqrt(1 + counts)  # Else the many head candidates would decide the map.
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
    # The refitted base has higher counts than the map has seen, and a polynomial must not guess.
    counts, (low, high) = np.minimum(counts, state["max_count"]), state["row_range"][:, :, None]
    calibrated = np.empty(scores.nnz, VALUE)
    for rows in row_blocks(scores):
        block, best = scores[rows], top[rows]
        described = _describe_rows(best, counts[best.indices], state).clip(low, high)
        z = _logits(block.data, state)
        features = _features(z, counts[block.indices], described[:, row_ids(block)], state["knots"])
        margins = sum(
            weight * feature
            for weight, feature in zip(state["coefficients"], features, strict=True)
        )
        calibrated[scores.indptr[rows.start] : scores.indptr[rows.stop]] = expit(
            np.clip(margins, -60, 16)
        )
    return make_csr(calibrated, scores.indices.copy(), scores.indptr.copy(), scores.shape[1])
