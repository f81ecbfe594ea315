"""One pass of block coordinate ascent, or of the greedy rule, over some rows."""

import numpy as np

from skxmlc._core import heap
from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import call_address, prefetch
from skxmlc._core.sparse import Rows
from skxmlc.inference._ascent_arrays import Limits, Picks, Scratch, State, Terms
from skxmlc.utilities import COVERAGE, FBETA, USER, corrected_expectation, formula

# Columns of the table of labels, whose rows are one cache line each. The first five are over a
# label's predicted rows, the next two over all rows, and VALUE caches its present utility.
TP, PP, SQUARES, LOG_MISS, MISS, CP, VARIANCE, VALUE = range(8)
# Elements of `totals`: TP, PP and CP summed over labels, and these.
N_ROWS, N_UNOBSERVED, UNOBSERVED_CP, N_UNOBSERVED_WITH_EXCLUSIONS = 2, 3, 4, 6
_CLOSE = 0.25  # A rival within this share of a row's weakest pick makes the row contested.
N_SPARES = 1024  # A short row is filled with the best of this many other labels.
LEAST_MISS = 1e-12  # Lets a certain label's factor be divided out again.


@helper
def _term_value(
    terms: Terms, term: int, kind: int, beta: float, corrected: bool, table: Array, label: int,
    p: float, count: float, n: float, unlisted: float,
) -> float:  # fmt: skip
    """A label's part of one term, with `count` more predictions of probability `p`."""
    tp, pp, cp = table[label, TP] + p, table[label, PP] + count, table[label, CP] + unlisted
    miss = table[label, MISS] * (1 - p)
    if kind == COVERAGE:
        value = -miss  # The constant 1 would swallow small gains.
    elif kind == USER:
        value = call_address(terms.addresses[term], tp, pp, cp, n)
        value = value if np.isfinite(value) else 0.0
    elif corrected:
        squares, variance = table[label, SQUARES] + p * p, table[label, VARIANCE] + unlisted
        value = corrected_expectation(
            kind, beta, tp, pp, cp, n, terms.smoothing, squares, variance, miss
        )
    else:
        value = formula(kind, beta, tp, pp, cp, n, terms.smoothing)
    return terms.weights[term, label] * value


@helper
def _label_value(
    terms: Terms, table: Array, label: int, p: float, count: float, n: float, unlisted: float
) -> float:
    total = 0.0
    for term in range(len(terms.kinds)):
        total += _term_value(
            terms,
            term,
            terms.kinds[term],
            terms.betas[term],
            terms.corrected,
            table,
            label,
            p,
            count,
            n,
            unlisted,
        )
    return total


@helper
def _fbeta_gains(
    terms: Terms, corrected: bool, table: Array, labels: Array, probabilities: Array, gains: Array
) -> None:
    """The usual case. With the kind and `corrected` constant, this loop has no branch."""
    beta = terms.betas[0]
    for at in range(len(labels)):
        label, p = np.uint32(labels[at]), np.float64(probabilities[at])
        value = _term_value(
            terms, np.int64(0), np.int64(FBETA), beta, corrected, table, label, p, 1.0, 0.0, 0.0
        )
        gains[at] = value - table[label, VALUE]


@helper
def _list_gains(
    terms: Terms, state: State, labels: Array, probabilities: Array, online: bool, gains: Array
) -> None:
    """Write what each label would add to the utility, given that the row has none of them."""
    table, totals = state.table, state.totals
    n = totals[N_ROWS]
    unlisted = online * max(
        totals[N_UNOBSERVED] * state.labels_per_row - totals[UNOBSERVED_CP], 0.0
    )
    usual = not online and len(terms.kinds) == 1 and terms.kinds[0] == FBETA
    if usual and terms.corrected:
        _fbeta_gains(terms, np.bool_(True), table, labels, probabilities, gains)
    elif usual:
        _fbeta_gains(terms, np.bool_(False), table, labels, probabilities, gains)
    else:
        for at in range(len(labels)):
            label, p = np.uint32(labels[at]), np.float64(probabilities[at])
            extra, before = 0.0, table[label, VALUE]
            if online:
                extra = unlisted * state.shares[label]
                before = _label_value(terms, table, label, 0.0, 0.0, n, extra)
            gains[at] = _label_value(terms, table, label, p, 1.0, n, extra) - before
    if len(terms.micro):
        slope, offset = _micro_gradient(terms, totals, unlisted)
        for at in range(len(labels)):
            gains[at] += slope * probabilities[at] + offset
    if len(terms.slopes):
        for at in range(len(labels)):
            label = np.uint32(labels[at])
            gains[at] += (terms.slopes[label] * probabilities[at] + terms.offsets[label]) * (1 / n)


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
    counts[VALUE] = _label_value(
        terms, state.table, np.uint32(label), 0.0, 0.0, state.totals[N_ROWS], 0.0
    )


