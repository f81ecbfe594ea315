"""Work out C and the other scale-dependent settings from the training rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skxmlc._core.dtypes import VALUE, Array, Csr, readonly
from skxmlc._core.features import counts_as_dense
from skxmlc._core.jit import kernel
from skxmlc._core.messages import warn
from skxmlc._core.sparse import Rows, make_csr, new_rows, row_entries, rows_of

_MAX_IMBALANCE = 1000.0
_MAX_SKEW = 10.0  # A column is huge if its mean square is this many times the usual square.
_MAX_HUGE_SHARE = 0.4  # Of the rows' squared length. Columns are evened out above it...
_EVEN_SQUARE = 0.5  # ...until no mean square is over this many times the usual square.
_LEAST_WORDS = 100  # Fewer sparse columns are not a bag of words.
_FULL = 0.9  # A column with non-zeros in this share of the rows is a number, and not a word.
# These are shares of the squared length that a row's words have.
_MAX_WORD_SHARE = 0.1  # A larger column is not a word.
_HARMLESS_SHARE = 0.15  # Other columns are left alone if together they have less.
_COLUMN_SHARE = 0.002  # The most that one of them keeps...
_KIND_SHARE = 0.2  # ...and that one category keeps in its rows, or all full columns together.
_LEAST_RELEVANCE = 0.01  # A column may prove useful in an update.
_CHANCE_DEVIATIONS = 3.0  # Standard deviations of a useless column's covariance with the labels.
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
    densities: Array  # These three are by column.
    means: Array
    mean_squares: Array


@kernel
def _add_moments(X: Rows, shares: Array, out: _Moments) -> None:
    for row in range(len(shares)):
        (columns, values), square = row_entries(X, row), 0.0
        for at in range(len(values)):
            column, value = np.uint32(columns[at]), np.float64(values[at])
            square += value * value
            out.densities[column] += shares[row] * (value != 0)
            out.means[column] += shares[row] * value
            out.mean_squares[column] += shares[row] * value * value
        out.row_squares[row] = square


def _values_in(X: Csr | Array, is_chosen: Array) -> Array:
    """Return the non-zeros of some columns, or a sample of them if they are very many."""
    if not isinstance(X, np.ndarray) and X.nnz > 10 * _N_SAMPLED:
        drawn = np.random.RandomState(0).randint(X.nnz, size=_N_SAMPLED)
        sample = X.data[drawn[is_chosen[X.indices[drawn]]]]
        if np.count_nonzero(sample) > _N_SAMPLED // 10:
            return sample[sample != 0]
    values = X[:, is_chosen] if isinstance(X, np.ndarray) else X.data[is_chosen[X.indices]]
    return values[values != 0]


def _median_square(values: Array) -> float:
    if len(values) > _N_SAMPLED:
        values = values[np.random.RandomState(0).randint(len(values), size=_N_SAMPLED)]
    return float(np.median(np.abs(values[values != 0]))) ** 2


def _measure(
    X: Csr | Array, weights: Array | None, factors: Array | None = None
) -> tuple[RowScale, _Moments, float]:
    """Return the scale, the moments, and the usual square of a non-zero."""
    rows, (n_rows, n_features) = rows_of(X), X.shape
    weights = np.ones(n_rows) if weights is None else weights
    shares = readonly(weights / weights.sum(), np.float64)
    unit_weight = min(1.0, float(weights[weights > 0].mean()))
    moments = _Moments(np.empty(n_rows), *np.zeros((3, n_features)))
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
    elif factors is not None:
        # Count a column that was shrunken to tiny values as a fraction, or it would raise C.
        is_whole = factors == 1
        usual = _median_square(whole) if (whole := _values_in(X, is_whole)).any() else usual
        left = np.minimum(moments.densities, moments.mean_squares / (_EVEN_SQUARE * usual))
        n_nonzeros = max(1.0, float(np.where(is_whole, moments.densities, left).sum()))
    typical = np.clip(_MAX_SKEW * n_nonzeros * usual, 1e-12 * mean_square, varying)
    return RowScale(n_nonzeros, mean_square, float(typical), unit_weight), moments, usual


def measure_rows(X: Csr | Array, weights: Array | None, factors: Array | None = None) -> RowScale:
    """Measure rows whose columns have been multiplied by `factors` already."""
    return _measure(X, weights, factors)[0]


def even_out_columns(
    X: Csr | Array, indicator: Csr, weights: Array | None
) -> tuple[Csr | Array, Array | None, RowScale]:
    """Shrink the columns that would drown the words, or set the penalty and the steps for all.

    Return the rows to train on, the columns' factors if there are any, and the rows' scale.
    """
    scale, moments, usual = _measure(X, weights)
    squares, kept = moments.mean_squares, None
    if not counts_as_dense(scale.n_nonzeros, X.shape[1]):
        kept = _shrink_beside_words(X, indicator, weights, moments)
    if kept is None:
        kept = _shrink_huge(squares, usual)
    if (kept == 1).all():
        return X, None, scale
    _warn_of_outliers(moments.row_squares * (1 if weights is None else weights > 0))
    factors = np.sqrt(kept).astype(VALUE)
    X = scale_columns(X, factors)
    return X, factors, measure_rows(X, weights, factors)


def _shrink_huge(squares: Array, usual: float) -> Array:
    """Return the share of its square that each column keeps: all, unless a few make up most."""
    if squares[squares > _MAX_SKEW * usual].sum() <= _MAX_HUGE_SHARE * squares.sum():
        return np.ones(len(squares))
    return _EVEN_SQUARE * usual / np.maximum(squares, _EVEN_SQUARE * usual)


def _shrink_beside_words(
    X: Csr | Array, indicator: Csr, weights: Array | None, moments: _Moments
) -> Array | None:
    """Return the share of its square that each column keeps, or None if words stand alone.

    Numbers, categories and embeddings come in units of their own. Each such column is capped by
    the length of the words, and shrinks further the less it tells about the labels.
    """
    squares, is_full = moments.mean_squares, moments.densities >= _FULL
    is_word = (squares > 0) & ~is_full
    if np.count_nonzero(is_word) < _LEAST_WORDS:
        return None
    is_word &= ~_one_hot_columns(moments, is_word)
    densities = moments.densities[is_word]
    usual = _median_square(_values_in(X, is_word))
    kept = _shrink_huge(squares, usual)  # Such as the common words among raw counts.
    evened = squares * kept
    length = np.minimum(evened[is_word], _MAX_SKEW * usual * densities).sum()
    others = np.flatnonzero((squares > 0) & ~is_word | (squares > _MAX_WORD_SHARE * length))
    if squares[others].sum() <= _HARMLESS_SHARE * length:
        return None
    wanted = length * np.minimum(_COLUMN_SHARE, _KIND_SHARE * moments.densities[others])
    wanted = np.minimum(wanted, evened[others])
    wanted *= _relevance(sp.csr_array(X[:, others], dtype=np.float64), indicator, weights)
    most = _KIND_SHARE * length
    wanted[is_full[others]] *= most / max(most, wanted[is_full[others]].sum())
    kept[others] = wanted / squares[others]
    return kept


def _one_hot_columns(moments: _Moments, is_sparse: Array) -> Array:
    """Mark the columns that hold only one common value, if the other sparse ones hold less."""
    densities = np.where(is_sparse, moments.densities, 1)
    means, squares = moments.means / densities, moments.mean_squares / densities
    is_flag = is_sparse & np.isclose(means**2, squares, rtol=1e-6, atol=0)
    values, groups = np.unique(squares[is_flag].astype(VALUE), return_inverse=True)
    per_row = np.bincount(groups, densities[is_flag], minlength=1)
    is_flag[is_flag] = groups == per_row.argmax()
    rest = squares[is_sparse & ~is_flag]
    stand_out = per_row.max() >= _FULL and len(rest) >= _LEAST_WORDS
    return is_flag & (stand_out and values[per_row.argmax()] > np.median(rest))


def _relevance(X: Csr, indicator: Csr, weights: Array | None) -> Array:
    """Return the share of each column's squared covariance with the labels that is not chance."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    weights = weights / min(1.0, weights[weights > 0].mean())
    labels = sp.csr_array(indicator.multiply(weights[:, None]))
    total, counts = weights.sum(), labels.sum(axis=0)
    means, sums = weights @ X / total, X.T @ labels
    variances = weights @ X.power(2) / total - means**2
    found = sums.power(2).sum(axis=1) - 2 * means * (sums @ counts) + means**2 * (counts @ counts)
    spreads = counts * (1 - counts / total)
    by_chance = variances * (spreads.sum() + _CHANCE_DEVIATIONS * (2 * spreads @ spreads) ** 0.5)
    varies = (found > 0) & (variances > 1e-9 * means**2)
    ratios = np.divide(by_chance, found, out=np.ones(len(found)), where=varies)
    return np.maximum(1 - ratios, _LEAST_RELEVANCE)


