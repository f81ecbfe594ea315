"""A small logistic regression that stays near given coefficients where the data are few."""

from typing import Any

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import Array

_MAX_NEWTON_STEPS = 50


def regress(
    design: Array, hits: Array, weights: Array, prior: Array, ridge: Any = 1.0, tol: float = 1e-6
) -> Array:
    """Return the coefficients of the rows of `design`, by Newton's method.

    `ridge` is the strength of the pull towards `prior`: one number, or a matrix.
    """
    pull = ridge if np.ndim(ridge) else ridge * np.eye(len(design))

    def loss(coefficients: Array) -> float:
        margins = coefficients @ design
        penalty = (coefficients - prior) @ pull @ (coefficients - prior) / 2
        softplus = np.log1p(np.exp(-np.abs(margins))) + np.maximum(margins, 0)  # logaddexp is slow.
        return float(weights @ (softplus - hits * margins) + penalty)

    coefficients, current = prior, loss(prior)
    for _ in range(_MAX_NEWTON_STEPS):
        p = expit(coefficients @ design)
        gradient = design @ (weights * (p - hits)) + pull @ (coefficients - prior)
        hessian = (design * (weights * p * (1 - p))) @ design.T + pull
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < tol:
            break
        while (after := loss(coefficients - step)) > current and np.abs(step).max() > 1e-10:
            step /= 2
        coefficients, current = coefficients - step, after
    return coefficients
