"""Refit a stack's learner to the rows of its updates, without keeping any of them.

A logistic regression on the learner's margin and the signals corrects that margin. Its curvature
stands in for the rows of earlier updates, so many small updates end where one large one does.
"""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from skxmlc._core.dtypes import Array
from skxmlc._core.logistic import regress
from skxmlc._core.parallel import one_blas_thread
from skxmlc.model_selection import HeldOut
from skxmlc.stacking._learner import Learner

_RIDGE = 3.0
_MEMORY = 5000  # True pairs. After so many more, an update counts a third as much.
_NOISE = 4  # Rows of the old kind move the coefficients by less than this many times chance.

Correction = dict[str, Any]


def _design(learner: Learner, table: Array, places: Array) -> Array:
    margins = logit(learner.probabilities(table, places))
    return np.vstack([np.ones(len(margins)), margins, learner.standardised(table, places)])


def corrected(
    correction: Correction | None, learner: Learner, table: Array, places: Array
) -> Array:
    """Return the learner's probabilities as the updates have corrected them."""
    if not correction or not correction["trust"]:
        return learner.probabilities(table, places)
    design = _design(learner, table, places)
    change = (correction["coefficients"][:, None] * design).sum(axis=0)  # The same in any batch.
    return expit((design[1] + correction["trust"] * change).clip(-60, 16))


def correct(
    earlier: Correction | None,
    learner: Learner,
    places: Array,
    blocks: list[tuple[HeldOut, Array]],
    retired: Array,
) -> Correction:
    """Return the correction that also fits these held-out pairs, but for the `retired` columns.

    Its "trust" is 0 while the change is no larger than noise, and nears 1 beyond that.
    """
    design = np.hstack([_design(learner, table, places) for _, table in blocks])
    hits = np.concatenate([pairs.hits for pairs, _ in blocks])
    weights = np.concatenate([pairs.pair_weights for pairs, _ in blocks])
    columns = np.concatenate([pairs.scores.indices for pairs, _ in blocks])
    weights = weights * ~np.isin(columns, retired)
    ridge, unchanged = _RIDGE * np.eye(len(design)), np.eye(len(design))[1]
    start, known = 0 * unchanged, 0 * ridge
    if earlier:
        fading = np.exp(-(weights @ hits) / _MEMORY)
        known = fading * earlier["curvature"]
        pull = fading * (earlier["curvature"] + ridge) @ earlier["coefficients"]
        start = np.linalg.solve(known + ridge, pull)
    with one_blas_thread():
        found = regress(design, hits, weights, unchanged + start, known + ridge, tol=1e-2)
        chances = expit(found @ design)
        curvature = known + (design * (weights * chances * (1 - chances))) @ design.T
    change = found - unchanged
    by_chance = _NOISE * np.trace(np.linalg.solve(curvature + ridge, curvature))
    size = change @ curvature @ change
    trust = 1 - by_chance / size if size > by_chance else 0.0
    return {"coefficients": change, "curvature": curvature, "trust": float(trust * (2 - trust))}