def scale_columns(X: Any, factors: Array | None) -> Any:
    if factors is None:
        return X
    if isinstance(X, np.ndarray):
        return X * factors
    if type(X) is Rows:
        return new_rows(X.indptr, X.indices, X.data * factors[X.indices])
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
    """Return C. It grows for longer documents, which spread a label over more weights."""
    spread = _DENSE_SPREAD if dense else 1.25 * scale.n_nonzeros**0.5
    return (1.0 if hinge else spread) / (scale.typical_square * scale.unit_weight)


def automatic_intercept(scale: RowScale, hinge: bool, dense: bool) -> float:
    """Return the constant feature: a larger slows the solver, and a smaller keeps more weights."""
    return scale.typical_square**0.5 * (1.0 if hinge else 0.3 if dense else 0.2)


def automatic_threshold(scale: RowScale, hinge: bool, dense: bool, total_weight: float) -> float:
    """Return the least weight to keep. It is lower for few rows, whose weights are all small."""
    if dense:  # Dropping some of a dense entry's weights would save no memory.
        return 1e-6
    n_rows = total_weight / scale.unit_weight
    return 0.1 if hinge else 0.5 * min(1.0, n_rows / _MANY_ROWS) ** 0.25


def imbalance_factors(parent_weight: float, positive_weights: Array) -> Array:
    """Raise C for rare children, whose probabilities one penalty for all would hold too low."""
    return np.cbrt(np.minimum(parent_weight / positive_weights, _MAX_IMBALANCE))
