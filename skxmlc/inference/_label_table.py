"""Each label's expected counts, its part of the utility, and a bound on what it can gain."""

from typing import NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import call_address, prefetch
from skxmlc.inference._ascent_arrays import State, Terms
from skxmlc.utilities import COVERAGE, FBETA, USER, corrected_expectation, formula

# Columns of the table of labels, whose rows are one cache line each. The first five are over a
# label's predicted rows, the next two over all rows, and VALUE caches its present utility.
TP, PP, SQUARES, LOG_MISS, MISS, CP, VARIANCE, VALUE = range(8)
# Elements of `totals`: TP, PP, CP and VALUE summed over labels, and these.
N_ROWS, N_UNOBSERVED, UNOBSERVED_CP, N_UNOBSERVED_WITH_EXCLUSIONS = 2, 3, 4, 6
_LEAST_MISS = 1e-12  # Lets a certain label's factor be divided out again.
_ROUNDING, _SMALLEST = 1e-6, 1e-25  # Margins that keep a bound true in float32.
LARGEST_BOUND = 1e37  # Beyond it, a bound is infinite.
_AHEAD = 32  # A label's counts are fetched so many entries before their use.


class Counts(NamedTuple):
    tp: float
    pp: float
    squares: float
    log_miss: float
    miss: float
    cp: float
    variance: float


@helper
def read_counts(table: Array, label: int, unlisted: float) -> Counts:
    """Return a label's counts, with some more positives from outside the candidates."""
    return Counts(
        table[label, TP],
        table[label, PP],
        table[label, SQUARES],
        table[label, LOG_MISS],
        table[label, MISS],
        table[label, CP] + unlisted,
        table[label, VARIANCE] + unlisted,
    )


@helper
def recounted(terms: Terms, old: Counts, p: float, sign: float) -> Counts:
    """Return the counts with one prediction of probability `p` more, or one less."""
    left = old.pp + sign > 0.5  # Else clear the rounding errors, which 0 would divide.
    tp, squares = max(old.tp + sign * p, 0.0) * left, max(old.squares + sign * p * p, 0.0) * left
    log_miss, miss = old.log_miss, old.miss
    if terms.needs_miss:
        log_miss = min(log_miss + sign * np.log(max(1 - p, _LEAST_MISS)), 0.0) * left
        miss = np.exp(log_miss)
    return Counts(tp, old.pp + sign, squares, log_miss, miss, old.cp, old.variance)


@helper
def _term_value(terms: Terms, term: int, kind: int, label: int, counts: Counts, n: float) -> float:
    tp, pp, squares, _, miss, cp, variance = counts
    beta, smoothing = terms.betas[term], terms.smoothing
    if kind == COVERAGE:
        value = -miss  # The constant 1 would swallow small gains.
    elif kind == USER:
        value = call_address(terms.addresses[term], tp, pp, cp, n)
        value = value if np.isfinite(value) else 0.0
    elif terms.corrected:
        value = corrected_expectation(kind, beta, tp, pp, cp, n, smoothing, squares, variance, miss)
    else:
        value = formula(kind, beta, tp, pp, cp, n, smoothing)
    return value * terms.weights[term, label if terms.weights.shape[1] > 1 else np.uint32(0)]


@helper
def label_value(terms: Terms, label: int, counts: Counts, n: float) -> float:
    """Return a label's part of the macro terms."""
    if len(terms.kinds) == 1 and terms.kinds[0] == FBETA:  # The usual case compiles to less code.
        return _term_value(terms, np.int64(0), np.int64(FBETA), label, counts, n)
    total = 0.0
    for term in range(len(terms.kinds)):
        total += _term_value(terms, term, terms.kinds[term], label, counts, n)
    return total


@helper
def with_pick(old: Counts, p: float) -> Counts:
    """Return the counts with one more prediction, to be valued but not stored."""
    squares, miss = old.squares + p * p, old.miss * (1 - p)
    return Counts(old.tp + p, old.pp + 1, squares, np.nan, miss, old.cp, old.variance)


