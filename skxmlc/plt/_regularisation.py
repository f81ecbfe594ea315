"""Work out C and the other scale-dependent settings from the training rows."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import VALUE, Array, Csr, readonly
from skxmlc._core.features import counts_as_dense
from skxmlc._core.jit import kernel
from skxmlc._core.messages import warn
from skxmlc._core.sparse import Rows, make_csr, row_entries, rows_of

_MAX_IMBALANCE = 1000.0
_MAX_SKEW = 10.0  # A column is huge if its mean square is this many times the usual square.
_MAX_HUGE_SHARE = 0.4  # Of the rows' squared length. Columns are evened out above it...
_EVEN_SQUARE = 0.5  # ...until no mean square is over this many times the usual square.
_DENSE_SPREAD = 6.0  # An embedding with more numbers does not stand for a longer document.
_LEAST_VARYING_SHARE = 0.01
_MANY_ROWS = 10_000
_N_SAMPLED = 100_000
_OUTLIER_LENGTH = 1000.0  # Times the median row's.
_LARGE_WEIGHT = 1000.0
_COST_RANGE = 1e-20, 1e15  # Of C times a row's weight and squared length.


class RowScale(NamedTuple):
    n_nonzeros: float
    mean_square: float  # Of a row's length.
    typical_square: float  # The same, without a few huge features or what all dense rows share.
    unit_weight: float  # What counts as one row: 1, or the mean weight if that is less.


class _Moments(NamedTuple):
    row_squares: Array
    means: Array  # These two are by column.
    mean_squares: Array


@kernel
def _add_moments(X: Rows, shares: Array, out: _Moments) -> None:
    for row in range(len(shares)):
        (columns, values), square = row_entries(X, row), 0.0
        for at in range(len(values)):
            column, value = np.uint32(columns[at]), np.float64(values[at])
            square += value * value
            out.means[column] += shares[row] * value
            out.mean_squares[column] += shares[row] * value * value
        out.row_squares[row] = square


def _median_square(values: Array) -> float:
    if len(values) > _N_SAMPLED:
        values = values[np.random.RandomState(0).randint(len(values), size=_N_SAMPLED)]
    return float(np.median(np.abs(values[values != 0]))) ** 2


def _measure(X: Csr | Array, weights: Array | None) -> tuple[RowScale, _Moments, float]:
    """Return the scale, the moments, and the usual square of a non-zero."""
    rows, (n_rows, n_features) = rows_of(X), X.shape
    weights = np.ones(n_rows) if weights is None else weights
    shares = readonly(weights / weights.sum(), np.float64)
    unit_weight = min(1.0, float(weights[weights > 0].mean()))
    moments = _Moments(np.empty(n_rows), np.zeros(n_features), np.zeros(n_features))
    _add_moments(rows, shares, moments)
    mean_square = float(moments.mean_squares.sum())
    if not mean_square > 0:
        return RowScale(1.0, 1.0, 1.0, unit_weight), moments, 0.0
    if not (mean_square > 1e-24 and moments.row_squares.max() < 1e24):
        raise ValueError(
            f"The rows of X have a typical length of {mean_square**0.5:.3g}, which float32 cannot "
            "train on. Rescale X, for example with sklearn.preprocessing.MaxAbsScaler."
        )
    n_nonzeros = max(1.0, float(np.average(np.diff(rows.indptr), weights=weights)))
    varying, usual = mean_square, _median_square(rows.data)
    if counts_as_dense(n_nonzeros, n_features):
        varying = max(mean_square - (moments.means**2).sum(), _LEAST_VARYING_SHARE * mean_square)
        # The first few of PCA's components are rightly far above the rest.
        usual = _MAX_SKEW * np.median(moments.mean_squares[moments.mean_squares > 0])
    typical = np.clip(_MAX_SKEW * n_nonzeros * usual, 1e-12 * mean_square, varying)
    return RowScale(n_nonzeros, mean_square, float(typical), unit_weight), moments, usual


def measure_rows(X: Csr | Array, weights: Array | None) -> RowScale:
    return _measure(X, weights)[0]


def even_out_columns(
    X: Csr | Array, weights: Array | None
) -> tuple[Csr | Array, Array | None, RowScale]:
    """Shrink the large columns, if a few would set the penalty and the solver's steps for all.

    Return the rows to train on, the columns' factors if there are any, and the rows' scale.
    """
    scale, moments, usual = _measure(X, weights)
    squares = moments.mean_squares
    if squares[squares > _MAX_SKEW * usual].sum() <= _MAX_HUGE_SHARE * scale.mean_square:
        return X, None, scale
    _warn_of_outliers(moments.row_squares * (1 if weights is None else weights > 0))
    most = _EVEN_SQUARE * usual
    factors = np.sqrt(most / np.maximum(squares, most)).astype(VALUE)
    X = scale_columns(X, factors)
    return X, factors, measure_rows(X, weights)


def scale_columns(X: Csr | Array, factors: Array | None) -> Csr | Array:
    if factors is None:
        return X
    if isinstance(X, np.ndarray):
        return X * factors
    return make_csr(X.data.astype(VALUE) * factors[X.indices], X.indices, X.indptr, X.shape[1])


def _warn_of_outliers(squares: Array) -> None:
    ratio = (squares.max() / np.median(squares[squares > 0])) ** 0.5
    if ratio > _OUTLIER_LENGTH:
        warn(
            f"Row {squares.argmax()} of X is {ratio:.3g} times as long as the median row. The "
            "columns that hold its large values were scaled down, so they now count for little in "
            "other rows. Correct the row, or scale all rows with sklearn.preprocessing.Normalizer."
        )


def check_costs(C: float, automatic: bool, weights: Array | None, scale: RowScale) -> None:
    """Refuse a penalty on which the solvers would overflow or never finish."""
    heaviest = 1.0 if weights is None else float(weights.max())
    if not _COST_RANGE[0] < C * heaviest * scale.typical_square < _COST_RANGE[1]:
        raise ValueError(
            f"C={C:.3g} and a largest sample_weight of {heaviest:.3g} are too extreme to train "
            f"with, on rows of length {scale.typical_square**0.5:.3g}. Use C='auto', and divide "
            "the weights by their mean."
        )
    if automatic and weights is not None and (mean := weights[weights > 0].mean()) > _LARGE_WEIGHT:
        warn(
            f"The mean sample_weight is {mean:.3g}, and a weight counts its row that many times. "
            "The penalty is then very weak, so training is slow and may overfit. Unless the "
            "weights are counts of rows, divide them by their mean."
        )


def blend_scales(old: RowScale, new: RowScale, new_share: float) -> RowScale:
    return RowScale(*(a + new_share * (b - a) for a, b in zip(old, new, strict=True)))


def automatic_C(scale: RowScale, hinge: bool, dense: bool) -> float:
    """Longer documents spread a label's evidence over more weights, and need a weaker penalty."""
    spread = _DENSE_SPREAD if dense else 1.25 * scale.n_nonzeros**0.5
    return (1.0 if hinge else spread) / (scale.typical_square * scale.unit_weight)


def automatic_intercept(scale: RowScale, hinge: bool, dense: bool) -> float:
    """A larger constant feature slows the solver, and a smaller one leaves more weights to keep."""
    return scale.typical_square**0.5 * (1.0 if hinge else 0.3 if dense else 0.2)


def automatic_threshold(scale: RowScale, hinge: bool, dense: bool, total_weight: float) -> float:
    """Few rows give only small weights, and a model of them is small without dropping many."""
    if dense:  # Dropping some of a dense entry's weights would save no memory.
        return 1e-6
    n_rows = total_weight / scale.unit_weight
    return 0.1 if hinge else 0.5 * min(1.0, n_rows / _MANY_ROWS) ** 0.25


def imbalance_factors(parent_weight: float, positive_weights: Array) -> Array:
    """Raise C for rare children, whose probabilities one penalty for all would hold too low."""
    return np.cbrt(np.minimum(parent_weight / positive_weights, _MAX_IMBALANCE))