@kernel
def count_positives(table: Array, labels: Array, probabilities: Array, sign: float) -> float:
    """Add or remove probabilities, or true labels, and return their sum."""
    total = 0.0
    for at in range(len(labels)):
        label, p = np.uint32(labels[at]), np.float64(probabilities[at])
        table[label, CP] += sign * p
        table[label, VARIANCE] += sign * p * (1 - p)
        total += p
    return total


@helper
def _count_row(state: State, labels: Array, probabilities: Array) -> None:
    total = count_positives(state.table, labels, probabilities, np.float64(1))
    state.totals[CP] += total
    state.totals[UNOBSERVED_CP] += total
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


@helper
def _bar(labels: Array, columns: Array, gains: Array) -> float:
    """Return a gain that all of the row's best picks reach: a little under its weakest old one."""
    bar = np.inf
    for column in columns:
        place = _find(labels, column)
        if place < 0:
            return heap.kth_lower_bound(gains, len(columns))
        bar = min(bar, gains[place])
    return bar - _CLOSE * abs(bar)


@helper
def _is_full(caps: Array, table: Array, label: int) -> bool:
    return len(caps) > 0 and table[label, PP] + 0.5 > caps[label]


@helper
def _other_labels(labels: Array, limits: Limits, table: Array, row: int, out: Array) -> int:
    """Fill `out` with the spares that the row may have and that are not its candidates."""
    size, excluded = 0, limits.excluded.indices
    if not len(excluded) and not len(limits.caps):  # The usual case, with no branch in its loop.
        for label in limits.spares[: len(out)]:
            out[size] = label
            size += _find(labels, label) < 0
        return size
    if len(excluded):
        excluded = excluded[limits.excluded.indptr[row] : limits.excluded.indptr[row + 1]]
    for label in limits.spares:
        if size == len(out):
            break
        if not _is_full(limits.caps, table, label):
            out[size] = label
            size += _find(labels, label) < 0 and _find(excluded, label) < 0
    return size


@helper
def _withhold(
    limits: Limits, table: Array, labels: Array, probabilities: Array, gains: Array
) -> None:
    """Give the candidates that may not be chosen a gain that no floor lets through."""
    if len(limits.caps) or limits.min_proba > 0:
        for at in range(len(labels)):
            if probabilities[at] < limits.min_proba or _is_full(limits.caps, table, labels[at]):
                gains[at] = -np.inf


@kernel
def sweep(
    candidates: Rows, order: Array, terms: Terms, state: State, picks: Picks, online: bool,
    limits: Limits, scratch: Scratch, all_gains: Array,
) -> None:  # fmt: skip
    """Give each row in `order` its best labels while the other rows' stay as they are.

    Online, a row is new and first joins the counts. Unless `all_gains` is empty, it receives the
    gain of every candidate.
    """
    floor = limits.floor
    for i in range(len(order)):
        row, ahead = order[i], candidates.indptr[order[min(i + 1, len(order) - 1)]]
        for line in range(7):
            prefetch(candidates.indices, ahead + 16 * line)
            prefetch(candidates.data, ahead + 16 * line)
        start, stop = candidates.indptr[row], candidates.indptr[row + 1]
        labels, probabilities = candidates.indices[start:stop], candidates.data[start:stop]
        width = np.int64(limits.budgets[row]) if len(limits.budgets) else picks.columns.shape[1]
        columns, best = picks.columns[row][:width], picks.gains[row][:width]
        picked = picks.probabilities[row]
        if online:
            _count_row(state, labels, probabilities)
            if len(limits.excluded_mass):
                state.totals[UNOBSERVED_CP] += limits.excluded_mass[row]
        for at in range(width):
            if columns[at] >= 0:
                _count_pick(terms, state, columns[at], picked[at], -1.0)
        size = 0
        for filling in range(1 + (floor < 0)):
            if size == width:
                break
            if filling:
                room = scratch.labels[: N_SPARES + width]
                labels = scratch.labels[: _other_labels(labels, limits, state.table, row, room)]
                probabilities = scratch.zeros
            gains = scratch.gains[: len(labels)]
            _list_gains(terms, state, labels, probabilities, online, gains)
            if len(all_gains) and not filling:
                for at in range(len(labels)):
                    all_gains[start + at] = gains[at]
            _withhold(limits, state.table, labels, probabilities, gains)
            bar = -np.inf if filling else _bar(labels, columns, gains)
            n_left = heap.choose(gains, bar, floor, scratch.positions, best[size:], columns[size:])
            for at in range(size, min(size + n_left, width)):
                columns[at], picked[at] = labels[columns[at]], probabilities[columns[at]]
            size = min(size + n_left, width)
            picks.contested[row] = n_left > width or size < width
        for at in range(size):
            _count_pick(terms, state, columns[at], picked[at], 1.0)
        for at in range(size, width):
            columns[at], best[at] = -1, 0
