"""Dual coordinate descent for sixteen siblings at once, one in each lane."""

from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.dtypes import Array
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
from skxmlc.plt._problem import Problem

_MAX_LOGIT = 25.0
_ENTRIES_PER_CALL = 20_000_000  # Keeps a call short, so that Ctrl-C is noticed.
# Rows whose errors together stay below this share of the tolerance are not worth an update.
_NEGLIGIBLE = 0.6
# A block that needs more passes than this has rows that pull against each other. Its steps are then
# taken as if rows were shorter by this factor, which is successive over-relaxation.
_PLAIN_PASSES = 2
_RELAXATION = 0.7
# In the first passes, errors show that the weights are still noisy. Later ones mostly show that
# similar rows have yet to share out their dual variables, which changes the weights little.
_EARLY_TOLERANCE = 2 / 3


class Block(NamedTuple):
    """Sixteen siblings' problems, and where their solution stands."""

    positives: Array  # By row, with a bit for each lane.
    factors: Array  # By lane: what multiplies the rows' costs.
    used: int  # A bit for each lane that holds a sibling.
    hinge: bool
    order: Array  # The rows, in the order of the current pass.
    logits: Array  # By row and lane.
    # LANES columns, with a row for each of the problem's columns and then one for each of its
    # rows, which holds the signed dual variable.
    solution: Array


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


@helper
def dual_at(block: Block, row: int) -> int:
    return LANES * (len(block.solution) - len(block.order) + row)


@helper
def start_pass(block: Block, seed: int, number: int) -> Any:
    """Shuffle the rows, and return the factor for their squared lengths in this pass."""
    if number == 0:
        for row in range(len(block.order)):
            block.order[row] = row
            store(block.logits, LANES * row, splat(-_MAX_LOGIT))
    shuffle(block.order, seed + number)
    return np.float32(1.0 if number < _PLAIN_PASSES else _RELAXATION)


@helper
def negligible_error(block: Block, tol: float, mass: Any) -> Any:
    return mass * splat(_NEGLIGIBLE * tol / len(block.order))


@helper
def has_converged(block: Block, tol: float, number: int, residual: Any, mass: Any) -> bool:
    tol *= _EARLY_TOLERANCE if number <= _PLAIN_PASSES else 1.0
    return bits_less(residual, splat(tol) * mass) & block.used == block.used


@helper
def visit_row(
    block: Block, row: int, row_cost: float, square: float, margin: Any, negligible: Any
) -> tuple[bool, Any, Any, Any]:
    """Update a row's dual variables, unless their errors are negligible in every lane.

    Return whether they moved, the multiple of the row that the weights must gain, the errors, and
    the sizes of the variables.
    """
    zero, one = splat(0), splat(1)
    cost = load(block.factors, 0) * splat(row_cost)
    sign = where_bits(block.positives[row], one, splat(-1))
    dual = load(block.solution, dual_at(block, row))
    old, wanted = dual * sign, zero - sign * margin
    if block.hinge:
        wanted = (cost + cost) * (one + wanted)
        error = absolute(maximum(wanted, zero) - old)
    else:
        error = absolute(cost * _sigmoid(_clip(wanted)) - old)
    if not bits_less(negligible, error) & block.used:
        return False, zero, error, old
    stiffness = cost * splat(square)
    if block.hinge:
        new = maximum(old + (wanted - old) / (one + stiffness + stiffness), zero)
    else:
        logit = _logistic_step(old / cost, load(block.logits, LANES * row), wanted, stiffness)
        store(block.logits, LANES * row, logit)
        new = cost * _sigmoid(logit)
    step = where_bits(block.used, sign * (new - old), zero)
    store(block.solution, dual_at(block, row), dual + step)
    return True, step, error, new


@kernel
def run_passes(problem: Problem, block: Block, tol: float, seed: int, first: int, stop: int) -> int:
    """Return the number of passes after which the block converged, or 0 if `stop` came first."""
    order, solution, n_rows = block.order, block.solution, len(block.order)
    negligible = splat(0)
    for number in range(first, stop):
        relaxation = start_pass(block, seed, number)
        residual = mass = splat(0)
        for i in range(n_rows):
            row, ahead = order[i], order[min(i + 2, n_rows - 1)]
            prefetch(problem.indptr, order[min(i + 4, n_rows - 1)])
            for line in range(2):
                prefetch(problem.columns, problem.indptr[ahead] + 16 * line)
                prefetch(problem.values, problem.indptr[ahead] + 16 * line)
            prefetch(solution, dual_at(block, ahead))
            prefetch(block.logits, LANES * ahead)
            private = splat(problem.private_squares[row]) * load(solution, dual_at(block, row))
            moved, step, error, size = visit_row(
                block, row, problem.costs[row], relaxation * problem.squares[row],
                _margins(problem, row, solution) + private,
                maximum(negligible, negligible_error(block, tol, mass)),
            )  # fmt: skip
            residual += error
            mass += size
            if moved:
                _add_row(problem, row, step, solution)
        if has_converged(block, tol, number, residual, mass):
            return number + 1
        negligible = negligible_error(block, tol, mass)
    return 0
