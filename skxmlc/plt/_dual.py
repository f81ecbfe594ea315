"""Dual coordinate descent for sixteen siblings at once, one in each lane."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import INDEX, VALUE, Array
from skxmlc._core.hashing import shuffle
from skxmlc._core.jit import helper, kernel
from skxmlc._core.lanes import (
    LANES,
    absolute,
    bits_less,
    exp,
    load,
    maximum,
    minimum,
    prefetch,
    rough_log,
    splat,
    store,
    where_bits,
    where_less,
)
from skxmlc._core.parallel import check_cancelled
from skxmlc.plt._problem import Problem

_MAX_LOGIT = 25.0
_ENTRIES_PER_CALL = 20_000_000  # Keeps a call short, so that Ctrl-C is noticed.
# Rows whose errors together stay below this share of the tolerance are not worth an update.
_NEGLIGIBLE = 0.5


@helper
def _sigmoid(logit: Any) -> Any:
    return splat(1) / (splat(1) + exp(splat(0) - logit))


@helper
def _clip(logit: Any) -> Any:
    return minimum(maximum(logit, splat(-_MAX_LOGIT)), splat(_MAX_LOGIT))


@helper
def _logistic_step(share: Any, logit: Any, wanted: Any, stiffness: Any) -> Any:
    """Move `logit` towards the root u of u + stiffness * (sigmoid(u) - share) = wanted.

    The dual variable is C * share, with share = sigmoid(logit). Close to the root the old logit
    is a good start for Newton's method; far from it Newton overshoots, so the start is an
    estimate of the root from Lambert's W function.
    """
    zero, one = splat(0), splat(1)
    target = wanted + stiffness * share
    half = stiffness * splat(0.5)
    below = minimum(target, stiffness - target)  # The equation is symmetric about u = 0.
    log_stiffness = rough_log(stiffness)
    level = below + log_stiffness
    pull = maximum(level * splat(0.7) + splat(0.3), one)
    guess = minimum(minimum(below, zero), rough_log(pull) - log_stiffness)
    guess = where_less(target, half, guess, zero - guess)
    near = one + stiffness * share * (one - share)  # Within this, a Newton step is below 1.
    start = _clip(where_less(absolute(wanted - logit), near, logit, guess))
    value = _sigmoid(start)
    slope = one + stiffness * value * (one - value)
    return _clip(start - (start + stiffness * value - target) / slope)


@helper
def _margins(problem: Problem, row: int, solution: Array) -> Any:
    """Four sums run side by side, since each addition waits for the one before it."""
    columns, values = problem.columns, problem.values
    at, end = np.uint64(problem.indptr[row]), np.uint64(problem.indptr[row + 1])
    a = b = c = d = splat(0)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while at + four <= end:
        a += splat(values[at]) * load(solution, LANES * columns[at])
        b += splat(values[at + one]) * load(solution, LANES * columns[at + one])
        c += splat(values[at + two]) * load(solution, LANES * columns[at + two])
        d += splat(values[at + three]) * load(solution, LANES * columns[at + three])
        at += four
    while at < end:
        a += splat(values[at]) * load(solution, LANES * columns[at])
        at += one
    return (a + b) + (c + d)


@helper
def _add_row(problem: Problem, row: int, step: Any, solution: Array) -> None:
    columns, values = problem.columns, problem.values
    for at in range(np.uint64(problem.indptr[row]), np.uint64(problem.indptr[row + 1])):
        where = LANES * columns[at]
        store(solution, where, load(solution, where) + splat(values[at]) * step)


@kernel
def _run_passes(
    problem: Problem, positives: Array, factors: Array, used: int, hinge: bool, tol: float,
    seed: int, n_passes: int, order: Array, logits: Array, solution: Array,
) -> int:  # fmt: skip
    """Return the number of passes that convergence took, or 0 if `n_passes` were too few.

    `solution` has LANES columns, a row for each of the problem's columns and then one for each
    of its rows, which holds the signed dual variable. `used` has a bit for each lane in use.
    """
    n_rows = len(order)
    first_dual = len(solution) - n_rows
    zero, one = splat(0), splat(1)
    negligible = zero
    for done in range(n_passes):
        shuffle(order, seed + done)
        residual = mass = zero
        for i in range(n_rows):
            row, ahead = order[i], order[min(i + 2, n_rows - 1)]
            prefetch(problem.indptr, order[min(i + 4, n_rows - 1)])
            for line in range(2):
                prefetch(problem.columns, problem.indptr[ahead] + 16 * line)
                prefetch(problem.values, problem.indptr[ahead] + 16 * line)
            prefetch(solution, LANES * (first_dual + ahead))
            prefetch(logits, LANES * ahead)
            cost, square = load(factors, 0) * splat(problem.costs[row]), splat(problem.squares[row])
            sign = where_bits(positives[row], one, splat(-1))
            dual = load(solution, LANES * (first_dual + row))
            margin = _margins(problem, row, solution) + splat(problem.private_squares[row]) * dual
            old, logit = dual * sign, load(logits, LANES * row)
            if hinge:
                wanted = (cost + cost) * (one - sign * margin)
                new = maximum(old + (wanted - old) / (one + (cost + cost) * square), zero)
                error = absolute(maximum(wanted, zero) - old)
            else:
                wanted = zero - sign * margin
                logit = _logistic_step(old / cost, logit, wanted, cost * square)
                new = cost * _sigmoid(logit)
                error = absolute(cost * _sigmoid(_clip(wanted)) - old)
            residual += error
            mass += new
            step = where_bits(used, sign * (new - old), zero)
            if bits_less(negligible, error) & used:
                store(logits, LANES * row, logit)
                store(solution, LANES * (first_dual + row), dual + step)
                _add_row(problem, row, step, solution)
        if bits_less(residual, splat(tol) * mass) & used == used:
            return done + 1
        negligible = mass * splat(_NEGLIGIBLE * tol / n_rows)
    return 0


def solve_dual(
    problem: Problem, positives: Array, factors: Array, solution: Array,
    hinge: bool, tol: float, max_iter: int, seed: int,
) -> int:  # fmt: skip
    """Fill a zero `solution`, and return the number of passes, or 0 without convergence.

    `factors` multiplies C, and has one number for each lane in use.
    """
    n_rows, used = len(problem.costs), (1 << len(factors)) - 1
    lanes = np.ones(LANES, VALUE)
    lanes[: len(factors)] = factors
    state = np.arange(n_rows, dtype=INDEX), np.full((n_rows, LANES), -_MAX_LOGIT, VALUE), solution
    per_call = max(1, _ENTRIES_PER_CALL // len(problem.columns))
    for before in range(0, max_iter, per_call):
        check_cancelled()
        limits = tol, seed + before, min(per_call, max_iter - before)
        if done := _run_passes(problem, positives, lanes, used, hinge, *limits, *state):
            return before + done
    return 0
