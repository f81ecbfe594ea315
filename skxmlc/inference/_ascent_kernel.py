"""One pass of block coordinate ascent, or of the greedy rule, over some rows."""

from typing import NamedTuple

import numpy as np

from skxmlc._core import heap
from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import call_address
from skxmlc._core.sparse import Rows
from skxmlc.utilities._formulas import COVERAGE, USER, corrected_expectation, formula

# Columns of the table of labels, whose rows are one cache line each. The first five are over a
# label's predicted rows, the next two over all rows, and VALUE caches its present utility.
TP, PP, SQUARES, LOG_MISS, MISS, CP, VARIANCE, VALUE = range(8)
# Elements of `totals`: TP, PP and CP summed over labels, and these.
N_ROWS, N_UNOBSERVED, UNOBSERVED_CP = 2, 3, 4
LEAST_MISS = 1e-12  # Lets a certain label's factor be divided out again.


class Terms(NamedTuple):
    """An `Objective`, as arrays."""

    kinds: Array
    betas: Array
    addresses: Array  # Of users' functions.
    weights: Array  # (macro terms, labels)
    micro: Array  # A row of kind, beta and weight for each micro term.
    slopes: Array  # Empty, like `offsets`, if there is no linear part.
    offsets: Array
    smoothing: float
    corrected: bool
    needs_miss: bool


class State(NamedTuple):
    table: Array
    totals: Array
    shares: Array  # Of each label in the positives that are not among the candidates.
    labels_per_row: float  # In training; what the candidates leave of it is unlisted.


class Picks(NamedTuple):
    """(rows, width) each; a short row's columns end in -1."""

    columns: Array
    probabilities: Array
    gains: Array


@helper
def _label_value(
    terms: Terms, table: Array, label: int, p: float, count: float, n: float, unlisted: float
) -> float:
    """A label's part of the macro terms, with `count` more predictions of probability `p`."""
    tp, pp, cp = table[label, TP] + p, table[label, PP] + count, table[label, CP] + unlisted
    miss, total = table[label, MISS] * (1 - p), 0.0
    for term in range(len(terms.kinds)):
        kind, beta = terms.kinds[term], terms.betas[term]
        if kind == COVERAGE:
            value = -miss  # The constant 1 would swallow small gains.
        elif kind == USER:
            value = call_address(terms.addresses[term], tp, pp, cp, n)
            value = value if np.isfinite(value) else 0.0
        elif terms.corrected:
            squares, variance = table[label, SQUARES] + p * p, table[label, VARIANCE] + unlisted
            value = corrected_expectation(
                kind, beta, tp, pp, cp, n, terms.smoothing, squares, variance, miss
            )
        else:
            value = formula(kind, beta, tp, pp, cp, n, terms.smoothing)
        total += terms.weights[term, label] * value
    return total


@helper
def _count_pick(terms: Terms, state: State, label: int, p: float, sign: float) -> None:
    counts = state.table[label]
    counts[PP] += sign
    left = counts[PP] > 0.5  # Else clear the rounding errors, which 0 would divide.
    counts[TP] = max(counts[TP] + sign * p, 0.0) * left
    counts[SQUARES] = max(counts[SQUARES] + sign * p * p, 0.0) * left
    if terms.needs_miss:
        counts[LOG_MISS] = min(counts[LOG_MISS] + sign * np.log(max(1 - p, LEAST_MISS)), 0.0) * left
        counts[MISS] = np.exp(counts[LOG_MISS])
    state.totals[TP] += sign * p
    state.totals[PP] += sign


@helper
def _count_row(state: State, labels: Array, probabilities: Array) -> None:
    for at in range(len(labels)):
        p = np.float64(probabilities[at])
        state.table[labels[at], CP] += p
        state.table[labels[at], VARIANCE] += p * (1 - p)
        state.totals[CP] += p
        state.totals[UNOBSERVED_CP] += p
    state.totals[N_ROWS] += 1
    state.totals[N_UNOBSERVED] += 1


