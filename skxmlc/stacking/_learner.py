"""Learn one probability from the signals of a pair, and apply it fast."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skxmlc._core.dtypes import VALUE, Array, readonly
from skxmlc._core.jit import helper, kernel, routine
from skxmlc._core.lanes import (
    LANES,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
    where_less,
)
from skxmlc._core.parallel import one_blas_thread
from skxmlc._core.saving import Versioned, check_saved_array, derived
from skxmlc.model_selection import LEAST_OF_EACH, HeldOut

_BATCH, _LEAST_STEPS = 256, 750
_RATE, _PENALTY = 0.006, 5e-5

_FALSE_PER_TRUE = 10
_LEAST_FOR_NETWORK = 1500  # True pairs. With fewer, a linear model is safer.
_MOST_SAMPLES = 400_000
_LEAST_SPREAD = 0.05  # A signal that hardly varies holds only noise, which scaling would blow up.
_LOWEST, _HIGHEST = -60, 16  # Of a margin.
_RUN = 64
_GROUP = 4  # A layer's outputs are computed this many at a time.


class NetworkSize(NamedTuple):
    """The number of hidden units, and two limits on how long they are trained."""

    width: int = 64  # A multiple of 16.
    most_steps: int = 5000
    most_epochs: int = 6


USUAL_SIZE = NetworkSize()


@kernel
def _adam(weights: Array, gradient: Array, mean: Array, square: Array, rate: float) -> None:
    for at in range(len(weights)):
        slope = gradient[at] + np.float32(_PENALTY) * weights[at]
        mean[at] += np.float32(0.1) * (slope - mean[at])
        square[at] += np.float32(0.01) * (slope * slope - square[at])
        weights[at] -= np.float32(rate) * mean[at] / (np.sqrt(square[at]) + np.float32(1e-8))


@kernel
def _look_back(hidden: Array, weights: Array, y: Array, slopes: Array) -> None:
    """Replace the hidden layer's sums with their slopes, and write the `slopes` of the `weights`.

    Those are the hidden layer's biases, the second layer's weights, and its bias.
    """
    width, zero = hidden.shape[1], splat(0)
    for unit in range(len(slopes)):
        slopes[unit] = 0
    for row in range(len(hidden)):
        units, sums = hidden[row], zero
        for at in range(0, width, LANES):
            store(units, at, maximum(load(units, at) + load(weights, at), zero))
            sums += load(units, at) * load(weights, width + at)
        error = np.float32((1 / (1 + np.exp(-total(sums) - weights[-1])) - y[row]) / len(hidden))
        slopes[-1] += error
        for at in range(0, width, LANES):
            active = load(units, at)
            own = where_less(zero, active, splat(error) * load(weights, width + at), zero)
            store(slopes, width + at, load(slopes, width + at) + splat(error) * active)
            store(slopes, at, load(slopes, at) + own)
            store(units, at, own)


def fit_network(
    X: Array, y: Array, seed: int, size: NetworkSize = USUAL_SIZE
) -> tuple[list[Array], list[Array]]:
    """Return each layer's weights and biases. The rows of X are standardised and shuffled.

    It trains one hidden layer by Adam. scikit-learn's network spends most of its time outside the
    two matrix products that each step needs.
    """
    rng, (n_rows, n_inputs), width = np.random.default_rng(seed), X.shape, size.width
    X, y = X.astype(VALUE, copy=False), y.astype(VALUE)
    n_first = (n_inputs + 1) * width
    weights, gradient, mean, square = np.zeros((4, n_first + width + 1), VALUE)
    first, second = weights[:n_first].reshape(-1, width), weights[n_first:-1]
    of_first = gradient[:n_first].reshape(-1, width)
    first[:] = rng.normal(0, (n_inputs + width) ** -0.5, first.shape)
    second[:], weights[-1] = rng.normal(0, width**-0.5, width), np.log(y.mean() / (1 - y.mean()))
    n_batches = max(1, n_rows // _BATCH)
    n_steps = min(size.most_steps, max(size.most_epochs * n_batches, _LEAST_STEPS))
    for step in range(n_steps):
        rows = slice(start := step % n_batches * _BATCH, start + _BATCH)
        slopes = X[rows] @ first[:-1]
        _look_back(slopes, weights[n_first - width :], y[rows], gradient[n_first - width :])
        np.matmul(X[rows].T, slopes, out=of_first[:-1])
        rate = _RATE * (1 - step / n_steps) * (1 - 0.99 ** (step + 1)) ** 0.5
        _adam(weights, gradient, mean, square, rate)
    return [first[:-1], second[:, None]], [first[-1], weights[-1:]]


@helper
def _forward(
    table: Array, places: Array, bounds: Array, widths: Array, weights: Array, work: Array,
    out: Array,
) -> None:  # fmt: skip
    """Run sixteen pairs at a time through layers with rectifiers between them.

    The inputs are the rows `places` of the table. A layer's weights lie by group of outputs and
    then by input, with the biases first.
    """
    for first in range(0, len(out), LANES):
        for signal in range(widths[0]):
            row, start = table[places[signal]], first
            if first + LANES > len(row):  # The last pairs do not fill a vector.
                for lane in range(LANES):
                    work[1, lane] = row[min(first + lane, len(row) - 1)]
                row, start = work[1], 0
            values = maximum(load(row, start), splat(bounds[0, signal]))
            store(work[0], LANES * signal, minimum(values, splat(bounds[1, signal])))
        at = np.uint64(0)
        for layer in range(len(widths) - 1):
            inputs, outputs = work[layer & 1], work[~layer & 1]
            floor = splat(0 if layer < len(widths) - 2 else -np.inf)
            for unit in range(0, widths[layer + 1], _GROUP):
                four = weights[at:]
                a, b, c, d = splat(four[0]), splat(four[1]), splat(four[2]), splat(four[3])
                at += np.uint64(_GROUP)
                for source in range(widths[layer]):
                    values = load(inputs, LANES * source)
                    a += values * splat(weights[at])
                    b += values * splat(weights[at + np.uint64(1)])
                    c += values * splat(weights[at + np.uint64(2)])
                    d += values * splat(weights[at + np.uint64(3)])
                    at += np.uint64(_GROUP)
                store(outputs, LANES * unit, maximum(a, floor))
                store(outputs, LANES * (unit + 1), maximum(b, floor))
                store(outputs, LANES * (unit + 2), maximum(c, floor))
                store(outputs, LANES * (unit + 3), maximum(d, floor))
        store(out, first, load(work[(len(widths) - 1) & 1], 0))


@routine
def _apply(
    table: Array, places: Array, bounds: Array, widths: Array, weights: Array, widest: int,
    shift: float,
) -> Array:  # fmt: skip
    n_pairs, work = table.shape[1], np.empty((2, LANES * (widest + _GROUP)), VALUE)
    out = np.empty(-(-n_pairs // LANES) * LANES, VALUE)
    _forward(table, places, bounds, widths, weights, work, out)
    for pair in range(n_pairs):
        out[pair] = 1 / (1 + np.exp(-min(max(out[pair] + shift, _LOWEST), _HIGHEST)))
    return out[:n_pairs]


@kernel
def _write_samples(table: Array, places: Array, scaling: Array, rows: Array, out: Array) -> None:
    """Write each pair's standardised signals into one of the `rows`, a run of pairs at a time."""
    for first in range(0, len(rows), _RUN):
        for signal, place in enumerate(places):
            centre, factor = scaling[0, signal], 1 / scaling[1, signal]
            for pair in range(first, min(first + _RUN, len(rows))):
                out[rows[pair], signal] = (table[place, pair] - centre) * factor


