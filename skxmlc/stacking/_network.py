"""Train a network with one hidden layer, by Adam.

scikit-learn's spends most of its time outside the two matrix products that each step needs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skxmlc._core.dtypes import VALUE, Array

_BATCH, _LEAST_STEPS = 256, 750
_RATE, _PENALTY = 0.006, 5e-5


class NetworkSize(NamedTuple):
    """The number of hidden units, and two limits on how long they are trained."""

    width: int = 64
    most_steps: int = 5000
    most_epochs: int = 6


USUAL_SIZE = NetworkSize()


def fit_network(
    X: Array, y: Array, seed: int, size: NetworkSize = USUAL_SIZE
) -> tuple[list[Array], list[Array]]:
    """Return each layer's weights and biases. The rows of X are standardised and shuffled."""
    rng, (n_rows, n_inputs), width = np.random.default_rng(seed), X.shape, size.width
    X, y = np.hstack([X, np.ones((n_rows, 1), VALUE)], dtype=VALUE), y.astype(VALUE)
    n_first = (n_inputs + 1) * width
    weights, gradient, mean, square = np.zeros((4, n_first + width + 1), VALUE)
    first, second = weights[:n_first].reshape(-1, width), weights[n_first:-1]
    of_first, of_second = gradient[:n_first].reshape(-1, width), gradient[n_first:-1]
    first[:] = rng.normal(0, (n_inputs + width) ** -0.5, first.shape)
    second[:], weights[-1] = rng.normal(0, width**-0.5, width), np.log(y.mean() / (1 - y.mean()))
    n_batches = max(1, n_rows // _BATCH)
    n_steps = min(size.most_steps, max(size.most_epochs * n_batches, _LEAST_STEPS))
    for step in range(n_steps):
        rows = slice(start := step % n_batches * _BATCH, start + _BATCH)
        hidden = np.maximum(X[rows] @ first, 0)
        errors = (expit(hidden @ second + weights[-1]) - y[rows]) / VALUE(len(hidden))
        of_second[:], gradient[-1] = errors @ hidden, errors.sum()
        np.matmul((X[rows] * errors[:, None]).T, (hidden > 0).astype(VALUE), out=of_first)
        of_first *= second
        gradient += _PENALTY * weights
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient * gradient - square)
        rate = _RATE * (1 - step / n_steps) * (1 - 0.99 ** (step + 1)) ** 0.5
        weights -= rate * mean / (np.sqrt(square) + 1e-8)
    return [first[:-1], second[:, None]], [first[-1], weights[-1:]]
