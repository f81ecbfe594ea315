"""One row's step of dual coordinate descent, for sixteen siblings. All dual solvers share it."""

from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import helper
from skxmlc._core.lanes import (
    LANES,
    absolute,
    exp,
    load,
    maximum,
    minimum,
    prefetch,
    rough_log,
    splat,
    store,
)
from skxmlc.plt._problem import Problem

ENTRIES_PER_CALL = 20_000_000  # Keeps a kernel's call short, so that Ctrl-C is noticed.
# Rows whose errors together stay below this share of the tolerance are not worth an update.
NEGLIGIBLE = 0.6
_MAX_LOGIT = 25.0


@helper
def sigmoid(logit: Any) -> Any:
    clipped = minimum(maximum(logit, splat(-_MAX_LOGIT)), splat(_MAX_LOGIT))
    return splat(1) / (splat(1) + exp(splat(0) - clipped))


@helper
def logistic_step(share: Any, logit: Any, chance: Any, stiffness: Any) -> Any:
    """Return about the root d of `share + d = sigmoid(logit - stiffness * d)`.

    The dual variable is C times `share`, and `chance` is `sigmoid(logit)`. The root is
    `(chance - share) / (1 + stiffness * slope)`, where the slope is the sigmoid's between the new
    share and `chance`. Only that slope is estimated, so the step is zero just at the optimum.
    """
    one = splat(1)
    edge = minimum(splat(2) / stiffness, splat(0.5))  # A share near 0 or 1 soon moves this far.
    guess = minimum(maximum(share, minimum(chance, edge)), maximum(chance, one - edge))
    distance = absolute(logit - (rough_log(guess) - rough_log(one - guess)))
    # The slope is `rise * (1 - exp(-distance)) / distance`, which is close to `rise / run`.
    rise = maximum(chance, guess) - chance * guess
    run = maximum(one + splat(0.62) * distance, distance)
    return (chance - share) * run / (run + stiffness * rise)


@helper
def span(problem: Problem, row: int) -> tuple[Any, Any]:
    return np.uint64(problem.indptr[np.uint32(row)]), np.uint64(problem.indptr[np.uint32(row + 1)])


@helper
def fetch_row(problem: Problem, row: int) -> None:
    """Start to bring a row into the cache. The processor cannot foresee their random order."""
    at, end = span(problem, row)
    while at < end:
        for line in range(2):
            prefetch(problem.columns, np.int64(at) + 16 * line)
            prefetch(problem.values, np.int64(at) + 16 * line)
        at += np.uint64(32)


@helper
def row_margins(problem: Problem, row: int, solution: Array) -> Any:
    """Two sums run side by side, since each addition waits for the one before it."""
    columns, values, (at, end) = problem.columns, problem.values, span(problem, row)
    a = b = splat(0)
    one, two = np.uint64(1), np.uint64(2)
    while at + two <= end:
        a += splat(values[at]) * load(solution, LANES * columns[at])
        b += splat(values[at + one]) * load(solution, LANES * columns[at + one])
        at += two
    if at < end:
        a += splat(values[at]) * load(solution, LANES * columns[at])
    return a + b


@helper
def add_row(problem: Problem, row: int, step: Any, solution: Array) -> None:
    columns, values, (start, end) = problem.columns, problem.values, span(problem, row)
    for at in range(start, end):
        where = LANES * columns[at]
        store(solution, where, load(solution, where) + splat(values[at]) * step)