def _choose_samples(hits: Array, weights: Array, seed: int) -> tuple[Array, float]:
    """Return which pairs to learn from, and the share of the false ones that this keeps.

    Nearly all pairs are false, and most of those teach nothing. A row's weight is its chance to be
    kept, so that a learner need not take weights.
    """
    chances = np.minimum(weights / np.quantile(weights[weights > 0], 0.9), 1)
    n_true, n_false = chances @ hits, chances @ (1 - hits)
    share = min(1.0, _FALSE_PER_TRUE * n_true / n_false) if n_true and n_false else 1.0
    chances *= np.where(hits > 0, 1, share) * min(1, _MOST_SAMPLES / (n_true + share * n_false))
    return np.random.default_rng(seed).random(len(hits)) < chances, share


class Learner(Versioned):
    """A fitted scikit-learn classifier. The default ones are kept as plain arrays of weights."""

    def __init__(
        self, signals: list[str], table: Array, hits: Array, share: float, estimator: Any,
        seed: int, size: NetworkSize = USUAL_SIZE,
    ) -> None:  # fmt: skip
        """Learn from some pairs, among which is only a `share` of the false ones."""
        self.signals = sorted(signals)  # So the order of the sources changes nothing.
        places, order = self.places_in(signals), np.random.default_rng(seed).permutation(len(hits))
        self.bounds = np.array([table.min(axis=1), table.max(axis=1)])[:, places].copy()
        self.centre = table.mean(axis=1)[places].astype(np.float64)
        spread = np.array([row.std() for row in table], np.float64)[places]
        self.spread, self.shift = np.maximum(spread, _LEAST_SPREAD), float(np.log(share))
        X, y = np.empty((len(hits), len(places)), VALUE), np.empty(len(hits), np.int8)
        scaling, y[order] = np.array([self.centre, self.spread], VALUE), hits
        _write_samples(readonly(table, VALUE), places, scaling, order, X)
        self.estimator = None if estimator is None else clone(estimator).fit(X, y)
        if estimator is None:
            with one_blas_thread():
                is_enough = y.sum() >= _LEAST_FOR_NETWORK
                self._keep(*(fit_network(X, y, seed, size) if is_enough else _fit_line(X, y)))

    def _standardise(self, samples: Array) -> Array:
        return (samples - self.centre.astype(VALUE)) / self.spread.astype(VALUE)

    def places_in(self, names: list[str]) -> Array:
        """Return the row of each of its inputs, in a table whose rows have these names."""
        if missing := [name for name in self.signals if name not in names]:
            raise ValueError(
                f"The stack was fitted on signals that its sources now lack: {missing}."
            )
        return readonly([names.index(name) for name in self.signals], np.int64)

    def standardised(self, table: Array, places: Array) -> Array:
        """Return a row for each signal, on the scale that it had in the fit."""
        return self._standardise(table[places].T).T.clip(-8, 8)

    def _keep(self, matrices: list[Array], biases: list[Array]) -> None:
        """Fold the scaling of the signals into the first layer."""
        first = matrices[0] / self.spread[:, None]
        matrices, biases = [first, *matrices[1:]], [biases[0] - self.centre @ first, *biases[1:]]
        parts = []
        for matrix, bias in zip(matrices, biases, strict=True):
            layer = np.pad(np.vstack([bias, matrix]), ((0, 0), (0, -len(bias) % _GROUP)))
            parts.append(layer.reshape(len(layer), -1, _GROUP).transpose(1, 0, 2).ravel())
        self.widths = np.array([len(first), *map(len, biases)], np.int64)
        self.weights = np.concatenate(parts).astype(VALUE)

    def _check_loaded(self) -> None:
        if self.estimator is None:
            check_saved_array(self.widths, "widths", np.int64, (None,))
            size = ((self.widths[:-1] + 1) * -(-self.widths[1:] // _GROUP) * _GROUP).sum()
            check_saved_array(self.weights, "weights", VALUE, (size,))
            check_saved_array(self.bounds, "bounds", VALUE, (2, self.widths[0]))
            if self.widths.min() < 1:
                raise ValueError("a layer is empty")

    @derived("weights", "signals")
    def _layers(self) -> tuple:
        if len(self.signals) != self.widths[0]:
            raise ValueError("The learner's weights do not fit the names of its signals.")
        arrays = map(readonly, (self.bounds, self.widths, self.weights))
        return *arrays, int(self.widths.max()), self.shift

    def probabilities(self, table: Array, places: Array) -> Array:
        """Judge the pairs of a `Blend`'s table.

        Signals are held inside the learnt range, beyond which it would guess.
        """
        if self.estimator is None:
            return _apply(table, places, *self._layers())
        if not table.shape[1]:
            return np.empty(0)
        X = self._standardise(table[places].T.clip(*self.bounds))
        margins = logit(self.estimator.predict_proba(X)[:, 1].clip(1e-9, 1 - 1e-9))
        return expit((margins + self.shift).clip(_LOWEST, _HIGHEST))


def fit_learner(
    names: list[str], blocks: list[tuple[HeldOut, Array]], estimator: Any, seed: int,
    size: NetworkSize,
) -> Learner | None:  # fmt: skip
    """Return a learner of these pairs and their tables, or None if too few are true or false."""
    hits = np.concatenate([[], *(pairs.hits for pairs, _ in blocks)])
    weights = np.concatenate([[], *(pairs.pair_weights for pairs, _ in blocks)])
    kept, share = _choose_samples(hits, weights, seed) if weights.any() else (hits > 1, 1.0)
    if min(hits[kept].sum(), (1 - hits[kept]).sum()) < LEAST_OF_EACH:
        return None
    by_block = np.split(kept, np.cumsum([pairs.scores.nnz for pairs, _ in blocks])[:-1])
    chosen = np.hstack([one[1].compress(own, 1) for one, own in zip(blocks, by_block, strict=True)])
    return Learner(names, chosen, hits[kept], share, estimator, seed, size)


def _fit_line(X: Array, y: Array) -> tuple[list[Array], list[Array]]:
    line = LogisticRegression(C=0.1, solver="newton-cholesky").fit(X.astype(np.float64), y)
    return [line.coef_.T], [line.intercept_]