@helper
def _micro_gradient(terms: Terms, totals: Array, unlisted: float) -> tuple[float, float]:
    """Linearise the terms that do not decompose over labels, at the counts without this row."""
    slope = offset = 0.0
    tp, pp, cp = max(totals[TP], 0.0), totals[PP], totals[CP] + unlisted
    step = 1e-6 * (pp + cp) + 1e-9
    for term in range(len(terms.micro)):
        kind, beta, weight = int(terms.micro[term, 0]), terms.micro[term, 1], terms.micro[term, 2]
        here = formula(kind, beta, tp, pp, cp, 0.0, 0.0)
        slope += weight * (formula(kind, beta, tp + step, pp, cp, 0.0, 0.0) - here) / step
        offset += weight * (formula(kind, beta, tp, pp + step, cp, 0.0, 0.0) - here) / step
    return slope, offset


@helper
def _find(labels: Array, label: int) -> int:
    """Return a label's place among sorted labels, or -1."""
    low, size = 0, len(labels)
    while size > 1:
        half = size >> 1
        low += half * (labels[low + half] <= label)
        size -= half
    return low if size and labels[low] == label else -1


@kernel
def sweep(
    candidates: Rows, order: Array, terms: Terms, state: State, picks: Picks, online: bool,
    floor: float, spares: Array, gains: Array, items: Array,
) -> None:  # fmt: skip
    """Give each row in `order` its best labels while the other rows' stay as they are.

    Online, a row is new and first joins the counts. A row with too few candidates is filled
    from `spares`. `gains` and `items` have room for a row's candidates and for the spares.
    """
    table, totals, width = state.table, state.totals, picks.columns.shape[1]
    for row in order:
        start, stop = candidates.indptr[row], candidates.indptr[row + 1]
        labels, probabilities = candidates.indices[start:stop], candidates.data[start:stop]
        columns, picked = picks.columns[row], picks.probabilities[row]
        if online:
            _count_row(state, labels, probabilities)
        n = totals[N_ROWS]
        unlisted = online * max(
            totals[N_UNOBSERVED] * state.labels_per_row - totals[UNOBSERVED_CP], 0.0
        )
        for at in range(width):
            if columns[at] >= 0:
                _count_pick(terms, state, columns[at], picked[at], -1.0)
                table[columns[at], VALUE] = _label_value(
                    terms, table, np.uint32(columns[at]), 0.0, 0.0, n, 0.0
                )
            columns[at], picks.gains[row, at] = -1, 0
        slope, offset = _micro_gradient(terms, totals, unlisted)
        size = 0
        for filling in range(1 + (floor < 0 and len(labels) < width)):
            n_options = 0
            for at in range(len(spares) if filling else len(labels)):
                if filling and _find(labels, spares[at]) >= 0:
                    continue
                label = np.uint32(spares[at] if filling else labels[at])
                p = 0.0 if filling else np.float64(probabilities[at])
                extra, before = 0.0, table[label, VALUE]
                if online:
                    extra = unlisted * state.shares[label]
                    before = _label_value(terms, table, label, 0.0, 0.0, n, extra)
                gain = (
                    _label_value(terms, table, label, p, 1.0, n, extra)
                    - before
                    + slope * p
                    + offset
                )
                if len(terms.slopes):
                    gain += (terms.slopes[label] * p + terms.offsets[label]) / n
                gains[np.uint64(n_options)], items[np.uint64(n_options)] = gain, label
                n_options += 1
            size += heap.choose(
                gains[:n_options], items, floor, picks.gains[row, size:], columns[size:]
            )
        for at in range(size):
            place = _find(labels, columns[at])
            picked[at] = probabilities[place] if place >= 0 else 0
            _count_pick(terms, state, columns[at], picked[at], 1.0)
            table[columns[at], VALUE] = _label_value(
                terms, table, np.uint32(columns[at]), 0.0, 0.0, n, 0.0
            )
