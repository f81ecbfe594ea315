"""Work out C and the other scale-dependent settings from the training rows."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import row_blocks

INTERCEPT_SHARE = 0.3  # Of a typical row's length. More slows the solver, and was no better.
_MAX_IMBALANCE = 1000.0
_MAX_SKEW = 10.0


class RowScale(NamedTuple):
    n_nonzeros: float
    mean_square: float  # Of a row's length.
    typical_square: float  # The same, unless a few huge features make up most of it.


def measure_rows(X: Csr, weights: Array | None) -> RowScale:
    lengths = np.diff(X.indptr)
    squares = np.zeros(X.shape[0])
    for rows in row_blocks(X):
        values = X.data[X.indptr[rows.start] : X.indptr[rows.stop]]
        totals = np.concatenate(([0], np.cumsum(np.square(values, dtype=np.float64))))
        squares[rows] = np.diff(totals[X.indptr[rows.start : rows.stop + 1] - X.indptr[rows.start]])
    mean_square = float(np.average(squares, weights=weights))
    if not mean_square > 0:
        return RowScale(1.0, 1.0, 1.0)
    if not (mean_square > 1e-24 and squares.max() < 1e24):
        raise ValueError(
            f"The rows of X have a typical length of {mean_square**0.5:.3g}, which float32 cannot "
            "train on. Rescale X, for example with sklearn.preprocessing.MaxAbsScaler."
        )
    n_nonzeros = max(1.0, float(np.average(lengths, weights=weights)))
    median = float(np.median(np.abs(X.data[:: 1 + len(X.data) // 100_003])))
    typical = np.clip(_MAX_SKEW * n_nonzeros * median**2, 1e-12 * mean_square, mean_square)
    return RowScale(n_nonzeros, mean_square, float(typical))


def blend_scales(old: RowScale, new: RowScale, new_share: float) -> RowScale:
    return RowScale(*(a + new_share * (b - a) for a, b in zip(old, new, strict=True)))


def automatic_C(scale: RowScale, hinge: bool) -> float:
    """Longer documents spread a label's evidence over more weights, and need a weaker penalty."""
    return (1.0 if hinge else scale.n_nonzeros**0.5) / scale.typical_square


def imbalance_factors(parent_weight: float, positive_weights: Array) -> Array:
    """Raise C for rare children, whose probabilities one penalty for all would hold too low."""
    return np.cbrt(np.minimum(parent_weight / positive_weights, _MAX_IMBALANCE))