@helper
def linear_gain(terms: Terms, label: int, p: float, n: float) -> float:
    return (terms.slopes[label] * p + terms.offsets[label]) * (1 / n) if len(terms.slopes) else 0.0


@helper
def _round_up(number: float) -> int:
    """Return the bits of the least bfloat16 that is not below a number's float32."""
    bits = np.int64(np.float32(number).view(np.uint32))
    return (bits + 0xFFFF * (number > 0)) >> 16


@helper
def pack_line(slope: float, offset: float) -> np.float32:
    """Round both up into the halves of one float32, so that many labels' lines fit the cache."""
    return np.uint32(_round_up(slope) << 16 | _round_up(offset)).view(np.float32)


@helper
def refresh(terms: Terms, state: State, label: int) -> None:
    """Store a label's value, and a line in p that lies above the gain of one more prediction.

    A convex gain lies below its chord, and no probability exceeds the label's expected positives.
    """
    counts, n = read_counts(state.table, label, 0.0), state.totals[N_ROWS]
    value = label_value(terms, label, counts, n)
    state.totals[VALUE] += value - state.table[label, VALUE]
    state.table[label, VALUE] = value
    if not terms.convex:
        return
    highest = min(max(counts.cp, _SMALLEST), 1.0)
    first = label_value(terms, label, with_pick(counts, 0.0), n) + linear_gain(terms, label, 0.0, n)
    last = label_value(terms, label, with_pick(counts, highest), n) + linear_gain(
        terms, label, highest, n
    )
    slope, offset = (last - first) / highest, first - value
    slope += _ROUNDING * abs(slope) + _SMALLEST
    offset += _ROUNDING * (abs(offset) + _ROUNDING * abs(value)) + _SMALLEST
    fits = abs(slope) + abs(offset) < LARGEST_BOUND
    state.lines[label] = pack_line(slope, offset) if fits else pack_line(0.0, np.inf)


@kernel
def reset_labels(table: Array, positives: Array) -> None:
    """Give each label its expected positives and their variance, and no predictions."""
    for label in range(len(table)):
        for column in range(VALUE + 1):
            table[label, column] = column == MISS
        table[label, CP], table[label, VARIANCE] = positives[label, 0], positives[label, 1]


@kernel
def refresh_labels(terms: Terms, state: State) -> None:
    for label in range(len(state.table)):
        refresh(terms, state, np.uint32(label))


@helper
def count_pick(terms: Terms, state: State, label: int, p: float, sign: float) -> None:
    """Add or remove a prediction. The label's value and bound are stale until `refresh`."""
    new = recounted(terms, read_counts(state.table, label, 0.0), p, sign)
    for column in range(CP):
        state.table[label, column] = new[column]
    state.totals[TP] += sign * p
    state.totals[PP] += sign


@kernel
def count_picks(
    terms: Terms, state: State, labels: Array, probabilities: Array, sign: float
) -> None:
    for at in range(len(labels)):
        prefetch_counts(state.table, labels[min(at + _AHEAD, len(labels) - 1)])
        if labels[at] >= 0:
            count_pick(terms, state, np.uint32(labels[at]), np.float64(probabilities[at]), sign)


@kernel
def count_positives(
    sums: Array, column: int, labels: Array, probabilities: Array, sign: float
) -> float:
    """Add or remove probabilities, or true labels, and return their sum.

    They go to one column of `sums`, and their variances to the next.
    """
    total = 0.0
    for at in range(len(labels)):
        prefetch(sums, labels[min(at + _AHEAD, len(labels) - 1)] * sums.shape[1])
        label, p = np.uint32(labels[at]), np.float64(probabilities[at])
        sums[label, np.uint32(column)] += sign * p
        sums[label, np.uint32(column + 1)] += sign * p * (1 - p)
        total += p
    return total


@helper
def prefetch_counts(table: Array, label: int) -> None:
    prefetch(table, np.int64(label) * (VALUE + 1))
